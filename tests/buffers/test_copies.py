"""How many whole-array copies a plan makes. Each case also runs for 0 to 3 trips."""

import numpy as np
import pytest
from support.plans import (
    BYTES,
    SIZE,
    arguments,
    assert_equal,
    confirm,
    copies,
    module_of,
    slice_of,
    unfused,
)

import slicewise
from slicewise.verification import check_plan

P, Q = 1, 2  # Parameter numbers.


def planned(case, aliases=None):
    return confirm(unfused(module_of(case, aliases), donate=True))


def returned_twice(b):
    t = b.temporary()
    return t, t


def updated_and_added_to_the_original(b):
    t = b.temporary()
    return t + b.update(t)


def updated_and_returned_with_the_original(b):
    t = b.temporary()
    return t, b.update(t)


def read_before_its_update(b):
    t = b.temporary()
    return t + t, b.update(t)


def read_after_its_update_by_an_op_that_can_move(b):
    t = b.temporary()
    return b.update(t), t + t


def scattered_into_itself(b):
    t = b.temporary()
    return t.at[abs(b.q)].set(t)


def looped_over_and_read_afterwards(b):
    t = b.temporary()
    return b.repeat(lambda x: (x + 1,), t)[0] * t


def in_two_slots(b):
    t = b.temporary()
    return b.repeat(lambda x, y: (x + 1, y + 2), t, t)


def one_value_for_two_slots(b):
    def body(x, y):
        z = x + y
        return z, z

    return b.repeat(body, b.temporary(), -b.p)


def counter_advanced_before_its_last_use(b):
    def body(i, x):
        j = i + 1
        return j, x + i

    return b.repeat(body, -b.p, b.temporary())


def two_loops_over_one_value(b):
    t = b.temporary()
    return b.repeat(lambda x: (x + 1,), t) + b.repeat(lambda x: (x * 3,), t)


def inner_loop_over_state_that_is_kept(b):
    def body(x):
        b.print(*b.repeat(lambda y: (y + 1,), x))
        return (x,)

    return b.repeat(body, b.temporary())


def maybe_negated(b, x):
    return b.cond(b.n > 1, lambda x: x, lambda x: -x, x)


def maybe_negated_and_read_afterwards(b):
    t = b.temporary()
    return maybe_negated(b, t) * t


def scan_with_stacked_outputs(b):
    def step(i, state):
        x, rows = state
        return x + i, b.op("dynamic-update-slice", rows, x[None], i, b.constant(0))

    return b.for_loop(0, b.n, step, (b.temporary(), b.zeros((4, SIZE), "s32")))


CASES = {
    "a returned parameter": (lambda b: b.p, {"once": 1}),
    "a returned constant": (lambda b: b.table(), {"once": 1}),
    "a returned view of a parameter": (lambda b: b.p.reshape((2, -1)), {"once": 1}),
    "a value returned twice": (returned_twice, {"once": 1}),
    "an update of a temporary": (lambda b: b.update(b.temporary()), {}),
    "an update of a parameter": (lambda b: b.update(b.p), {"once": 1}),
    "two updates of a parameter": (lambda b: b.update(b.p).at[b.n + 9].set(1), {"once": 1}),
    "an update that is added to its original": (updated_and_added_to_the_original, {"once": 1}),
    "an update returned with its original": (updated_and_returned_with_the_original, {"once": 1}),
    "an update after the last read": (read_before_its_update, {}),
    "an update before a read that can move": (read_after_its_update_by_an_op_that_can_move, {}),
    "a scatter of its own target": (scattered_into_itself, {"once": 1}),
    "a loop over a temporary": (lambda b: b.repeat(lambda x: (x + 1,), b.temporary()), {}),
    "a loop over a parameter": (lambda b: b.repeat(lambda x: (x + 1,), b.p), {"once": 1}),
    "a loop over a constant": (lambda b: b.repeat(lambda x: (x + 1,), b.table()), {"once": 1}),
    "a loop over a value that is read afterwards": (looped_over_and_read_afterwards, {"once": 1}),
    "a parameter that a loop passes along": (
        lambda b: b.repeat(lambda x, y: (x, x + y), b.p, b.temporary())[1],
        {},
    ),
    "one value that starts two slots": (in_two_slots, {"once": 1}),
    "one value that ends in two slots": (one_value_for_two_slots, {"trip": 1}),
    "one constant in two slots that swap": (
        lambda b: b.repeat(lambda x, y: (y, x), *[b.table()] * 2),
        {"once": 2},
    ),
    "one value in two slots, of which one follows a slot that changes": (
        lambda b: b.repeat(lambda x, y: (y, y + 1), *[b.table()] * 2),
        {"once": 4},
    ),
    "a loop that replaces its state with a constant": (
        lambda b: b.repeat(lambda x: (b.table(),), b.temporary()),
        {"trip": 1},
    ),
    "a counter that advances before its last use": (counter_advanced_before_its_last_use, {}),
    "two loops over one value": (two_loops_over_one_value, {"once": 1}),
    "a loop over the result of a loop": (
        lambda b: b.repeat(lambda x: (x * 3,), *b.repeat(lambda x: (x + 1,), b.temporary())),
        {},
    ),
    "nested loops over a parameter": (
        lambda b: b.repeat(lambda x: b.repeat(lambda y: (y + 1,), x), b.p),
        {"once": 1},
    ),
    "an inner loop over state that is kept": (inner_loop_over_state_that_is_kept, {"trip": 1}),
    "a branch that may hand on its input": (lambda b: maybe_negated(b, b.temporary()), {}),
    "such a branch as a loop body": (
        lambda b: b.repeat(lambda x: (maybe_negated(b, x),), b.temporary()),
        {},
    ),
    "such a branch whose input is read afterwards": (
        maybe_negated_and_read_afterwards,
        {"once": 1},
    ),
    "the stacked outputs of a scan": (scan_with_stacked_outputs, {}),
}


@pytest.mark.parametrize("name", CASES)
def test_no_more_copies_than_the_case_needs(name):
    case, most = CASES[name]
    made = copies(planned(case))
    assert all(count <= most.get(when, 0) for when, count in made.items()), made


def test_each_leaf_of_a_returned_tuple_parameter_is_copied_once():
    b = slicewise.Builder()
    vector = f"s32[{SIZE}]"
    executable = slicewise.compile(b.build(b.parameter("p", f"({vector}, ({vector}, {vector}))")))
    check_plan(executable)
    _, p, q = arguments(0)
    assert_equal(executable((p, (q, p))), (p, (q, p)))
    assert copies(executable) == {"once": 3}


@pytest.mark.parametrize(
    ("case", "aliases", "made"),
    [
        (lambda b: (b.p, b.q), {0: P, 1: Q}, {}),
        (lambda b: (b.p, b.q), {0: P}, {"once": 1}),
        (lambda b: (b.q, b.p), {0: P, 1: Q}, {"once": 2}),
        (lambda b: (b.p.reshape((2, -1)), b.p), {1: P}, {"once": 1}),
    ],
    ids=["both stay", "one stays", "exchanged", "with a view"],
)
def test_returned_parameters_move_only_if_they_are_not_donated_to_that_place(case, aliases, made):
    executable = planned(case, aliases)
    assert copies(executable) == made
    assert executable.assignment.arena.size == 0


def test_a_chain_from_a_donated_parameter_needs_one_buffer():
    executable = planned(lambda b: (~(-b.p).named("x")).named("y"), {0: P})
    assert slice_of(executable, "x") == slice_of(executable, "y") == slice_of(executable, "p")
    assert executable.arena_bytes == 0


def test_elementwise_ops_work_in_place():
    executable = planned(lambda b: (-(~b.temporary()).named("y")).named("z").sum())
    assert slice_of(executable, "t") == slice_of(executable, "y") == slice_of(executable, "z")


def test_a_value_that_is_read_later_through_a_tuple_keeps_its_place():
    def case(b):
        t = b.temporary()
        y = (~t).named("y")
        return b.call(lambda pair: pair[0] * pair[1], (y, t)).sum()

    executable = planned(case)
    assert not slice_of(executable, "t").overlaps(slice_of(executable, "y"))


@pytest.mark.parametrize(
    "op",
    [lambda b, t: b.reverse(t), lambda b, t: t.reshape((20, -1)).sum(axis=0)],
    ids=["reverse", "reduce"],
)
def test_an_op_that_reads_other_elements_never_shares_with_its_operand(op):
    executable = confirm(unfused(module_of(lambda b: op(b, b.temporary()).named("y"), size=4000)))
    assert not slice_of(executable, "t").overlaps(slice_of(executable, "y"))


@pytest.mark.parametrize(("rows", "is_borrowed"), [(8, True), (2, False)])
def test_a_temporary_borrows_the_result_only_if_it_fits(rows, is_borrowed):
    def case(b):
        y = b.temporary()[::4].named("y")
        return y.broadcast_to((rows, SIZE)).named("z")

    executable = confirm(unfused(module_of(case, size=4 * SIZE)))
    t, y, z = (slice_of(executable, name) for name in "tyz")
    assert (t.allocation is z.allocation) == is_borrowed
    assert not y.overlaps(t) and not y.overlaps(z)


@pytest.mark.parametrize("compile", [slicewise.compile, unfused])
@pytest.mark.parametrize("size", [4, SIZE])
def test_an_update_with_a_shifted_part_of_its_target_reads_the_old_elements(compile, size):
    def case(b):
        t = b.p + 5
        return b.op("dynamic-update-slice", t, t[:-1], b.n)

    executable = confirm(compile(module_of(case, size=size)), counts=(-9, 0, 1, 9))
    p = np.arange(size, dtype=np.int32)
    assert executable(1, p, p)[0][:4].tolist() == [5, 5, 6, 7]


@pytest.mark.parametrize("slots", [2, 3, 4])
def test_rotated_state_changes_roles_and_needs_no_other_memory(slots):
    executable = planned(
        lambda b: b.repeat(lambda *xs: (*xs[1:], xs[0]), *map(b.table, range(slots)))
    )
    confirm(executable, counts=(4, 5))
    assert copies(executable) == {"once": 2 * slots}  # From the constants, and back home.
    assert executable.assignment.arena.size == 0


def test_state_that_cannot_be_updated_in_place_alternates_between_two_slices():
    executable = planned(lambda b: b.repeat(lambda x: (b.reverse(x).named("y"),), b.temporary()))
    assert copies(executable) == {"once": 1}  # After an odd number of trips.
    assert executable.assignment.arena.size == BYTES
    assert len(executable.assignment.slices_of("y")) == 2


@pytest.mark.parametrize(("trips", "made"), [(3000, {}), (3001, {"once": 3})])
def test_a_known_number_of_trips_can_bring_rotated_state_home(trips, made):
    def case(b):
        state = (b.temporary(), -b.p, ~b.q)
        return b.for_loop(0, trips, lambda _, xs: (xs[1], xs[2], xs[0]), state)

    assert copies(confirm(unfused(module_of(case)), counts=[0])) == made


def test_the_copy_for_a_branch_is_inside_the_arm_that_hands_on_its_input():
    program = planned(maybe_negated_and_read_afterwards).assignment.program
    assert [
        sum(op.opcode == "copy-ref" for op in each.instructions) for each in program.structure()
    ] == [0, 1, 0]


def test_two_calls_of_one_function_have_different_slices():
    text = f"""HloModule calls
    g {{ a = s32[{SIZE}] parameter(0)  ROOT made = s32[{SIZE}] reverse(a), dimensions={{0}} }}
    ENTRY main {{
      n = s32[] parameter(0)  p = s32[{SIZE}] parameter(1)  q = s32[{SIZE}] parameter(2)
      x = s32[{SIZE}] call(p), to_apply=g
      y = s32[{SIZE}] call(q), to_apply=g
      ROOT sum = s32[{SIZE}] add(x, y)
    }}"""
    executable = confirm(unfused(text))
    x, y = slice_of(executable, "x"), slice_of(executable, "y")
    assert not x.overlaps(y)
    assert set(executable.assignment.slices_of("made")) == {x, y}
