"""One function for all launches of a kernel, which takes its addresses as arguments.

Its scopes cannot come from the program's slices, which differ from call to call. They come from
how the slices of one call lie to each other, and calls share a function only if that is the same.
The function is never inlined, so LLVM never compares the accesses of two calls.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from slicewise.buffers.slices import Allocation, Slice
from slicewise.emitter.frames import Address, Operand


class Position(NamedTuple):
    """Where an operand lies, as the function sees it."""

    pointer: int  # Which of the arguments.
    offset: int
    group: int  # Operands of different groups share no byte that the kernel writes.


def positions_of(
    operands: Sequence[Operand], inputs: int
) -> tuple[tuple[Position, ...], list[Address]]:
    """Also the arguments. Operands that may meet use one, so that LLVM knows their distance."""
    groups = list(range(len(operands)))
    for later in range(inputs, len(operands)):
        for earlier in range(later):
            if _may_meet(operands[earlier], operands[later]):
                kept, merged = sorted((groups[earlier], groups[later]))
                groups = [kept if each == merged else each for each in groups]
    firsts: dict[tuple[int, object], Address] = {}
    for group, operand in zip(groups, operands, strict=True):
        key = group, operand.address.base
        if key not in firsts or operand.address.offset < firsts[key].offset:
            firsts[key] = operand.address
    keys = list(firsts)
    positions = [
        Position(keys.index((group, base)), offset - firsts[group, base].offset, group)
        for group, ((base, offset), _, _) in zip(groups, operands, strict=True)
    ]
    return tuple(positions), list(firsts.values())


def _may_meet(first: Operand, second: Operand) -> bool:
    return any(one.overlaps(other) for one in first.slices for other in second.slices)


def slices_inside(operands: Sequence[Operand], positions: Sequence[Position]) -> dict[int, Slice]:
    """One for each group."""
    sizes: dict[int, int] = {}
    for operand, (_, offset, group) in zip(operands, positions, strict=True):
        sizes[group] = max(sizes.get(group, 1), offset + operand.type.bytes)
    return {k: Slice(Allocation(f"operand {k}", size), 0, size) for k, size in sizes.items()}
