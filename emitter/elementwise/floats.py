"""Rules for f32 and f64."""

from __future__ import annotations

import math
import re
import struct

from llvmlite import ir

from slicewise.emitter.elementwise.rules import (
    Rule,
    as_function,
    identity,
    in_line,
    instruction,
    intrinsic_call,
    zero,
)
from slicewise.emitter.math import exponential, gamma, logarithm, powers, trigonometric
from slicewise.emitter.math.functions import Formula
from slicewise.emitter.math.terms import INFINITY, Term, intrinsic, where

FUNCTIONS: dict[str, Formula] = {
    "exponential": exponential.exp,
    "exponential-minus-one": exponential.expm1,
    "exp2": exponential.exp2,
    "logistic": exponential.logistic,
    "sinh": exponential.sinh,
    "cosh": exponential.cosh,
    "tanh": exponential.tanh,
    "erf": exponential.erf,
    "log": logarithm.log,
    "log-plus-one": logarithm.log1p,
    "log2": logarithm.log2,
    "asinh": logarithm.asinh,
    "acosh": logarithm.acosh,
    "atanh": logarithm.atanh,
    "power": powers.power,
    "cbrt": powers.cbrt,
    "sine": trigonometric.sin,
    "cosine": trigonometric.cos,
    "tan": trigonometric.tan,
    "asin": trigonometric.asin,
    "acos": trigonometric.acos,
    "atan2": trigonometric.atan2,
    "lgamma": gamma.lgamma,
    "digamma": gamma.digamma,
}

_UNIFORM_CONSTANT = re.compile(r"(?:splat \(\w+)? *0x([0-9A-Fa-f]+)\)?")


def _known_number(value: ir.Value) -> float | None:
    """The number in every lane, if the value is such a constant."""
    found = isinstance(value, ir.Constant) and _UNIFORM_CONSTANT.fullmatch(value.get_reference())
    return struct.unpack(">d", int(found[1], 16).to_bytes(8))[0] if found else None


def _extremum(name: str, bound_wins: str) -> Rule:
    """NaN if either is, and -0 < +0. Against most constants one comparison settles all that."""

    def rule(builder: ir.IRBuilder, x: ir.Value, y: ir.Value) -> ir.Value:
        for value, bound in ((x, y), (y, x)):
            number = _known_number(bound)
            if number and not math.isnan(number):
                return builder.select(builder.fcmp_ordered(bound_wins, value, bound), bound, value)
        if builder.module.triple.startswith("x86") and _known_number(x) is _known_number(y) is None:
            return _extremum_by_selects(Term(builder, x), Term(builder, y), name).value
        return intrinsic(builder, name, x, y)

    return rule


def _extremum_by_selects(x: Term, y: Term, name: str) -> Term:
    """On x86, LLVM first orders the operands by sign, which makes a chain of these twice as slow.

    Each select is one instruction there, and of two numbers they differ only for 0 and -0.
    """
    a, b = (where(p > q if name == "maximum" else p < q, p, q).bits() for p, q in ((x, y), (y, x)))
    is_nan = Term(x.builder, x.builder.fcmp_unordered("uno", x.value, y.value))
    return where(is_nan, x + y, (a & b if name == "maximum" else a | b).as_float())


def _half_power(x: Term) -> Term:
    return where(x.equals(-INFINITY), INFINITY, abs(x.sqrt()))


# Exponents for which one correctly rounded operation gives the power.
_SIMPLE_POWERS: dict[float | None, Rule] = {
    1: identity,
    2: in_line(lambda x: x * x),
    -1: in_line(lambda x: 1 / x),
    0.5: in_line(_half_power),
}


def _power(outline: bool) -> Rule:
    general = as_function(powers.power, outline)

    def rule(builder: ir.IRBuilder, x: ir.Value, y: ir.Value) -> ir.Value:
        simple = _SIMPLE_POWERS.get(_known_number(y))
        return simple(builder, x) if simple else general(builder, x, y)

    return rule


def _reassociated_multiply_add(
    builder: ir.IRBuilder, x: ir.Value, y: ir.Value, total: ir.Value
) -> ir.Value:
    product = builder.fmul(x, y, flags=["contract"])
    return builder.fadd(total, product, flags=["reassoc", "contract"])


def _sign(x: Term) -> Term:
    return where(abs(x) > 0, x.like(1).with_sign_of(x), x)


def _function_rules(outline: bool) -> dict[str, Rule]:
    rules = {opcode: as_function(formula, outline) for opcode, formula in FUNCTIONS.items()}
    return {**rules, "power": _power(outline)}


RULES: dict[str, Rule] = {
    **_function_rules(outline=False),
    "add": instruction("fadd"),
    "subtract": instruction("fsub"),
    "multiply": instruction("fmul"),
    "divide": instruction("fdiv"),
    "remainder": instruction("frem"),
    "negate": instruction("fneg"),
    "maximum": _extremum("maximum", "<"),
    "minimum": _extremum("minimum", ">"),
    "abs": intrinsic_call("fabs"),
    "sign": in_line(_sign),
    "is-finite": in_line(Term.is_finite),
    "floor": intrinsic_call("floor"),
    "ceil": intrinsic_call("ceil"),
    "round-nearest-afz": intrinsic_call("round"),
    "round-nearest-even": intrinsic_call("rint"),  # Not every C library has roundeven.
    "sqrt": intrinsic_call("sqrt"),
    "rsqrt": in_line(powers.rsqrt),
    "fma": intrinsic_call("fma"),
    "multiply-add": intrinsic_call("fmuladd"),  # Fused wherever the processor can.
    "real": identity,
    "imag": zero,
}

OUTLINED: dict[str, Rule] = _function_rules(outline=True)

# The forms that the loop vectorizer takes for reductions.
REASSOCIATED: dict[str, Rule] = {
    "add": instruction("fadd", "reassoc"),
    "subtract": instruction("fsub", "reassoc"),
    "multiply": instruction("fmul", "reassoc"),
    "multiply-add": _reassociated_multiply_add,
    "maximum": intrinsic_call("maximum"),
    "minimum": intrinsic_call("minimum"),
}
