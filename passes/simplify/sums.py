"""Dots and reductions in the few forms that the kernels handle."""

from __future__ import annotations

from slicewise.hlo.ir import Instruction
from slicewise.hlo.types import BF16, C64, C128, F16, F32, F64, ArrayType, ElementType
from slicewise.passes.graph import Graph
from slicewise.passes.simplify.elementwise import Rule
from slicewise.passes.simplify.extrema import extremum_of_halves, first_extreme_position


def _converted(graph: Graph, value: Instruction, element: ElementType) -> Instruction:
    return graph.add("convert", [value], ArrayType(element, value.shape), {})


def _accumulator(dot: Instruction) -> ElementType:
    """The widest float among operands and result, at least f32; without one, the result's type."""
    elements = {value.array.element for value in (dot, *dot.operands)}
    is_double = bool(elements & {F64, C128})
    if elements & {C64, C128}:
        return C128 if is_double else C64
    if elements & {F16, BF16, F32, F64}:
        return F64 if is_double else F32
    return dot.array.element


def _dot(graph: Graph, op: Instruction) -> Instruction | None:
    """Operands and result get one type, in which the sum is taken."""
    if op.operands[0].array.size == 0:
        return graph.broadcast(graph.scalar(0, op), op.shape)
    element = _accumulator(op)
    if all(value.array.element is element for value in (op, *op.operands)):
        return None
    operands = [_converted(graph, operand, element) for operand in op.operands]
    total = graph.add("dot", operands, ArrayType(element, op.shape), op.attrs)
    return _converted(graph, total, op.array.element)


def _reduce(graph: Graph, op: Instruction) -> Instruction | None:
    if not isinstance(op.type, ArrayType):
        return None
    if op.operands[0].array.size == 0:
        return graph.broadcast(op.operands[1], op.shape)
    return extremum_of_halves(graph, op)


def _element_of_reduce(graph: Graph, op: Instruction) -> Instruction | None:
    whole = op.operands[0]
    if whole.opcode != "reduce":
        return None
    if whole.operands[0].array.size == 0:
        initial = whole.operands[len(whole.operands) // 2 + op.attrs["index"]]
        return graph.broadcast(initial, op.shape)
    return first_extreme_position(graph, op)


RULES: dict[str, Rule] = {
    "dot": _dot,
    "reduce": _reduce,
    "get-tuple-element": _element_of_reduce,
}
