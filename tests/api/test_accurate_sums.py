"""Every kind of sum stays within a few epsilons of the exact one, compiled and interpreted."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from support.one_op import binary, cumulative, program
from support.sums import assert_accurate, exactly, terms, wide

import slicewise

HALVES = ["bf16", "f16"]


def compiled(module, *arguments):
    return slicewise.compile(module)(*arguments)


@pytest.fixture(params=[compiled, slicewise.interpret])
def run(request):
    return request.param


def summed(run, element, op, x, reducer=None):
    """`op` is the text of an op on x0 and zero, without its reducer."""
    zero = "(0, 0)" if element[0] == "c" else "0"
    body = f"zero = {element}[] constant({zero})\n r = {op}, to_apply=f"
    return run(program(body, x, before=reducer or binary("f", element, "add(a, b)")), x)


def flipped(x, axis, reverse):
    return np.flip(x, axis) if reverse else x


@pytest.mark.parametrize(
    ("element", "shape", "axis", "reverse"),
    [
        ("f32", (1_000_003,), 0, False),
        ("f32", (3, 50_021), 1, True),
        ("f32", (50_021, 3), 0, False),
        ("f32", (2, 4099, 37), 1, True),
        ("f64", (100_003,), 0, True),
        ("f64", (20_011, 9), 0, False),
        ("c64", (2, 50_021), 1, False),
        ("c64", (10_007, 5), 0, True),
        ("c128", (50_021,), 0, True),
        ("bf16", (32_000,), 0, False),
        ("bf16", (3001, 17), 0, True),
        ("bf16", (7, 15), 1, False),
        ("f16", (2, 10_007), 1, True),
    ],
)
def test_running_totals(run, element, shape, axis, reverse):
    x = terms(element, *shape)
    got = summed(run, element, f"reduce-window(x0, zero), {cumulative(shape, axis, reverse)}", x)
    exact = exactly(lambda each: each.cumsum(axis), flipped(x, axis, reverse))
    assert_accurate(flipped(got, axis, reverse), exact)


@pytest.mark.parametrize("element", HALVES)
@pytest.mark.parametrize(
    ("shape", "axes"), [((7,), (0,)), ((1000, 8), (0,)), ((3, 997), (1,)), ((31, 5, 29), (0, 2))]
)
def test_half_types_are_summed_in_f32_and_rounded_once(run, element, shape, axes):
    x = terms(element, *shape)
    op = f"reduce(x0, zero), dimensions={{{','.join(map(str, axes))}}}"
    got = summed(run, element, op, x)
    np.testing.assert_array_equal(got, wide(x).sum(axes).astype(x.dtype), strict=True)


@pytest.mark.parametrize("element", HALVES)
def test_windows_dots_and_convolutions_of_half_types_are_rounded_once(run, element):
    x, ones = terms(element, 1, 1, 700), np.ones((1, 1, 601), terms(element).dtype)
    want = sliding_window_view(wide(x), 601, -1).sum(-1).astype(x.dtype)
    got = summed(run, element, "reduce-window(x0, zero), window={size=1x1x601}", x)
    np.testing.assert_array_equal(got, want, strict=True)
    body = "r = convolution(x0, x1), window={size=601}, dim_labels=bf0_oi0->bf0"
    np.testing.assert_array_equal(run(program(body, x, ones), x, ones), want, strict=True)
    body, x = "r = dot(x0, x1), lhs_contracting_dims={2}, rhs_contracting_dims={2}", x[..., :601]
    assert run(program(body, x, ones), x, ones).item() == want[0, 0, 0]


_PAIR = "a = bf16[] parameter(0)\n b = bf16[] parameter(1)\n"
SPELLINGS = {
    "swapped": binary("f", "bf16", "add(b, a)"),
    "called": binary("g", "bf16", "add(a, b)") + binary("f", "bf16", "call(b, a), to_apply=g"),
    "widened": f"""f {{ {_PAIR} c = f32[] convert(a)\n d = f32[] convert(b)
        e = add(c, d)\n ROOT r = bf16[] convert(e) }}""",
    "through a tuple": f"""f {{ {_PAIR} c = add(a, b)\n d = tuple(a, c)
        ROOT r = get-tuple-element(d), index=1 }}""",
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_sum_is_recognized_in_any_spelling(run, spelling):
    x = terms("bf16", 1000)
    got = summed(run, "bf16", "reduce(x0, zero), dimensions={0}", x, SPELLINGS[spelling])
    assert_accurate(got, wide(x).sum())


def _variadic(second_result):
    return f"""f {{
      a = bf16[] parameter(0)
      m = bf16[] parameter(1)
      b = bf16[] parameter(2)
      n = bf16[] parameter(3)
      total = add(b, a)
      second = {second_result}
      ROOT r = tuple(total, second)
    }}"""


@pytest.mark.parametrize(("opcode", "function"), [("add", np.add), ("maximum", np.maximum)])
@pytest.mark.parametrize("is_cumulative", [False, True])
def test_each_sum_of_a_variadic_op_is_accurate(run, opcode, function, is_cumulative):
    x, y = terms("bf16", 1000), terms("bf16", 1000, seed=1)
    op = "reduce-window" if is_cumulative else "reduce"
    where = cumulative(x.shape, 0, False) if is_cumulative else "dimensions={0}"
    body = f"z = bf16[] constant(0)\n r = {op}(x0, x1, z, z), {where}, to_apply=f"
    got = run(program(body, x, y, before=_variadic(f"{opcode}(m, n)")), x, y)
    for total, ufunc, array in zip(got, (np.add, function), (x, y), strict=True):
        assert_accurate(total, (ufunc.accumulate if is_cumulative else ufunc.reduce)(wide(array)))


def test_a_sum_that_another_result_reads_stays_with_it(run):
    x = np.arange(1, 6).astype(terms("bf16").dtype)
    body = "z = bf16[] constant(0)\n r = reduce(x0, x0, z, z), dimensions={0}, to_apply=f"
    assert run(program(body, x, before=_variadic("maximum(m, total)")), x) == (15, 15)
