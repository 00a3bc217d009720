"""The words that the analyses share: cells, values and type classes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from slicewise.hlo.effects import DRAWS
from slicewise.hlo.errors import ArgumentError
from slicewise.hlo.ir import Instruction
from slicewise.hlo.types import F32, ArrayType, ListType, Path, RefType, TupleType, Type
from slicewise.hlo.variables import RANDOM_STREAM

Value = Instruction | tuple[Instruction, Path]  # A result, or one part of a tuple result.

# The last two never leave the package. "outside" stands for all the parameters and variables of a
# type class when they may overlap; "world" is what `print` and external ops take turns at.
CellKind = Literal["local", "parameter", "variable", "wildcard", "outside", "world"]

# Callers can overlap arrays of any shape and element type, so all references form one class.
REFERENCES = RefType(ArrayType(F32, None))


@dataclass(eq=False, repr=False, slots=True)
class Cell:
    """Mutable memory, named after the op that makes it.

    One cell stands for everything its op makes, in every trip and every call. A wildcard has no
    origin: it stands for memory that only the outside knows. Cells sort in program order.
    """

    kind: CellKind
    origin: Instruction | None
    path: Path = ()
    type_class: Type = REFERENCES
    number: int = 0

    def __lt__(self, other: Cell) -> bool:
        return self.number < other.number

    def __repr__(self) -> str:
        if self.origin is not None:
            return value_name((self.origin, self.path))
        return "*" if self.type_class is REFERENCES else f"*{self.type_class}"


Cells = frozenset[Cell]

NO_CELLS: Cells = frozenset()
WORLD = Cell("world", None, number=-1)


def type_class(type_: Type) -> Type:
    """The type without the details that cannot keep two values apart."""
    if isinstance(type_, RefType):
        return REFERENCES
    if isinstance(type_, ListType):
        return ListType(type_class(type_.item))
    if isinstance(type_, TupleType):
        return TupleType(tuple(map(type_class, type_.elements)))
    return ArrayType(type_.element, None) if isinstance(type_, ArrayType) else type_


def variable_key(variable: Instruction) -> tuple[str, str, str]:
    """What two `variable` ops, or draws, share when they name the same array."""
    if variable.opcode in DRAWS:
        return RANDOM_STREAM
    attrs = variable.attrs
    return attrs["name"], attrs.get("container") or "", attrs.get("device") or ""


def split_value(value: Value) -> tuple[Instruction, Path]:
    if isinstance(value, Instruction):
        return value, ()
    match value:
        case (Instruction() as instruction, tuple() | list() as path):
            return instruction, path
    raise ArgumentError(
        f"expected an instruction, such as module['x'], or an (instruction, path), not {value!r}"
    )


def value_type(value: Value) -> Type:
    instruction, path = split_value(value)
    type_ = instruction.type
    for index in path:
        if not isinstance(type_, TupleType) or not 0 <= index < len(type_.elements):
            raise ArgumentError(f"{instruction.name}, a {instruction.type}, has no part {path}")
        type_ = type_.elements[index]
    return type_


def value_name(value: Value) -> str:
    instruction, path = split_value(value)
    return instruction.name + (f"{{{','.join(map(str, path))}}}" if path else "")
