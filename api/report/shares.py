"""Splits the time of one kernel among the call stacks of its ops, by what each op costs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from slicewise.hlo.ir import Computation, Instruction
from slicewise.hlo.ops import STRUCTURE
from slicewise.hlo.stacks import Stack
from slicewise.passes.costs import OPCODE_COSTS, VIEWS, summed_length
from slicewise.passes.flat import outputs, producer_of, result_arrays
from slicewise.report.sources import Sources

UNKNOWN_TRIPS = 10  # What a loop counts for if its data decides when it ends.
_FREE = {*VIEWS, "iota"}


def trips_of(loop: Instruction) -> int:
    trips = loop.attrs.get("trip_count")
    return trips if isinstance(trips, int) else UNKNOWN_TRIPS


def split(kernel: Computation, sources: Sources, otherwise: Stack) -> dict[Stack, float]:
    """Fractions that add up to 1. An op with no stack of its own counts for `otherwise`."""
    costs: dict[Stack, float] = defaultdict(float)
    for op, cost in _costs(kernel):
        costs[sources.stack(op) or otherwise] += cost
    total = sum(costs.values())
    return {stack: cost / total for stack, cost in costs.items() if cost} or {otherwise: 1.0}


def total_cost(kernel: Computation) -> int:
    return sum(cost for _, cost in _costs(kernel))


def _costs(computation: Computation) -> Iterator[tuple[Instruction, int]]:
    stored = set(map(producer_of, outputs(computation)))
    for op in computation.instructions:
        if op.opcode not in STRUCTURE and op.opcode != "constant":
            count = _evaluations(op)
            loaded = (each for each in op.operands if each.opcode == "parameter")
            accesses = sum(min(_size(each), count) for each in loaded)
            accesses += min(_size(op), count) * (op in stored)
            yield op, count * OPCODE_COSTS.get(op.opcode, op.opcode not in _FREE) + accesses


def _size(op: Instruction) -> int:
    return max((array.size for array in result_arrays(op)), default=1)


def _evaluations(op: Instruction) -> int:
    if op.opcode in ("dot", "reduce"):
        return _size(op) * summed_length(op)
    if op.opcode in ("dynamic-update-slice", "scatter"):
        return _size(op.operands[1 if op.opcode == "dynamic-update-slice" else -1])
    return _size(op)
