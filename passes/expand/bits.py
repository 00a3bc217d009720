"""Ops that give the same bytes another type or shape."""

from __future__ import annotations

from slicewise.hlo.types import ELEMENT_TYPES, ArrayType, ElementType
from slicewise.passes.expand.arrays import Array, Expansion, Results, inverse, stack


def bitcast(graph: Expansion, operand: Array) -> Results:
    """Into the order that the operand has in memory, and out of the one that the result has."""
    result = graph.original.array
    order = graph.attrs["result_layout"][::-1]
    stored = ArrayType(result.element, tuple(result.shape[axis] for axis in order))
    in_memory = operand.transpose(graph.attrs["operand_layout"][::-1])
    return _reinterpret(in_memory, stored).transpose(inverse(order))


def bitcast_convert(graph: Expansion, operand: Array) -> Results:
    return _reinterpret(operand, graph.original.array)


def unsigned(element: ElementType) -> ElementType:
    return ELEMENT_TYPES[f"u{8 * element.bytes}"]


def _reinterpret(operand: Array, result: ArrayType) -> Array:
    """The row-major, little-endian bytes of the operand, read as `result`."""
    if operand.element is result.element:
        return operand.reshape(*result.shape)
    if operand.element.kind == "complex":
        return _reinterpret(stack([operand.real, operand.imag], -1), result)
    if result.element.kind == "complex":
        parts = _reinterpret(operand, ArrayType(result.element.real, (*result.shape, 2)))
        return parts[..., 0].apply("complex", parts[..., 1])

    words = operand.bitcast(unsigned(operand.element))
    source, target = words.element, unsigned(result.element)
    if source.bytes > target.bytes:
        copies = words.repeat(words.rank, source.bytes // target.bytes)
        shifts = operand.graph.iota(copies.shape, -1, source) * (8 * target.bytes)
        words = (copies >> shifts).convert(target)
    elif source.bytes < target.bytes:
        pieces = words.reshape(*result.shape, target.bytes // source.bytes)
        words = pieces[..., 0].convert(target)
        for piece in range(1, pieces.shape[-1]):
            words |= pieces[..., piece].convert(target) << (8 * source.bytes * piece)
    return words.reshape(*result.shape).bitcast(result.element)
