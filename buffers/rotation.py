"""Lets the cells of a loop's state change roles, where each trip would otherwise copy them.

The copies that end a trip form chains and cycles. A chain starts at a cell of the body; that cell
becomes a spare slot of the state, which closes the chain into a cycle. The body then hands its
references on in another order, and moves nothing. Metadata holds across trips, so two that swap
cannot be told apart. A small body is therefore written twice, each time with fixed cells.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from slicewise.buffers.parallel_copies import exchanges
from slicewise.buffers.program import (
    BufferProgram,
    Move,
    allocate,
    base_of,
    copy,
    is_small,
    make_a_view,
    moves_of,
    set_moves,
    view,
)
from slicewise.hlo.ir import Computation, Instruction
from slicewise.hlo.types import TupleType
from slicewise.passes.flat import CONTROL_FLOW, element_of, inputs, passed, tuple_of
from slicewise.passes.tuning import tuning

_SETTLING = (
    "the loop alternates between buffers instead of copying on each trip, "
    "and may end in the wrong one; this copy is made only at its end"
)

Refs = Sequence[Instruction]


def rotate_state(program: BufferProgram) -> None:
    for computation in reversed(program.structure()):
        computation.instructions = [
            each
            for op in computation.instructions
            for each in (_Rotation(program, op).rewritten() if op.opcode == "while" else [op])
        ]
        # A loop's tuple may have gained cells that are allocated after it.
        _move_tuples_down(computation)


def _move_tuples_down(computation: Computation) -> None:
    tuples = {op.operands[0] for op in computation.instructions if op.opcode == "while"}
    ordered = []
    for op in computation.instructions:
        if op not in tuples:
            ordered += [op.operands[0], op] if op.opcode == "while" else [op]
    computation.instructions = ordered


class _Rotation:
    def __init__(self, program: BufferProgram, loop: Instruction) -> None:
        self.program, self.loop, self.fresh = program, loop, program.names.fresh
        self.body: Computation = loop.attrs["body"]
        self.exit = program.exit_copies[self.body]

    def rewritten(self) -> list[Instruction]:
        source_of = self._rotating_moves()
        if not source_of:
            return [self.loop]
        set_moves(self.exit, [move for move in moves_of(self.exit) if move[0] not in source_of])
        count = len(inputs(self.body))
        spares = self._close_chains(source_of)
        own = inputs(self.body)
        returned = [*self.body.root.operands, *own[count:]]
        for target, source in source_of.items():
            returned[target.attrs["index"]] = source
        self._return(self.body, returned)
        cycles = _cycles({t.attrs["index"]: s.attrs["index"] for t, s in source_of.items()})
        period = math.lcm(*map(len, cycles))
        others_stay = all(a is b or a in source_of for a, b in zip(own, returned, strict=True))
        if period == 2 and others_stay and self._may_double():
            self._double([k for cycle in cycles for k in cycle if k < count])
            return [*spares, self.loop]
        trips = self.loop.attrs.get("trip_count")
        if isinstance(trips, int) and trips % period == 0:
            self.loop.metadata = self.loop.metadata | {"period": period}
            return [*spares, self.loop]
        return [*spares, self.loop, *self._settle(cycles, count)]

    def _rotating_moves(self) -> dict[Instruction, Instruction]:
        """For each home that can be handed a cell instead of a copy, that cell."""
        moves = moves_of(self.exit)
        homes = {target for target, _ in moves}
        source_of: dict[Instruction, Instruction] = {}
        for target, source in moves:
            cell = base_of(source)
            is_ours = cell in homes or (cell.opcode == "allocate" and cell.attrs["literal"] is None)
            is_whole = (cell.array.element.bytes, cell.array.size) == (
                target.array.element.bytes,
                target.array.size,
            )
            if is_ours and is_whole and not is_small(target) and cell not in source_of.values():
                source_of[target] = cell
        # A home that is still copied into cannot also be handed on.
        while stuck := [t for t, s in source_of.items() if s in homes and s not in source_of]:
            for target in stuck:
                del source_of[target]
        return source_of

    def _close_chains(self, source_of: dict[Instruction, Instruction]) -> list[Instruction]:
        """Make each cell of the body that is handed on a slot. Returns those slots' cells."""
        spares = []
        target_of = {source: target for target, source in source_of.items()}
        for target, cell in list(source_of.items()):
            if cell.opcode != "allocate":
                continue
            spares.append(allocate(self.fresh(cell.name), cell.array, cell))
            for callee in self.loop.called:
                slot = self._add_input(callee, spares[-1])
            end = target
            while end in target_of:
                end = target_of[end]
            source_of[target], source_of[slot] = slot, end
            make_a_view(cell, slot)
        state = self.loop.operands[0]
        state.operands = (*state.operands, *spares)
        self.loop.type = state.type = TupleType(tuple(each.type for each in state.operands))
        return spares

    def _add_input(self, computation: Computation, like: Instruction) -> Instruction:
        whole, count = computation.instructions[0], len(inputs(computation))
        whole.type = TupleType((*(each.type for each in inputs(computation)), like.type))
        computation.instructions.insert(1 + count, element_of(self.fresh(like.name), whole, count))
        return inputs(self.body)[-1]

    def _return(self, computation: Computation, references: Refs) -> None:
        """Hand the references on, each under the type of the slot that it goes to."""
        *ops, root = computation.instructions
        typed = []
        for slot, reference in zip(inputs(computation), references, strict=True):
            if reference.type != slot.type:
                ops.append(reference := view(self.fresh(reference.name), reference, slot.array))
            typed.append(reference)
        computation.root = tuple_of(root.name, typed)
        computation.instructions = [*ops, computation.root]

    def _may_double(self) -> bool:
        def launches(computation: Computation) -> list[Instruction]:
            ops = computation.instructions
            nested = [each for op in ops if op.opcode in CONTROL_FLOW for each in op.called]
            return [op for op in ops if op.opcode == "launch"] + [
                op for each in nested for op in launches(each)
            ]

        condition = self.loop.attrs["condition"]
        size = sum(len(op.attrs["calls"].instructions) for op in launches(self.body))
        # The condition is evaluated once more than written, so it must leave no trace.
        writes = [op.operands[k] for op in launches(condition) for k in op.attrs["writes"]]
        is_pure = all(base_of(each).opcode == "allocate" for each in writes) and not any(
            op.opcode in ("copy-ref", *CONTROL_FLOW) or op.attrs.get("host")
            for op in condition.instructions
        )
        return size <= tuning().doubled_ops and is_pure

    def _double(self, slots: Sequence[int]) -> None:
        """A trip, and then either a second one or the copies that undo the swap."""
        body, swapped = self.body, self.body.root.operands
        partner = [base_of(each).attrs["index"] for each in swapped]
        second, undo = self._nested(swapped), self._nested(swapped)
        self._inline(body, inputs(second), second.instructions)
        held = inputs(undo)
        moves: list[Move] = [(held[partner[k]], held[k]) for k in slots]
        undo.instructions.append(copy(self.fresh("copy"), moves, _SETTLING))
        for arm in (second, undo):
            arm.instructions.append(arm.root)
        first_trip_ends = tuple_of(self.fresh("next_test"), [])
        ops = [*body.instructions[:-1], first_trip_ends]
        goes_on = self._inline(self.loop.attrs["condition"], swapped, ops)
        state = tuple_of(self.fresh("state"), swapped)
        attrs = {"branch_computations": (second, undo)}
        operands = (goes_on, state, state)
        branch = Instruction(
            self.fresh("second_trip"), "conditional", second.root.type, operands, attrs
        )
        origins = self.program.origins
        origins[first_trip_ends] = origins[branch] = origins[self.loop]
        body.root = tuple_of(body.root.name, inputs(body))
        body.instructions = [*ops, state, branch, body.root]
        self.loop.metadata = self.loop.metadata | {"trips_at_once": 2}

    def _nested(self, given: Refs) -> Computation:
        type_, attrs = TupleType(tuple(each.type for each in given)), {"number": 0, "tag": None}
        whole = Instruction(self.fresh("state"), "parameter", type_, (), attrs)
        own = [element_of(self.fresh(each.name), whole, k) for k, each in enumerate(given)]
        return Computation(self.fresh("arm"), [whole, *own], tuple_of(self.fresh("result"), []))

    def _inline(
        self, computation: Computation, given: Refs, into: list[Instruction]
    ) -> Instruction:
        """Append a copy of the computation's ops. Returns the copy of its root."""
        new = dict(zip(inputs(computation), given, strict=True))
        for op in computation.instructions[1 + len(given) :]:
            new[op] = self._clone(op, new)
            if op is not computation.root or op.opcode != "tuple":
                into.append(new[op])
        return new[computation.root]

    def _clone(self, op: Instruction, new: dict[Instruction, Instruction]) -> Instruction:
        attrs = op.attrs
        if op.opcode in CONTROL_FLOW:
            callees = [self._clone_computation(each) for each in op.called]
            is_loop = op.opcode == "while"
            attrs = (
                attrs | dict(zip(("condition", "body"), callees, strict=True))
                if is_loop
                else {"branch_computations": tuple(callees)}
            )
        name = self.fresh(op.name)
        self.program.names.became(op.name, name)
        operands = tuple(new[operand] for operand in op.operands)
        clone = Instruction(name, op.opcode, op.type, operands, attrs, op.metadata)
        if op in self.program.origins:
            self.program.origins[clone] = self.program.origins[op]
        return clone

    def _clone_computation(self, computation: Computation) -> Computation:
        new: dict[Instruction, Instruction] = {}
        for op in computation.instructions:
            new[op] = self._clone(op, new)
        return Computation(self.fresh(computation.name), list(new.values()), new[computation.root])

    def _settle(self, cycles: list[list[int]], count: int) -> list[Instruction]:
        """After the loop, bring the state back to its homes."""
        slots = [k for cycle in cycles for k in cycle if k < count]
        held = [element_of(self.fresh(self.loop.name), self.loop, k) for k in slots]
        moves = [(passed(self.loop)[k], each) for k, each in zip(slots, held, strict=True)]
        return [*held, *exchanges(self.program, moves, _SETTLING)]


def _cycles(permutation: dict[int, int]) -> list[list[int]]:
    cycles = []
    while permutation:
        cycle = [next(iter(permutation))]
        while (following := permutation.pop(cycle[-1])) != cycle[0]:
            cycle.append(following)
        cycles.append(cycle)
    return cycles
