"""References at run time, and the ops on references and lists."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from slicewise.hlo.errors import ArgumentError, UnsupportedError
from slicewise.hlo.interpreter.movement import clamped_block
from slicewise.hlo.interpreter.step import Array, Rule, Step


@dataclass(frozen=True, eq=False)
class Reference:
    """A run of a cell's elements, in row-major order. The cell may be a strided array."""

    cell: Array
    offset: int
    shape: tuple[int, ...]

    @classmethod
    def to(cls, cell: Array) -> Reference:
        return cls(cell, 0, cell.shape)

    @property
    def run(self) -> slice:
        return slice(self.offset, self.offset + math.prod(self.shape))

    def as_view(self) -> Array | None:
        """The named elements themselves, unless the cell's strides rule that out."""
        if self.shape == self.cell.shape:
            return self.cell
        if self.cell.flags.c_contiguous or self.cell.ndim == 1:
            return self.cell.reshape(-1)[self.run].reshape(self.shape)
        return None

    def read(self, block: Any = ...) -> Array:
        view = self.as_view()
        return (self.cell.flat[self.run].reshape(self.shape) if view is None else view)[
            block
        ].copy()

    def write(self, value: Array, block: Any = ...) -> None:
        view = self.as_view()
        if view is not None:
            view[block] = value
        else:
            contents = self.read()
            contents[block] = value
            self.cell.flat[self.run] = contents.ravel()

    def overlaps(self, other: Reference) -> bool:
        """Whether the two name a byte in common."""
        mine, theirs = self.as_view(), other.as_view()
        if mine is not None and theirs is not None:
            return np.shares_memory(mine, theirs)
        return bool(np.isin(self._addresses(), other._addresses()).any())

    def _addresses(self) -> Array:
        coordinates = np.indices(self.cell.shape).reshape(self.cell.ndim, self.cell.size)
        offsets = np.array(self.cell.strides, np.int64) @ coordinates[:, self.run]
        return self.cell.ctypes.data + offsets[:, np.newaxis] + np.arange(self.cell.itemsize)


def _new_ref(step: Step, x: Array) -> Reference:
    return Reference.to(x.copy())


def _read_ref(step: Step, reference: Reference, *starts: Array) -> Array:
    if not starts:
        return reference.read()
    return reference.read(clamped_block(reference.shape, starts, step.result_shape()))


def _write_ref(step: Step, reference: Reference, x: Array, *starts: Array) -> tuple[()]:
    if not starts and x.shape != reference.shape:
        raise ValueError("the value and the reference differ in shape")
    reference.write(x, clamped_block(reference.shape, starts, x.shape) if starts else ...)
    return ()


def _view_ref(step: Step, reference: Reference) -> Reference:
    if step.instruction.attrs.get("casts"):
        raise UnsupportedError("the interpreter cannot run a view-ref that casts")
    view = Reference(reference.cell, reference.offset + step["offset"], step.result_shape())
    if view.run.stop > reference.run.stop:
        raise ValueError("the view reaches past the end of its reference")
    return view


def _new_list(step: Step, *items: Any) -> list[Any]:
    return list(items)


def _list_append(step: Step, items: list[Any], item: Any) -> tuple[()]:
    items.append(item)
    return ()


def _list_get(step: Step, items: list[Any], index: Array) -> Any:
    if not 0 <= int(index) < len(items):
        name = step.instruction.name
        raise ArgumentError(f"{name}: index {index} is outside a list of length {len(items)}")
    return items[int(index)]


RULES: dict[str, Rule] = {
    "list-append": _list_append,
    "list-get": _list_get,
    "new-list": _new_list,
    "new-ref": _new_ref,
    "read-ref": _read_ref,
    "view-ref": _view_ref,
    "write-ref": _write_ref,
}
