"""Parameters, tuples, tokens, calls, loops and branches."""

from __future__ import annotations

from slicewise.hlo.effects import is_mutable_type
from slicewise.hlo.errors import ShapeError
from slicewise.hlo.shapes.common import (
    Attrs,
    Types,
    apply,
    arrays,
    check_signature,
    count,
    expect,
    meet,
    needed,
)
from slicewise.hlo.types import PRED, S32, TOKEN, U32, ArrayType, RefType, TupleType, Type


def parameter(types: Types, attrs: Attrs, declared: Type | None) -> Type:
    count(types, 0)
    if attrs["number"] < 0:
        raise ShapeError("a parameter's number cannot be negative")
    if attrs["tag"] is not None and not isinstance(declared, RefType):
        raise ShapeError(f"only a reference can have a tag, not {declared}")
    return needed(declared)


def identity(types: Types, attrs: Attrs, declared: Type | None) -> Type:
    count(types, 1)
    return types[0]


def _values_only(types: Types) -> Type:
    count(types, 1)
    if is_mutable_type(types[0]):
        raise ShapeError(f"the operand cannot hold references or lists, as {types[0]} does")
    return types[0]


def domain(types: Types, attrs: Attrs, declared: Type | None) -> Type:
    return _values_only(types)


def copy_start(types: Types, attrs: Attrs, declared: Type | None) -> Type:
    """The copy, the original, and a word of context."""
    return TupleType((_values_only(types), types[0], ArrayType(U32)))


def copy_done(types: Types, attrs: Attrs, declared: Type | None) -> Type:
    match _values_only(types):
        case TupleType((copy, _, _)):
            expect(types[0], copy_start([copy], attrs, None), "the operand")
            return copy
    raise ShapeError(f"the operand must be the result of a copy-start, not {types[0]}")


def as_declared(types: Types, attrs: Attrs, declared: Type | None) -> Type:
    return needed(declared)


def routine(types: Types, attrs: Attrs, declared: Type | None) -> Type:
    operands = arrays(types, 1, or_more=True)
    if not isinstance(declared, TupleType):
        raise ShapeError("the result must be declared, as a tuple")
    results = arrays(declared.elements, 1, or_more=True)
    for operand, result in attrs["in_place"]:
        if not (0 <= operand < len(operands) and 0 <= result < len(results)):
            raise ShapeError(f"in_place: there is no operand {operand}, or no result {result}")
        expect(results[result], operands[operand], "a result that takes an operand's place")
    return declared


def device_number(types: Types, attrs: Attrs, declared: Type | None) -> Type:
    count(types, 0)
    return ArrayType(U32)


def tuple_(types: Types, attrs: Attrs, declared: Type | None) -> Type:
    return TupleType(tuple(types))


def get_tuple_element(types: Types, attrs: Attrs, declared: Type | None) -> Type:
    count(types, 1)
    operand, index = types[0], attrs["index"]
    if not isinstance(operand, TupleType):
        raise ShapeError(f"the operand must be a tuple, not {operand}")
    if not 0 <= index < len(operand.elements):
        raise ShapeError(f"there is no index {index} in a tuple of {len(operand.elements)}")
    return operand.elements[index]


def after_all(types: Types, attrs: Attrs, declared: Type | None) -> Type:
    return TOKEN  # XLA's own passes join any values this way, not only tokens.


def add_dependency(types: Types, attrs: Attrs, declared: Type | None) -> Type:
    count(types, 2)
    expect(types[1], TOKEN, "the second operand")
    return types[0]


def call(types: Types, attrs: Attrs, declared: Type | None) -> Type:
    return apply(attrs["to_apply"], types)


def fusion(types: Types, attrs: Attrs, declared: Type | None) -> Type:
    return apply(attrs["calls"], types)


def while_(types: Types, attrs: Attrs, declared: Type | None) -> Type:
    count(types, 1)
    check_signature(attrs["condition"], types, ArrayType(PRED))
    return check_signature(attrs["body"], types, types[0])


def conditional(types: Types, attrs: Attrs, declared: Type | None) -> Type:
    branches = attrs["branch_computations"]
    if not branches:
        raise ShapeError("there must be at least one branch")
    count(types, len(branches) + 1)
    if meet(types[0], ArrayType(PRED)) is None:
        expect(types[0], ArrayType(S32), "a selector other than pred[]")
    elif len(branches) != 2:
        raise ShapeError(f"a pred selects between 2 branches, not {len(branches)}")
    result = branches[0].root.type
    for branch, operand in zip(branches, types[1:], strict=True):
        result = check_signature(branch, [operand], result)
    return result
