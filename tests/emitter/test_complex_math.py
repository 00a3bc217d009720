"""The complex functions against NumPy in a wider type, with errors relative to the modulus."""

import functools

import numpy as np
import pytest
from support.elementwise_loops import Compiled, Loop
from support.kernels import built

import slicewise
from slicewise.emitter.elementwise.complexes import FUNCTIONS
from slicewise.hlo.types import C64, C128
from slicewise.passes.tuning import tuned

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

INF, NAN = np.inf, np.nan
each_type = pytest.mark.parametrize("element", [C64, C128], ids=str)

# NumPy has these from C, with its branch cuts, and right over the whole range.
FROM_C = {
    "abs": np.abs,
    "sqrt": np.sqrt,
    "exponential": np.exp,
    "log": np.log,
    "sine": np.sin,
    "cosine": np.cos,
    "tan": np.tan,
    "asin": np.arcsin,
    "acos": np.arccos,
    "sinh": np.sinh,
    "cosh": np.cosh,
    "tanh": np.tanh,
    "asinh": np.arcsinh,
    "acosh": np.arccosh,
    "atanh": np.arctanh,
}
UNARY = {
    **FROM_C,
    "sign": lambda z: z / abs(z),
    "rsqrt": lambda z: 1 / np.sqrt(z),
    "cbrt": lambda z: np.exp(np.log(z) / 3),
    "exponential-minus-one": lambda z: 2 * np.exp(z / 2) * np.sinh(z / 2),
    "exp2": np.exp2,
    "logistic": lambda z: 1 / (1 + np.exp(-z)),
    "log-plus-one": lambda z: 2 * np.arctanh(z / (2 + z)),
    "log2": np.log2,
}
BINARY = {
    "divide": np.divide,
    "power": np.power,
    "atan2": lambda y, x: -1j * np.log((x + 1j * y) / np.sqrt(x * x + y * y)),
}


@functools.cache
def compiled(opcode, element):
    result = element.real if opcode == "abs" else element
    return Compiled([Loop(opcode, [element] * (1 + (opcode in BINARY)), result)], level=1)[0]


def run(opcode, element, *operands):
    return compiled(opcode, element)(*(np.asarray(z, element.dtype) for z in operands))


def grid(element, magnitudes):
    parts = np.array([*magnitudes, *(-np.array(magnitudes, float))], element.real.dtype)
    return np.stack(np.meshgrid(parts, parts), axis=-1).view(element.dtype).ravel()


def assert_close(opcode, element, operands, epsilons):
    got, info = run(opcode, element, *operands), np.finfo(element.dtype)
    want = (UNARY | BINARY)[opcode](*(z.astype(np.clongdouble) for z in operands))
    finite = np.isfinite(want.astype(element.dtype))
    good = abs(got - want) <= epsilons * info.eps * np.maximum(abs(want), info.tiny)
    bad = np.flatnonzero(finite & ~good | ~finite & np.isfinite(got))[:3]
    assert finite.any() and not len(bad), ([z[bad] for z in operands], got[bad], want[bad])


def test_every_complex_function_has_a_reference():
    assert set(FUNCTIONS) == {*UNARY, *BINARY}


@each_type
@pytest.mark.parametrize("opcode", FUNCTIONS)
def test_ordinary_arguments_are_accurate(opcode, element):
    rng = np.random.default_rng(0)
    parts = rng.normal(size=(1 + (opcode in BINARY), 400))
    if opcode not in BINARY:
        parts *= np.repeat(10 ** rng.uniform(-9, 0.5, 200), 2)
    operands = parts.astype(element.real.dtype).view(element.dtype)
    assert_close(opcode, element, operands, 32 if opcode == "atan2" else 8)


@each_type
@pytest.mark.parametrize("opcode", FROM_C)
def test_branch_cuts_and_the_ends_of_the_range_are_as_in_c(opcode, element):
    info = np.finfo(element.dtype)
    past_exp = np.log(info.max) + 0.2
    magnitudes = [
        0,
        3 * info.smallest_subnormal,
        info.tiny,
        1e-10,
        0.8,
        1,
        2,
        past_exp,
        1e25,
        info.max,
    ]
    assert_close(opcode, element, [grid(element, magnitudes)], 8)


@each_type
@pytest.mark.parametrize("opcode", ["exponential", "exponential-minus-one", "exp2", "tanh"])
def test_an_angle_that_is_not_finite_gives_nan_however_large_the_real_part(opcode, element):
    arguments = [complex(re, im) for re in (-1e30, -999, 2, 999) for im in (-INF, INF, NAN)]
    got = run(opcode, element, arguments)
    assert np.isnan(got.real).all() and np.isnan(got.imag).all()


@each_type
def test_division_and_sign_never_overflow_or_underflow_on_the_way(element):
    info = np.finfo(element.dtype)
    values = grid(element, [3 * info.smallest_subnormal, info.tiny, 0.3, 7, 0.9 * info.max])
    assert_close("divide", element, [z.ravel() for z in np.meshgrid(values, values)], 4)
    assert_close("sign", element, [values], 4)


@each_type
def test_a_vector_of_quotients_has_the_bits_of_single_ones(element):
    info = np.finfo(element.dtype)
    values = grid(element, [0, 3 * info.smallest_subnormal, info.tiny, 0.3, 7, info.max, INF, NAN])
    ordinary = np.random.default_rng(0).normal(size=(2, 1002)).astype(element.real.dtype)
    pairs = zip(np.meshgrid(values, values), ordinary.view(element.dtype), strict=True)
    operands = [np.concatenate([extreme.ravel(), usual]) for extreme, usual in pairs]
    with tuned(nests_for_llvm=0):
        executable = slicewise.compile(built(lambda b, n, d: n / d, *operands))
    assert "vector(" in executable.loops
    got, want = executable(*operands), run("divide", element, *operands)
    np.testing.assert_array_equal(got.view(element.real.dtype), want.view(element.real.dtype))


@each_type
@pytest.mark.parametrize(
    ("opcode", "operands", "want"),
    [
        ("divide", (1 + 1j, 0), complex(INF, INF)),
        ("divide", (0, 0), complex(NAN, NAN)),
        ("divide", (INF, 1 + 1j), complex(INF, -INF)),
        ("divide", (1 + 1j, complex(INF, INF)), 0),
        ("power", (0, 0), 1),
        ("power", (0, 2), 0),
        ("power", (0, -1), complex(NAN, NAN)),
        ("power", (1, NAN), 1),
        ("power", (INF, 2), INF),
        ("power", (INF, -2), 0),
        ("power", (3, 2), 9),
        ("abs", (complex(NAN, INF),), INF),
        ("sign", (0,), 0),
        ("sqrt", (complex(-4, -0.0),), -2j),
        ("sqrt", (complex(NAN, INF),), complex(INF, INF)),
        ("sqrt", (-INF,), complex(0, INF)),
        ("rsqrt", (INF,), 0),
        ("exponential", (INF,), INF),
        ("exponential", (complex(-INF, INF),), 0),
        ("exponential-minus-one", (complex(-INF, INF),), complex(NAN, NAN)),
        ("log", (0,), -INF),
        ("logistic", (-INF,), 0),
        ("tanh", (complex(INF, 1),), 1),
    ],
)
def test_zeros_and_infinities_have_xlas_results(opcode, operands, want, element):
    (got,) = run(opcode, element, *([z] for z in operands))
    np.testing.assert_array_equal([got.real, got.imag], [want.real, want.imag])
