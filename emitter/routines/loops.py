"""What the routines share: index arithmetic, selects without branches, and loops kept small."""

from __future__ import annotations

from llvmlite import ir

from slicewise.emitter.code import Code, Offset
from slicewise.emitter.hints import loop_hints
from slicewise.emitter.values import index


def as_written(code: Code) -> ir.MDValue:
    """Hints for a loop that unrolling or vectorizing would only make slower to compile."""
    return loop_hints(code.module, unroll_disable=None, isvectorized=1)


def pick(code: Code, condition: ir.Value, chosen: ir.Value, otherwise: ir.Value) -> ir.Value:
    """A select on data, which the code generator must not turn into a branch."""
    value = code.select(condition, chosen, otherwise)
    value.set_metadata("unpredictable", code.module.add_metadata([]))
    return value


def below(code: Code, first: Offset, second: Offset) -> ir.Value:
    return code.icmp_signed("<", index(first), index(second))


def minus_product(code: Code, total: ir.Value, first: ir.Value, second: ir.Value) -> ir.Value:
    return code.fsub(total, code.fmul(first, second, flags=["contract"]), flags=["contract"])


def plus_product(code: Code, total: ir.Value, first: ir.Value, second: ir.Value) -> ir.Value:
    return code.fadd(total, code.fmul(first, second, flags=["contract"]), flags=["contract"])


def intrinsic(code: Code, name: str, scalar: ir.Value) -> ir.Value:
    """`llvm.sqrt` or another function from one float to one float."""
    signature = ir.FunctionType(scalar.type, [scalar.type])
    return code.call(code.module.declare_intrinsic(name, [scalar.type], signature), [scalar])
