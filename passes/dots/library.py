"""Hands a dot to BLAS where that wins: for complex numbers, and for large plain matrices."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from slicewise.hlo.ir import Instruction
from slicewise.hlo.types import C64, C128, F32, F64, ArrayType, TupleType
from slicewise.passes.costs import is_unrolled
from slicewise.passes.dots.sides import Side
from slicewise.passes.graph import Graph
from slicewise.passes.tuning import tuning


def library_dot(graph: Graph, op: Instruction, sides: Sequence[Side]) -> Instruction | None:
    element, first = op.array.element, sides[0]
    if element not in (F32, F64, C64, C128) or first.value.array.element is not element:
        return None
    if is_unrolled(op):  # It is written out, and fuses with its neighbours.
        return None
    batch, rows, length = map(first.size, (first.batch, first.free, first.summed))
    columns = first.reuse
    if element.kind == "complex":
        least, shortest = tuning().complex_blas_from, 2
    elif any(side.repeats for side in sides):  # BLAS would need all of a convolution's patches.
        return None
    else:
        least, shortest = tuning().blas_from, tuning().blas_shortest_side
    if rows * columns * length < least or min(rows, columns, length) < shortest:
        return None
    if max(rows, columns, length) > np.iinfo(np.int32).max:
        return None
    left, summed_last = _as_matrices(graph, first, (batch, rows, length))
    right, right_summed_last = _as_matrices(graph, sides[1], (batch, columns, length))
    options = {"transpose_a": not summed_last, "transpose_b": right_summed_last}
    type_ = TupleType((ArrayType(element, (batch, rows, columns)),))
    call = graph.op("routine", left, right, type_=type_, name="gemm", options=options, library=True)
    return graph.reshape(graph.elements(call)[0], op.shape)


def _as_matrices(graph: Graph, side: Side, shape: tuple[int, int, int]) -> tuple[Instruction, bool]:
    """An operand as a batch of matrices, and whether its summed axis is the last."""
    operand = side.value
    batch, summed, free = list(side.batch), list(side.summed), list(side.free)
    if operand.opcode == "transpose":
        order = operand.attrs["dimensions"]
        batch, summed, free = ([order[axis] for axis in axes] for axes in (batch, summed, free))
        operand = operand.operands[0]
    summed_last = max(summed, default=0) > max(free, default=0)
    order = (*batch, *free, *summed) if summed_last else (*batch, *summed, *free)
    moved = graph.op("transpose", operand, dimensions=order)
    if not summed_last:
        shape = (shape[0], shape[2], shape[1])
    return graph.reshape(moved, shape), summed_last
