"""A thin layer over `Graph`, so that an expansion reads like array code."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from slicewise.hlo.ir import Computation, Instruction, WindowDim
from slicewise.hlo.types import S64, ArrayType, ElementType, TupleType, Type
from slicewise.passes.graph import Graph, Values
from slicewise.passes.names import Names

Shape = Sequence[int]


class Expansion:
    """A graph of the ops that take the place of `original`, whose values are `Array`s."""

    def __init__(self, original: Instruction, graph: Graph | None = None) -> None:
        self.original, self.attrs = original, original.attrs
        self.graph = graph or Graph(Names())  # Flattening gives the ops their final names.
        if graph is None:
            self.graph.source = original
        self._filled: dict[tuple[ArrayType, bytes], Array] = {}

    def add(
        self, opcode: str, operands: Iterable[Array] = (), type_: Type | None = None, **attrs: Any
    ) -> Array:
        inputs = [operand.instruction for operand in operands]
        return Array(self, self.graph.op(opcode, *inputs, type_=type_, **attrs))

    def constant(self, value: Any, element: ElementType) -> Array:
        return Array(self, self.graph.constant(np.array(value, element.dtype, order="C")))

    def full(self, shape: Shape, value: Any, element: ElementType) -> Array:
        key = ArrayType(element, tuple(shape)), np.array(value, element.dtype).tobytes()
        if key not in self._filled:
            self._filled[key] = self.constant(value, element).broadcast(shape, ())
        return self._filled[key]

    def zeros(self, type_: ArrayType) -> Array:
        return self.full(type_.shape, 0, type_.element)

    def iota(self, shape: Shape, axis: int, element: ElementType) -> Array:
        type_ = ArrayType(element, tuple(shape))
        return self.add("iota", (), type_, iota_dimension=axis % len(shape))

    def routine(
        self,
        name: str,
        operands: Sequence[Array],
        results: Sequence[ArrayType],
        *,
        to_apply: Computation | None = None,
        in_place: Iterable[tuple[int, int]] = (),
        library: bool = False,
        **options: Any,
    ) -> list[Array]:
        attrs = {
            "name": name,
            "options": options,
            "to_apply": to_apply,
            "in_place": tuple(in_place),
            "library": library,
        }
        return self.add("routine", operands, TupleType(tuple(results)), **attrs).parts()

    def parameters(self, elements: Iterable[ElementType]) -> list[Array]:
        types = enumerate(map(ArrayType, elements))
        return [Array(self, self.graph.parameter(type_, number)) for number, type_ in types]

    def computation(self, name: str, root: Array) -> Computation:
        return self.graph.finish(name, [root.instruction], as_tuple=False)

    def adder(self, element: ElementType) -> Computation:
        """The reducer of a sum."""
        inner = Expansion(self.original)
        left, right = inner.parameters([element] * 2)
        return inner.computation("add", left + right)


@dataclass(frozen=True, eq=False)
class Array:
    """A value in a graph. A number or a scalar on the right of an operator is broadcast."""

    graph: Expansion
    instruction: Instruction

    @property
    def type(self) -> ArrayType:
        return self.instruction.array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.type.shape

    @property
    def rank(self) -> int:
        return self.type.rank

    @property
    def element(self) -> ElementType:
        return self.type.element

    def parts(self) -> list[Array]:
        """The elements of a tuple; an array is its own only part."""
        type_ = self.instruction.type
        if not isinstance(type_, TupleType):
            return [self]
        return [
            self.graph.add("get-tuple-element", [self], index=position)
            for position in range(len(type_.elements))
        ]

    def like(self, other: Operand) -> Array:
        if not isinstance(other, Array):
            return self.graph.full(self.shape, other, self.element)
        return other if other.rank else other.broadcast(self.shape, ())

    def apply(self, opcode: str, *others: Operand, **attrs: Any) -> Array:
        return self.graph.add(opcode, [self, *map(self.like, others)], **attrs)

    def __add__(self, other: Operand) -> Array:
        return self.apply("add", other)

    def __sub__(self, other: Operand) -> Array:
        return self.apply("subtract", other)

    def __mul__(self, other: Operand) -> Array:
        return self.apply("multiply", other)

    def __truediv__(self, other: Operand) -> Array:
        return self.apply("divide", other)

    def __and__(self, other: Operand) -> Array:
        return self.apply("and", other)

    def __or__(self, other: Operand) -> Array:
        return self.apply("or", other)

    def __xor__(self, other: Operand) -> Array:
        return self.apply("xor", other)

    def __lshift__(self, other: Operand) -> Array:
        return self.apply("shift-left", other)

    def __rshift__(self, other: Operand) -> Array:
        kind = "arithmetic" if self.element.kind == "signed" else "logical"
        return self.apply(f"shift-right-{kind}", other)

    def __neg__(self) -> Array:
        return self.apply("negate")

    def __invert__(self) -> Array:
        return self.apply("not")

    def __lt__(self, other: Operand) -> Array:
        return self.apply("compare", other, direction="LT")

    def __le__(self, other: Operand) -> Array:
        return self.apply("compare", other, direction="LE")

    def __gt__(self, other: Operand) -> Array:
        return self.apply("compare", other, direction="GT")

    def __ge__(self, other: Operand) -> Array:
        return self.apply("compare", other, direction="GE")

    def equals(self, other: Operand) -> Array:
        return self.apply("compare", other, direction="EQ")

    def reciprocal(self) -> Array:
        return self.like(1) / self

    @property
    def real(self) -> Array:
        return self.apply("real") if self.element.kind == "complex" else self

    @property
    def imag(self) -> Array:
        return self.apply("imag") if self.element.kind == "complex" else self.like(0)

    def conjugate(self) -> Array:
        return self.real.apply("complex", -self.imag) if self.element.kind == "complex" else self

    def convert(self, element: ElementType, opcode: str = "convert") -> Array:
        if element is self.element:
            return self
        return self.graph.add(opcode, [self], ArrayType(element, self.shape))

    def bitcast(self, element: ElementType) -> Array:
        return self.convert(element, "bitcast-convert")

    def reshape(self, *shape: int) -> Array:
        if shape == self.shape:
            return self
        return self.graph.add("reshape", [self], ArrayType(self.element, shape))

    def around(self, axis: int) -> Array:
        """Reshaped to three axes: all before this one, this one, and all after it."""
        before, after = self.shape[:axis], self.shape[axis + 1 :]
        return self.reshape(math.prod(before), self.shape[axis], math.prod(after))

    def broadcast(self, shape: Shape, axes: Iterable[int]) -> Array:
        if len(shape) == self.rank:
            return self
        type_ = ArrayType(self.element, tuple(shape))
        return self.graph.add("broadcast", [self], type_, dimensions=tuple(axes))

    def repeat(self, axis: int, count: int) -> Array:
        """With a new axis of `count` copies."""
        shape = (*self.shape[:axis], count, *self.shape[axis:])
        return self.broadcast(shape, (each for each in range(len(shape)) if each != axis))

    def transpose(self, order: Iterable[int]) -> Array:
        order = tuple(order)
        moved = [axis for axis in order if self.shape[axis] != 1]
        if moved == sorted(moved):
            return self.reshape(*(self.shape[axis] for axis in order))
        return self.graph.add("transpose", [self], dimensions=order)

    def move_axis(self, source: int, target: int) -> Array:
        order = list(range(self.rank))
        order.insert(target % self.rank, order.pop(source))
        return self.transpose(order)

    @property
    def transposed(self) -> Array:
        """With the last two axes exchanged."""
        return self.move_axis(-1, -2)

    def reverse(self, *axes: int) -> Array:
        dimensions = tuple(axis % self.rank for axis in axes)
        return self.graph.add("reverse", [self], dimensions=dimensions) if axes else self

    def __getitem__(self, key: Any) -> Array:
        """Integers, forward slices and one ellipsis, as in NumPy."""
        keys = list(key) if isinstance(key, tuple) else [key]
        if ... not in keys:
            keys.append(...)
        at = keys.index(...)
        keys[at : at + 1] = [slice(None)] * (self.rank + 1 - len(keys))
        ranges = [range(size)[each] for size, each in zip(self.shape, keys, strict=True)]
        bounds = tuple(
            (each, each + 1, 1) if isinstance(each, int) else (each.start, each.stop, each.step)
            for each in ranges
        )
        whole = bounds == tuple((0, size, 1) for size in self.shape)
        part = self if whole else self.graph.add("slice", [self], slice=bounds)
        return part.reshape(*(len(each) for each in ranges if isinstance(each, range)))

    def pad(self, padding: Mapping[int, tuple[int, int, int]], value: Array | int = 0) -> Array:
        """`padding` has the low, high and interior amounts of some axes."""
        amounts = [(0, 0, 0)] * self.rank
        for axis, amount in padding.items():
            amounts[axis] = amount
        if not any(map(any, amounts)):
            return self
        filler = value if isinstance(value, Array) else self.graph.full((), value, self.element)
        return self.graph.add("pad", [self, filler], padding=tuple(amounts))

    def map(self, function: Callable[[Array], Array]) -> Array:
        """A loop along the first axis, as `lax.map` makes. The function keeps a row's type."""
        outer, count = self.graph, self.shape[0]
        rows = self.apply("copy")  # A loop looks into what it captures, which must be our own.

        def step(state: Values) -> Values:
            graph = Expansion(outer.original, outer.graph)  # What it makes stays in the loop.
            counter, result = (Array(graph, each) for each in state)
            starts = [counter, *[counter.like(0)] * (self.rank - 1)]
            sizes = (1, *self.shape[1:])
            row = function(graph.add("dynamic-slice", [rows, *starts], dynamic_slice_sizes=sizes))
            result = graph.add("dynamic-update-slice", [result, row, *starts])
            return [(counter + 1).instruction, result.instruction]

        def goes_on(state: Values) -> Instruction:
            return (Array(Expansion(outer.original, outer.graph), state[0]) < count).instruction

        initial = [outer.constant(0, S64).instruction, outer.zeros(self.type).instruction]
        return Array(outer, outer.graph.loop(initial, goes_on, step)[1])

    def windows(self, window: Sequence[WindowDim], filler: Array | int) -> Array:
        """Padded and dilated as `window` says, then viewed as [positions..., sizes...]."""
        padding = [(each.low, each.high, each.base_dilation - 1) for each in window]
        plain = tuple(
            WindowDim(each.size, each.stride, window_dilation=each.window_dilation)
            for each in window
        )
        return self.graph.add("windows", [self.pad(dict(enumerate(padding)), filler)], window=plain)


Operand = Array | int | float | complex
Results = Array | Sequence[Array]


def where(condition: Array, chosen: Operand, otherwise: Operand) -> Array:
    """One of the two choices has to be an array of the full shape."""
    arrays = [each for each in (chosen, otherwise) if isinstance(each, Array)]
    model = max(arrays, key=lambda each: each.rank)
    return condition.graph.add("select", [condition, model.like(chosen), model.like(otherwise)])


def concatenate(arrays: Sequence[Array], axis: int = 0) -> Array:
    first, *others = [each for each in arrays if each.shape[axis]] or arrays[:1]
    if not others:
        return first
    return first.graph.add("concatenate", [first, *others], dimensions=(axis % first.rank,))


def stack(arrays: Sequence[Array], axis: int = 0) -> Array:
    shape = list(arrays[0].shape)
    shape.insert(axis % (len(shape) + 1), 1)
    return concatenate([each.reshape(*shape) for each in arrays], axis)


def inverse(order: Sequence[int]) -> list[int]:
    """The permutation that undoes this one."""
    return sorted(range(len(order)), key=order.__getitem__)
