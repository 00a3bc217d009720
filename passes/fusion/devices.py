"""Where each op of a computation runs."""

from __future__ import annotations

from slicewise.hlo.effects import EFFECTFUL_OPCODES
from slicewise.hlo.ir import Computation, Instruction
from slicewise.passes.costs import (
    KernelKind,
    arithmetic_cost,
    has_lanes,
    is_vote,
    lane_size,
    updates_memory,
)
from slicewise.passes.flat import CONTROL_FLOW, result_arrays
from slicewise.passes.tuning import tuning

_NOT_COMPUTED = {"parameter", "tuple", "view-ref", *CONTROL_FLOW, *EFFECTFUL_OPCODES}
_PICKS = ("slice", "dynamic-slice", "gather")


def assign_devices(
    computation: Computation, in_a_loop: bool, lanes: int = 1
) -> dict[Instruction, KernelKind]:
    """Small arrays go to registers, and "small" is as large as the budget allows."""
    devices: dict[Instruction, KernelKind] = {}
    demands: dict[Instruction, tuple[int, int]] = {}
    for op in computation.instructions:
        if op.opcode == "routine":
            devices[op] = KernelKind.LIBRARY if op.attrs["library"] else KernelKind.ROUTINE
        elif op.opcode not in _NOT_COMPUTED and op.opcode != "get-tuple-element":
            demands[op] = register_demand(op, lanes)
    limit, budget = (
        tuning().register_elements,
        tuning().scalar_budget_in_a_loop if in_a_loop else tuning().scalar_budget_once,
    )
    while limit > tuning().selected_elements:
        # Tiny arrays are spared: a loop over one costs more to compile than its elements do.
        if (
            sum(n for size, n in demands.values() if tuning().selected_elements < size <= limit)
            <= budget
        ):
            break
        limit //= 2
    for op, (size, _) in demands.items():
        devices[op] = KernelKind.REGISTERS if size <= limit else KernelKind.LOOPS
    for op in computation.instructions:
        if op.opcode == "get-tuple-element" and op.operands[0] in devices:
            devices[op] = devices[op.operands[0]]
    return devices


def register_demand(op: Instruction, lanes: int = 1) -> tuple[int, int]:
    """The largest array that the op would hold in registers, and its scalar operations."""
    if op.opcode == "scatter" or "packs" in op.attrs or (lanes > 1 and _crosses_lanes(op, lanes)):
        return tuning().register_elements + 1, 0
    if updates_memory(op):
        return lane_size(op.operands[1], lanes), lane_size(op.operands[1], lanes)
    held = op.operands
    # Picking from a broadcast in a loop nest needs no memory for the broadcast.
    if op.opcode in _PICKS and held[0].opcode not in ("broadcast", "iota"):
        held = held[1:]
    made = result_arrays(op)[0]
    count = lane_size(op, lanes) * (4 if made.element.kind == "complex" else 1)
    size = max([count, *(lane_size(operand, lanes) for operand in held)])
    if op.opcode in ("dot", "reduce"):
        count *= arithmetic_cost(op) * len(result_arrays(op))
        return max(size, count // 4), count
    return size, count * min(arithmetic_cost(op), 4)


def _crosses_lanes(op: Instruction, lanes: int) -> bool:
    """Whether an op in a tile does anything but keep each member in its lane."""
    arrays = [*result_arrays(op), *(each.array for each in op.operands)]
    if any(each.element.kind == "complex" for each in arrays):
        return True  # Straight-line code packs no complex numbers into vectors.
    stored = op.operands[1] if updates_memory(op) else op
    if op.opcode == "transpose" and has_lanes(op, lanes):
        return op.attrs["dimensions"][-1] != len(op.shape) - 1
    if has_lanes(stored, lanes) or is_vote(op, lanes):
        return False
    is_large = result_arrays(stored)[0].size >= 2 * lanes
    return is_large or any(has_lanes(each, lanes) for each in op.operands)


def reads_from_memory(op: Instruction, position: int) -> bool:
    """Whether an op in registers needs this operand to have an address."""
    operand = op.operands[position]
    if updates_memory(operand):
        return True
    if position > 0:
        return False
    if op.opcode == "dynamic-slice":
        return operand.array.size > tuning().selected_elements
    if op.opcode == "gather" and op.operands[1].opcode != "constant":
        return operand.array.size > tuning().selected_elements
    return updates_memory(op)
