"""LLVM's optimizer runs on the functions that it can improve, and on no others."""

import re

import pytest
from support.kernels import agreed, built, whole

import slicewise
from slicewise.emitter.interface import FINISHED
from slicewise.runtime import llvm
from slicewise.runtime.parts import parts_of


def product(b, x, w):
    return x @ w


def elementwise(b, x, w):
    return x * w + 1


def both(b, x, w):
    return product(b, x, w), elementwise(b, x, w)


ARRAYS = whole(128, 128), whole(128, 128)


@pytest.mark.parametrize(
    ("function", "finished"),
    [(product, [True]), (elementwise, [False, True]), (both, [False, True])],
)
def test_only_a_loop_that_is_left_to_llvm_is_optimized(function, finished):
    (parts,) = parts_of(slicewise.compile(built(function, *ARRAYS)).llvm_ir, threads=1)
    assert [part.is_finished for part in parts] == finished
    for part in parts:
        roots = re.findall(r"^define (?!internal).*", part.text, re.MULTILINE)
        assert {FINISHED in header for header in roots} == {part.is_finished}
    agreed(function, *ARRAYS)


def test_the_optimized_module_joins_the_parts_and_shows_only_the_entry():
    text = slicewise.compile(built(both, *ARRAYS)).llvm_ir
    module = llvm.optimize(text, llvm.host_target())
    module.verify()
    defined = [each for each in module.functions if not each.is_declaration]
    assert len(defined) >= 3
    assert [each.name for each in defined if each.linkage.name != "internal"] == ["slicewise_main"]
    assert "vector.body" in str(module)
