"""The generator, the comparison and the reducer that other tests rely on."""

from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from support.programs import assert_same, flatten, generate, programs
from support.reducer import reduce_program

from slicewise.hlo.interpreter import interpret
from slicewise.hlo.ops import OPS
from slicewise.hlo.types import ELEMENT_TYPES, ArrayType


@cache
def sample():
    return [generate(seed) for seed in range(250)]


def test_a_seed_decides_the_program_and_its_inputs():
    first, second = generate(11), generate(11)
    assert first.text == second.text != generate(12).text
    assert [x.tobytes() for x in first.args] == [x.tobytes() for x in second.args]


@settings(max_examples=30, derandomize=True, database=None, deadline=None)
@given(programs())
def test_printing_a_program_keeps_its_results(program):
    want = interpret(program.module, *program.args)
    program.check(interpret(str(program.module), *program.args), want, slack=0)


def test_programs_cover_the_element_types_the_sizes_and_the_structured_ops():
    instructions = [x for program in sample() for x in program.module.instructions()]
    arrays = {x.type for x in instructions if isinstance(x.type, ArrayType)}
    assert {array.element for array in arrays} == set(ELEMENT_TYPES.values())
    assert {0, 1} < {array.size for array in arrays} and max(array.size for array in arrays) > 2000
    wanted = {name for name, op in OPS.items() if op.on_scalars} | {"while", "conditional", "call"}
    assert wanted | {"gather", "dot", "convolution", "fft", "cholesky"} <= {
        x.opcode for x in instructions
    }
    assert sum(bool(program.module.input_output_alias) for program in sample()) > 40


def test_floats_that_are_summed_in_an_open_order_are_whole_numbers():
    summed = []

    def observe(instruction, value):
        if (
            instruction.opcode in ("dot", "convolution")
            and not instruction.array.element.is_integer
        ):
            summed.append(value.astype(np.complex128))

    for program in sample():
        if not program.sums and (" dot(" in program.text or " convolution(" in program.text):
            interpret(program.module, *program.args, observer=observe)
    assert len(summed) > 20
    assert all((x == np.round(x)).all() and (abs(x) < 2**53).all() for x in summed)


ONE = np.ones(2, np.float32)


@pytest.mark.parametrize(
    "got",
    [
        ONE + np.float32(1e-6),
        ONE * np.float32(np.nan),
        ONE * np.float32(np.inf),
        ONE.astype(np.float64),
        ONE[:1],
        (ONE,),
    ],
)
def test_assert_same_rejects_other_values_types_and_nesting(got):
    with pytest.raises(AssertionError):
        assert_same(got, ONE)
    with pytest.raises(AssertionError):
        assert_same(ONE, got)


@pytest.mark.parametrize(("zero", "other"), [(0.0, -0.0), (complex(1, 0.0), complex(1, -0.0))])
def test_assert_same_tells_the_two_zeros_apart(zero, other):
    with pytest.raises(AssertionError):
        assert_same(np.array([zero]), np.array([other]))
    assert_same(np.array([zero]), np.array([other]), signed_zeros=False)


def test_long_sums_are_checked_against_their_exact_values():
    with_sums = [program for program in sample() if program.sums]
    assert len(with_sums) > 10
    for program in with_sums:
        results = interpret(program.module, *program.args)
        program.check(results, results)
        for position in program.sums:
            flatten(results)[position][...] *= 1.02
        with pytest.raises(AssertionError, match="the sum is off"):
            program.check(results, results)


def test_assert_same_allows_a_few_ulps_except_in_exact_outputs():
    near = np.nextafter(ONE, np.float32(2))
    assert_same((ONE, near), (ONE, ONE), exact=[0])
    with pytest.raises(AssertionError, match=r"output 1\[0\]"):
        assert_same((ONE, near), (ONE, ONE), exact=[1])


def test_the_reducer_isolates_a_planted_fault():
    def fails(program):
        want = interpret(program.module, *program.args)
        got = interpret(program.text.replace(" subtract(", " add("), *program.args)
        return any(
            a.tobytes() != b.tobytes() for a, b in zip(flatten(got), flatten(want), strict=True)
        )

    program = next(x for x in sample() if 60 < x.text.count(" = ") < 120 and fails(x))
    reduced = reduce_program(program, fails)
    assert fails(reduced) and reduced.text.count(" = ") < program.text.count(" = ") / 2
