"""How elements are held in LLVM registers and in memory."""

from __future__ import annotations

from functools import cache, lru_cache
from typing import Any

import numpy as np
from llvmlite import ir

from slicewise.hlo.types import F32, F64, PRED, ElementType

BIT, BYTE, INT32, INDEX = ir.IntType(1), ir.IntType(8), ir.IntType(32), ir.IntType(64)
POINTER = ir.PointerType()
VOID = ir.VoidType()


@cache
def register_type(element: ElementType, lanes: int = 1) -> ir.Type:
    """`pred` is i1, `f16` and `bf16` are their 16 bits, and a complex number is a pair.

    With more than one lane it is a vector, or for complex numbers a pair of vectors.
    """
    if element.kind == "complex":
        return ir.LiteralStructType([register_type(element.real, lanes)] * 2)
    if element is PRED:
        scalar = BIT
    elif element in (F32, F64):
        scalar = ir.FloatType() if element is F32 else ir.DoubleType()
    else:
        scalar = ir.IntType(8 * element.bytes)
    return scalar if lanes == 1 else ir.VectorType(scalar, lanes)


def lanes_of(value: ir.Value) -> int:
    type_ = value.type
    if isinstance(type_, ir.LiteralStructType):
        type_ = type_.elements[0]
    return type_.count if isinstance(type_, ir.VectorType) else 1


def is_pair(value: ir.Value) -> bool:
    return isinstance(value.type, ir.LiteralStructType)


def width_for(count: int) -> int:
    """The lanes of a vector that holds so many values: a power of two."""
    return 1 << (count - 1).bit_length()


def constant(element: ElementType, value: Any) -> ir.Constant:
    """The scalar `value` as an `element`, bit for bit."""
    scalar = np.asarray(value, element.dtype)
    type_ = register_type(element)
    if element.kind == "complex":
        return ir.Constant(type_, [constant(element.real, p) for p in (scalar.real, scalar.imag)])
    if element is PRED:
        return ir.Constant(type_, int(scalar))
    if element is F32 and not np.isfinite(scalar):
        # LLVM spells a float as a double; widening by arithmetic would quiet a signalling NaN.
        bits = int(scalar.view(np.uint32))
        wide = (bits >> 31) << 63 | 0x7FF << 52 | (bits & 0x7FFFFF) << 29
        return ir.FormattedConstant(type_, f"0x{wide:016X}")
    if element in (F32, F64):
        return ir.FormattedConstant(type_, f"0x{int(scalar.astype(float).view(np.uint64)):016X}")
    return ir.Constant(type_, int(scalar.view(f"i{element.bytes}")))


def splat(scalar: ir.Constant, lanes: int) -> ir.Constant:
    """The constant in every lane."""
    if lanes == 1:
        return scalar
    vector = ir.FormattedConstant(scalar.type, f"splat ({scalar.type} {scalar.get_reference()})")
    vector.type = ir.VectorType(scalar.type, lanes)  # The constructor would repeat the text.
    return vector


@cache
def zeros(scalar: ir.Type, lanes: int) -> ir.Constant:
    if isinstance(scalar, ir.LiteralStructType):
        return ir.Constant(ir.LiteralStructType([zeros(x, lanes).type for x in scalar]), None)
    return ir.Constant(ir.VectorType(scalar, lanes), None)


def index(value: int | ir.Value) -> ir.Value:
    return _fixed_index(value) if isinstance(value, int) else value


@lru_cache(maxsize=4096, typed=True)
def _fixed_index(value: int) -> ir.Constant:
    """A constant remembers its text."""
    return ir.Constant(INDEX, value)
