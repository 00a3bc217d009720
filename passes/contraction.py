"""Decides once which products are fused into the addition after them.

Left to LLVM, that would depend on the code around them. A value that two kernels each compute
could then differ between them in its last bit, and `x == max(x)` could be false everywhere.
"""

from __future__ import annotations

from collections import Counter

from slicewise.hlo.ir import Computation, Instruction, Module
from slicewise.hlo.types import F32, F64, ElementType
from slicewise.passes.flat import CONTROL_FLOW
from slicewise.passes.names import Names


def has_multiply_add(element: ElementType) -> bool:
    """Whether a product of this type and the addition after it may be rounded together."""
    return element in (F32, F64)


def contract(module: Module, names: Names) -> Module:
    """Turn `a * b + c` into `multiply-add` where nothing else uses the product, in place."""
    pending = [module.entry]
    while pending:
        computation = pending.pop()
        _contract(computation, names)
        control_flow = (op for op in computation.instructions if op.opcode in CONTROL_FLOW)
        pending += [callee for op in control_flow for callee in op.called]
    return module


def _contract(computation: Computation, names: Names) -> None:
    uses = Counter(operand for op in computation.instructions for operand in op.operands)
    kept: dict[Instruction, None] = {}

    def negated(value: Instruction, user: Instruction) -> Instruction:
        op = Instruction(names.fresh(user.name), "negate", value.type, (value,), {}, user.metadata)
        kept[op] = None
        return op

    for op in computation.instructions:
        if op.opcode in ("add", "subtract") and has_multiply_add(op.array.element):
            products = [o for o in op.operands if o.opcode == "multiply" and uses[o] == 1]
            if products and products[-1].attrs == op.attrs:
                product, (first, second) = products[-1], op.operands
                (left, right), addend = product.operands, first if product is second else second
                if op.opcode == "subtract" and product is second:
                    left = negated(left, op)
                elif op.opcode == "subtract":
                    addend = negated(addend, op)
                op.opcode, op.operands = "multiply-add", (left, right, addend)
                del kept[product]
        kept[op] = None
    computation.instructions = list(kept)
