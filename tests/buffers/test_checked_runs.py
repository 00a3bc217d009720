import numpy as np
import pytest
from support import programs
from support.plans import BYTES, arguments, module_of, planned_ops, tampered

import slicewise
from slicewise import CheckError, Slice
from slicewise.passes.flat import passed
from slicewise.passes.tuning import tuned


def reversed_temporary(b):
    return b.reverse(b.temporary()).named("y")[::2]


@pytest.mark.parametrize(("start", "offset"), [(0, BYTES - 8), (8, -8)])
def test_an_access_outside_its_slice_names_the_instruction_the_slice_and_the_offset(start, offset):
    claimed = []

    def claim_too_little(plan):
        (whole,), true_slices = plan.slices_of("t"), plan.slices
        claimed.append(Slice(whole.allocation, whole.offset + start, BYTES - 8))
        plan.slices = lambda r: tuple(claimed) if r.name == "t" else true_slices(r)

    with tuned(tails_from=BYTES):  # Each access is to one element, whatever the vectors are.
        executable = tampered(module_of(reversed_temporary), claim_too_little, checked=True)
    with pytest.raises(CheckError) as raised:
        executable(*arguments(0))
    assert f"in {claimed[0]}, at byte offset {offset}" in str(raised.value)
    assert ": t." in str(raised.value)


@pytest.mark.parametrize("checked", [False, True])
def test_a_read_of_dead_bytes_sees_poison_in_a_checked_run(checked):
    def case(b):
        return b.reverse(b.temporary())[::2].named("z")

    def read_the_dead_temporary(plan):
        ops = planned_ops(plan)
        last = next(op for op in ops if op.opcode == "launch" and op.name.startswith("z"))
        last.operands = (next(op for op in ops if op.name == "t"), *last.operands[1:])

    n, p, q = arguments(0)
    (result,) = tampered(module_of(case), read_the_dead_temporary, checked=checked)(n, p, q)
    np.testing.assert_array_equal(result, -1 if checked else (p * q)[::2])


@pytest.mark.parametrize("seed", range(104, 110))
def test_a_generated_program_passes_a_checked_run(seed):
    program = programs.generate(seed)
    executable = slicewise.compile(program.module, checked=True, donate=True)
    want = slicewise.interpret(program.module, *program.arguments())
    program.check(executable(*program.arguments()), want)


def test_state_that_is_wrongly_taken_as_overwritten_shows_poison(monkeypatch):
    b = slicewise.Builder()
    row = b.parameter("row", "f32[200]")
    module = b.build(b.for_loop(0, 6, lambda i, x: x.at[i // 2].set(row), b.zeros((6, 200))))

    def every_matrix(loop, *_):
        return [slot for slot, value in enumerate(passed(loop)) if len(value.shape) == 2]

    monkeypatch.setattr("slicewise.passes.simplify.control_flow.overwritten_slots", every_matrix)
    rows = slicewise.compile(module, checked=True, filter=lambda op: True)(np.ones(200, np.float32))
    assert (rows[:3] == 1).all() and np.isnan(rows[3:]).all()
