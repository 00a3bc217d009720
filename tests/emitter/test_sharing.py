"""Equal kernels share a function, and a large program is compiled in parts."""

import re
from dataclasses import replace

import numpy as np
import pytest
from support.kernels import agreed, built, whole

import slicewise
from slicewise import CheckError
from slicewise.passes.tuning import tuned
from slicewise.runtime.parts import parts_of
from slicewise.verification import check_lowered, check_plan


@pytest.fixture(autouse=True)
def sharing_in_small_programs():
    with tuned(large_from_weight=0):
        yield


def layers(count):
    def function(b, x, w):
        for _ in range(count):
            x = b.minimum(b.maximum(x @ w, -2), 2)
            x = x - x.max(axis=0)
        return x

    return function, whole(40, 48), whole(48, 48)


def functions(executable):
    return len(re.findall("^define", executable.llvm_ir, re.MULTILINE))


@pytest.mark.parametrize("alias", ["exact", "local", "none"])
def test_more_equal_layers_need_no_more_functions(alias):
    few, many = agreed(*layers(4), alias=alias), agreed(*layers(12), alias=alias)
    check_plan(many)
    assert functions(many) == functions(few) > 1


def steps(b, x):
    """The first subtraction reads an argument, and the later ones overwrite their input."""
    for _ in range(4):
        x = (x - x[::2].max()) / 4 / 0.5
    return x


def test_a_call_in_place_has_another_function_than_one_that_is_not():
    executable = agreed(steps, whole(500) // 3)
    check_plan(executable)
    assert len({kernel.form for kernel in executable.lowered.loops.values()}) == 2
    assert executable.llvm_ir.count('define internal i32 @"shared') == 3


def test_the_checker_finds_a_shared_function_whose_operands_meet(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("slicewise.emitter.sharing._may_meet", lambda *_: False)
        lowered = slicewise.compile(built(steps, whole(500))).lowered
    with pytest.raises(CheckError, match="declared apart"):
        check_lowered(lowered, "exact")


def test_the_checker_compares_the_calls_of_a_function_that_may_be_inlined():
    lowered = agreed(*layers(4)).lowered
    with pytest.raises(CheckError, match="declared apart"):
        check_lowered(replace(lowered, llvm_ir=lowered.llvm_ir.replace(" noinline", "")), "exact")


def test_a_program_in_parts_gives_the_bits_of_the_whole():
    def function(b, x, w):
        return b.op("sine", b.op("sine", x * 1e6) @ w).sum(axis=1), b.op("cosine", x) + 1

    arrays = whole(700, 64), whole(64, 64)
    module = built(function, *arrays)
    with tuned(part_size=1):
        executable = slicewise.compile(module, threads=3)
        assert len(parts_of(executable.llvm_ir, 3)) > len(parts_of(executable.llvm_ir, 1))
    for got, want in zip(
        executable(*arrays), slicewise.compile(module, threads=1)(*arrays), strict=True
    ):
        np.testing.assert_array_equal(got, want)


def test_a_long_run_of_calls_is_cut_into_blocks_that_llvm_keeps():
    def function(b, x):
        for _ in range(40):
            x = x - x.max()
            x = b.maximum(x + 1, -2)
        return x

    with tuned(longest_block=30):
        text = slicewise.compile(built(function, whole(300))).optimized_ir
        agreed(function, whole(300))
    blocks = re.search(r"@slicewise_main\(.*?\n}", text, re.DOTALL)[0].split("\n\n")
    calls = [block.count("@shared") for block in blocks]
    assert sum(calls) >= 39
    assert max(calls) <= 15
