"""NumPy's indexing: slices where the selection is a block, and otherwise gather and scatter."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from operator import index as as_integer
from typing import TYPE_CHECKING, Any

import numpy as np

from slicewise.hlo.builder import shaping
from slicewise.hlo.builder.shaping import Size, is_number
from slicewise.hlo.errors import ShapeError
from slicewise.hlo.types import S32, S64, U64, ArrayType, RefType

if TYPE_CHECKING:
    from slicewise.hlo.builder.values import Value


@dataclass(eq=False)
class Span:
    """`size` elements from `start`. As an index, the start is clamped so that all of them exist."""

    start: Any
    size: Any
    step: int = 1
    is_whole: bool = False


@dataclass(eq=False)
class _Point:
    """One position, or an array of them. The axis is not in the result."""

    start: Any
    size: int = 1
    step: int = 1

    @property
    def is_array(self) -> bool:
        return not isinstance(self.start, int) and self.start.array.dims != ()


class Selection:
    """The elements of an array or a reference that an index names."""

    def __init__(self, target: Value, index: Any) -> None:
        self.target, self.builder = target, target.builder
        self.is_ref = isinstance(target.type, RefType)
        items = list(index) if isinstance(index, tuple) else [index]
        named = sum(item is not None and item is not ... for item in items)
        ellipses = sum(item is ... for item in items)
        if named > target.ndim or ellipses > 1:
            raise ShapeError(f"too many indices for {target.type}")
        self.parts: list[Span | _Point] = []  # One for each axis.
        self.layout: list[Span | None] = []  # The result's axes, without those of index arrays.
        self.array_axis = 0  # Where those go.
        point_items = []
        for position, item in enumerate(items if ellipses else [*items, ...]):
            if item is None:
                self.layout.append(None)
                continue
            for each in [slice(None)] * (target.ndim - named) if item is ... else [item]:
                part = self._part(each, len(self.parts))
                self.parts.append(part)
                if isinstance(part, Span):
                    self.layout.append(part)
                else:
                    point_items.append(position)
                    self.array_axis = len(self.layout)
        if point_items and point_items[-1] - point_items[0] >= len(point_items):
            self.array_axis = 0  # NumPy puts them first if the indices are not neighbours.
        arrays = [part.start for part in self.parts if isinstance(part, _Point) and part.is_array]
        self.array_sizes = shaping.common_sizes([shaping.sizes_of(each) for each in arrays])
        self.is_block = not arrays and all(isinstance(part.size, int) for part in self.parts)
        self.is_dense = self.is_block and all(part.step == 1 for part in self.parts)
        self.is_whole = all(isinstance(part, Span) and part.is_whole for part in self.parts)

    def _part(self, item: Any, axis: int) -> Span | _Point:
        if isinstance(item, Span):
            return Span(self._clamped(self._integers(item.start), axis, item.size), item.size)
        if isinstance(item, slice):
            return self._span(item, axis)
        if isinstance(item, bool) or not isinstance(item, int | np.integer):
            point = _Point(self._integers(item))
            return point if point.is_array else _Point(self._clamped(point.start, axis, 1))
        extent, item = self._extent(axis), int(item)
        if not isinstance(extent, int):
            return _Point(self._confirmed(item, axis))
        if not -extent <= item < extent:
            raise ShapeError(f"index {item} is outside axis {axis} of {self.target.type}")
        return _Point(item if item >= 0 else extent + item)

    def _confirmed(self, item: int, axis: int) -> Value:
        """A position on an open axis, by way of a slice that fails if there is no such position."""
        positions = self.builder.iota([self._extent(axis)])
        if item < 0:
            positions, item = self.builder.op("reverse", positions, dimensions=[0]), -1 - item
        return self.builder.op("slice", positions, slice=[(item, item + 1, 1)]).reshape(())

    def _extent(self, axis: int) -> Any:
        dim = self.target.array.dims[axis]  # type: ignore[index]
        return dim if isinstance(dim, int) else self.target.size(axis)

    def _integers(self, item: Any) -> Value:
        value = self.builder.value(item)
        if not value.array.element.is_integer:
            raise ShapeError(f"an index must be of integers, not {value.type}")
        if value.array.element is U64:
            value = self.builder.minimum(value, np.iinfo(np.int64).max)
        return value if value.array.element in (S32, S64) else value.astype(S64)

    def _clamped(self, start: Value, axis: int, size: int) -> Value:
        """Scatter drops what a slice would clamp, and a scalar index must mean one thing."""
        extent = self._extent(axis)
        if isinstance(extent, int) and size > extent:
            raise ShapeError(f"axis {axis} of {self.target.type} has fewer than {size} elements")
        if isinstance(extent, int):
            return self.builder.clip(start, 0, min(extent - size, np.iinfo(start.dtype).max))
        return self.builder.clip(start, 0, (extent - size).astype(start.dtype))

    def _span(self, item: slice, axis: int) -> Span:
        try:
            bounds = (item.start, item.stop, item.step)
            start, stop, step = (None if each is None else as_integer(each) for each in bounds)
        except TypeError:
            message = "a slice's bounds must be Python integers; use span(start, size) for a value"
            raise ShapeError(message) from None
        if step == 0:
            raise ShapeError("a slice's step cannot be 0")
        extent, step = self._extent(axis), step or 1
        if isinstance(extent, int):
            chosen = range(extent)[start:stop:step]
            if not chosen:
                return Span(0, 0, is_whole=extent == 0)
            return Span(chosen[0], len(chosen), step, chosen == range(extent))
        if not start and stop is None and step == 1:
            return Span(0, extent, is_whole=True)
        low, high = (0, extent) if step > 0 else (-1, extent - 1)

        def bound(given: int | None, default: Any) -> Any:
            if given is None:
                return default
            return self.builder.clip(given if given >= 0 else extent + given, low, high)

        first, end = bound(start, low if step > 0 else high), bound(stop, high if step > 0 else low)
        return Span(first, self.builder.maximum(-((first - end) // step), 0), step)

    def _arranged(self, spans: Sequence[Any], arrays: Sequence[Any]) -> list[Any]:
        return [*spans[: self.array_axis], *arrays, *spans[self.array_axis :]]

    @property
    def sizes(self) -> list[Size]:
        spans = [1 if span is None else span.size for span in self.layout]
        return self._arranged(spans, self.array_sizes)

    def _starts(self) -> list[Value]:
        return [self.builder.value(part.start, S32) for part in self.parts]

    def read(self) -> Value:
        builder, source = self.builder, self.target
        block = tuple(part.size for part in self.parts)
        is_static = all(isinstance(part.start, int) for part in self.parts)
        if self.is_ref and self.is_dense and not self.is_whole:
            type_ = ArrayType(source.array.element, block)
            return builder.op("read-ref", source, *self._starts(), type=type_).reshape(self.sizes)
        result = source.read() if self.is_ref else source
        if self.is_whole:
            return result if None not in self.layout else result.reshape(self.sizes)
        if self.is_block and is_static:
            result = self._slice(result)
        elif self.is_dense:
            result = builder.op("dynamic-slice", result, *self._starts(), dynamic_slice_sizes=block)
        elif 0 in (result.array.dims or ()) or any(is_number(size, 0) for size in self.sizes):
            return builder.full(self.sizes, np.zeros((), result.dtype))
        else:
            return self._gather(result)
        return result.reshape(self.sizes)

    def _slice(self, source: Value) -> Value:
        ranges = []
        for part in self.parts:
            last = part.start + (part.size - 1) * part.step
            bounds = (min(part.start, last), max(part.start, last) + 1) if part.size else (0, 0)
            ranges.append((*bounds, abs(part.step)))
        result = self.builder.op("slice", source, slice=ranges)
        backwards = [axis for axis, part in enumerate(self.parts) if part.step < 0]
        return self.builder.op("reverse", result, dimensions=backwards) if backwards else result

    def _coordinates(self) -> tuple[Value, list[int], list[int]]:
        """The index vectors, the axes that they address, and the result's axes that are windows."""
        builder = self.builder
        roles = self._arranged(self.layout, [None] * len(self.array_sizes))
        windows = [axis for axis, role in enumerate(roles) if _is_window(role)]
        batch_roles = [role for role in roles if not _is_window(role)]
        batch = [size for axis, size in enumerate(self.sizes) if axis not in windows]
        trailing = sum(not _is_window(span) for span in self.layout[self.array_axis :])
        addressed = [axis for axis, part in enumerate(self.parts) if not _is_window(part)]
        starts = self._starts()
        element = S64 if any(start.array.element is S64 for start in starts) else S32
        columns = []
        for axis in addressed:
            part, column = self.parts[axis], starts[axis].astype(element)
            if isinstance(part, Span):
                column += builder.iota(batch, element, batch_roles.index(part)) * part.step
            elif part.is_array:
                column = column.reshape(shaping.sizes_of(column) + [1] * trailing)
            columns.append(shaping.broadcast_to(column, batch).reshape([*batch, 1]))
        return builder.concatenate(columns, -1), addressed, windows

    def _gather(self, source: Value) -> Value:
        indices, addressed, windows = self._coordinates()
        return self.builder.op(
            "gather",
            source,
            indices,
            offset_dims=windows,
            collapsed_slice_dims=addressed,
            start_index_map=addressed,
            index_vector_dim=indices.ndim - 1,
            slice_sizes=[part.size if _is_window(part) else 1 for part in self.parts],
        )

    def _update(self, update: Any) -> Value:
        return shaping.broadcast_to(self.builder.value(update, self.target.dtype), self.sizes)

    def _block(self, update: Value) -> Value:
        return update.reshape([part.size for part in self.parts])

    def write(self, update: Any) -> None:
        if self.is_dense and not self.is_whole:
            block = self._block(self._update(update))
            self.builder.op("write-ref", self.target, block, *self._starts())
        elif self.is_whole:
            self.target.write(self._block(self._update(update)))
        else:
            self.target.write(self._scatter(self.target.read(), self._update(update), None))

    def _updated(self, update: Any, opcode: str | None) -> Value:
        if self.is_ref:
            raise ShapeError("`at` makes a new array; to change a reference, assign to r[index]")
        update = self._update(update)
        if not (self.is_dense or self.is_whole):
            return self._scatter(self.target, update, opcode)
        block = self._block(self.builder.op(opcode, self.read(), update) if opcode else update)
        return self.builder.op("dynamic-update-slice", self.target, block, *self._starts())

    def _scatter(self, operand: Value, update: Value, opcode: str | None) -> Value:
        indices, addressed, windows = self._coordinates()

        def combine(old: Value, new: Value) -> Value:
            return self.builder.op(opcode, old, new) if opcode else new

        scalar = ArrayType(operand.array.element)
        return self.builder.op(
            "scatter",
            operand,
            indices,
            update,
            update_window_dims=windows,
            inserted_window_dims=addressed,
            scatter_dims_to_operand_dims=addressed,
            index_vector_dim=indices.ndim - 1,
            to_apply=self.builder.computation(combine, scalar, scalar),
        )

    def set(self, update: Any) -> Value:
        return self._updated(update, None)

    def add(self, update: Any) -> Value:
        return self._updated(update, "add")

    def multiply(self, update: Any) -> Value:
        return self._updated(update, "multiply")

    def min(self, update: Any) -> Value:
        return self._updated(update, "minimum")

    def max(self, update: Any) -> Value:
        return self._updated(update, "maximum")


def _is_window(part: Span | _Point | None) -> bool:
    """Whether gather and scatter can take the axis whole, with no index for each element."""
    return isinstance(part, Span) and part.is_whole and isinstance(part.size, int)


class At:
    """What `value.at` is: indexing it selects the elements to update."""

    def __init__(self, target: Value) -> None:
        self._target = target

    def __getitem__(self, index: Any) -> Selection:
        return Selection(self._target, index)
