"""jaxlib's custom calls on sparse matrices, as loops that are written with the builder."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from slicewise.hlo.builder import Builder
from slicewise.hlo.types import C64, C128, F32, F64, S32, S64, ArrayType
from slicewise.passes.expand.arrays import Array, Expansion, Results
from slicewise.passes.expand.factorizations import as_batch
from slicewise.passes.expand.lapack import expect, require


def _call(function: Callable[..., Any], *operands: Array) -> Array:
    """`function(builder, *values)`, applied to the operands."""
    graph, b = operands[0].graph, Builder(function.__name__)
    values = [b.parameter(f"operand{at}", str(each.type)) for at, each in enumerate(operands)]
    return graph.add("call", operands, to_apply=b.build(function(b, *values)).entry)


def _require_arrays(graph: Expansion, operands: tuple[Array, ...], count: int) -> None:
    types = [graph.original.type, *(each.instruction.type for each in operands)]
    fits = len(operands) == count and all(isinstance(t, ArrayType) and t.rank for t in types)
    require(graph, fits, f"{count} operands and a result that are arrays of rank 1 or more")


def csr_product(graph: Expansion, *operands: Array) -> Results:
    """A matrix in compressed rows, times a vector or a matrix."""
    _require_arrays(graph, operands, 4)
    entries, starts, columns, dense = operands
    element, index = dense.element, starts.element
    require(graph, index in (S32, S64) and dense.rank <= 2, "s32 or s64 indices and a matrix")
    require(graph, element in (S32, S64, F32, F64, C64, C128), "elements of 32 bits or more")
    count, rows = entries.shape[0], graph.original.shape[0]
    stored = ArrayType(element, (count,)), ArrayType(index, (rows + 1,)), ArrayType(index, (count,))
    result = ArrayType(element, (rows, *dense.shape[1:]))
    expect(graph, [*stored, dense.type], [result])
    if not (count and result.size and dense.type.size):
        return graph.zeros(result)
    return _call(_sum_each_row, entries, starts, columns, dense)


def _sum_each_row(b: Builder, entries: Any, starts: Any, columns: Any, dense: Any) -> Any:
    rows = starts.shape[0] - 1

    def add_entry(at: Any, total: Any) -> Any:
        return total + entries[at] * dense[columns[at]]

    def fill_row(row: Any, product: Any) -> Any:
        begin, end = (b.clip(starts[at], 0, entries.shape[0]) for at in (row, row + 1))
        zero = b.zeros(dense.shape[1:], dense.dtype)
        return product.at[row].set(b.for_loop(begin, end, add_entry, zero))

    return b.for_loop(0, rows, fill_row, b.zeros((rows, *dense.shape[1:]), dense.dtype))


def perturbed_tridiagonal_solve(graph: Expansion, *operands: Array) -> Results:
    """A solve that stays finite for a singular matrix, which inverse iteration needs."""
    _require_arrays(graph, operands, 4)
    *diagonals, right = operands
    is_inexact = right.element in (F32, F64, C64, C128)
    require(graph, is_inexact and right.rank >= 2, "a matrix of f32, f64, c64 or c128 on the right")
    expect(graph, [*[ArrayType(right.element, right.shape[:-1])] * 3, right.type], [right.type])
    if not right.type.size:
        return right
    batched = [as_batch(each, 1) for each in diagonals]
    return _call(_solve_each, *batched, as_batch(right, 2)).reshape(*right.shape)


def _solve_each(b: Builder, below: Any, diagonal: Any, above: Any, right: Any) -> Any:
    rows = b.concatenate([x[..., None] for x in (below, diagonal, above.at[:, -1].set(0))], axis=2)

    def solve(at: Any, solutions: Any) -> Any:
        return solutions.at[at].set(_substitute(b, *_eliminate(b, rows[at], solutions[at])))

    return b.for_loop(0, right.shape[0], solve, right)


def _eliminate(b: Builder, rows: Any, right: Any) -> tuple[Any, Any]:
    """Each row of the upper factor from its diagonal on, and the right side that goes with it.

    Of two rows, the pivot is in the one whose first entry is the larger share of the row.
    """

    def shifted(row: Any) -> Any:
        return b.concatenate([row[1:], b.zeros(1, row.dtype)])

    def step(at: Any, state: Any) -> Any:
        upper, right, scale = state
        this, following = (upper[at], right[at]), (upper[at + 1], right[at + 1])
        next_scale = abs(following[0]).sum()
        share = b.where(this[0][0] == 0, 0, abs(this[0][0]) / scale)
        swaps = abs(following[0][0]) / next_scale > share
        pivot = [b.where(swaps, y, x) for x, y in zip(this, following, strict=True)]
        other = [b.where(swaps, x, y) for x, y in zip(this, following, strict=True)]
        factor = b.where(other[0][0] == 0, 0, other[0][0] / pivot[0][0])
        rest = shifted(other[0] - factor * pivot[0])
        upper = upper.at[at].set(pivot[0]).at[at + 1].set(rest)
        right = right.at[at].set(pivot[1]).at[at + 1].set(other[1] - factor * pivot[1])
        return upper, right, b.where(swaps, abs(rest).sum(), next_scale)

    first = shifted(rows[0])
    start = rows.at[0].set(first), right, abs(first).sum()
    return b.for_loop(0, rows.shape[0] - 1, step, start)[:2]


def _substitute(b: Builder, upper: Any, right: Any) -> Any:
    """A pivot by which dividing would overflow is pushed away from zero, twice as far each time."""
    limits, (size, width) = np.finfo(upper.dtype), right.shape
    least_push = b.maximum(abs(upper).max() * float(limits.eps), float(limits.tiny))

    def step(done: Any, state: Any) -> Any:
        solution, nearer, further = state
        at = size - 1 - done
        row = upper[at]
        rest = solution[at] - row[1] * nearer - row[2] * further
        least_pivot = abs(rest).max() * float(limits.tiny)

        def is_too_small(state: Any) -> Any:
            return (abs(state[0]) < b.minimum(least_pivot, 1)) | (state[0] == 0)

        is_negative = b.elementwise("real", row[0]) < 0
        push = b.where(is_negative, -least_push, least_push).astype(upper.dtype)
        pivot, _ = b.while_loop(is_too_small, lambda s: (s[0] + s[1], 2 * s[1]), (row[0], push))
        found = rest / pivot
        return solution.at[at].set(found), found, nearer

    zero = b.zeros(width, right.dtype)
    return b.for_loop(0, size, step, (right, zero, zero))[0]
