"""Builds a computation in the flat form.

The body of a loop or an arm may use any value from around it. Such values become further inputs
when the body is closed, so a rewrite never has to thread a value through a tuple.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from slicewise.hlo.effects import EFFECTFUL_OPCODES
from slicewise.hlo.ir import Computation, Instruction
from slicewise.hlo.ops import GENERATORS, make
from slicewise.hlo.types import ArrayType, TupleType, Type, type_of
from slicewise.passes.flat import copy_of, element_of, tuple_of
from slicewise.passes.names import Names
from slicewise.passes.tuning import tuning

Values = Sequence[Instruction]


@dataclass(eq=False)
class Scope:
    parent: Scope | None
    repeats: bool = False
    instructions: list[Instruction] = field(default_factory=list)
    effects: list[Instruction] = field(default_factory=list)
    is_open: bool = True


class Graph:
    def __init__(self, names: Names) -> None:
        self.names = names
        self.outermost = self.scope = Scope(None)
        self.home: dict[Instruction, Scope] = {}
        self.source = Instruction("value", "tuple", TupleType())  # Lends its name and metadata.
        self._unnamed: set[Instruction] = set()
        self._given: set[str] = set()

    @property
    def is_in_a_loop(self) -> bool:
        scope: Scope | None = self.scope
        while scope is not None and not scope.repeats:
            scope = scope.parent
        return scope is not None

    def add(self, opcode: str, operands: Values, type_: Type, attrs: dict[str, Any]) -> Instruction:
        """The value of an op whose type and attributes are known to be right."""
        return self.append(self.scope, opcode, operands, type_, attrs)

    def op(
        self, opcode: str, *operands: Instruction, type_: Type | None = None, **attrs: Any
    ) -> Instruction:
        made = make(opcode, operands, type_, attrs=attrs)
        return self.add(opcode, operands, made.type, made.attrs)

    def constant(self, literal: np.ndarray) -> Instruction:
        return self.add("constant", (), type_of(literal), {"literal": literal})

    def scalar(self, value: Any, like: Instruction) -> Instruction:
        return self.constant(np.asarray(value, like.array.element.dtype))

    def reshape(self, value: Instruction, shape: Sequence[int]) -> Instruction:
        return self.add("reshape", [value], ArrayType(value.array.element, tuple(shape)), {})

    def broadcast(
        self, value: Instruction, shape: Sequence[int], dimensions: Sequence[int] = ()
    ) -> Instruction:
        type_ = ArrayType(value.array.element, tuple(shape))
        return self.add("broadcast", [value], type_, {"dimensions": tuple(dimensions)})

    def blank(self, like: Instruction) -> Instruction:
        """An array that nothing reads: zeros, which no code has to write."""
        attrs = {"dimensions": (), "is_blank": True}
        return self.add("broadcast", [self.scalar(0, like)], like.type, attrs)

    def slice(self, value: Instruction, starts: Sequence[int], sizes: Sequence[int]) -> Instruction:
        ranges = tuple((start, start + size, 1) for start, size in zip(starts, sizes, strict=True))
        return self.op("slice", value, slice=ranges)

    def apply_to_arrays(self, function: Computation, arrays: Values) -> Instruction:
        """A function that `is_scalar_arithmetic`, applied to all elements at once."""
        shape = arrays[0].shape
        values = dict(zip(function.parameters, arrays, strict=True))
        for op in function.instructions:
            if op.opcode == "constant":
                values[op] = self.broadcast(self.constant(op.attrs["literal"]), shape)
            elif op.opcode != "parameter":
                type_ = ArrayType(op.array.element, shape)
                values[op] = self.add(op.opcode, [values[o] for o in op.operands], type_, op.attrs)
        return values[function.root]

    def elements(self, whole: Instruction) -> list[Instruction]:
        """The op's results: itself, or the elements of its tuple."""
        if not isinstance(whole.type, TupleType):
            return [whole]
        return [
            self.add("get-tuple-element", [whole], type_, {"index": index})
            for index, type_ in enumerate(whole.type.elements)
        ]

    def append(
        self, scope: Scope, opcode: str, operands: Values, type_: Type, attrs: dict[str, Any]
    ) -> Instruction:
        name = self.names.fresh(self.source.name)
        op = Instruction(name, opcode, type_, tuple(operands), attrs, self.source.metadata)
        scope.instructions.append(op)
        if opcode in EFFECTFUL_OPCODES:
            scope.effects.append(op)
        self.home[op] = scope
        self._unnamed.add(op)
        return op

    def name(self, value: Instruction, name: str) -> None:
        """Note that `value` is what used to be called `name`, and call it that if possible."""
        if value in self._unnamed and name not in self._given:
            self._unnamed.remove(value)
            self._given.add(name)
            self.names.became(value.name, name)
            value.name = name
        else:
            self.names.became(name, value.name)

    def parameter(self, type_: Type, number: int, tag: int | None = None) -> Instruction:
        return self.append(self.outermost, "parameter", (), type_, {"number": number, "tag": tag})

    def finish(self, name: str, results: Values, as_tuple: bool = True) -> Computation:
        """The outermost computation, without the ops that nothing needs."""
        root = tuple_of(self.names.fresh("result"), results) if as_tuple else results[0]
        parameters = [op for op in self.outermost.instructions if op.opcode == "parameter"]
        rest = [op for op in self.needed(results) if op.opcode != "parameter"]
        return Computation(name, [*parameters, *rest, *[root] * as_tuple], root)

    def loop(
        self,
        initial: Values,
        condition: Callable[[Values], Instruction],
        body: Callable[[Values], Values],
        trips: int | None = None,
        notes: Mapping[str, int] | None = None,
    ) -> list[Instruction]:
        source, types = self.source, [value.type for value in initial]
        test = self._region(types, lambda *state: [condition(state)], repeats=True)
        step = self._region(types, lambda *state: body(state), repeats=True)
        self.source = source
        captured = list(test.captured | step.captured)
        test_computation = self._close(test, "condition", captured, as_tuple=False)
        step.results = [*step.results, *captured]
        attrs = {"condition": test_computation, "body": self._close(step, "body", captured)}
        state = self._tuple([*initial, *captured])
        loop = self._control_flow("while", [state], state.type, attrs, [test, step])
        loop.attrs |= ({} if trips is None else {"trip_count": trips}) | dict(notes or {})
        return self.elements(loop)[: len(initial)]

    def branch(self, selector: Instruction, arms: Sequence[Callable[[], Values]]) -> Values:
        source = self.source
        regions = [self._region([], arm, repeats=False) for arm in arms]
        self.source = source
        captured = list({value: None for region in regions for value in region.captured})
        computations = tuple(self._close(region, "arm", captured) for region in regions)
        operands = [selector, *[self._tuple(captured)] * len(arms)]
        attrs = {"branch_computations": computations}
        type_ = computations[0].root.type
        return self.elements(self._control_flow("conditional", operands, type_, attrs, regions))

    def _tuple(self, values: Values) -> Instruction:
        type_ = TupleType(tuple(value.type for value in values))
        return self.append(self.scope, "tuple", values, type_, {})

    def _control_flow(
        self,
        opcode: str,
        operands: Values,
        type_: Type,
        attrs: dict[str, Any],
        regions: Sequence[_Region],
    ) -> Instruction:
        op = self.append(self.scope, opcode, operands, type_, attrs)
        if any(region.scope.effects for region in regions):
            self.scope.effects.append(op)
        return op

    def _region(
        self, types: Sequence[Type], build: Callable[..., Values], repeats: bool
    ) -> _Region:
        outer = self.scope
        scope = self.scope = Scope(outer, repeats)
        own = [self.append(scope, "input", (), type_, {}) for type_ in types]
        results = list(build(*own))
        self.scope, scope.is_open = outer, False
        region = _Region(scope, own, self.needed(results, scope), results)
        for value in [*(o for op in region.instructions for o in op.operands), *results]:
            if self.home[value] is not scope:
                region.bring_in(value)
        return region

    def _close(
        self, region: _Region, role: str, captured: Values, as_tuple: bool = True
    ) -> Computation:
        fresh = self.names.fresh
        type_ = TupleType(tuple(value.type for value in [*region.own, *captured]))
        whole = Instruction(fresh("state"), "parameter", type_, (), {"number": 0, "tag": None})
        inside: dict[Instruction, Instruction] = {}
        for index, value in enumerate([*region.own, *captured]):
            name = value.name if index < len(region.own) else fresh(value.name)
            inside[value] = element_of(name, whole, index)
        for value in region.repeated:
            inside[value] = copy_of(value, [inside[o] for o in value.operands], fresh(value.name))
        rest = [op for op in region.instructions if op.opcode != "input"]
        for op in rest:
            op.operands = tuple(inside.get(operand, operand) for operand in op.operands)
        results = [inside.get(result, result) for result in region.results]
        root = tuple_of(fresh("result"), results) if as_tuple else results[0]
        return Computation(fresh(role), [whole, *inside.values(), *rest, *[root] * as_tuple], root)

    def needed(self, results: Values, scope: Scope | None = None) -> list[Instruction]:
        """The ops of a scope, by default the outermost, that the results or its effects need."""
        scope = scope or self.outermost
        needed = {*results, *scope.effects}
        kept = []
        for op in reversed(scope.instructions):
            if op in needed:
                needed.update(op.operands)
                kept.append(op)
        return kept[::-1]


def _is_most_of_its_operand(value: Instruction) -> bool:
    """A kernel reads such a slice where it is, at no cost."""
    if value.opcode != "slice" or any(step != 1 for *_, step in value.attrs["slice"]):
        return False
    is_kept_anyway = value.operands[0].opcode in ("parameter", "input")
    return (
        is_kept_anyway
        and 2 * value.array.size >= value.operands[0].array.size > 2 * tuning().register_elements
    )


@dataclass
class _Region:
    scope: Scope
    own: list[Instruction]
    instructions: list[Instruction]
    results: list[Instruction]
    captured: dict[Instruction, None] = field(default_factory=dict)
    repeated: dict[Instruction, None] = field(default_factory=dict)

    def bring_in(self, value: Instruction) -> None:
        """Note a use of a value from outside. Those that are repeated have at most one operand."""
        chain = []
        while value not in self.repeated:
            if value.opcode not in GENERATORS and not _is_most_of_its_operand(value):
                self.captured[value] = None
                break
            chain.append(value)
            if not value.operands:
                break
            (value,) = value.operands
        self.repeated |= dict.fromkeys(reversed(chain))
