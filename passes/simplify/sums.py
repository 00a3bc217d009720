"""Dots and reductions in the few forms that the kernels handle."""

from __future__ import annotations

import math

import numpy as np

from slicewise.hlo.ir import Instruction
from slicewise.hlo.types import BF16, C64, C128, F16, F32, F64, ArrayType, ElementType, TupleType
from slicewise.passes.costs import summed_length
from slicewise.passes.graph import Graph
from slicewise.passes.simplify.arg_extrema import first_extreme_position
from slicewise.passes.simplify.elementwise import Rule
from slicewise.passes.tuning import tuning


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
    is_empty = isinstance(op.type, ArrayType) and op.operands[0].array.size == 0
    return graph.broadcast(op.operands[1], op.shape) if is_empty else None


def library_dot(graph: Graph, op: Instruction) -> Instruction | None:
    """A dot that is large enough for BLAS, as a call of it."""
    element, length = op.array.element, summed_length(op)
    if element not in (F32, F64, C64, C128) or op.operands[0].array.element is not element:
        return None
    batch = math.prod(op.shape[: len(op.attrs["lhs_batch_dims"])])
    rows, columns = (each.array.size // (batch * length) for each in op.operands)
    least = tuning().blas_from if element.kind == "float" else tuning().blas_from_otherwise
    if rows * columns * length < least or min(rows, columns, length) < 4:
        return None
    if max(rows, columns, length) > np.iinfo(np.int32).max:
        return None
    left, summed_last = _as_matrices(graph, op, "lhs", (batch, rows, length))
    right, right_summed_last = _as_matrices(graph, op, "rhs", (batch, columns, length))
    options = {"transpose_a": not summed_last, "transpose_b": right_summed_last}
    type_ = TupleType((ArrayType(element, (batch, rows, columns)),))
    call = graph.op("routine", left, right, type_=type_, name="gemm", options=options, library=True)
    return graph.reshape(graph.elements(call)[0], op.shape)


def _as_matrices(
    graph: Graph, op: Instruction, side: str, shape: tuple[int, int, int]
) -> tuple[Instruction, bool]:
    """An operand as a batch of matrices, and whether its summed axis is the last."""
    operand = op.operands[side == "rhs"]
    batch, summed = op.attrs[f"{side}_batch_dims"], op.attrs[f"{side}_contracting_dims"]
    free = [axis for axis in range(len(operand.shape)) if axis not in (*batch, *summed)]
    if operand.opcode == "transpose":
        order = operand.attrs["dimensions"]
        batch, summed, free = ([order[axis] for axis in axes] for axes in (batch, summed, free))
        operand = operand.operands[0]
    summed_last = summed[-1] > free[-1]
    order = (*batch, *free, *summed) if summed_last else (*batch, *summed, *free)
    moved = graph.op("transpose", operand, dimensions=order)
    if not summed_last:
        shape = (shape[0], shape[2], shape[1])
    return graph.reshape(moved, shape), summed_last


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
