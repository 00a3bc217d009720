"""Cholesky, LU and triangular solves: unrolled, as a loop routine or in the library, by size.

The functions that take no graph work on [batch, rows, columns] arrays that are not empty.
"""

from __future__ import annotations

import math
from typing import Any

from slicewise.hlo.types import BF16, F16, F32, S32, ArrayType
from slicewise.passes.expand import library, unrolled
from slicewise.passes.expand.arrays import Array, Expansion, Results, where
from slicewise.passes.expand.library import Read, Updated, Written
from slicewise.passes.tuning import tuning

# The longest side of a matrix that becomes plain ops: in registers, and in a large batch. Past
# the second, vectorizing the batch costs far more to compile than a loop routine, and gains little.
UNROLLED_CHOLESKY, UNROLLED_LU, UNROLLED_SOLVE = (8, 3), (4, 4), (8, 4)


def as_batch(array: Array, rank: int = 2) -> Array:
    """With exactly one axis before the last `rank`."""
    split = array.rank - rank
    return array.reshape(math.prod(array.shape[:split]), *array.shape[split:])


def _widened(array: Array) -> Array:
    return as_batch(array.convert(F32) if array.element in (F16, BF16) else array)


def cholesky(graph: Expansion, operand: Array) -> Results:
    """Zero in the other triangle, or NaN throughout if the matrix is not positive definite."""
    lower = graph.attrs["lower"]
    factor, info = potrf(_widened(operand), lower)
    row, column = (graph.iota(factor.shape, axis, S32) for axis in (1, 2))
    factor = where(row >= column if lower else row <= column, factor, 0)
    # A NaN pivot is no failure to `info`, but it reaches the last one.
    definite = info.equals(0) & (factor[:, -1, -1].real > 0)
    factor = where(definite.broadcast(factor.shape, [0]), factor, math.nan)
    return factor.convert(operand.element).reshape(*operand.shape)


def triangular_solve(graph: Expansion, matrix: Array, right: Array) -> Results:
    attrs = graph.attrs
    form = {"TRANSPOSE": "T", "ADJOINT": "C"}.get(attrs["transpose_a"], "N")
    options = attrs["left_side"], attrs["lower"], form, attrs["unit_diagonal"]
    solution = trsm(_widened(matrix), _widened(right), *options)
    return solution.convert(right.element).reshape(*right.shape)


def _unrolls(limits: tuple[int, int], matrix: Array, *others: Array) -> bool:
    batch, *sides = matrix.shape
    if all(each.type.size <= tuning().unrolled_matrix_elements for each in (matrix, *others)):
        return max(sides) <= limits[0]
    return batch >= tuning().vector_batch and max(sides) <= limits[1]


def _loops(limit: int, matrix: Array) -> bool:
    """The loop routines hold a row in a vector, which complex numbers do not have."""
    return max(matrix.shape[1:]) <= limit and matrix.element.kind == "float"


def _is_blocked(matrix: Array) -> bool:
    """Whether threads share each matrix, as there are too few for each thread to have its own."""
    batch, size, _ = matrix.shape
    return size >= tuning().blocked_side and batch < tuning().threaded_library_batch


def _block(count: int) -> int:
    """About an eighth, in whole vectors."""
    return min(max(count // 8 // 32 * 32, tuning().least_block), tuning().most_block)


def potrf(matrix: Array, lower: bool) -> list[Array]:
    batch, size, _ = matrix.shape
    if _unrolls(UNROLLED_CHOLESKY, matrix):
        factor, info = unrolled.cholesky(matrix.transpose((1, 2, 0) if lower else (2, 1, 0)))
        return [factor.transpose((2, 0, 1) if lower else (2, 1, 0)), info]
    if _loops(tuning().looped_factorization, matrix):
        upper = matrix.transposed if lower else matrix
        types = [upper.type, ArrayType(S32, (batch,))]
        factor, info = matrix.graph.routine("cholesky", [upper], types, in_place=[(0, 0)])
        return [factor.transposed if lower else factor, info]
    if _is_blocked(matrix):
        given, types = (
            matrix if lower else matrix.transposed,
            [matrix.type, ArrayType(S32, (batch,))],
        )
        factor, info = matrix.graph.routine(
            "blocked-cholesky", [given], types, in_place=[(0, 0)], library=True, side=_block(size)
        )
        return [factor if lower else factor.transposed, info]
    triangle = "L" if lower else "U"
    stored = Updated(matrix.transposed)
    factor, info = library.call("potrf", triangle, size, stored, size, Written(S32))
    return [factor.transposed, info]


def getrf(matrix: Array) -> list[Array]:
    batch, height, width = matrix.shape
    steps = min(height, width)
    if _unrolls(UNROLLED_LU, matrix):
        factors, pivots, info = unrolled.lu(matrix.move_axis(0, -1))
        return [factors.move_axis(-1, 0), pivots.transposed, info]
    if _loops(tuning().looped_factorization, matrix):
        types = [matrix.type, ArrayType(S32, (batch, steps)), ArrayType(S32, (batch,))]
        return matrix.graph.routine("lu", [matrix], types, in_place=[(0, 0)])
    factors, pivots, info = library.call(
        "getrf",
        height,
        width,
        Updated(matrix.transposed),
        height,
        Written(S32, steps),
        Written(S32),
    )
    return [factors.transposed, pivots, info]


def trsm(matrix: Array, right: Array, left: bool, lower: bool, form: str, unit: bool) -> Array:
    """Solve `op(matrix) @ x = right` or `x @ op(matrix) = right`. `form` is op's letter in BLAS."""
    unrolls = _unrolls(UNROLLED_SOLVE, matrix, right)
    if not unrolls and not _loops(tuning().looped_solve, matrix):
        # Read in column-major order, every array is its transpose: the side and the triangle flip.
        letters = "R" if left else "L", "U" if lower else "L", form, "U" if unit else "N"
        _, height, width = right.shape
        sides = width if left else height
        if _is_blocked(matrix) and sides >= 2 * tuning().least_block:
            pieces = min(sides, 2 * -(-sides // (2 * tuning().most_block)))
            options: dict[str, Any] = {"left": left, "letters": letters, "pieces": pieces}
            return matrix.graph.routine(
                "blocked-solve",
                [matrix, right],
                [right.type],
                in_place=[(1, 0)],
                library=True,
                **options,
            )[0]
        arrays = Read(matrix), matrix.shape[1], Updated(right), width
        return library.call("trsm", *letters, width, height, 1.0, *arrays)[0]

    # A solve on the right is the transpose of one on the left.
    transposed = (form != "N") == left
    lower = lower != transposed
    matrix = matrix.conjugate() if form == "C" else matrix
    right = right if left else right.transposed
    if unrolls:
        matrix = matrix.transpose((2, 1, 0) if transposed else (1, 2, 0))
        solution = unrolled.solve(matrix, right.move_axis(0, -1), lower, unit).move_axis(-1, 0)
    else:
        (solution,) = matrix.graph.routine(
            "triangular-solve",
            [matrix, right],
            [right.type],
            lower=lower,
            transposed=transposed,
            unit=unit,
        )
    return solution if left else solution.transposed
