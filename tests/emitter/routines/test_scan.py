import numpy as np
import pytest
from support.one_op import binary, check_compiled, cumulative, program, sample

import slicewise

COMPOSE = """compose {
  a = s32[] parameter(0)
  b = s32[] parameter(1)
  c = s32[] parameter(2)
  d = s32[] parameter(3)
  ac = multiply(a, c)
  bc = multiply(b, c)
  shifted = add(bc, d)
  ROOT r = tuple(ac, shifted)
}"""


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(("axis", "initial"), [(0, 1), (1, 3), (2, 1), (2, 3)])
def test_a_scan_keeps_the_order_of_a_reducer_that_does_not_commute(axis, initial, reverse):
    shape = (3, 5, 11)
    body = f"""one = s32[] constant({initial})
      zero = s32[] constant(0)
      r = reduce-window(x0, x1, one, zero), {cumulative(shape, axis, reverse)}, to_apply=compose"""
    arguments = sample("s32", *shape), sample("s32", *shape, seed=1)
    check_compiled(body, *arguments, before=COMPOSE, routines=["scan"])


@pytest.mark.parametrize(
    ("element", "op", "initial"),
    [("bf16", "maximum", "-inf"), ("c128", "multiply", "(1, 0)"), ("pred", "xor", "false")],
)
def test_a_scan_takes_any_element_type(element, op, initial):
    body = f"""i = {element}[] constant({initial})
      r = reduce-window(x0, i), {cumulative((30, 2), 0, False)}, to_apply=f"""
    before = binary("f", element, f"{op}(a, b)")
    check_compiled(body, sample(element, 30, 2), before=before, routines=["scan"], tolerance=1e-14)


def running_sum(x, axis, initial, reverse=False):
    element = {"f": "f32", "c": "c64", "i": "s32"}[x.dtype.kind]
    body = f"r = reduce-window(x0, x1), {cumulative(x.shape, axis, reverse)}, to_apply=f"
    initial = np.asarray(initial, x.dtype)
    module = program(body, x, initial, before=binary("f", element, "add(a, b)"))
    return slicewise.compile(module, checked=True)(x, initial)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("element", ["s32", "f32", "c64"])
@pytest.mark.parametrize("shape", [(2, 17, 1), (2, 32, 1), (1, 43, 1), (2, 17, 3), (1, 20, 19)])
def test_a_running_sum_takes_in_its_initial_value_once(shape, element, reverse):
    x, step = np.round(4 * sample(element, *shape)), -1 if reverse else 1
    initial = 3 - 2j if element == "c64" else 3
    want = initial + x[:, ::step].cumsum(1)[:, ::step]
    np.testing.assert_array_equal(running_sum(x, 1, initial, reverse), want)


@pytest.mark.parametrize("columns", [1, 9])
def test_running_sums_of_weights_never_fall_and_stay_level_over_zeros(columns):
    rng = np.random.default_rng(0)
    x = np.float32(rng.lognormal(0, 6, (50_000, columns)) * rng.integers(0, 2, (50_000, columns)))
    steps = np.diff(running_sum(x, 0, 0), axis=0)
    assert (steps >= 0).all()
    assert (steps[x[1:] == 0] == 0).all()


@pytest.mark.parametrize("columns", [1, 4])
def test_a_running_sum_keeps_negative_zeros_and_infinities(columns):
    x = np.full((150, columns), -0.0, np.float32)
    x[40], x[60:62], x[120] = 1, 3e38, -np.inf
    with np.errstate(all="ignore"):
        got, want = running_sum(x, 0, -0.0), x.cumsum(0)
    np.testing.assert_array_equal(got, want)
    assert np.signbit(got[:40]).all()
