"""What `slicewise.njit` separates, when it keeps a variant, and what `aliasing()` says of it."""

import os
import subprocess
import sys
from collections import namedtuple

import numpy as np
import pytest

from slicewise import ArgumentError, njit

numba = pytest.importorskip("numba")

from support.numba_programs import Holder, Inner, Outer  # noqa: E402

Pair = namedtuple("Pair", "left right")


def vectors(count):
    return list(np.ones((count, 64), np.int64))


def test_objects_tuples_methods_and_locals_are_separated_beside_a_list_and_a_dict():
    @njit
    def kernel(p, nested, log, settings):
        log.append(settings["offset"])
        log[0] += 1
        p.mix()
        holder, scratch = nested[1].right, nested[0] * 2
        for i in range(scratch.size):
            holder.v[i] = scratch[i] + p.inner.u[i]

    a, b, u, v, w = vectors(5)
    p, rest = Outer(a, b, Inner(u)), (numba.typed.List([0]), numba.typed.Dict())
    rest[1]["offset"] = 1
    report = kernel.aliasing(p, (w, Pair(1.5, Holder(v))), *rest)
    (findings,) = report.findings
    assert findings.written == ["p.a", "nested[1].right.v", "new array 1"]
    assert set(findings.read) == {
        "p",
        "p.b",
        "p.inner",
        "p.inner.u",
        "nested[0]",
        "nested[1].right",
    }
    assert "a list, dict or set" in report
    assert report.variant == "separate"
    assert kernel.aliasing(p, (b, Pair(1.5, Holder(v))), *rest).variant == "separate"
    report = kernel.aliasing(p, (w, Pair(1.5, Holder(u))), *rest)
    assert report.variant == "plain"
    assert report.endswith("take the plain variant, as p.inner.u overlaps nested[1].right.v")
    assert a.tolist() == [1] * 64  # The kernel never ran.


def test_where_no_loop_gains_the_code_is_numbas_own():
    def running_sum(out, x):
        for i in range(1, out.size):
            out[i] = out[i - 1] + x[i]

    def swap(first, second):
        first[0], second[0] = second[0], first[0]

    def permute(out, order):
        for i in range(out.size):
            out[order[i]] = i

    for function, reason in [
        (running_sum, "gets better"),
        (swap, "has no loop"),
        (permute, "gets"),
    ]:
        kernel = njit(function)
        assert "not compiled yet" in kernel.aliasing()
        assert reason in kernel.aliasing(*vectors(2)).findings[0].refusal
        assert ".separate" not in kernel.inspect_llvm(kernel.signatures[0])


def test_saved_loads_do_not_count_in_a_loop_that_waits_for_its_last_trip():
    def recurrence(y, x, b):
        last = 0.0
        for i in range(y.size):
            y[i] = last = b[0] * x[i] + b[1] - b[2] * last

    assert njit(recurrence).aliasing(*np.ones((3, 64))).variant == "plain"


def test_the_separate_variant_keeps_fastmath():
    @njit(fastmath=True, checked=True)
    def kernel(out, x):
        out[0] += x[0]

    kernel(np.ones(1), np.ones(1))
    text = kernel.inspect_llvm(kernel.signatures[0])
    assert text.count("fadd fast") == text.count("fadd ") >= 2


def test_mistakes_get_short_errors():
    kernel = njit("void(int64[:])")(lambda x: None)
    with pytest.raises(ArgumentError, match="too many positional arguments"):
        kernel.aliasing(1, 2)
    with pytest.raises(ArgumentError, match="has no signature for these arguments"):
        kernel.aliasing("text")
    with pytest.raises(ArgumentError, match="cannot have cache=True"):
        njit(checked=True, cache=True)


CACHED = """
import numpy as np, slicewise

@slicewise.njit(cache=True)
def kernel(y, x, weights):
    for i in range(1, y.size):
        y[i] = weights[0] * y[i - 1] + weights[1] * x[i] + weights[2]

y = np.ones(3, int)
kernel(y, np.ones(3, int), y)
print(y, sum(kernel.stats.cache_hits.values()), kernel.aliasing(y, y + 1, weights=y + 1).variant)
"""


def test_a_kernel_from_numbas_cache_has_its_guard_and_its_report(tmp_path):
    (tmp_path / "cached.py").write_text(CACHED)
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    outputs = [
        subprocess.check_output([sys.executable, "cached.py"], cwd=tmp_path, env=environment)
        for _ in range(2)
    ]
    assert [each.split() for each in outputs] == [
        [b"[1", b"3", b"7]", hits, b"separate"] for hits in (b"0", b"1")
    ]
