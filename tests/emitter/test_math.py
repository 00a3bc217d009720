"""The real math functions: accuracy, special values, exact cases, and that loops vectorize."""

import functools
import platform
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support.elementwise_loops import Compiled, Loop
from support.math_reference import FUNCTIONS, arguments, worst_error

from slicewise.emitter.elementwise import floats
from slicewise.emitter.math import coefficients
from slicewise.emitter.values import constant
from slicewise.hlo.types import F32, F64

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

ROOT = Path(__file__).parents[2]
each_type = pytest.mark.parametrize("element", [F32, F64], ids=str)
each_function = pytest.mark.parametrize("opcode", FUNCTIONS)


def loop_for(opcode, element, **options):
    return Loop(opcode, [element] * FUNCTIONS[opcode].arity, element, **options)


@functools.cache
def compiled(opcode, element):
    return Compiled([loop_for(opcode, element)], vectorize=True)


def run(opcode, element, *operands):
    return compiled(opcode, element)[0](*(np.asarray(x, element.dtype) for x in operands))


def assert_as_in_c(opcode, got, operands):
    """NaNs, infinities and zeros are NumPy's, signs included, and the rest is close to it."""
    want = (
        FUNCTIONS[opcode].approximate(*(x.astype(np.float64) for x in operands)).astype(got.dtype)
    )
    info = np.finfo(got.dtype)
    np.testing.assert_allclose(got, want, rtol=8 * info.eps, atol=info.smallest_subnormal)
    np.testing.assert_array_equal(got == 0, want == 0)
    numbers = ~np.isnan(want) & ((want != 0) | (opcode != "lgamma"))
    np.testing.assert_array_equal(np.signbit(got)[numbers], np.signbit(want)[numbers])


def special_operands(opcode, element):
    info = np.finfo(element.dtype)
    ends = [3 * info.smallest_subnormal, info.tiny, 1e30, info.max, np.inf, np.nan]
    positive = np.array([0, 0.5, 1, 2, 3, 2.0**info.nmant + 1, *ends], element.dtype)
    values = np.concatenate([positive, -positive])
    return [grid.ravel() for grid in np.meshgrid(*[values] * FUNCTIONS[opcode].arity)]


def test_every_function_has_a_reference_and_a_documented_error_of_at_most_4_ulp():
    assert set(floats.FUNCTIONS) <= set(FUNCTIONS)
    page = (ROOT / "docs" / "math.md").read_text()
    rows = re.findall(r"^\| `([\w-]+)` \| ([\d.]+) \| ([\d.]+) \|$", page, re.MULTILINE)
    assert [opcode for opcode, *_ in rows] == list(FUNCTIONS)
    assert all(float(error) <= 4 for _, *errors in rows for error in errors)


@each_type
@each_function
def test_the_error_is_at_most_4_ulp(opcode, element):
    error, at = worst_error(opcode, element.dtype, compiled(opcode, element)[0], 12_000, 60)
    assert error <= 4, at


def test_the_measurement_sees_an_error_of_5_ulp():
    def spoiled(x):
        return (np.sqrt(x).view(np.int64) + 5 * ((x > 1) & (x < 2))).view(np.float64)

    assert 4.5 <= worst_error("sqrt", F64.dtype, spoiled, 600, 10)[0] <= 5.5


@each_type
@each_function
def test_special_values_are_as_in_c(opcode, element):
    operands = special_operands(opcode, element)
    assert_as_in_c(opcode, run(opcode, element, *operands), operands)


@each_type
@pytest.mark.parametrize("opcode", ["exponential", "exp2"])
def test_an_exponential_reaches_the_denormals_with_no_operation_that_underflows(opcode, element):
    info, results = np.finfo(element.dtype), []
    powers = np.linspace(info.minexp - 2 * info.nmant, info.minexp - 0.001, 5000)
    x = (powers * (1 if opcode == "exp2" else np.log(2))).astype(element.dtype)
    function = compiled(opcode, element)[0]
    with np.errstate(under="raise"):  # After a ufunc, NumPy reads the processor's flags.
        np.frompyfunc(lambda _: results.append(function(x)), 1, 1)(0)
    assert_as_in_c(opcode, results[0], [x])


@each_type
@each_function
def test_a_loop_over_the_function_vectorizes_without_the_c_library(opcode, element):
    module = compiled(opcode, element).optimized
    assert re.search(r"store <\d+ x ", str(module.get_function("loop0")))
    assert all(f.name.startswith("llvm.") for f in module.functions if f.is_declaration)


@each_type
def test_a_vectorized_sine_reaches_its_slow_path_through_a_vector_variant(element):
    body = str(compiled("sine", element).optimized.get_function("loop0"))
    assert re.search(r"call <\d+ x \w+> @slicewise.circular_of_huge", body)


def test_a_sine_outside_any_loop_brings_no_vector_variants():
    plain = Compiled([loop_for("sine", F64, attrs={"in_loop": False})])
    assert " x double>" not in str(plain.module)
    assert plain[0](np.array([1e22]))[0] == run("sine", F64, [1e22])[0]


@pytest.mark.parametrize(("element", "lanes"), [(F32, 2), (F64, 4)], ids=str)
def test_explicit_vectors_give_what_scalars_do(element, lanes):
    vectors = Compiled(loop_for(opcode, element, lanes=lanes) for opcode in FUNCTIONS)
    for n, opcode in enumerate(FUNCTIONS):
        operands = arguments(opcode, element.dtype, 600, np.random.default_rng(1))
        np.testing.assert_array_equal(
            vectors[n](*operands), run(opcode, element, *operands), opcode
        )


def test_an_outlined_function_is_called_and_gives_the_same():
    outlined = Compiled([loop_for("tan", F64, attrs={"outline": True}, lanes=16)])
    assert "@slicewise.tan.v16f64.outlined(" in str(outlined.optimized.get_function("loop0"))
    (x,) = arguments("tan", F64.dtype, 600, np.random.default_rng(1))
    np.testing.assert_array_equal(outlined[0](x), run("tan", F64, x))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="compiles for the oldest x86-64")
@each_type
def test_a_cpu_without_fused_multiply_add_is_as_accurate(element):
    opcodes = ["exponential", "log", "log-plus-one", "power", "sine", "tanh", "erf", "lgamma"]
    baseline = Compiled((loop_for(opcode, element) for opcode in opcodes), cpu="x86-64")
    for n, opcode in enumerate(opcodes):
        error, at = worst_error(opcode, element.dtype, baseline[n], 6_000, 20)
        assert error <= 4, (opcode, at)


@each_type
def test_powers_of_two_are_exact_down_to_the_last_denormal(element):
    info = np.finfo(element.dtype)
    n = np.arange(info.minexp - info.nmant, info.maxexp)
    powers = np.ldexp(1.0, n)
    np.testing.assert_array_equal(run("exp2", element, n), powers)
    np.testing.assert_array_equal(run("log2", element, powers), n)
    np.testing.assert_array_equal(run("power", element, np.full(len(n), 2), n), powers)


@each_type
def test_whole_powers_and_roots_are_exact(element):
    limit = 2 ** (np.finfo(element.dtype).nmant + 1)
    cases = [(x, n, x**n) for x in range(-1500, 1500) for n in range(54) if abs(x**n) <= limit]
    x, n, want = np.array(cases, element.dtype).T
    np.testing.assert_array_equal(run("power", element, x, n), want)
    np.testing.assert_array_equal(run("cbrt", element, want[n == 3]), x[n == 3])
    np.testing.assert_array_equal(
        run("power", element, want[n == 2], n[n == 2] / 4), abs(x[n == 2])
    )


@each_type
def test_functions_are_exact_at_their_landmarks(element):
    landmarks = [
        ("exponential", 0, 1), ("log", 1, 0), ("cosine", 0, 1), ("cosh", 0, 1), ("logistic", 0, 0.5),
        ("logistic", 50, 1), ("tanh", 50, 1), ("erf", 7, 1), ("erf", -np.inf, -1), ("acos", 1, 0),
        ("asin", 1, np.pi / 2), ("acos", -1, np.pi), ("exponential-minus-one", -np.inf, -1),
        ("lgamma", 1, 0), ("lgamma", 2, 0), ("sine", np.pi / 2, 1), ("cosine", np.pi, -1),
    ]  # fmt: skip
    for opcode, x, want in landmarks:
        assert run(opcode, element, [x])[0] == element.dtype.type(want), (opcode, x)


@each_type
@pytest.mark.parametrize("opcode", ["sine", "cosine", "tanh", "erf", "logistic"])
def test_bounded_functions_never_pass_one(opcode, element):
    x = np.concatenate([np.linspace(0, 40, 100_000), np.pi / 2 + np.linspace(-1e-3, 1e-3, 10_000)])
    assert abs(run(opcode, element, x)).max() <= 1


def test_the_double_nearest_to_a_multiple_of_half_pi_keeps_its_digits():
    got = run("cosine", F64, [6381956970095103 * 2.0**797])[0]
    assert got == pytest.approx(-4.687165924254628e-19, rel=5e-16, abs=0)


@each_type
def test_a_constant_exponent_keeps_the_special_cases_of_power(element):
    exponents = [1, 2, -1, 0.5, 3, -0.2]
    powers = Compiled(Loop("power", [element, constant(element, y)], element) for y in exponents)
    (x,) = special_operands("sqrt", element)
    for n, y in enumerate(exponents):
        assert_as_in_c("power", powers[n](x), [x, np.full_like(x, y)])


def test_the_coefficients_are_what_the_script_derives(tmp_path):
    script, output = ROOT / "tools" / "derive_coefficients.py", tmp_path / "coefficients.py"
    subprocess.run([sys.executable, script, "-o", output], check=True)
    assert output.read_text() == Path(coefficients.__file__).read_text()
