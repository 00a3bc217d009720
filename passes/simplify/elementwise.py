"""Identities of elementwise ops. Each holds for NaN, infinities and both zeros."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from slicewise.hlo.ir import Instruction
from slicewise.hlo.types import PRED, ArrayType
from slicewise.passes.graph import Graph
from slicewise.passes.simplify.literals import uniform_value

Rule = Callable[[Graph, Instruction], Instruction | None]


def before_broadcast(graph: Graph, op: Instruction) -> Instruction | None:
    """An op on broadcasts is the broadcast of a smaller op."""
    if any(operand.opcode != "broadcast" for operand in op.operands):
        return None
    varying = sorted({axis for operand in op.operands for axis in operand.attrs["dimensions"]})
    if len(varying) == len(op.shape):
        return None
    shape = tuple(op.shape[axis] for axis in varying)
    smaller = [
        graph.broadcast(o.operands[0], shape, [varying.index(a) for a in o.attrs["dimensions"]])
        for o in op.operands
    ]
    result = graph.add(op.opcode, smaller, ArrayType(op.array.element, shape), op.attrs)
    return graph.broadcast(result, op.shape, varying)


def _is(value: Instruction, number: float) -> bool:
    """Whether every element is the number, with the same sign if it is a float zero."""
    scalar, element = uniform_value(value), value.array.element
    if scalar is None or element.kind == "complex" or scalar != number:
        return False
    return element.kind != "float" or np.signbit(float(scalar)) == np.signbit(number)


def _with_identity(number: float, either_side: bool = True) -> Rule:
    def rule(_: Graph, op: Instruction) -> Instruction | None:
        left, right = op.operands
        if _is(right, number):
            return left
        return right if either_side and _is(left, number) else None

    return rule


def _logical(identity: bool) -> Rule:
    def rule(_: Graph, op: Instruction) -> Instruction | None:
        for one, other in (op.operands, op.operands[::-1]):
            if op.array.element is PRED and uniform_value(one) is not None:
                return other if _is(one, identity) else one
        return op.operands[0] if op.operands[0] is op.operands[1] else None

    return rule


def _involution(_: Graph, op: Instruction) -> Instruction | None:
    return op.operands[0].operands[0] if op.operands[0].opcode == op.opcode else None


def _same_type(_: Graph, op: Instruction) -> Instruction | None:
    is_needed = op.operands[0].type != op.type or op.attrs.get("is_stored")
    return None if is_needed else op.operands[0]


def _power(graph: Graph, op: Instruction) -> Instruction | None:
    base, exponent = op.operands
    if _is(exponent, 2):
        return graph.op("multiply", base, base)
    return base if _is(exponent, 1) else None


def _select(graph: Graph, op: Instruction) -> Instruction | None:
    condition, on_true, on_false = op.operands
    if on_true is on_false:
        return on_true
    if (known := uniform_value(condition)) is not None:
        return on_true if known else on_false
    if condition.opcode == "not":
        return graph.op("select", condition.operands[0], on_false, on_true)
    if condition.opcode == "broadcast" and not condition.operands[0].shape:
        return _conditional_update(graph, condition.operands[0], on_true, on_false)
    return None


def _conditional_update(
    graph: Graph, condition: Instruction, on_true: Instruction, on_false: Instruction
) -> Instruction | None:
    """Choosing between an array and an update of it only has to choose the updated block."""
    update = next(
        (
            arm
            for arm, other in ((on_true, on_false), (on_false, on_true))
            if arm.opcode == "dynamic-update-slice" and _is_update_of(arm, other)
        ),
        None,
    )
    if update is None:
        return None
    target, block, *starts = update.operands
    arms = [target if arm is update else arm for arm in (on_true, on_false)]
    earlier = graph.op("select", graph.broadcast(condition, target.shape), *arms)
    old = graph.op("dynamic-slice", earlier, *starts, dynamic_slice_sizes=block.shape)
    blocks = [block if arm is update else old for arm in (on_true, on_false)]
    chosen = graph.op("select", graph.broadcast(condition, block.shape), *blocks)
    return graph.op("dynamic-update-slice", earlier, chosen, *starts)


def _is_update_of(update: Instruction, original: Instruction, depth: int = 16) -> bool:
    for _ in range(depth):
        if update.opcode != "dynamic-update-slice":
            return False
        if (update := update.operands[0]) is original:
            return True
    return False


RULES: dict[str, Rule] = {
    "add": _with_identity(-0.0),
    "subtract": _with_identity(0.0, either_side=False),
    "multiply": _with_identity(1),
    "divide": _with_identity(1, either_side=False),
    "and": _logical(True),
    "or": _logical(False),
    "negate": _involution,
    "not": _involution,
    "convert": _same_type,
    "bitcast-convert": _same_type,
    "power": _power,
    "select": _select,
}
