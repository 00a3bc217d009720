"""The computations that launches run, where they are not simply those of a fusion."""

from __future__ import annotations

from collections.abc import Sequence

from slicewise.hlo.ir import Computation, Instruction
from slicewise.hlo.types import ArrayType, TupleType
from slicewise.passes.costs import KernelKind
from slicewise.passes.flat import copy_of, element_of, outputs, tuple_of
from slicewise.passes.tuning import tuning


def device_for(block: ArrayType) -> KernelKind:
    return KernelKind.REGISTERS if block.size <= tuning().register_elements else KernelKind.LOOPS


def kernel_of_one_op(
    op: Instruction, operands: Sequence[Instruction], as_arrays: bool = False
) -> Computation:
    parameters = [
        Instruction(
            each.name,
            "parameter",
            each.array if as_arrays else each.type,
            (),
            {"number": k, "tag": None},
        )
        for k, each in enumerate(operands)
    ]
    inside = copy_of(op, parameters)
    elements = []
    if isinstance(op.type, TupleType):
        elements = [element_of(op.name, inside, k) for k in range(len(op.type.elements))]
    root = tuple_of("results", [inside] if not isinstance(op.type, TupleType) else elements)
    return Computation(f"{op.name}.cluster", [*parameters, inside, *elements, root], root)


def with_every_result(kernel: Computation) -> Computation:
    """An op that works in its results needs memory for all of them, used or not."""
    stored = {
        (each.operands[0], each.attrs["index"]) for each in outputs(kernel) if "index" in each.attrs
    }
    missing = [
        element_of(f"{op.name}.unused", op, k)
        for op in kernel.instructions[:-1]
        if isinstance(op.type, TupleType) and any(whole is op for whole, _ in stored)
        for k in range(len(op.type.elements))
        if (op, k) not in stored
    ]
    if not missing:
        return kernel
    root = tuple_of("results", [*outputs(kernel), *missing])
    return Computation(kernel.name, [*kernel.instructions[:-1], *missing, root], root)
