"""Among the orders that the side effects allow, picks one that needs little memory."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

from slicewise.analysis.resources import ResourceAliases
from slicewise.analysis.side_effects import SideEffects
from slicewise.buffers.program import BufferProgram, accessed, is_small
from slicewise.hlo.ir import Computation, Instruction
from slicewise.passes.flat import inputs
from slicewise.passes.scheduling import list_schedule

Cells = Mapping[Instruction, Sequence[Instruction]]  # The large local cells that each op uses.


def schedule(program: BufferProgram) -> None:
    with_a_choice = [each for each in program.structure() if len(_large_cells(each)) > 1]
    if not with_a_choice:
        return
    aliases = ResourceAliases(program.module)
    effects = SideEffects(program.module, aliases)
    for computation in with_a_choice:
        cells = _cells_used(computation, aliases)
        orders = [computation.instructions, _frugal_order(computation, effects, cells)]
        computation.instructions = min(orders, key=lambda order: _peak(order, cells))


def _large_cells(computation: Computation) -> set[Instruction]:
    return {
        op
        for op in computation.instructions
        if op.opcode == "allocate" and op.attrs["literal"] is None and not is_small(op)
    }


def _cells_used(computation: Computation, aliases: ResourceAliases) -> Cells:
    local, used = _large_cells(computation), {}
    for op in computation.instructions:
        named = (cell.origin for each in accessed(op) for cell in aliases.cells(each) or ())
        used[op] = [origin for origin in dict.fromkeys(named) if origin in local]
    return used


def _peak(order: Sequence[Instruction], cells: Cells) -> int:
    uses_left = Counter(cell for op in order for cell in cells[op])
    live: set[Instruction] = set()
    now = peak = 0
    for op in order:
        now += sum(cell.array.bytes for cell in cells[op] if cell not in live)
        live.update(cells[op])
        peak = max(peak, now)
        uses_left.subtract(cells[op])
        now -= sum(cell.array.bytes for cell in cells[op] if not uses_left[cell])
    return peak


def _frugal_order(
    computation: Computation, effects: SideEffects, cells: Cells
) -> list[Instruction]:
    """Start an op that takes memory only when it is needed, and one that frees some at once."""
    head = list(dict.fromkeys([*computation.parameters, *inputs(computation)]))
    fixed = {*head, computation.root}
    ops = [op for op in computation.instructions if op not in fixed]
    needs = {
        op: [
            each
            for each in dict.fromkeys((*effects.predecessors(op), *op.operands))
            if each not in fixed
        ]
        for op in ops
    }
    uses_left = Counter(cell for op in ops for cell in cells[op])
    live: set[Instruction] = set()

    def takes_memory(op: Instruction) -> bool:
        taken = sum(cell.array.bytes for cell in cells[op] if cell not in live)
        # Each remaining user of a cell does its share towards freeing it.
        return taken > sum(cell.array.bytes / uses_left[cell] for cell in cells[op] if cell in live)

    order = []
    for op in list_schedule({op: needs[op] for op in _depth_first(ops, needs)}, takes_memory):
        order.append(op)
        live.update(cells[op])
        uses_left.subtract(cells[op])
    return [*head, *order, computation.root]


def _depth_first(
    ops: Sequence[Instruction], needs: Mapping[Instruction, Sequence[Instruction]]
) -> list[Instruction]:
    """Each op right after what it needs. The longest chain goes first, so short ones wait least."""
    depth: dict[Instruction, int] = {}
    for op in ops:
        depth[op] = 1 + max(map(depth.__getitem__, needs[op]), default=0)
    needed = {each for op in ops for each in needs[op]}
    placed: dict[Instruction, None] = {}
    pending = [(op, False) for op in reversed(ops) if op not in needed]
    while pending:
        op, is_ready = pending.pop()
        if is_ready:
            placed[op] = None
        elif op not in placed:
            deepest_first = sorted(needs[op], key=lambda each: -depth[each])
            pending += [(op, True), *((each, False) for each in reversed(deepest_first))]
    return list(placed)
