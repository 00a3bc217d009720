"""Arithmetic on LLVM values, written as Python expressions.

A formula over terms is the same for f32 and f64, and for scalars and vectors. No operation here
carries a fast-math flag, so LLVM rounds exactly where the formula does.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from llvmlite import ir

from slicewise.emitter.lines import LineBuilder
from slicewise.emitter.values import lanes_of, splat

FLOAT, DOUBLE = ir.FloatType(), ir.DoubleType()
INFINITY, NAN = float("inf"), float("nan")

Operand: TypeAlias = "Term | float"


@dataclass(frozen=True)
class Format:
    """An IEEE binary format."""

    name: str
    width: int
    mantissa: int  # Stored bits, without the implicit one.

    @property
    def bias(self) -> int:
        return (1 << (self.width - self.mantissa - 2)) - 1

    @property
    def shifter(self) -> float:
        """Adding this rounds to an integer, which then stands in the low bits of the sum."""
        return 1.5 * 2.0**self.mantissa

    @property
    def epsilon(self) -> float:
        return 2.0**-self.mantissa


BINARY32, BINARY64 = Format("f32", 32, 23), Format("f64", 64, 52)


def scalar_of(type_: ir.Type) -> ir.Type:
    return type_.element if isinstance(type_, ir.VectorType) else type_


def shaped_like(value: ir.Value, scalar: ir.Type) -> ir.Type:
    """The type with as many lanes of `scalar` as `value` has."""
    lanes = lanes_of(value)
    return scalar if lanes == 1 else ir.VectorType(scalar, lanes)


def filled(type_: ir.Type, number: float) -> ir.Constant:
    """The number in every lane of an integer or float type."""
    if isinstance(type_, ir.VectorType):
        return splat(filled(type_.element, number), type_.count)
    return ir.Constant(type_, number)


def mangled(type_: ir.Type) -> str:
    """The type as it is spelled in the name of an intrinsic."""
    if isinstance(type_, ir.VectorType):
        return f"v{type_.count}{type_.element.intrinsic_name}"
    if isinstance(type_, ir.LiteralStructType):
        return f"complex.{mangled(type_.elements[0])}"
    return type_.intrinsic_name


def intrinsic(builder: ir.IRBuilder, name: str, *operands: ir.Value) -> ir.Value:
    """Call an intrinsic that is overloaded on, and returns, the type of its first operand."""
    type_ = operands[0].type
    symbol = f"llvm.{name}.{mangled(type_)}"
    module = builder.module
    function = module.globals.get(symbol)
    if function is None:
        function = ir.Function(module, ir.FunctionType(type_, [v.type for v in operands]), symbol)
    call = builder.call_plainly if isinstance(builder, LineBuilder) else builder.call
    return call(function, operands)


def cast(builder: ir.IRBuilder, opcode: str, value: ir.Value, scalar: ir.Type) -> ir.Value:
    """Convert each lane to `scalar`, with the cast instruction of that name."""
    return getattr(builder, opcode)(value, shaped_like(value, scalar))


class Term:
    """A float, an integer or a condition. Integers compare as signed and shift as unsigned."""

    __slots__ = ("builder", "is_float", "scalar", "value")

    def __init__(self, builder: ir.IRBuilder, value: ir.Value) -> None:
        self.builder, self.value = builder, value
        self.scalar = scalar_of(value.type)
        self.is_float = not isinstance(self.scalar, ir.IntType)

    @property
    def format(self) -> Format:
        """The format of a float, or of the float that an integer is the bits of."""
        narrow = isinstance(self.scalar, ir.FloatType) if self.is_float else self.scalar.width == 32
        return BINARY32 if narrow else BINARY64

    def like(self, other: Operand) -> Term:
        """A number as a constant of this term's type; a term as itself."""
        if isinstance(other, Term):
            return other
        return Term(self.builder, filled(self.value.type, other))

    def apply(self, name: str, *others: Operand) -> Term:
        """The LLVM intrinsic of that name."""
        values = [self.like(other).value for other in others]
        return Term(self.builder, intrinsic(self.builder, name, self.value, *values))

    def cast(self, opcode: str, scalar: ir.Type) -> Term:
        return Term(self.builder, cast(self.builder, opcode, self.value, scalar))

    def binary(self, opcode: str, other: Operand) -> Term:
        """The LLVM instruction of that name."""
        return Term(self.builder, getattr(self.builder, opcode)(self.value, self.like(other).value))

    def _compare(self, relation: str, other: Operand) -> Term:
        compare = self.builder.fcmp_ordered if self.is_float else self.builder.icmp_signed
        return Term(self.builder, compare(relation, self.value, self.like(other).value))

    def __add__(self, other: Operand) -> Term:
        return self.binary("fadd" if self.is_float else "add", other)

    def __sub__(self, other: Operand) -> Term:
        return self.binary("fsub" if self.is_float else "sub", other)

    def __mul__(self, other: Operand) -> Term:
        return self.binary("fmul" if self.is_float else "mul", other)

    def __truediv__(self, other: Operand) -> Term:
        return self.binary("fdiv", other)

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: float) -> Term:
        return self.like(other) - self

    def __rtruediv__(self, other: float) -> Term:
        return self.like(other) / self

    def __neg__(self) -> Term:
        return Term(self.builder, self.builder.fneg(self.value)) if self.is_float else 0 - self

    def __abs__(self) -> Term:
        return self.apply("fabs")

    def __and__(self, other: Operand) -> Term:
        return self.binary("and_", other)

    def __or__(self, other: Operand) -> Term:
        return self.binary("or_", other)

    def __xor__(self, other: Operand) -> Term:
        return self.binary("xor", other)

    def __invert__(self) -> Term:
        return self ^ -1

    def __lshift__(self, other: Operand) -> Term:
        return self.binary("shl", other)

    def __rshift__(self, other: Operand) -> Term:
        return self.binary("lshr", other)

    def __lt__(self, other: Operand) -> Term:
        return self._compare("<", other)

    def __le__(self, other: Operand) -> Term:
        return self._compare("<=", other)

    def __gt__(self, other: Operand) -> Term:
        return self._compare(">", other)

    def __ge__(self, other: Operand) -> Term:
        return self._compare(">=", other)

    def equals(self, other: Operand) -> Term:
        return self._compare("==", other)

    def __bool__(self) -> bool:
        raise TypeError("a term has no truth value until it runs; use where()")

    def is_nan(self) -> Term:
        return Term(self.builder, self.builder.fcmp_unordered("uno", self.value, self.value))

    def is_infinite(self) -> Term:
        return abs(self).equals(INFINITY)

    def is_finite(self) -> Term:
        return abs(self) < INFINITY

    def bits(self) -> Term:
        return self.cast("bitcast", ir.IntType(self.format.width))

    def as_float(self) -> Term:
        """The float that has these bits."""
        return self.cast("bitcast", FLOAT if self.format is BINARY32 else DOUBLE)

    def sqrt(self) -> Term:
        return self.apply("sqrt")

    def with_sign_of(self, other: Term) -> Term:
        return self.apply("copysign", other)

    def flipped(self, bits: Term) -> Term:
        """Negated where the top bit of the integer `bits` is set."""
        return (self.bits() ^ (bits & -(1 << (self.format.width - 1)))).as_float()

    def at_most(self, limit: Operand) -> Term:
        """The smaller of the two. A NaN in this term stays."""
        return where(self > limit, limit, self)

    def at_least(self, limit: Operand) -> Term:
        """The larger of the two. A NaN in this term stays."""
        return where(self < limit, limit, self)


def where(condition: Term, then: Operand, otherwise: Operand) -> Term:
    """A select. At least one of the two choices is a term, which gives the other its type."""
    model = then if isinstance(then, Term) else otherwise
    assert isinstance(model, Term)
    choices = model.like(then).value, model.like(otherwise).value
    return Term(model.builder, model.builder.select(condition.value, *choices))


def any_lane(condition: Term) -> Term:
    """One scalar condition: whether this one holds in some lane."""
    builder, lanes = condition.builder, lanes_of(condition.value)
    if lanes == 1:
        return condition
    return ~Term(builder, builder.bitcast(condition.value, ir.IntType(lanes))).equals(0)


def muladd(a: Term, b: Operand, c: Operand) -> Term:
    """`a * b + c`, rounded once or twice, whichever is faster on the CPU."""
    return a.apply("fmuladd", b, c)


def fma(a: Term, b: Operand, c: Operand) -> Term:
    """`a * b + c`, rounded once. A CPU without the instruction calls the C library."""
    return a.apply("fma", b, c)


def polynomial(x: Term, coefficients: Sequence[float]) -> Term:
    """`c[0] + c[1] x + ...` by Estrin's scheme, whose chain of dependences is logarithmic."""
    terms = [x.like(coefficient) for coefficient in coefficients]
    while len(terms) > 1:
        paired = [muladd(x, terms[n + 1], terms[n]) for n in range(0, len(terms) - 1, 2)]
        terms = paired + terms[2 * len(paired) :]
        if len(terms) > 1:
            x = x * x
    return terms[0]


def precise_polynomial(x: Term, coefficients: Sequence[float]) -> Term:
    """As `polynomial`, with the leading term added last, so that it is rounded only once."""
    return muladd(x, polynomial(x, coefficients[1:]), coefficients[0])


def ordered_sum(large: Term, small: Term) -> tuple[Term, Term]:
    """The rounded sum and its exact error, given that `large` is the larger or is zero."""
    total = large + small
    return total, (large - total) + small


def exact_product(a: Term, b: Operand) -> tuple[Term, Term]:
    """The rounded product and its exact error."""
    product = a * b
    return product, fma(a, b, -product)


def bits_of(number: float, format_: Format) -> int:
    return int.from_bytes(struct.pack(">f" if format_ is BINARY32 else ">d", number))
