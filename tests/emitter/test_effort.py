"""LLVM's optimizer runs on the functions that it can improve, and on no others."""

import re

import pytest
from support.kernels import agreed, built, whole

import slicewise
from slicewise.emitter.interface import Effort
from slicewise.runtime import llvm
from slicewise.runtime.parts import parts_of


def product(b, x, w):
    return x @ w


def elementwise(b, x, w):
    return x * w + 1


def layer(b, x, w):
    return b.maximum(x @ w * 3 - x, w) * x + 1


def both(b, x, w):
    return product(b, x, w), elementwise(b, x, w)


COUNTING = """
more {
  state = (s32[], s32[SHAPE]) parameter(0)
  i = s32[] get-tuple-element(state), index=0
  stop = s32[] constant(1000)
  ROOT more = pred[] compare(i, stop), direction=LT
}
step {
  state = (s32[], s32[SHAPE]) parameter(0)
  i = s32[] get-tuple-element(state), index=0
  x = s32[SHAPE] get-tuple-element(state), index=1
  one = s32[] constant(1)
  next = s32[] add(i, one)
  square = s32[SHAPE] multiply(x, x)
  y = s32[SHAPE] add(square, x)
  ROOT out = (s32[], s32[SHAPE]) tuple(next, y)
}
ENTRY main {
  x = s32[SHAPE] parameter(0)
  zero = s32[] constant(0)
  start = (s32[], s32[SHAPE]) tuple(zero, x)
  ROOT end = (s32[], s32[SHAPE]) while(start), condition=more, body=step
}
"""
ARRAYS = whole(128, 128), whole(128, 128)


def efforts_of(module):
    parts = parts_of(slicewise.compile(module).llvm_ir, threads=1)
    for part in parts:
        roots = re.findall(r"^define (?!internal).*", part.text, re.MULTILINE)
        assert set(map(Effort.named_in, roots)) == {part.effort}
    return sorted(part.effort for part in parts)


@pytest.mark.parametrize(
    ("function", "most"),
    [
        (product, Effort.TIDY),
        (layer, Effort.TIDY),
        (elementwise, Effort.VECTORIZE),
        (both, Effort.VECTORIZE),
    ],
)
def test_only_a_loop_that_is_left_to_llvm_gets_the_vectorizer(function, most):
    assert efforts_of(built(function, *ARRAYS)) == sorted({Effort.TIDY, most})
    agreed(function, *ARRAYS)


@pytest.mark.parametrize(("type_", "effort"), [("[]", Effort.VECTORIZE), ("[8]", Effort.SIMPLIFY)])
def test_a_while_loop_gets_the_vectorizer_unless_it_has_vectors(type_, effort):
    assert efforts_of(COUNTING.replace("[SHAPE]", type_)) == [effort]


def test_a_main_function_is_left_as_written_only_if_its_kernels_take_long():
    def header(side, function=product):
        text = slicewise.compile(built(function, whole(side, side), whole(side, side))).llvm_ir
        return re.search(r'define [^@]*@"slicewise_main".*', text)[0]

    assert "optnone" in header(256)
    assert "optnone" not in header(12)
    assert "optnone" not in header(256, lambda b, x, y: (product(b, x, y), -x[0, :8]))


def test_the_optimized_module_joins_the_parts_and_shows_only_the_entry():
    text = slicewise.compile(built(both, *ARRAYS)).llvm_ir
    module = llvm.optimize(text, llvm.host_target())
    module.verify()
    defined = [each for each in module.functions if not each.is_declaration]
    assert len(defined) >= 3
    assert [each.name for each in defined if each.linkage.name != "internal"] == ["slicewise_main"]
    assert "vector.body" in str(module)


def test_among_many_long_kernels_the_small_ones_leave_the_main_function_too():
    def layers(b, x, y):
        for _ in range(16):
            x = product(b, x, y) * (b.op("sign", -x[0, :8]).sum() * 0 + 1e-3)
        return x

    text = slicewise.compile(built(layers, whole(256, 256), whole(256, 256))).llvm_ir
    assert "optnone" in re.search(r'define [^@]*@"slicewise_main".*', text)[0]
