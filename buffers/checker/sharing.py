"""Confirms that the trips of a loop that threads share write no byte that another trip touches."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from slicewise.buffers.checker.contents import Bytes
from slicewise.buffers.checker.counts import Computed, start_and_step
from slicewise.buffers.checker.layout import Layout, spelled
from slicewise.buffers.checker.machine import Trace
from slicewise.hlo.errors import CheckError
from slicewise.hlo.ir import Computation, Instruction
from slicewise.passes.flat import CONTROL_FLOW, inputs, outputs

if TYPE_CHECKING:
    from slicewise.buffers.assignment import Assignment


def check_sharing(plan: Assignment, layout: Layout, trace: Trace) -> None:
    for loop, part in plan.private.items():
        meant, ops = plan.program.origins[loop], list(_ops_in(loop.attrs["body"]))
        if start_and_step(meant, 0) != (0, 1):
            raise CheckError(f"{loop.name}: is shared, but its first slot does not count its trips")
        cells = {op: layout.places[op] for op in ops if op in layout.places}
        own = [Bytes(layout.arena, part.offset, part.size)]
        own += [place for place in cells.values() if place.owner is not layout.arena]
        for cell, place in cells.items():
            if not any(_is_within(place, each) for each in own):
                raise CheckError(f"{cell.name}: {spelled(place)} is not private to a thread")
        own += trace.operands[loop, 0]  # Each thread also has a counter of its own.
        for op in ops:
            for position in _written(op):
                for place in trace.operands[op, position]:
                    if any(_is_within(place, each) for each in own):
                        continue
                    touching = [
                        other
                        for other in ops
                        for k in range(len(other.operands))
                        if other is not op
                        and other.opcode != "while"
                        and any(map(place.meets, trace.operands[other, k]))
                    ]
                    if touching or not _updates_its_own_rows(plan, op, position, meant):
                        raise CheckError(f"{op.name}: threads would race to write {spelled(place)}")


def _ops_in(computation: Computation) -> Iterator[Instruction]:
    for op in computation.instructions:
        yield op
        for callee in op.called if op.opcode in CONTROL_FLOW else ():
            yield from _ops_in(callee)


def _is_within(place: Bytes, whole: Bytes) -> bool:
    return place.owner is whole.owner and whole.start <= place.start <= place.end <= whole.end


def _written(op: Instruction) -> range:
    if op.opcode == "copy-ref":
        return range(len(op.operands) // 2)
    return op.attrs["writes"] if op.opcode == "launch" else range(0)


def _updates_its_own_rows(
    plan: Assignment, op: Instruction, position: int, loop: Instruction
) -> bool:
    """Whether trip `k` updates only block `k` along some axis, and the array holds all blocks."""
    fusion = plan.program.origins.get(op)
    if fusion is None or fusion.opcode != "fusion":
        return False
    update = Computed(outputs(fusion.attrs["calls"])[position - len(fusion.operands)], (fusion,))
    if update.op.opcode != "dynamic-update-slice":
        return False
    counter, (_, block, *starts) = inputs(loop.attrs["body"])[0], update.operands()
    for start, size, whole in zip(starts, block.op.shape, update.op.shape, strict=True):
        factors = [each.op for each in start.operands()] if start.op.opcode == "multiply" else []
        steps = [int(each.attrs["literal"]) for each in factors if each.opcode == "constant"]
        is_even = (start.op is counter and size == 1) or (counter in factors and steps == [size])
        if is_even and loop.attrs["tasks"] * size <= whole:
            return True
    return False
