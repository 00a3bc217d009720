"""Gives a loop its own copy of a small matrix that it multiplies by on every trip.

A caller's array may start anywhere, and a vector that straddles two lines of cache costs two loads.
The arena is aligned, and a copy that fits in the first cache is repaid within a few trips.
"""

from __future__ import annotations

from slicewise.hlo.ir import Instruction, Module
from slicewise.hlo.types import F32, F64
from slicewise.passes.flat import inputs, outputs, passed
from slicewise.passes.names import Names
from slicewise.passes.target import Target
from slicewise.passes.tuning import tuning


def align_matrices(module: Module, names: Names, target: Target) -> Module:
    """Changes the module in place."""
    copies: dict[Instruction, list[Instruction]] = {}
    for loop in module.entry.instructions:
        trips = loop.attrs.get("trip_count")
        if (
            loop.opcode == "while"
            and "lanes" not in loop.attrs
            and isinstance(trips, int)
            and trips >= tuning().aligned_from_trips
        ):
            state, values = loop.operands[0], list(passed(loop))
            for slot in _matrix_slots(loop, target):
                # Converting to its own type is a copy that the planner keeps.
                old = values[slot]
                values[slot] = Instruction(names.fresh(old.name), "convert", old.type, (old,))
                copies.setdefault(state, []).append(values[slot])
            state.operands = tuple(values)
    module.entry.instructions = [
        each for op in module.entry.instructions for each in (*copies.get(op, ()), op)
    ]
    return module


def _matrix_slots(loop: Instruction, target: Target) -> list[int]:
    body = loop.attrs["body"]
    factors = {operand for op in body.instructions if op.opcode == "dot" for operand in op.operands}
    slots = zip(passed(loop), inputs(body), outputs(body), strict=True)
    return [
        slot
        for slot, (value, before, after) in enumerate(slots)
        if value.opcode == "parameter"
        and before is after
        and before in factors
        and _fits(value, target)
    ]


def _fits(value: Instruction, target: Target) -> bool:
    is_small = tuning().aligned_from_bytes <= value.array.bytes <= target.first_cache_bytes
    return is_small and value.array.element in (F32, F64)
