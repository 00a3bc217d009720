"""References, lists and the ops that reach outside the program."""

from __future__ import annotations

from slicewise.hlo.errors import ShapeError
from slicewise.hlo.shapes.common import (
    Attrs,
    Types,
    arrays,
    check_index,
    count,
    expect,
    needed,
    needed_array,
    same_element,
)
from slicewise.hlo.shapes.movement import check_block
from slicewise.hlo.signatures import check_signature
from slicewise.hlo.types import UNIT, ArrayType, ListType, RefType, TupleType, Type, leaves, type_of


def _cell(type_: Type, what: str) -> ArrayType:
    if not isinstance(type_, RefType):
        raise ShapeError(f"{what} must be a reference, not {type_}")
    return type_.array


def new_ref(types: Types, attrs: Attrs, declared: Type | None) -> Type:
    return RefType(arrays(types, 1)[0])


def read_ref(types: Types, attrs: Attrs, declared: Type | None) -> Type:
    count(types, 1, or_more=True)
    cell = _cell(types[0], "the first operand")
    if len(types) == 1:
        return cell
    return ArrayType(cell.element, check_block(cell, needed_array(declared), types[1:]))


def write_ref(types: Types, attrs: Attrs, declared: Type | None) -> Type:
    count(types, 2, or_more=True)
    cell = _cell(types[0], "the first operand")
    value, *starts = arrays(types[1:], 1, or_more=True)
    if starts:
        check_block(cell, value, starts)
    else:
        expect(value, cell, "the value written")
    return UNIT


def view_ref(types: Types, attrs: Attrs, declared: Type | None) -> Type:
    count(types, 1)
    cell, view = _cell(types[0], "the operand"), _cell(needed(declared), "the result")
    if not attrs.get("casts") or cell.element.bytes != view.element.bytes:
        same_element([cell, view])
    offset = attrs["offset"]
    if offset < 0 or (cell.is_static and view.is_static and offset + view.size > cell.size):
        raise ShapeError(f"a view of {view} at offset {offset} does not lie within {cell}")
    return RefType(view)


def variable(types: Types, attrs: Attrs, declared: Type | None) -> Type:
    count(types, 0)
    return RefType(_cell(needed(declared), "the result"))


def print_(types: Types, attrs: Attrs, declared: Type | None) -> Type:
    arrays(types, 0, or_more=True)
    return UNIT


def external(types: Types, attrs: Attrs, declared: Type | None) -> Type:
    for type_ in types:
        if isinstance(type_, TupleType):
            raise ShapeError(f"an operand cannot be a tuple, but one is {type_}")
    if attrs["signature"] is not None:
        check_signature(attrs["signature"], types, needed(declared))
    return needed(declared)


def _item(type_: Type, what: str) -> Type:
    if not isinstance(type_, ListType):
        raise ShapeError(f"{what} must be a list, not {type_}")
    return type_.item


def new_list(types: Types, attrs: Attrs, declared: Type | None) -> Type:
    item = types[0] if types and declared is None else _item(needed(declared), "the result")
    for type_ in types:
        expect(type_, item, "an item")
    return ListType(item)


def list_append(types: Types, attrs: Attrs, declared: Type | None) -> Type:
    count(types, 2)
    expect(types[1], _item(types[0], "the first operand"), "the item")
    return UNIT


def list_get(types: Types, attrs: Attrs, declared: Type | None) -> Type:
    count(types, 2)
    check_index(types[1], "the position")
    return _item(types[0], "the first operand")


def allocate(types: Types, attrs: Attrs, declared: Type | None) -> Type:
    cell = variable(types, attrs, declared)
    if attrs["literal"] is not None:
        expect(RefType(type_of(attrs["literal"])), cell, "a reference to the literal")
    return cell


def launch(types: Types, attrs: Attrs, declared: Type | None) -> Type:
    """The operands are references to the kernel's inputs, and then to the arrays that it makes."""
    kernel = attrs["calls"]
    made = [leaf for _, leaf in leaves(kernel.root.type) if isinstance(leaf, ArrayType)]
    wanted = [*(each.array for each in kernel.parameters), *made]
    count(types, len(wanted))
    for type_, array in zip(types, wanted, strict=True):
        expect(_cell(type_, "an operand"), array, "what an operand names")
    if not all(0 <= position < len(types) for position in (*attrs["reads"], *attrs["writes"])):
        raise ShapeError("reads and writes must be positions of operands")
    if attrs["host"] and not any(op.opcode in ("print", "external") for op in kernel.instructions):
        raise ShapeError("the kernel of a host launch must print or run an external op")
    return UNIT if declared is None else declared


def copy_ref(types: Types, attrs: Attrs, declared: Type | None) -> Type:
    if len(types) % 2:
        raise ShapeError("expected a source for each target")
    for type_ in types:
        _cell(type_, "an operand")
    return UNIT
