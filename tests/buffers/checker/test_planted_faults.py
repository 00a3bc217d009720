"""Each fault is planted at each place where it fits. What the checker accepts has to run right."""

import re
from dataclasses import replace
from itertools import pairwise

import pytest
from support.plans import (
    BYTES,
    SIZE,
    TRIPS,
    arguments,
    assert_equal,
    module_of,
    planned_ops,
    tampered,
    unfused,
)

import slicewise
from slicewise import Allocation, CheckError, Slice
from slicewise.buffers.program import moves_of, set_moves
from slicewise.emitter.emit import emit
from slicewise.executable import Executable
from slicewise.runtime.llvm import host_target
from slicewise.verification import check_lowered, check_plan


def straight(b):
    t = b.temporary()
    u, v = b.reverse(t), b.update(t)
    return (b.reverse(u + t) * b.reverse(v))[::2].sum(), b.q


def doubled(b):
    x, y = b.repeat(lambda x, y: (b.reverse(x) + y, x), b.p, b.temporary())
    return (x - b.reverse(y))[::2]


def rotated(b):
    x, y, z = b.repeat(lambda x, y, z: (y + 1, z, b.reverse(x)), b.p, b.q, b.temporary())
    return (x - y * z)[::2]


def branching(b):
    def body(x):
        return (b.cond(x[0] > 0, lambda x: x, lambda x: b.reverse(x) * 3 + x, x) - 40,)

    t = b.temporary()
    return (b.repeat(body, t)[0] + t)[::2]


def with_references(b):
    def body(_, cells):
        first, second = cells
        before = first.read()
        first[b.span(b.n, 150)] = b.reverse(second.read())[:150]
        second.write(before + second.read())
        return second, first

    first, second = b.for_loop(0, b.n, body, (b.new_ref(b.p), b.new_ref(b.q)))
    return (first.read() - second.read())[::2]


def steps(plan):
    return [op for op in planned_ops(plan) if op.opcode in ("launch", "copy-ref")]


def moved_offsets(plan):
    for cell, place in list(plan.places.items()):
        for shift in (-BYTES - 32, -4, BYTES) if place.allocation is plan.arena else ():
            if 0 <= place.offset + shift <= plan.arena.size - place.size:
                plan.places[cell] = Slice(plan.arena, place.offset + shift, place.size)
                yield
                plan.places[cell] = place


def dropped_copies(plan):
    for computation in plan.program.structure():
        ops = computation.instructions
        for op in (op for op in ops if op.opcode == "copy-ref"):
            moves = moves_of(op)
            for move in moves:
                set_moves(op, [each for each in moves if each != move])
                computation.instructions = [x for x in ops if x is not op or op.operands]
                yield
            set_moves(op, moves)
        computation.instructions = ops


def exchanged_ops(plan):
    """Two neighbouring steps run in the other order, after the names that both need."""
    for computation in plan.program.structure():
        ops = computation.instructions
        places = [k for k, op in enumerate(ops) if op in steps(plan)]
        for first, second in pairwise(places):
            between = ops[first + 1 : second]
            if all(op.opcode in ("allocate", "view-ref") for op in between):
                swapped = [*between, ops[second], ops[first]]
                computation.instructions = [*ops[:first], *swapped, *ops[second + 1 :]]
                yield
        computation.instructions = ops


def emitted(executable):
    lowered = executable.lowered
    text, interface = emit(
        executable.module, lowered.assignment, host_target(), "exact", False, False
    )
    return replace(lowered, llvm_ir=text, interface=interface)


PROGRAMS = [straight, doubled, rotated, branching, with_references]


@pytest.mark.parametrize("fault", [moved_offsets, dropped_copies, exchanged_ops])
@pytest.mark.parametrize("case", PROGRAMS)
def test_a_changed_plan_is_refused_or_still_gives_the_right_results(case, fault):
    executable = unfused(module := module_of(case))
    check_plan(executable)
    wanted, refused = [slicewise.interpret(module, *arguments(n)) for n in TRIPS], 0
    for _ in fault(executable.assignment):
        lowered = emitted(executable)
        try:
            check_lowered(lowered, "exact")
        except CheckError:
            refused += 1
            continue
        changed = Executable(module, executable.options, lambda *_, done=lowered: done)
        for n, want in zip(TRIPS, wanted, strict=True):
            assert_equal(changed(*arguments(n)), want)
    assert refused


@pytest.mark.parametrize("case", PROGRAMS)
def test_each_reference_that_is_declared_apart_from_its_own_memory_is_refused(case):
    executable = unfused(module_of(case))
    plan, true_slices = executable.assignment, executable.assignment.slices
    used = {each for op in steps(plan) for each in op.operands if each.array.size >= SIZE}
    writable = [r for r in used if any(s.allocation is plan.arena for s in true_slices(r))]
    shared = [
        reference
        for reference in writable
        if any(
            set(true_slices(reference)) & set(true_slices(other)) for other in used - {reference}
        )
    ]
    assert shared
    elsewhere = (Slice(Allocation("elsewhere", BYTES), 0, BYTES),)
    for reference in shared:
        plan.slices = lambda r, wrong=reference: elsewhere if r is wrong else true_slices(r)
        with pytest.raises(CheckError, match=r"declared apart .* can share a byte"):
            check_lowered(emitted(executable), "exact")


@pytest.mark.parametrize(
    ("pattern", "replacement", "message"),
    [
        (
            r"(= load i32, ptr \S+, align 4, !alias.scope !\d+(, !noalias !\d+)?)\n",
            r"\1, !invariant.load !0\n",
            "invariant",
        ),
        (r"(store .*), !alias.scope.*", r"\1", "has no metadata"),
        (r'(i8, ptr %"arena", i64 )\d+', r"\g<1>999936", "outside its operands"),
    ],
    ids=["an invariant load of written memory", "a bare store", "a pointer to another place"],
)
def test_a_changed_instruction_in_the_ir_is_refused(pattern, replacement, message):
    lowered = unfused(module_of(straight)).lowered
    text, count = re.subn(pattern, replacement, lowered.llvm_ir, count=1)
    assert count
    with pytest.raises(CheckError, match=message):
        check_lowered(replace(lowered, llvm_ir=text), "exact")


def test_metadata_is_refused_in_the_mode_that_has_none():
    with pytest.raises(CheckError, match="has metadata in mode 'none'"):
        check_lowered(unfused(module_of(straight)).lowered, "none")


def put_in_place_of(name, other):
    def change(plan):
        cells = {cell.name: cell for cell in plan.places}
        plan.places[cells[name]] = plan.places[cells[other]]

    return change


def reversed_temporary(b):
    return b.reverse(b.temporary()).named("y")[::2]


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ("t", r"y\S*: writes arena\[\d+:\d+\] over its input .* another trip writes"),
        ("p", r"y\S*: writes p\[0:800\], which is read-only"),
    ],
)
def test_the_error_names_the_instruction_the_slice_and_the_cause(other, message):
    with pytest.raises(CheckError, match=message):
        check_plan(tampered(module_of(reversed_temporary), put_in_place_of("y", other)))


def test_a_lost_value_is_reported_with_what_took_its_place():
    def case(b):
        t = b.temporary()
        return ((~t).named("y") * t).named("z")[::2]

    def change(plan):
        launch = next(op for op in steps(plan) if op.name.startswith("y"))
        launch.operands = (launch.operands[0],) * 2

    with pytest.raises(
        CheckError, match=r"z\S*: reads arena.* should hold [ty]\S*, but on some path"
    ):
        check_plan(tampered(module_of(case), change))


def test_prints_that_change_places_are_refused():
    def case(b):
        b.print(b.p)
        b.print(b.q)
        return ()

    executable = unfused(module_of(case))
    for _ in exchanged_ops(executable.assignment):
        with pytest.raises(CheckError, match="both have an effect on the outside world"):
            check_plan(executable)
        return
    pytest.fail("no two ops were exchanged")


def test_an_order_that_is_wrong_only_for_overlapping_references_is_refused():
    def build(tag):
        b = slicewise.Builder()
        first, second = (b.parameter(name, f"ref<s32[{SIZE}]>", tag=tag) for name in "ab")
        first.write(b.parameter("p", f"s32[{SIZE}]"))
        second.write(b.parameter("q", f"s32[{SIZE}]"))
        return tampered(b.build(), lambda plan: next(exchanged_ops(plan)))

    check_lowered(build(tag=None).lowered, "exact")
    with pytest.raises(CheckError, match=r"should hold a"):
        check_lowered(build(tag=0).lowered, "exact")


@pytest.mark.parametrize("error", [-1, 1, 3])
def test_a_wrong_trip_count_is_found(error):
    def case(b):
        return b.for_loop(2, 8, lambda _, xs: (xs[1] + 1, xs[2], b.reverse(xs[0])), (b.p, b.q, b.p))

    executable = unfused(module_of(lambda b: tuple(case(b))))
    check_plan(executable)
    (loop,) = (op for op in executable.lowered.fused.module.instructions() if op.opcode == "while")
    assert loop.attrs["trip_count"] == 6
    loop.attrs["trip_count"] += error
    with pytest.raises(CheckError, match=f"does not show that it makes {6 + error} trips"):
        check_plan(executable)


def test_a_trip_count_in_the_text_is_not_believed():
    text = str(module_of(doubled))
    claimed = re.sub(r"(body=[\w.%]+)", r"\1, trip_count=2", text)
    assert claimed != text
    for n in TRIPS:
        want = slicewise.interpret(text, *arguments(n))
        assert_equal(slicewise.compile(claimed)(*arguments(n)), want)
