"""Turns a module with open shapes into a static one, for what must be known of its arguments."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from slicewise.analysis.constraints import Constraint, Filter, Policies, PolicySet
from slicewise.analysis.demands import (
    demands_on_arguments,
    open_dims,
)
from slicewise.hlo.arguments import check_arguments
from slicewise.hlo.ir import Instruction, Leaf, Module
from slicewise.hlo.ops import SHAPE_QUERIES, SHAPED_BY_VALUE
from slicewise.hlo.types import ArrayType, ListType, Path, RefType, TupleType, Type, leaves
from slicewise.hlo.verifier import verify
from slicewise.passes.known_values import Frame, Missing, label, require_present
from slicewise.passes.static_shapes import Draft, Specializer, map_dims

ArgumentConstraints = Mapping[Leaf, Constraint]
Key = tuple[Hashable, ...]  # What is known, for each constraint in order.

_OPEN_OPCODES = SHAPE_QUERIES | SHAPED_BY_VALUE
_LONGEST_VALUE_SHOWN = 8


def is_static(module: Module) -> bool:
    """Whether the module has no open type, and no op that reads or takes a shape."""
    for op in module.instructions():
        type_ = op.type
        if op.opcode in _OPEN_OPCODES:
            return False
        if not (type_.is_static if isinstance(type_, ArrayType) else not any(open_dims(type_))):
            return False
    return True


def argument_constraints(
    module: Module, policies: Policies = (), filter: Filter | None = None
) -> dict[Leaf, Constraint]:
    """What must be known of each argument beyond its type. The policies can only add to it."""
    policy_set = PolicySet(policies)
    if not policy_set.policies and is_static(module):
        return {}
    return demands_on_arguments(module, policy_set, filter)


def variant_key(constraints: ArgumentConstraints, args: Sequence[Any]) -> Key:
    """Exactly what is constrained of the arguments, as `check_arguments` returns them."""
    key: list[Hashable] = []
    for (number, path), constraint in constraints.items():
        array = np.asarray(_part(args[number], path))
        if constraint is Constraint.VALUE:
            key.append((array.shape, array.dtype, array.tobytes()))
        else:
            key.append(array.shape if constraint is Constraint.SHAPE else array.ndim)
    return tuple(key)


def explain_change(
    module: Module, constraints: ArgumentConstraints, before: Key | None, after: Key
) -> str:
    """Why the variant for the key `before`, if there is one, does not serve for `after`."""
    if before is None:
        return "first call"
    parameters, changes = module.entry.parameters, []
    for ((number, path), constraint), old, new in zip(
        constraints.items(), before, after, strict=True
    ):
        if old != new:
            what = f"the {constraint} of argument {number} ({label(parameters[number], path)})"
            shown = _show(constraint, old), _show(constraint, new)
            detail = f" from {shown[0]} to {shown[1]}" if shown[0] != shown[1] else ""
            changes.append(f"{what} changed{detail}")
    return "; ".join(changes) or "nothing changed"


def _show(constraint: Constraint, known: Any) -> str:
    if constraint is not Constraint.VALUE:
        return str(list(known) if constraint is Constraint.SHAPE else known)
    shape, dtype, data = known
    array = np.frombuffer(data, dtype).reshape(shape)
    if 0 < array.size <= _LONGEST_VALUE_SHOWN:
        return str(array.tolist())
    return f"an array of shape {list(shape)}"


def ignored_arguments(module: Module, constraints: ArgumentConstraints) -> dict[Leaf, Type]:
    """The open leaves whose shape does not matter, with the empty types that variants give them."""
    return {
        (number, path): map_dims(type_, _empty_dims)
        for number, parameter in enumerate(module.entry.parameters)
        for path, type_ in leaves(parameter.type)
        if any(open_dims(type_)) and constraints.get((number, path), 0) < Constraint.SHAPE
    }


def _empty_dims(array: ArrayType) -> tuple[int, ...]:
    return (0,) if array.dims is None else tuple(0 if isinstance(d, str) else d for d in array.dims)


def with_dummies(ignored: Mapping[Leaf, Type], args: Sequence[Any]) -> list[Any]:
    """The arguments for a variant: an empty value in place of each ignored one."""
    args = list(args)
    for (number, path), type_ in ignored.items():
        array = type_.array if isinstance(type_, RefType) else type_
        dummy: Any = []
        if isinstance(array, ArrayType):
            dummy = np.empty(array.shape, array.element.dtype)
        args[number] = _with_part(args[number], path, dummy)
    return args


def specialize(module: Module, constraints: ArgumentConstraints, args: Sequence[Any]) -> Module:
    """A static, verified module that serves for all arguments with the same `variant_key`.

    It has the same parameters. Those constrained in value are not read, since constants take their
    place, and `ignored_arguments` have empty types.
    """
    parameters = module.entry.parameters
    args = check_arguments([p.type for p in parameters], [p.name for p in parameters], args)
    ignored = ignored_arguments(module, constraints)
    specializer, block = Specializer(), Draft(Frame())
    values = []
    for number, (parameter, argument) in enumerate(zip(parameters, args, strict=True)):
        type_ = _static_type(parameter.type, argument, ignored, (number, ()))
        new = block.like(parameter, "parameter", [], type_)
        stand_ins = {}
        for path, _ in leaves(parameter.type):
            constraint, part = constraints.get((number, path)), _part(argument, path)
            if constraint is Constraint.VALUE:
                stand_ins[path] = block.add("constant", [], literal=np.array(part, order="C"))
            elif (number, path) in ignored:
                stand_ins[path] = block.missing(_unknown(parameter, path, constraint, part))
        values.append(block.replaced(new, stand_ins))
        specializer.fit(parameter, parameter.type, values[-1].type)
    entry = specializer.body(module.entry, block, values)
    require_present(entry.root.type)
    static = _with_possible_donations(replace(module, entry=entry), ignored)
    verify(static)
    return static


def _static_type(type_: Type, value: Any, ignored: Mapping[Leaf, Type], leaf: Leaf) -> Type:
    if isinstance(type_, TupleType):
        number, path = leaf
        elements = (
            _static_type(element, value[index], ignored, (number, (*path, index)))
            for index, element in enumerate(type_.elements)
        )
        return TupleType(tuple(elements))
    if leaf in ignored or isinstance(type_, ListType):
        return ignored.get(leaf, type_)
    return map_dims(type_, lambda _: value.shape)


def _unknown(
    parameter: Instruction, path: Path, constraint: Constraint | None, part: Any
) -> Missing:
    dims = ("?",) * part.ndim if constraint is Constraint.RANK else None
    return Missing(reason=f"the shape of {label(parameter, path)} is not constrained", dims=dims)


def _with_possible_donations(module: Module, ignored: Mapping[Leaf, Type]) -> Module:
    """A result can take an argument's place only if their sizes turned out to be equal."""
    results = dict(leaves(module.entry.root.type))
    parameters = [dict(leaves(parameter.type)) for parameter in module.entry.parameters]
    aliases = {}
    for output, (number, path) in module.input_output_alias.items():
        result, given = results[output], parameters[number][path]
        assert isinstance(result, ArrayType) and isinstance(given, ArrayType)
        if (number, path) not in ignored and result.bytes == given.bytes:
            aliases[output] = number, path
    donors = tuple(leaf for leaf in module.buffer_donors if leaf not in ignored)
    return replace(module, input_output_alias=aliases, buffer_donors=donors)


def _part(value: Any, path: Path) -> Any:
    for position in path:
        value = value[position]
    return value


def _with_part(value: Any, path: Path, part: Any) -> Any:
    if not path:
        return part
    position = path[0]
    return (*value[:position], _with_part(value[position], path[1:], part), *value[position + 1 :])
