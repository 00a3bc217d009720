"""Turns copies that happen at once into copies that happen in turn."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from slicewise.buffers.program import BufferProgram, Move, base_of, copy, is_small, moves_of
from slicewise.hlo.ir import Instruction


def order_copies(program: BufferProgram) -> None:
    """Afterwards, a copy with several targets has small arrays, or cells that exchange places.

    Either goes through registers, the second a few bytes of each cell at a time.
    """
    for computation in program.structure():
        computation.instructions = [
            each
            for op in computation.instructions
            for each in (_in_turn(program, op) if op.opcode == "copy-ref" else [op])
        ]


def _in_turn(program: BufferProgram, op: Instruction) -> list[Instruction]:
    moves, reason, fresh = moves_of(op), op.attrs["reason"], program.names.fresh
    if len(moves) == 1 or op.attrs.get("is_exchange"):
        return [op]
    small = [move for move in moves if is_small(move[0])]
    ops = [copy(op.name, small, reason)] if small else []
    pending = [move for move in moves if not is_small(move[0])]
    while free := _free(pending):
        ops += [copy(fresh("copy"), [move], reason) for move in free]
        pending = [move for move in pending if move not in free]
    return [*ops, *exchanges(program, pending, "values exchange places")]


def _free(moves: Sequence[Move]) -> dict[Move, None]:
    """The moves whose targets nothing is left to read. If there are none, all are in cycles."""
    read = {base_of(source) for _, source in moves}
    return dict.fromkeys(move for move in moves if base_of(move[0]) not in read)


def exchanges(program: BufferProgram, moves: Sequence[Move], reason: str) -> list[Instruction]:
    """Copies among whole cells, where a source may be a target: one op for each size."""
    by_size = defaultdict(list)
    for move in moves:
        by_size[move[0].array.bytes].append(move)
    ops = [copy(program.names.fresh("copy"), each, reason) for each in by_size.values()]
    for op in ops:
        op.attrs["is_exchange"] = True  # `_free` could not tell that its moves form cycles.
    return ops
