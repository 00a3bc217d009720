"""A kernel over small arrays, as straight-line code with one expression for each element.

An array is a NumPy array of expressions, so rearranging it costs nothing at run time.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from slicewise.hlo.ir import Computation, Instruction
from slicewise.hlo.ops import ELEMENTWISE
from slicewise.hlo.types import ElementType
from slicewise.loops.affine import ZERO, Affine, Index, Variable, fixed
from slicewise.loops.elements import Elements, apply_function, attributes_of, offset_of
from slicewise.loops.expressions import Expr, Expressions
from slicewise.loops.routes import routes_of
from slicewise.passes.contraction import has_multiply_add
from slicewise.passes.costs import updates_memory
from slicewise.passes.flat import outputs, simple_combiner
from slicewise.passes.target import Target
from slicewise.passes.tuning import tuning

Array = np.ndarray


@dataclass(frozen=True)
class Patch:
    """Values to store at `start` plus each of `offsets`."""

    buffer: int
    start: Affine
    offsets: Array
    values: Array
    target: int | None = None  # The input that the buffer starts as, if only a part is written.


@dataclass(frozen=True)
class StraightLine:
    """Everything is loaded before anything is stored."""

    build: Expressions
    patches: list[Patch]
    # The expressions that each step made, in its shape, with None for those made before it.
    steps: list[Array]
    lane: Variable | None = None  # In a tile of an ensemble, it runs over the members.


def straight_line(kernel: Computation, target: Target) -> StraightLine:
    scalars, users = _Scalars(target), kernel.users()
    patches = {}
    for op in kernel.instructions:
        if op.opcode in ("parameter", "tuple"):
            continue
        is_stored_alone = updates_memory(op) and users[op] == [kernel.root]
        if is_stored_alone and op.operands[0].opcode == "parameter":
            patches[op] = scalars.update(op)
        else:
            scalars.arrays[op] = scalars.compute(op)
    found = []
    for number, result in enumerate(outputs(kernel), start=len(kernel.parameters)):
        if result in patches:
            found.append(Patch(number, *patches[result], result.operands[0].attrs["number"]))
        else:
            offsets = offsets_in(result.shape, result.array.strides)
            found.append(Patch(number, ZERO, offsets, scalars.array(result)))
    return StraightLine(scalars.build, found, scalars.steps)


def packed_bytes(target: Target) -> int:
    """The width of the vectors in straight-line code."""
    return min(target.vector_bytes, tuning().widest_pack_bytes)


@cache
def offsets_in(shape: tuple[int, ...], strides: tuple[int, ...]) -> Array:
    return np.tensordot(np.array(strides, np.int64), np.indices(shape), 1)


def array_of(values: Sequence[Any], shape: Sequence[int]) -> Array:
    return np.fromiter(values, object, len(values)).reshape(shape)


class _Scalars:
    def __init__(self, target: Target) -> None:
        self.vector_bytes = packed_bytes(target)
        self.build = Expressions(speculate=True)
        self.elements = Elements(self.build, self._given)
        self.arrays: dict[Instruction, Any] = {}
        self.steps: list[Array] = []

    def _given(self, op: Instruction, index: Index) -> Expr | None:
        if op.opcode != "parameter" and op not in self.arrays:
            return None
        offset = offset_of(op.array, index)
        # Every load is executed, so one that might stray is a choice among safe ones.
        if op.opcode == "parameter" and offset.low >= 0 and offset.high < op.array.size:
            return self.build.load(op.array.element, op.attrs["number"], offset)
        return self.elements.pick(offset, op.array.size, self.array(op).flat.__getitem__)

    def array(self, op: Instruction) -> Array:
        if op not in self.arrays:
            self.arrays[op] = self._taken(op, offsets_in(op.shape, op.array.strides))
        return self.arrays[op]

    def _taken(self, source: Instruction, offsets: Array, start: Affine = ZERO) -> Array:
        """Some elements. Of a parameter, which may be large, only these are loaded."""
        if source in self.arrays and not start.terms:
            return (
                self.arrays[source].ravel()[start.offset + offsets.ravel()].reshape(offsets.shape)
            )
        element, number = source.array.element, source.attrs["number"]
        loads = [
            self.build.load(element, number, start.shifted(k)) for k in offsets.ravel().tolist()
        ]
        return array_of(loads, offsets.shape)

    def update(self, op: Instruction) -> tuple[Affine, Array, Array]:
        block = op.operands[1]
        start = self.elements.block_offset(op, (ZERO,) * len(op.shape))
        return start, offsets_in(block.shape, op.array.strides), self.array(block)

    def compute(self, op: Instruction) -> Any:
        if op.opcode in ELEMENTWISE:
            operands = [self.array(operand) for operand in op.operands]
            return self.map(op.opcode, op.array.element, operands, attributes_of(op))
        if op.opcode in ("reduce", "dot"):
            return self.reduce(op) if op.opcode == "reduce" else self.dot(op)
        if op.opcode == "get-tuple-element":
            return self.arrays[op.operands[0]][op.attrs["index"]]
        if op.opcode == "constant":
            literal, element = op.attrs["literal"], op.array.element
            return array_of([self.build.constant(element, x) for x in literal.flat], op.shape)
        if op.opcode == "dynamic-slice" and op.operands[0].opcode == "parameter":
            start = self.elements.block_offset(op, (ZERO,) * len(op.shape))
            return self._taken(
                op.operands[0], offsets_in(op.shape, op.operands[0].array.strides), start
            )
        if (routes := routes_of(op)) is not None:
            found = np.empty(op.array.size, object)
            for operand, places, offsets in routes:
                found[places] = self._taken(op.operands[operand], offsets)
            return found.reshape(op.shape)
        points = [tuple(map(fixed, point)) for point in np.ndindex(op.shape)]
        mark = self.build.mark()
        values = [self.elements.at(op, point) for point in points]
        if op.opcode == "gather":
            self._clamp_together(values, mark)
        return array_of(values, op.shape)

    def _clamp_together(self, loads: Sequence[Expr], mark: int) -> None:
        """Make steps of the clamps of the loads' indices, so that they can be packed too."""
        first = len(self.steps)
        layer = [clamp for each in loads if each.op == "load" for clamp in each.needs()]
        for opcode in ("minimum", "maximum", "convert"):
            layer = [x for x in dict.fromkeys(layer) if x.op == opcode and x.serial > mark]
            if len(layer) > 1:
                self.steps.insert(first, array_of(layer, [len(layer)]))
            layer = [each.args[0] for each in layer]

    def map(
        self, opcode: str, element: ElementType, operands: Sequence[Array], attrs: Any = ()
    ) -> Array:
        make, mark = self.build.make, self.build.mark()
        columns = [operand.ravel().tolist() for operand in operands]
        values = [make(opcode, element, args, attrs) for args in zip(*columns, strict=True)]
        if len(values) > 1:
            new = [value if value.serial > mark else None for value in values]
            self.steps.append(array_of(new, operands[0].shape))
        return array_of(values, operands[0].shape)

    def fold(self, opcode: str, initial: Expr, factors: Sequence[Array]) -> Array:
        """Combine along the last axis, in an order that vectorizes. Two factors are multiplied."""
        element, (*shape, count) = initial.element, factors[0].shape

        def combined(total: Array | None, start: int, stop: int) -> Array:
            terms = [factor[..., start:stop] for factor in factors]
            if len(terms) == 2 and total is not None and has_multiply_add(element):
                return self.map("multiply-add", element, [*terms, total])
            term = self.map("multiply", element, terms) if len(terms) == 2 else terms[0]
            return term if total is None else self.map(opcode, element, [total, term])

        def in_pairs(start: int, stop: int) -> Array:
            if (middle := (start + stop) // 2) == start:
                return combined(None, start, stop)
            return self.map(opcode, element, [in_pairs(start, middle), in_pairs(middle, stop)])

        lanes = width = self.vector_bytes // element.bytes
        while lanes > 2 and (count < 2 * lanes or math.prod(shape) >= width):
            lanes //= 2
        total = np.full((*shape, 1), initial, object)
        done = count - count % lanes if lanes > 2 else 0
        if opcode in ("maximum", "minimum") and done < count:  # Each takes long, so not as a chain.
            total = self.map(opcode, element, [total, in_pairs(done, count)])
        else:
            for k in range(done, count):
                total = combined(total, k, k + 1)
        if done:
            partial = combined(None, 0, lanes)
            for start in range(lanes, done, lanes):
                partial = combined(partial, start, start + lanes)
            while lanes := lanes // 2:
                partial = self.map(opcode, element, [partial[..., :lanes], partial[..., lanes:]])
            total = self.map(opcode, element, [total, partial])
        return total[..., 0]

    def reduce(self, op: Instruction) -> Any:
        count, axes, reducer = len(op.operands) // 2, op.attrs["dimensions"], op.attrs["to_apply"]
        rows = [_summed_last(self.array(operand), sorted(axes)) for operand in op.operands[:count]]
        shape = rows[0].shape[:-1]
        initial = [self.array(operand).item() for operand in op.operands[count:]]
        if opcode := simple_combiner(reducer):
            terms = rows[0].ravel().tolist()
            if opcode == "add" and all(term.op == "multiply" for term in terms):
                rows = [array_of([t.args[k] for t in terms], rows[0].shape) for k in range(2)]
            return self.fold(opcode, initial[0], rows)
        results = []
        for point in np.ndindex(*shape):
            totals = initial
            for values in zip(*(row[point] for row in rows), strict=True):
                totals = apply_function(self.build, reducer, [*totals, *values])
            results.append(totals)
        arrays = [array_of([totals[k] for totals in results], shape) for k in range(count)]
        return arrays if count > 1 else arrays[0]

    def dot(self, op: Instruction) -> Array:
        sides, element = [], op.array.element
        for side, operand in zip(("lhs", "rhs"), op.operands, strict=True):
            batch, summed = op.attrs[f"{side}_batch_dims"], op.attrs[f"{side}_contracting_dims"]
            sides.append(_summed_last(self.array(operand), summed, batch))
        left, right = sides
        added = right.ndim - 1 - len(batch)
        left = np.expand_dims(left, tuple(range(left.ndim - 1, left.ndim - 1 + added)))
        right = np.expand_dims(right, tuple(range(len(batch), len(op.shape) - added)))
        return self.fold("add", self.build.constant(element, 0), np.broadcast_arrays(left, right))


def _summed_last(array: Array, summed: Sequence[int], first: Sequence[int] = ()) -> Array:
    rest = [axis for axis in range(array.ndim) if axis not in summed and axis not in first]
    moved = array.transpose([*first, *rest, *summed])
    length = math.prod(array.shape[axis] for axis in summed)
    return moved.reshape((*moved.shape[: array.ndim - len(summed)], length))
