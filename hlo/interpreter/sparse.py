"""jaxlib's custom calls on sparse matrices, one row at a time."""

from __future__ import annotations

import numpy as np

from slicewise.hlo.interpreter.step import Array, Step


def csr_product(step: Step, entries: Array, starts: Array, columns: Array, dense: Array) -> Array:
    """Indices that are out of range are clamped."""
    product = np.zeros((len(starts) - 1, *dense.shape[1:]), dense.dtype)
    bounds = starts.clip(0, len(entries))
    for row in range(len(product) if dense.size else 0):
        stored = slice(bounds[row], bounds[row + 1])
        product[row] = entries[stored] @ dense.take(columns[stored], axis=0, mode="clip")
    return product


def perturbed_tridiagonal_solve(
    step: Step, below: Array, diagonal: Array, above: Array, right: Array
) -> Array:
    solutions = right.copy()
    for at in np.ndindex(right.shape[:-2]) if right.size else ():
        matrix = np.diag(below[at][1:], -1) + np.diag(diagonal[at]) + np.diag(above[at][:-1], 1)
        _eliminate(matrix, solutions[at])
        _substitute(matrix, solutions[at])
    return solutions


def _eliminate(matrix: Array, right: Array) -> None:
    scales = abs(matrix).sum(axis=1)
    for k in range(len(matrix) - 1):
        if matrix[k + 1, k] == 0:
            continue
        share = abs(matrix[k, k]) / scales[k] if matrix[k, k] else 0
        swaps = abs(matrix[k + 1, k]) / scales[k + 1] > share
        if swaps:
            matrix[[k, k + 1]], right[[k, k + 1]] = matrix[[k + 1, k]], right[[k + 1, k]]
        factor = matrix[k + 1, k] / matrix[k, k]
        matrix[k + 1] -= factor * matrix[k]
        matrix[k + 1, k] = 0
        right[k + 1] -= factor * right[k]
        if swaps:
            scales[k + 1] = abs(matrix[k + 1]).sum()


def _substitute(upper: Array, right: Array) -> None:
    limits = np.finfo(upper.dtype)
    least_push = max(abs(upper).max() * limits.eps, limits.tiny)
    for k in reversed(range(len(upper))):
        rest = right[k] - upper[k, k + 1 : k + 3] @ right[k + 1 : k + 3]
        pivot = upper[k, k]
        push = -least_push if pivot.real < 0 else least_push
        while pivot == 0 or abs(pivot) < min(abs(rest).max() * limits.tiny, 1):
            pivot, push = pivot + push, 2 * push
        right[k] = rest / pivot
