"""From the regions that a function's accesses were traced to, the slices to claim of each."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from llvmlite import ir

from slicewise.analysis.instructions import Touch, callee_name
from slicewise.analysis.pointers import Pointers, Region, Slot, Unknown
from slicewise.buffers.slices import Allocation, Slice

# All stack slots that no other pointer can lead to. LLVM tells them apart by itself.
STACK = Slice(Allocation("stack", 1), 0, 1)


class Claims(NamedTuple):
    slices: dict[ir.Instruction, list[Slice]]
    touches: list[tuple[ir.Instruction, Touch, list[Slice]]]  # The two sides of a copy, apart.
    left_out: dict[ir.Instruction, str]


def claims_of(pointers: Pointers, slices_of: Mapping[Region, Sequence[Slice]]) -> Claims:
    accesses = list(pointers.accesses())
    # An untraced access may be annotated by hand, under whatever name the user has for a slot.
    public = pointers.escaped.union(
        *(regions for _, _, regions in accesses if any(isinstance(x, Unknown) for x in regions))
    )
    order = {region: number for number, region in enumerate(slices_of)}
    reasons: dict[ir.Instruction, str] = {}
    for op, _, regions in accesses:
        if unknown := sorted({each.name for each in regions if isinstance(each, Unknown)}):
            reasons[op] = f"it may go through {' or '.join(unknown)}"
        elif slots := [each.name for each in regions & public if isinstance(each, Slot)]:
            reasons[op] = f"untraced pointers may also lead to {min(slots)}"
        elif not regions:
            reasons[op] = "its pointer is null or undefined"
    claims = Claims({}, [], {})
    for op, touch, regions in accesses:
        if op not in reasons:
            ordered = sorted(regions, key=lambda region: order.get(region, -1))
            slices = [each for region in ordered for each in slices_of.get(region, [STACK])]
            claims.slices.setdefault(op, []).extend(slices)
            claims.touches.append((op, touch, list(dict.fromkeys(slices))))
    for op in pointers.instructions:
        if op in reasons:
            claims.left_out[op] = reasons[op]
        elif op.opname in ("call", "invoke") and op in pointers.unseen:
            claims.left_out[op] = f"what {callee_name(op)} touches is not known"
    return claims
