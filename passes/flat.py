"""The flat form, which every stage after `flatten` takes and gives.

There are no calls and no nested tuples. A loop takes one tuple; all arms of a conditional take the
same one. Such a computation starts with its parameter and a get-tuple-element for each element.
Any other computation has one parameter for each input. Every root is a tuple, except that of a
loop's condition and of a reducer or comparator with one result.
"""

from __future__ import annotations

from collections.abc import Sequence

from slicewise.hlo import ops
from slicewise.hlo.ir import Computation, Instruction
from slicewise.hlo.ops import ASSOCIATIVE, ELEMENTWISE
from slicewise.hlo.types import ArrayType, TupleType

CONTROL_FLOW, STRUCTURE = ops.CONTROL_FLOW, ops.STRUCTURE


def inputs(computation: Computation) -> list[Instruction]:
    first = computation.instructions[0]
    if first.opcode == "parameter" and isinstance(first.type, TupleType):
        return computation.instructions[1 : 1 + len(first.type.elements)]
    return computation.parameters


def outputs(computation: Computation) -> tuple[Instruction, ...]:
    root = computation.root
    return root.operands if root.opcode == "tuple" else (root,)


def passed(control_flow: Instruction) -> tuple[Instruction, ...]:
    """The values that a loop or a conditional hands to its computations."""
    return control_flow.operands[-1].operands


def tuple_of(name: str, values: Sequence[Instruction]) -> Instruction:
    return Instruction(name, "tuple", TupleType(tuple(each.type for each in values)), tuple(values))


def element_of(name: str, whole: Instruction, index: int) -> Instruction:
    assert isinstance(whole.type, TupleType)
    type_ = whole.type.elements[index]
    return Instruction(name, "get-tuple-element", type_, (whole,), {"index": index})


def result_arrays(op: Instruction) -> list[ArrayType]:
    """The arrays that the op makes: one, or the elements of its tuple."""
    types = op.type.elements if isinstance(op.type, TupleType) else (op.type,)
    return [type_ for type_ in types if isinstance(type_, ArrayType)]


def producer_of(result: Instruction) -> Instruction:
    return result.operands[0] if result.opcode == "get-tuple-element" else result


def copy_of(op: Instruction, operands: Sequence[Instruction], name: str = "") -> Instruction:
    return Instruction(name or op.name, op.opcode, op.type, tuple(operands), op.attrs, op.metadata)


def updated_operands(op: Instruction) -> Sequence[tuple[int, int]]:
    """The pairs of an operand and the result that is that operand with some changes."""
    if op.opcode == "dynamic-update-slice":
        return [(0, 0)]
    if op.opcode == "scatter":
        return [(k, k) for k in range(len(op.operands) // 2)]
    return op.attrs["in_place"] if op.opcode == "routine" else ()


def is_scalar_arithmetic(function: Computation) -> bool:
    """Whether it is made of elementwise ops on scalars only, and so applies to whole arrays."""
    return all(
        (op.opcode in ELEMENTWISE or op.opcode in ("parameter", "constant"))
        and isinstance(op.type, ArrayType)
        and op.type.dims == ()
        for op in function.instructions
    )


def simple_combiner(function: Computation) -> str | None:
    """The opcode, if the function is one op that may combine its two arguments in any order."""
    root = function.root
    any_order = root.opcode in ASSOCIATIVE
    return root.opcode if any_order and set(root.operands) == set(function.parameters) else None
