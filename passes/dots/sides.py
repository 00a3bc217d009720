"""An operand of a dot: the roles of its axes, and how they lie in memory."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from slicewise.hlo.ir import Instruction
from slicewise.passes.costs import VIEWS
from slicewise.passes.graph import Graph

UNEVEN = 1 << 62  # As a stride: the steps along the axis differ.


@dataclass(frozen=True)
class Side:
    value: Instruction
    batch: tuple[int, ...]
    summed: tuple[int, ...]
    reuse: int  # How many products each element is part of.

    @property
    def free(self) -> tuple[int, ...]:
        others = {*self.batch, *self.summed}
        return tuple(axis for axis in range(len(self.value.shape)) if axis not in others)

    def size(self, axes: Sequence[int]) -> int:
        return math.prod(self.value.shape[axis] for axis in axes)

    @cached_property
    def views(self) -> list[Instruction]:
        """From the operand back to the array that holds its elements."""
        found = [self.value]
        while found[-1].opcode in VIEWS:
            found.append(found[-1].operands[0])
        return found

    @property
    def stored_size(self) -> int:
        return min(each.array.size for each in self.views)

    @property
    def repeats(self) -> bool:
        """Whether it is a view with more elements than are stored, as windows are."""
        return self.value.array.size > self.stored_size

    @cached_property
    def strides(self) -> Sequence[int]:
        strides: Sequence[int] = self.views[-1].array.strides
        for view in reversed(self.views[:-1]):
            strides = _strides_of(view, strides)
        return strides

    @property
    def inner(self) -> int | None:
        """The longest axis along which its elements lie side by side."""
        shape = self.value.shape
        found = (axis for axis, each in enumerate(self.strides) if each == 1 and shape[axis] > 1)
        return max(found, key=shape.__getitem__, default=None)

    def moved(self, value: Instruction, order: Sequence[int]) -> Side:
        """As another array, whose axes are its own in this order."""
        batch, summed = (tuple(map(order.index, axes)) for axes in (self.batch, self.summed))
        return Side(value, batch, summed, self.reuse)


def sides_of(dot: Instruction) -> list[Side]:
    found = []
    for name, value, other in zip(("lhs", "rhs"), dot.operands, dot.operands[::-1], strict=True):
        batch, summed = dot.attrs[f"{name}_batch_dims"], dot.attrs[f"{name}_contracting_dims"]
        paired = math.prod(value.shape[axis] for axis in (*batch, *summed))
        found.append(Side(value, batch, summed, other.array.size // paired))
    return found


def dot_of(graph: Graph, old: Instruction, sides: Sequence[Side], **more: Any) -> Instruction:
    attrs = old.attrs | more
    for name, side in zip(("lhs", "rhs"), sides, strict=True):
        attrs |= {f"{name}_batch_dims": side.batch, f"{name}_contracting_dims": side.summed}
    return graph.add("dot", [side.value for side in sides], old.type, attrs)


def _strides_of(view: Instruction, source: Sequence[int]) -> Sequence[int]:
    attrs = view.attrs
    if view.opcode == "transpose":
        return [source[axis] for axis in attrs["dimensions"]]
    if view.opcode == "slice":
        return [stride * step for stride, (*_, step) in zip(source, attrs["slice"], strict=True)]
    if view.opcode == "reverse":
        return [UNEVEN if a in attrs["dimensions"] else each for a, each in enumerate(source)]
    if view.opcode == "broadcast":
        given = dict(zip(attrs["dimensions"], source, strict=True))
        return [given.get(axis, 0) for axis in range(len(view.shape))]
    if view.opcode == "windows":
        pairs = list(zip(source, attrs["window"], strict=True))
        return [s * each.stride for s, each in pairs] + [s * w.window_dilation for s, w in pairs]
    before = view.operands[0].array
    axes = [each for each in zip(before.strides, before.shape, source, strict=True) if each[1] > 1]

    def reshaped(step: int, size: int) -> int:
        spanned = {(s, at) for at, n, s in axes if at < step * size and step < at * n}
        strides = {stride * step / at for stride, at in spanned}
        return int(strides.pop()) if len(strides) == 1 else UNEVEN

    return list(map(reshaped, view.array.strides, view.shape))
