"""Copies computations with static types, given those of their arguments.

Types are inferred forwards. A value without a shape, because it comes from an argument that nothing
constrains or because its op does not fit its operands, gets the type `Missing`, as do its users.
Only when an effect or the result takes such a value is its reason raised.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from slicewise.analysis.demands import (
    FORWARDING,
    answer,
    declared_answer,
    open_dims,
)
from slicewise.hlo.effects import has_effects
from slicewise.hlo.errors import ConstraintError, LimitError, ShapeError
from slicewise.hlo.ir import Computation, Instruction
from slicewise.hlo.ops import CALLS, SHAPE_QUERIES, SHAPED_BY_VALUE, make
from slicewise.hlo.shapes.common import meet
from slicewise.hlo.types import ArrayType, Dim, ListType, Path, RefType, TupleType, Type
from slicewise.passes.known_values import (
    Frame,
    Missing,
    chosen_branch,
    known_value,
    label,
    require_present,
)

_FAILURES = (ShapeError, ConstraintError)


def map_dims(type_: Type, change: Callable[[ArrayType], tuple[Dim, ...] | None]) -> Type:
    """The type with other dimensions for each open array in it."""
    if isinstance(type_, ArrayType):
        return type_ if type_.is_static else ArrayType(type_.element, change(type_))
    if isinstance(type_, TupleType):
        return TupleType(tuple(map_dims(element, change) for element in type_.elements))
    if isinstance(type_, RefType) and not type_.array.is_static:
        return RefType(ArrayType(type_.array.element, change(type_.array)))
    return ListType(map_dims(type_.item, change)) if isinstance(type_, ListType) else type_


class Draft:
    """A computation in the making."""

    def __init__(self, frame: Frame, instructions: Sequence[Instruction] = ()) -> None:
        self.frame = frame
        self.instructions = list(instructions)

    def add(self, opcode: str, operands: Sequence[Instruction], *type_: Type, **more: Any) -> Any:
        self.instructions.append(make(opcode, operands, *type_, **more))
        return self.instructions[-1]

    def like(
        self,
        old: Instruction,
        opcode: str,
        operands: Sequence[Instruction],
        *type_: Type,
        **attrs: Any,
    ) -> Instruction:
        """An op that takes the place of `old`."""
        kept = old.attrs if opcode == old.opcode else {"device": old.attrs.get("device")}
        more = {"name": old.name, "metadata": old.metadata, "attrs": kept | attrs}
        return self.add(opcode, operands, *type_, **more)

    def missing(self, type_: Missing) -> Instruction:
        self.instructions.append(Instruction("unused", "tuple", type_))
        return self.instructions[-1]

    def replaced(self, value: Instruction, parts: dict[Path, Instruction]) -> Instruction:
        """The value with other instructions at some paths of its tuples."""
        if not parts or () in parts:
            return parts.get((), value)
        assert isinstance(value.type, TupleType)
        inner: list[dict[Path, Instruction]] = [{} for _ in value.type.elements]
        for path, part in parts.items():
            inner[path[0]][path[1:]] = part
        elements = [
            self.replaced(self.add("get-tuple-element", [value], index=index), each)
            for index, each in enumerate(inner)
        ]
        return self.add("tuple", elements)

    def narrowed(self, value: Instruction, type_: Type) -> Instruction:
        """The value without the parts that `type_` is missing."""
        lost = _lost_parts(value.type, type_, ())
        return self.replaced(value, {path: self.missing(each) for path, each in lost.items()})


def _lost_parts(have: Type, want: Type, path: Path) -> dict[Path, Missing]:
    if isinstance(want, Missing):
        return {} if have == want else {path: want}
    lost: dict[Path, Missing] = {}
    if isinstance(have, TupleType) and isinstance(want, TupleType):
        for index, pair in enumerate(zip(have.elements, want.elements, strict=True)):
            lost |= _lost_parts(*pair, (*path, index))
    return lost


def _common(
    one: Type, other: Type, complain: Callable[[Path, Type, Type], str], path: Path = ()
) -> Type:
    """The type of a value that may be either, missing the parts on which they disagree."""
    if isinstance(one, Missing) or isinstance(other, Missing):
        missing = one if isinstance(one, Missing) else other
        assert isinstance(missing, Missing)
        return replace(missing, dims=None)
    if isinstance(one, TupleType) and isinstance(other, TupleType):
        pairs = enumerate(zip(one.elements, other.elements, strict=True))
        return TupleType(tuple(_common(*pair, complain, (*path, index)) for index, pair in pairs))
    return one if one == other else Missing(reason=complain(path, one, other))


def _is_whole(type_: Type) -> bool:
    if isinstance(type_, TupleType):
        return not isinstance(type_, Missing) and all(map(_is_whole, type_.elements))
    return True


def _narrow_root(computation: Computation, type_: Type) -> Computation:
    block = Draft(Frame(), computation.instructions)
    root = block.narrowed(computation.root, type_)
    if root is computation.root:
        return computation
    return _own_copy(Computation(computation.name, block.instructions, root))


def _own_copy(computation: Computation) -> Computation:
    """No instruction may belong to two computations."""
    new: dict[Instruction, Instruction] = {}
    for op in computation.instructions:
        new[op] = replace(op, operands=tuple(new[operand] for operand in op.operands))
    return Computation(computation.name, list(new.values()), new[computation.root])


class Specializer:
    def __init__(self) -> None:
        self.sizes: dict[Dim, int] = {}  # Of the named dimensions, as far as they are known.
        self._shared: dict[tuple[Computation, tuple[Type, ...]], Computation] = {}

    def body(self, old: Computation, block: Draft, arguments: Sequence[Instruction]) -> Computation:
        """Fill the block with the computation's ops. `arguments` stand for its parameters."""
        new = dict(zip(old.parameters, arguments, strict=True))
        for op in old.instructions:
            if op.opcode == "parameter":
                continue
            try:
                new[op] = self._op(op, [new[operand] for operand in op.operands], block)
            except _FAILURES as error:
                if has_effects(op):
                    raise
                new[op] = block.missing(Missing(error=type(error), reason=str(error)))
        return Computation(old.name, block.instructions, new[old.root])

    def fit(self, op: Instruction, declared: Type, actual: Type) -> None:
        """Check a type against the declared one, and learn the sizes of named dimensions."""
        if isinstance(actual, Missing) or declared == actual:
            return
        if isinstance(declared, TupleType) and isinstance(actual, TupleType):
            for pair in zip(declared.elements, actual.elements, strict=True):
                self.fit(op, *pair)
        elif meet(declared, actual) is None:
            raise ShapeError(f"{op.name}: {actual} does not fit {declared}")
        elif isinstance(declared, RefType) and isinstance(actual, RefType):
            self.fit(op, declared.array, actual.array)
        elif isinstance(declared, ArrayType) and isinstance(actual, ArrayType) and declared.dims:
            for dim, size in zip(declared.dims, actual.shape, strict=True):
                if isinstance(dim, str) and dim != "?" and self.sizes.setdefault(dim, size) != size:
                    raise ShapeError(
                        f"{op.name}: dimension {dim} is {size} here, but {self.sizes[dim]} before"
                    )

    def _callee(self, old: Computation, types: Sequence[Type], frame: Frame) -> Computation:
        key = old, tuple(types)
        if key in self._shared:
            return self._shared[key]
        block = Draft(frame)
        for parameter, type_ in zip(old.parameters, types, strict=True):
            self.fit(parameter, parameter.type, type_)
            block.instructions.append(replace(parameter, type=type_, attrs=dict(parameter.attrs)))
        new = self.body(old, block, list(block.instructions))
        # It serves other callers too, unless their arguments' values could make a difference.
        if not frame.consulted and all(_is_whole(op.type) for op in new.instructions):
            self._shared[key] = new
        return new

    def _op(self, op: Instruction, operands: list[Instruction], block: Draft) -> Instruction:
        if op.opcode in SHAPE_QUERIES:
            new = _shape_query(op, operands[0], block)
        elif op.opcode in FORWARDING:
            if op.opcode == "get-tuple-element" and isinstance(operands[0].type, Missing):
                return operands[0]
            if op.opcode == "add-dependency":
                require_present(operands[1].type)
            new = block.like(op, op.opcode, operands)
        elif op.opcode in CALLS:
            types = [operand.type for operand in operands]
            callee = self._callee(op.called[0], types, Frame(block.frame, operands))
            key = "to_apply" if op.opcode == "call" else "calls"
            new = block.like(op, op.opcode, operands, **{key: callee})
        elif op.opcode == "conditional":
            new = self._conditional(op, operands, block)
        elif op.opcode == "while":
            new = self._while(op, operands[0], block)
        else:
            new = self._plain(op, operands, block)
        self.fit(op, op.type, new.type)
        return new

    def _plain(self, op: Instruction, operands: list[Instruction], block: Draft) -> Instruction:
        for operand in operands:
            require_present(operand.type)
        opcode, attrs = op.opcode, dict(op.attrs)
        declared = map_dims(op.type, self._named_sizes)
        if opcode in SHAPED_BY_VALUE:
            *operands, shape = operands
            opcode = opcode.removeprefix("dynamic-")
            declared = ArrayType(op.array.element, _sizes(op, shape, block.frame))
        elif attrs.get("custom_call_target") == "Sharding":
            declared = operands[0].type
        for key, callee in op.attrs.items():
            if isinstance(callee, Computation):
                scalars = [ArrayType(parameter.array.element) for parameter in callee.parameters]
                attrs[key] = self._callee(callee, scalars, Frame())
                require_present(attrs[key].root.type)
        try:
            new = make(opcode, operands, declared, name=op.name, metadata=op.metadata, attrs=attrs)
        except ShapeError as error:
            raise ShapeError(f"{op.name}: {error}") from None
        if any(open_dims(new.type)):
            raise ConstraintError(f"{op.name}: nothing decides the shape of {new.type}")
        block.instructions.append(new)
        return new

    def _named_sizes(self, array: ArrayType) -> tuple[Dim, ...] | None:
        return array.dims and tuple(self.sizes.get(dim, dim) for dim in array.dims)

    def _conditional(
        self, op: Instruction, operands: list[Instruction], block: Draft
    ) -> Instruction:
        selector, *arguments = operands
        require_present(selector.type)
        if isinstance(selector.type, ArrayType) and selector.type.dims:
            raise ShapeError(f"{op.name}: the selector must be a scalar, not {selector.type}")

        def branch(number: int) -> Computation:
            argument = arguments[number]
            return self._callee(op.called[number], [argument.type], Frame(block.frame, [argument]))

        def complain(path: Path, one: Type, other: Type) -> str:
            return (
                f"{label(op, path)} is {one} in one branch and {other} in another, "
                f"and the value of {op.operands[0].name} is not known when compiling"
            )

        sizes, failure = dict(self.sizes), None
        try:
            branches = [branch(number) for number in range(len(arguments))]
            type_ = branches[0].root.type
            for each in branches:
                type_ = _common(type_, each.root.type, complain)
        except _FAILURES as error:
            failure = error
        if failure or not _is_whole(type_):
            # A branch that cannot be taken need not make sense for these shapes.
            taken = _branch_taken(op, selector, block.frame)
            if taken is not None:
                self.sizes = sizes
                self._shared.clear()
                return block.like(op, "call", [arguments[taken]], to_apply=branch(taken))
        if failure:
            raise failure
        narrowed = tuple(_narrow_root(each, type_) for each in branches)
        return block.like(op, "conditional", operands, branch_computations=narrowed)

    def _while(self, op: Instruction, start: Instruction, block: Draft) -> Instruction:
        """Assume that the state keeps its shapes, and the values asked for; withdraw what fails."""

        def complain(path: Path, before: Type, after: Type) -> str:
            return (
                f"the loop state {label(op, path)} would change from {before} to {after}: "
                "its shape must be the same on every trip"
            )

        type_, varying = start.type, frozenset[Path]()
        while True:
            state = block.narrowed(start, type_)
            testing, running = (Frame(block.frame, [state], varying) for _ in range(2))
            condition = self._callee(op.attrs["condition"], [type_], testing)
            body = self._callee(op.attrs["body"], [type_], running)
            kept = _common(type_, body.root.type, complain)
            running.consulted += testing.consulted
            changing = _changing_values(body, running)
            if kept == type_ and not changing:
                break
            type_, varying = kept, varying | changing
        require_present(condition.root.type)
        if condition.root.shape:
            raise ShapeError(
                f"{op.name}: the condition must be a scalar, not {condition.root.type}"
            )
        return block.like(op, "while", [state], condition=condition, body=_narrow_root(body, type_))


def _changing_values(body: Computation, frame: Frame) -> set[Path]:
    """The parts of the state whose first value was relied on, but which a trip may change."""
    changing, checked = set(), set()
    for path in frame.consulted:  # The list grows as the checks rely on other parts.
        if path in checked:
            continue
        checked.add(path)
        try:
            before = known_value(frame, body.parameters[0], path)
            if before.tobytes() != known_value(frame, body.root, path).tobytes():
                changing.add(path)
        except _FAILURES:
            changing.add(path)
    return changing


def _branch_taken(op: Instruction, selector: Instruction, frame: Frame) -> int | None:
    try:
        return chosen_branch(op, known_value(frame, selector))
    except ConstraintError:
        return None


def _sizes(op: Instruction, shape: Instruction, frame: Frame) -> tuple[int, ...]:
    try:
        sizes = known_value(frame, shape)
    except ConstraintError as error:
        raise ConstraintError(
            f"the shape of {op.name} ({op.opcode}) is not known: {error}"
        ) from None
    if sizes.ndim != 1 or (sizes < 0).any():
        raise ShapeError(f"{op.name}: {op.opcode}: {sizes.tolist()} is not a shape")
    return tuple(sizes.tolist())


def _shape_query(op: Instruction, operand: Instruction, block: Draft) -> Instruction:
    dims = operand.type.dims if isinstance(operand.type, Missing) else operand.shape
    found = declared_answer(op)
    if found is None:
        found = answer(op, dims)
    if found is not None:
        if np.max(found, initial=0) > np.iinfo(np.int32).max:
            raise LimitError(f"{op.name}: {op.opcode} gives {found}, which does not fit in s32")
        return block.like(op, "constant", [], literal=np.array(found, np.int32))
    if not isinstance(operand.type, Missing):
        raise ShapeError(f"{op.name}: {operand.type} has no dimension {op.attrs['dimensions'][0]}")
    has_length = op.opcode == "shape-of" and dims is not None
    return block.missing(replace(operand.type, dims=(len(dims or ()),) if has_length else None))
