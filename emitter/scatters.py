"""The innermost loop of a scatter, in two halves.

Updates may collide, so applying them is a scalar loop. Working out where they go and what they are
is not, so that is done first, a block at a time, in a loop that LLVM can vectorize.
"""

from __future__ import annotations

from llvmlite import ir

from slicewise.emitter.evaluate import Evaluator
from slicewise.emitter.hints import loop_hints
from slicewise.emitter.values import INDEX, index, register_type
from slicewise.hlo.types import S32, S64, ArrayType
from slicewise.passes.costs import OPCODE_COSTS
from slicewise.passes.kernels.expressions import Expr
from slicewise.passes.kernels.nests import Nest

BLOCK = 128
STAGED_FROM_COST = 12


def is_worth_staging(nest: Nest) -> bool:
    if len(nest.variables) != 1 or nest.variables[0].extent < BLOCK // 2:
        return False
    # Along a window the target is contiguous, and the whole loop vectorizes as it is.
    is_window = nest.statements[0].offset.factor_of(nest.variables[0]) != 0
    cost = sum(OPCODE_COSTS.get(expr.op, 0) for expr in nest.expressions)
    return not is_window and cost >= STAGED_FROM_COST


def emit_staged(evaluator: Evaluator, nest: Nest) -> None:
    code, buffers, (variable,) = evaluator.code, evaluator.buffers, nest.variables
    assert nest.guard is not None
    guard, (old, updates) = nest.guard, _split(nest)
    # Narrow offsets make for twice the lanes. A skipped update has a negative one.
    element = S32 if buffers[nest.statements[0].buffer].type.size < 1 << 31 else S64
    offsets = code.scratch("offsets", ArrayType(element, (BLOCK,)))
    staged = {
        expr: code.scratch(f"updates {number}", ArrayType(expr.element, (BLOCK,)))
        for number, expr in enumerate(updates)
    }

    def block(start: ir.Value) -> None:
        def prepare(k: ir.Value) -> None:
            with evaluator.region():
                evaluator.known[variable] = code.linear(start, k)
                # Where the guard fails this may overflow, but then it is not selected.
                offset = index(evaluator.offset(nest.statements[0].offset))
                narrow = code.trunc(offset, register_type(element))
                code.write(offsets, k, code.select(evaluator.value(guard), narrow, narrow.type(-1)))
                for expr, buffer in staged.items():
                    code.write(buffer, k, evaluator.value(expr))

        def apply(k: ir.Value) -> None:
            offset = code.sext(code.read(offsets, k), INDEX)
            with code.if_then(code.icmp_signed(">=", offset, index(0))), evaluator.region():
                evaluator.known |= {expr: code.read(buffer, k) for expr, buffer in staged.items()}
                evaluator.known |= {expr: code.read(buffers[expr.data], offset) for expr in old}
                values = [evaluator.value(each.value) for each in nest.statements]
                for statement, value in zip(nest.statements, values, strict=True):
                    code.write(buffers[statement.buffer], offset, value)

        count = code.smaller(code.sub(index(variable.high + 1), start), BLOCK)
        code.loop(0, count, prepare, hints=loop_hints(code.module, interleave_count=1))
        code.loop(0, count, apply, hints=loop_hints(code.module, unroll_count=4))

    code.loop(variable.low, variable.high + 1, block, step=BLOCK)


def _split(nest: Nest) -> tuple[list[Expr], list[Expr]]:
    """The loads of the targets, and the largest expressions that do not depend on them."""
    targets = {statement.buffer for statement in nest.statements}
    old = [expr for expr in nest.expressions if expr.op == "load" and expr.data in targets]
    late = set(old)
    needed: list[Expr] = []
    for expr in nest.expressions:
        if not late.isdisjoint(expr.needs()):
            late.add(expr)
            needed += expr.needs()
    needed += [statement.value for statement in nest.statements]
    return old, [e for e in dict.fromkeys(needed) if e not in late and e.op != "constant"]
