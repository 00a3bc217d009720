"""Multiplies the narrow numbers in two words of 32 bits in pairs, and adds all to a total."""

from __future__ import annotations

from llvmlite import ir

from slicewise.emitter.elementwise.halves import WIDEN
from slicewise.emitter.math.terms import Term, cast, intrinsic
from slicewise.emitter.values import INT32, lanes_of
from slicewise.hlo.types import BF16, ELEMENT_TYPES, S16, ElementType
from slicewise.passes.target import Target

_Factor = tuple[ir.Value, ElementType]


class _BFloat(ir.Type):
    def _to_string(self) -> str:
        return "bfloat"


_BFLOAT = _BFloat()


def add_word_product(
    builder: ir.IRBuilder, target: Target, packs: str, x: ir.Value, y: ir.Value, total: ir.Value
) -> ir.Value:
    factors = list(zip((x, y), map(ELEMENT_TYPES.__getitem__, packs.split()), strict=True))
    factors.sort(key=lambda each: each[1].kind != "unsigned")
    name = target.word_instruction(factors[0][1], factors[1][1], lanes_of(total))
    if name is None:
        return _one_by_one(builder, factors, total)
    element = factors[0][1]
    narrow = _BFLOAT if element is BF16 else ir.IntType(8 * element.bytes)
    type_ = ir.VectorType(narrow, lanes_of(total) * 4 // element.bytes)
    operands = [builder.bitcast(value, type_) for value, _ in factors]
    operands = operands if element is S16 else [total, *operands]
    signature = ir.FunctionType(total.type, [each.type for each in operands])
    result = builder.call(builder.module.declare_intrinsic(name, (), signature), operands)
    return builder.add(total, result) if element is S16 else result


def _one_by_one(builder: ir.IRBuilder, factors: list[_Factor], total: ir.Value) -> ir.Value:
    bits = 8 * factors[0][1].bytes

    def part(word: ir.Value, element: ElementType, shift: int) -> ir.Value:
        narrow = (Term(builder, word) >> shift).cast("trunc", ir.IntType(bits)).value
        if element is BF16:
            return WIDEN[BF16](builder, narrow)
        return cast(builder, "sext" if element.kind == "signed" else "zext", narrow, INT32)

    for shift in reversed(range(0, 32, bits)):
        left, right = (part(*each, shift) for each in factors)
        if factors[0][1] is BF16:
            total = intrinsic(builder, "fmuladd", left, right, total)
        else:
            total = builder.add(total, builder.mul(left, right))
    return total
