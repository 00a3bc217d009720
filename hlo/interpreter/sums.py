"""Sums of floats. All are taken in pairs, so that their error grows with the length's logarithm."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from slicewise.hlo.interpreter.movement import pad
from slicewise.hlo.interpreter.step import Array
from slicewise.hlo.ir import WindowDim

_BLOCK = 16  # How many products NumPy may sum in an order of its own.
_BLOCK_RESULTS = 1 << 20  # How many partial sums to hold at once.


def _nothing(like: Array) -> complex:
    """The sum of no terms. Adding +0.0 instead would lose the sign of -0.0."""
    return complex(-0.0, -0.0) if like.dtype.kind == "c" else -0.0


def sum_of_rows(rows: Array) -> Array:
    """The sum along the first axis."""
    if len(rows) == 0:
        return np.full(rows.shape[1:], _nothing(rows), rows.dtype)
    while len(rows) > 1:
        half = len(rows) // 2
        rows = np.concatenate([rows[:half] + rows[half : 2 * half], rows[2 * half :]])
    return rows[0, ...]


def sum_of_terms(term: Callable[[int], Array], start: int, stop: int) -> Array:
    """The sum of `term(k)` over a range that is not empty."""
    if stop - start == 1:
        return term(start)
    middle = (start + stop) // 2
    return sum_of_terms(term, start, middle) + sum_of_terms(term, middle, stop)


def matrix_product(left: Array, right: Array) -> Array:
    """`left @ right`, where `right` has the same batch axes as `left`, or none."""
    length = left.shape[-1]
    if left.dtype.kind not in "fc":
        return left @ right
    if length <= _BLOCK:
        return left @ right + 0.0  # A sum of products starts from +0.0.
    blocks = length // _BLOCK
    if length % _BLOCK or left.size // length * right.shape[-1] * blocks > _BLOCK_RESULTS:
        cut = (blocks if length % _BLOCK else blocks // 2) * _BLOCK
        head = matrix_product(left[..., :cut], right[..., :cut, :])
        return head + matrix_product(left[..., cut:], right[..., cut:, :])
    left = np.moveaxis(left.reshape(*left.shape[:-1], blocks, _BLOCK), -2, -3)
    right = right.reshape(*right.shape[:-2], blocks, _BLOCK, right.shape[-1])
    return sum_of_rows(np.moveaxis(matrix_product(left, right), -3, 0))


def window_sums(x: Array, window: tuple[WindowDim, ...]) -> Array:
    """The sum of each window, taken along one axis after another."""
    x = pad(x, _nothing(x), [(dim.low, dim.high, dim.base_dilation - 1) for dim in window])
    for axis, dim in enumerate(window):
        x = np.moveaxis(_sliding_sums(np.moveaxis(x, axis, 0), dim), 0, axis)
    return x


def _sliding_sums(rows: Array, dim: WindowDim) -> Array:
    """A window is cut into runs, one for each bit of its size. Two equal runs make a longer one."""
    spacing = dim.window_dilation
    positions = max(len(rows) - (dim.size - 1) * spacing, 0)
    totals = np.full_like(rows[:positions], _nothing(rows))
    runs, covered = rows, 0
    for bit in range(dim.size.bit_length() if positions else 0):
        reach = spacing << bit
        if dim.size >> bit & 1:
            totals = totals + runs[covered : covered + positions]
            covered += reach
        runs = runs[:-reach] + runs[reach:]
    return totals[:: dim.stride]
