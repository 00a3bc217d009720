"""One op of one member, done for a tile of members at once.

A value that differs between members gets a last axis with one position for each, so that vectors
along it hold one member in each lane. A value that all members share stays as it is.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from slicewise.hlo.ir import Computation, Instruction, WindowDim
from slicewise.hlo.ops import ELEMENTWISE
from slicewise.hlo.types import PRED, S64, U64, ArrayType, ElementType, TupleType
from slicewise.passes.ensembles.independence import Obstacle
from slicewise.passes.ensembles.ties import Axis, view_of
from slicewise.passes.flat import is_scalar_arithmetic, result_arrays
from slicewise.passes.graph import Graph, Values
from slicewise.passes.tuning import tuning
from slicewise.passes.updates import scatter_window


class Tiled(NamedTuple):
    value: Instruction
    varies: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        """For one member."""
        return self.value.shape[:-1] if self.varies else self.value.shape


Operands = Sequence[Tiled]


class Lanes:
    """Each rule takes the op as it is for one member, and its operands, of which some vary."""

    def __init__(self, graph: Graph, count: int) -> None:
        self.graph, self.count = graph, count

    def apply(self, op: Instruction, operands: Operands) -> list[Tiled]:
        graph = self.graph
        if not any(each.varies for each in operands):
            whole = graph.add(op.opcode, [each.value for each in operands], op.type, op.attrs)
            return [Tiled(each) for each in graph.elements(whole)]
        rule = Lanes._alike if op.opcode in ELEMENTWISE else _RULES.get(op.opcode)
        if rule is None:
            raise Obstacle(op, "cannot run in the lanes of a vector")
        made = rule(self, op, operands)
        return [
            Tiled(v, True)
            for v in (graph.elements(made) if isinstance(made, Instruction) else made)
        ]

    def spread(self, tiled: Tiled) -> Instruction:
        """With the last axis, even if it does not vary."""
        if tiled.varies:
            return tiled.value
        return self.graph.broadcast(
            tiled.value, (*tiled.shape, self.count), range(len(tiled.shape))
        )

    def where(self, mask: Instruction, chosen: Instruction, other: Instruction) -> Instruction:
        """The mask has one element for each member."""
        return self.graph.op("select", self._along(mask, chosen), chosen, other)

    def any(self, mask: Instruction) -> Instruction:
        no = self.graph.scalar(False, mask)
        return self.graph.op(
            "reduce", mask, no, dimensions=(0,), to_apply=self._combiner("or", PRED)
        )

    def _along(self, each: Instruction, like: Instruction) -> Instruction:
        return self.graph.broadcast(each, like.shape, [len(like.shape) - 1])

    def _filled(self, number: int, like: Instruction) -> Instruction:
        return self.graph.broadcast(self.graph.scalar(number, like), like.shape)

    def _combiner(self, opcode: str | None, element: ElementType) -> Computation:
        """Without an opcode, it gives its second argument."""
        graph = Graph(self.graph.names)
        pair = [graph.parameter(ArrayType(element), number) for number in range(2)]
        root = graph.op(opcode, *pair) if opcode else pair[1]
        return graph.finish(graph.names.fresh("combine"), [root], as_tuple=False)

    def _remade(self, op: Instruction, operands: Values, **attrs: Any) -> Instruction:
        types = [ArrayType(each.element, (*each.shape, self.count)) for each in result_arrays(op)]
        type_ = TupleType(tuple(types)) if isinstance(op.type, TupleType) else types[0]
        return self.graph.add(op.opcode, operands, type_, op.attrs | attrs)

    def _shared(self, op: Instruction, operands: Operands) -> list[Instruction]:
        if any(each.varies for each in operands):
            raise Obstacle(op, "starts from another scalar for each member")
        return [each.value for each in operands]

    def _alike(self, op: Instruction, operands: Operands, **attrs: Any) -> Instruction:
        return self._remade(op, [self.spread(each) for each in operands], **attrs)

    def _with_last_axis(self, op: Instruction, operands: Operands) -> Instruction:
        return self._alike(op, operands, dimensions=(*op.attrs["dimensions"], len(op.shape)))

    def _slice(self, op: Instruction, operands: Operands) -> Instruction:
        return self._alike(op, operands, slice=(*op.attrs["slice"], (0, self.count, 1)))

    def _pad(self, op: Instruction, operands: Operands) -> Instruction:
        given = [self.spread(operands[0]), *self._shared(op, operands[1:])]
        return self._remade(op, given, padding=(*op.attrs["padding"], (0, 0, 0)))

    def _windows(self, op: Instruction, operands: Operands) -> Instruction:
        rank, window = len(operands[0].shape), (*op.attrs["window"], WindowDim(1))
        made = self.graph.op("windows", operands[0].value, window=window)
        order = (*range(rank), *range(rank + 1, 2 * rank + 2), rank)
        moved = self.graph.op("transpose", made, dimensions=order)
        return self.graph.reshape(moved, (*op.shape, self.count))

    def _reduce(self, op: Instruction, operands: Operands) -> Instruction:
        count = len(operands) // 2
        return self._remade(
            op, [*map(self.spread, operands[:count]), *self._shared(op, operands[count:])]
        )

    def _dot(self, op: Instruction, operands: Operands) -> Instruction:
        graph, rank, sides = self.graph, len(op.shape), ("lhs", "rhs")
        batch = [op.attrs[f"{side}_batch_dims"] for side in sides]
        summed = [op.attrs[f"{side}_contracting_dims"] for side in sides]
        free = [
            [axis for axis in range(len(each.shape)) if axis not in (*batch[k], *summed[k])]
            for k, each in enumerate(operands)
        ]
        first, second = len(batch[0]), len(batch[0]) + len(free[0])
        if not operands[0].varies:
            return self._remade(op, [each.value for each in operands])
        if not operands[1].varies:  # The members' axis comes last only from the right operand.
            attrs = {f"{side}_batch_dims": batch[1 - k] for k, side in enumerate(sides)}
            attrs |= {f"{side}_contracting_dims": summed[1 - k] for k, side in enumerate(sides)}
            swapped = graph.op("dot", operands[1].value, operands[0].value, **attrs)
            middle = first + len(free[1])
            order = (*range(first), *range(middle, rank), *range(first, middle), rank)
            return graph.op("transpose", swapped, dimensions=order)
        lengths = [operands[0].shape[axis] for axis in summed[0]]
        shape, terms = (*op.shape, *lengths, self.count), range(rank, rank + len(lengths))
        factors = []
        for k, own in enumerate((range(first, second), range(second, rank))):
            places = dict(
                zip((*batch[k], *free[k], *summed[k]), (*range(first), *own, *terms), strict=True)
            )
            axes = [*(places[axis] for axis in range(len(places))), len(shape) - 1]
            factors.append(graph.broadcast(operands[k].value, shape, axes))
        add = self._combiner("add", op.array.element)
        products = graph.op("multiply", *factors)
        return graph.op("reduce", products, graph.scalar(0, op), dimensions=terms, to_apply=add)

    def _dynamic_slice(self, op: Instruction, operands: Operands) -> Instruction:
        source, *starts = operands
        moving = [axis for axis, size in enumerate(op.shape) if size < source.shape[axis]]
        if not any(starts[axis].varies for axis in moving):
            given = [self.spread(source), *self._shared_starts(starts)]
            return self._remade(op, given, dynamic_slice_sizes=(*op.shape, self.count))
        attrs = dict.fromkeys(_EMPTY_IN_A_GATHER, ()) | {
            "index_vector_dim": 0,
            "slice_sizes": op.shape,
        }
        attrs |= {"offset_dims": tuple(range(len(op.shape))), "start_index_map": tuple(moving)}
        indices = self._clamped(starts, moving, source.shape, op.shape)
        return self._gather(Instruction(op.name, "gather", op.type, (), attrs), [source, indices])

    def _update(self, op: Instruction, operands: Operands) -> Instruction | Values:
        target, block, *starts = operands
        moving = [axis for axis, size in enumerate(block.shape) if size < op.shape[axis]]
        if not any(starts[axis].varies for axis in moving):
            return self._remade(
                op, [self.spread(target), self.spread(block), *self._shared_starts(starts)]
            )
        attrs: dict[str, Any] = dict.fromkeys(_EMPTY_IN_A_SCATTER, ()) | {
            "update_window_dims": tuple(range(len(op.shape))),
            "scatter_dims_to_operand_dims": tuple(moving),
            "index_vector_dim": 0,
            "unique_indices": True,
            "to_apply": self._combiner(None, op.array.element),
        }
        indices = self._clamped(starts, moving, op.shape, block.shape)
        as_scatter = Instruction(op.name, "scatter", op.type, op.operands[:2], attrs)
        return self._scatter(as_scatter, [target, indices, block])

    def _shared_starts(self, starts: Operands) -> list[Instruction]:
        """One that varies is along an axis that the block fills, so it is clamped to zero."""
        zero = (
            self.graph.scalar(0, starts[0].value)
            if starts
            else self.graph.constant(np.zeros((), np.int64))
        )
        return [*(zero if each.varies else each.value for each in starts), zero]

    def _clamped(
        self, starts: Operands, axes: Sequence[int], whole: Sequence[int], block: Sequence[int]
    ) -> Tiled:
        graph, rows = self.graph, []
        for axis in axes:
            start = self._as_s64(self.spread(starts[axis]))
            last = self._filled(whole[axis] - block[axis], start)
            rows.append(
                graph.reshape(
                    graph.op("clamp", self._filled(0, start), start, last), (1, self.count)
                )
            )
        return Tiled(graph.op("concatenate", *rows, dimensions=(0,)), True)

    def _as_s64(self, index: Instruction) -> Instruction:
        if index.array.element is U64:
            index = self.graph.op("minimum", index, self._filled(np.iinfo(np.int64).max, index))
        return self.graph.add("convert", [index], ArrayType(S64, index.shape), {})

    def _index_vectors(self, op: Instruction, indices: Tiled) -> Instruction:
        """Varying indices with an axis for their vectors, which may have been left implicit."""
        if op.attrs["index_vector_dim"] < len(indices.shape):
            return indices.value
        return self.graph.reshape(indices.value, (*indices.shape, 1, self.count))

    def _gather(self, op: Instruction, operands: Operands) -> Instruction:
        (source, indices), attrs = operands, op.attrs
        if not indices.varies:
            offsets, sizes = (
                (*attrs["offset_dims"], len(op.shape)),
                (*attrs["slice_sizes"], self.count),
            )
            return self._remade(
                op, [source.value, indices.value], offset_dims=offsets, slice_sizes=sizes
            )
        vectors = self._index_vectors(op, indices)
        more = {
            "operand_batching_dims": len(source.shape),
            "start_indices_batching_dims": len(vectors.shape) - 1,
            "slice_sizes": 1,
        }
        longer = {key: (*attrs[key], last) for key, last in more.items() if source.varies}
        return self._remade(op, [source.value, vectors], **longer)

    def _scatter(self, op: Instruction, operands: Operands) -> Instruction | Values:
        count, attrs = len(operands) // 2, op.attrs
        indices, updates = operands[count], operands[-1]
        arrays = [self.spread(each) for each in (*operands[:count], *operands[count + 1 :])]
        if not indices.varies:
            window = (*attrs["update_window_dims"], len(updates.shape))
            given = [*arrays[:count], indices.value, *arrays[count:]]
            return self._remade(op, given, update_window_dims=window)
        vectors = self._index_vectors(op, indices)
        choices = math.prod(operands[0].shape) * math.prod(updates.shape)
        if (
            count == 1
            and is_scalar_arithmetic(attrs["to_apply"])
            and choices <= tuning().selected_updates
        ):
            return [self._scatter_by_selects(op, arrays[0], vectors, arrays[1])]
        more = {
            "input_batching_dims": len(operands[0].shape),
            "scatter_indices_batching_dims": len(vectors.shape) - 1,
        }
        longer = {key: (*attrs[key], last) for key, last in more.items()}
        return self._remade(op, [*arrays[:count], vectors, *arrays[count:]], **longer)

    def _scatter_by_selects(
        self, op: Instruction, target: Instruction, vectors: Instruction, updates: Instruction
    ) -> Instruction:
        """Each element of a small array asks whether an update is meant for it."""
        graph, attrs, window = self.graph, op.attrs, scatter_window(op)
        vector_axis, shape = attrs["index_vector_dim"], target.shape[:-1]
        dropped = (*attrs["inserted_window_dims"], *attrs["input_batching_dims"])
        window_axes = [axis for axis in range(len(shape)) if axis not in dropped]

        def element(array: Instruction, at: Sequence[int]) -> Instruction:
            part = graph.slice(array, (*at, 0), (*[1] * len(at), self.count))
            return graph.reshape(part, (self.count,))

        for at in np.ndindex(updates.shape[:-1]):
            point = [k for axis, k in enumerate(at) if axis not in attrs["update_window_dims"]]
            point.insert(vector_axis, 0)
            fixed = dict(
                zip(window_axes, (at[axis] for axis in attrs["update_window_dims"]), strict=True)
            )
            paired = (point[axis] for axis in attrs["scatter_indices_batching_dims"])
            fixed |= zip(attrs["input_batching_dims"], paired, strict=True)
            tests = [graph.broadcast(graph.constant(np.asarray(True)), target.shape)]
            for axis in range(len(shape)):
                positions = graph.op(
                    "iota", type_=ArrayType(S64, target.shape), iota_dimension=axis
                )
                wanted = self._filled(fixed.get(axis, 0), positions)
                if axis in attrs["scatter_dims_to_operand_dims"]:
                    point[vector_axis] = attrs["scatter_dims_to_operand_dims"].index(axis)
                    start = self._along(self._as_s64(element(vectors, point)), target)
                    last = self._filled(shape[axis] - window[axis], start)
                    if window[axis] > 1:  # A window that sticks out is dropped whole.
                        tests.append(
                            graph.op("compare", start, self._filled(0, start), direction="GE")
                        )
                        tests.append(graph.op("compare", start, last, direction="LE"))
                    wanted = graph.op("add", start, wanted)
                tests.append(graph.op("compare", positions, wanted, direction="EQ"))
            is_meant = reduce(lambda left, right: graph.op("and", left, right), tests)
            update = self._along(element(updates, at), target)
            combined = graph.apply_to_arrays(attrs["to_apply"], [target, update])
            target = graph.op("select", is_meant, combined, target)
        return target

    def _routine(self, op: Instruction, operands: Operands) -> Values:
        """The members become more of its rows."""
        graph, count = self.graph, len(operands)
        rows = view_of(op, 0, Axis(0), 1)
        if rows is None:
            raise Obstacle(op, "cannot run for several members at once")

        def as_rows(tiled: Tiled) -> Instruction:
            rank = len(tiled.shape)
            moved = graph.op("transpose", self.spread(tiled), dimensions=(rank, *range(rank)))
            return graph.reshape(moved, (self.count * tiled.shape[0], *tiled.shape[1:]))

        def as_lanes(value: Instruction, like: ArrayType) -> Instruction:
            split = graph.reshape(value, (self.count, *like.shape))
            return graph.op("transpose", split, dimensions=(*range(1, like.rank + 1), 0))

        given = [
            as_rows(x) if k in rows else self._shared(op, [x])[0] for k, x in enumerate(operands)
        ]
        arrays = list(enumerate(result_arrays(op), count))
        types = [
            ArrayType(each.element, (self.count * each.shape[0], *each.shape[1:]))
            if port in rows
            else each
            for port, each in arrays
        ]
        made = graph.elements(graph.add("routine", given, TupleType(tuple(types)), op.attrs))
        return [as_lanes(made[port - count], each) for port, each in arrays if port in rows]


_EMPTY_IN_A_GATHER = (
    "collapsed_slice_dims",
    "operand_batching_dims",
    "start_indices_batching_dims",
)
_EMPTY_IN_A_SCATTER = (
    "inserted_window_dims",
    "input_batching_dims",
    "scatter_indices_batching_dims",
)
_RULES: dict[str, Callable[[Lanes, Instruction, Operands], Instruction | Values]] = {
    **dict.fromkeys(("reshape", "reverse", "concatenate"), Lanes._alike),
    **dict.fromkeys(("broadcast", "transpose"), Lanes._with_last_axis),
    "slice": Lanes._slice,
    "pad": Lanes._pad,
    "windows": Lanes._windows,
    "reduce": Lanes._reduce,
    "dot": Lanes._dot,
    "dynamic-slice": Lanes._dynamic_slice,
    "dynamic-update-slice": Lanes._update,
    "gather": Lanes._gather,
    "scatter": Lanes._scatter,
    "routine": Lanes._routine,
}
