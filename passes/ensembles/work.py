"""Rough amounts of work in the flat form, in units of one addition."""

from __future__ import annotations

from slicewise.hlo.ir import Instruction
from slicewise.passes.costs import arithmetic_cost
from slicewise.passes.flat import STRUCTURE, result_arrays
from slicewise.passes.tuning import tuning


def work_of(op: Instruction) -> int:
    if op.opcode in STRUCTURE:
        return 0
    parts = [sum(map(work_of, callee.instructions)) for callee in op.called]
    if op.opcode == "while":
        return (1 + sum(parts)) * op.attrs.get("trip_count", tuning().assumed_trips)
    if op.opcode == "conditional":
        return max(parts)
    if op.opcode in ("routine", "scatter"):
        return tuning().routine_cost * op.operands[-1 if op.opcode == "scatter" else 0].array.size
    each = arithmetic_cost(op) + (op.opcode == "gather")
    return each * sum(array.size for array in result_arrays(op))
