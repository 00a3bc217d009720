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


def assert_accurate_on_any_threads(module, arguments, exact):
    alone, shared = (slicewise.compile(module, threads=n)(*arguments) for n in (1, 3))
    assert_accurate(alone, exact)
    assert alone.tobytes() == shared.tobytes()
    if exact.size < 64:  # The interpreter is slow.
        assert_accurate(slicewise.interpret(module, *arguments), exact)


@pytest.mark.parametrize(
    ("element", "shape", "axes"),
    [
        ("f32", (1_000_003,), (0,)),
        ("f32", (100_003, 16), (0,)),
        ("f32", (50_021, 3), (0,)),
        ("f32", (3, 100_003), (1,)),
        ("f32", (3, 10_007, 37), (1,)),
        ("f32", (211, 5, 307), (0, 2)),
        ("f64", (200_003,), (0,)),
        ("f64", (20_011, 9), (0,)),
        ("c64", (200_003,), (0,)),
        ("c64", (20_011, 5), (0,)),
        ("c128", (2, 50_021), (1,)),
    ],
)
def test_long_reductions(element, shape, axes):
    x = terms(element, *shape)
    op = f"reduce(x0, zero), dimensions={{{','.join(map(str, axes))}}}"
    module = summed(lambda module, _: module, element, op, x)
    assert_accurate_on_any_threads(module, [x], exactly(lambda each: each.sum(axes), x))


def signs(like, *shape):
    """Factors that leave each product exact. Most are positive, so that little cancels."""
    return np.random.default_rng(2).choice([1, 1, 1, 2, -1], shape).astype(like.dtype)


@pytest.mark.parametrize(
    ("element", "left", "right", "axes"),
    [
        ("f32", (500_009,), (500_009,), (0, 0)),
        ("f32", (3, 100_003), (100_003,), (1, 0)),
        ("f32", (50_021, 19), (50_021,), (0, 0)),
        ("f32", (7, 20_011), (20_011, 33), (1, 0)),
        ("f32", (20_011, 9), (17, 20_011), (0, 1)),
        ("f32", (64, 20_011), (20_011, 64), (1, 0)),
        ("f64", (20_011, 5), (20_011, 9), (0, 0)),
        ("c64", (100_003,), (100_003,), (0, 0)),
        ("c64", (5, 20_011), (20_011, 6), (1, 0)),
        ("c128", (20_011, 2), (20_011, 3), (0, 0)),
    ],
)
def test_long_dots(element, left, right, axes):
    x = terms(element, *left)
    y = signs(x, *right)
    body = (
        f"r = dot(x0, x1), lhs_contracting_dims={{{axes[0]}}}, rhs_contracting_dims={{{axes[1]}}}"
    )
    exact = exactly(lambda each: np.tensordot(each, wide(y), axes), x)
    assert_accurate_on_any_threads(program(body, x, y), [x, y], exact)


@pytest.mark.parametrize(
    ("element", "features", "window"),
    [("f32", 1, 20_011), ("f32", 4099, 5), ("f64", 101, 103), ("c64", 3, 5003)],
)
def test_long_convolutions(element, features, window):
    x = terms(element, 2, features, window + 18)
    y = signs(x, 3, features, window)
    body = f"r = convolution(x0, x1), window={{size={window}}}, dim_labels=bf0_oi0->bf0"

    def convolved(each):
        return np.einsum("bfpw,ofw->bop", sliding_window_view(each, window, -1), wide(y))

    assert_accurate_on_any_threads(program(body, x, y), [x, y], exactly(convolved, x))


@pytest.mark.parametrize(
    ("element", "shape", "window"),
    [
        ("f32", (20_047,), (20_011,)),
        ("f32", (10_009, 17), (10_007, 1)),
        ("f32", (131, 139), (127, 131)),
        ("f64", (3, 10_039), (1, 10_007)),
        ("c64", (10_009, 3), (10_007, 1)),
    ],
)
def test_long_windows(element, shape, window):
    x, inner = terms(element, *shape), tuple(range(-len(shape), 0))
    op = f"reduce-window(x0, zero), window={{size={'x'.join(map(str, window))}}}"
    exact = exactly(lambda each: sliding_window_view(each, window).sum(inner), x)
    assert_accurate_on_any_threads(summed(lambda module, _: module, element, op, x), [x], exact)
