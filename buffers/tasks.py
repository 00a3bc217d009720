"""Finds the loops over tiles whose plans let threads share their trips.

Such a loop has `tasks` as an attribute: its first slot counts from zero, and each trip updates its
own part of the other arrays that change. The planner knows nothing of that. So this confirms that
the plan kept it: all else that a trip writes is in cells of the body, which each thread has
its own copy of.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from slicewise.analysis.resources import ResourceAliases
from slicewise.buffers.program import BufferProgram, base_of, moves_of
from slicewise.hlo.ir import Computation, Instruction
from slicewise.passes.costs import KernelKind
from slicewise.passes.flat import CONTROL_FLOW, inputs, outputs, passed


def shared_loops(
    program: BufferProgram, aliases: ResourceAliases
) -> dict[Instruction, list[Instruction]]:
    """Each of them, with the cells of its body."""
    found = {}
    for loop in (op for each in program.structure() for op in each.instructions):
        if "tasks" in loop.attrs:
            ops = list(_ops_in(loop.attrs["body"]))
            own = [op for op in ops if op.opcode == "allocate" and op.attrs["literal"] is None]
            if _keeps_trips_apart(program, aliases, loop, ops, {*own}):
                found[loop] = own
    return found


def _ops_in(computation: Computation) -> Iterator[Instruction]:
    for op in computation.instructions:
        yield op
        for callee in op.called if op.opcode in CONTROL_FLOW else ():
            yield from _ops_in(callee)


def _keeps_trips_apart(
    program: BufferProgram,
    aliases: ResourceAliases,
    loop: Instruction,
    ops: list[Instruction],
    own: set[Instruction],
) -> bool:
    def cells(reference: Instruction) -> set[Instruction | None]:
        found = aliases.cells(reference)
        return {None} if found is None else {cell.origin for cell in found}

    body = loop.attrs["body"]
    slots = inputs(body)
    if (
        list(outputs(body)) != slots
        or sum(cells(each) == cells(slots[0]) for each in passed(loop)) > 1
    ):
        return False
    private = own | cells(slots[0])
    users: Counter[Instruction | None] = Counter()
    updated: set[Instruction | None] = set()
    for op in (op for op in ops if op.opcode in ("launch", "copy-ref", "read-ref")):
        users.update(set().union(*map(cells, op.operands)))
        if op.opcode == "copy-ref" and any(
            not cells(target) <= private for target, _ in moves_of(op)
        ):
            return False
        if op.opcode != "launch":
            continue
        kernel = program.kernel_of(op)
        if kernel.kind in (KernelKind.HOST, KernelKind.LIBRARY):
            return False
        for output, position in enumerate(op.attrs["writes"]):
            target = op.operands[position]
            if not cells(target) <= private:
                is_update = any(output == each for _, each in kernel.updates)
                if not is_update or base_of(target) not in slots:
                    return False
                updated |= cells(target)
    return all(users[cell] == 1 for cell in updated)
