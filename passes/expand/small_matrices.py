"""LAPACK's decompositions for a batch of small real matrices, with one in each lane of a vector.

These take and give [batch, rows, columns] arrays. The routines work on [blocks, rows, columns,
members], so that each entry of a block's members is one vector.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from slicewise.hlo.types import S32, ArrayType
from slicewise.passes.expand.arrays import Array, where
from slicewise.passes.expand.library import NOT_FINITE
from slicewise.passes.tuning import tuning

MEMBERS = 16  # Of a block: as many as the widest vector has lanes.
_SWEEP_WORK = 100  # For each entry and column, in all the sweeps of Jacobi's method.
_REFLECTION_WORK = 8


def suits(matrix: Array, result_elements: int = 0) -> bool:
    batch, height, width = matrix.shape
    return (
        matrix.element.kind == "float"
        and batch >= tuning().vector_batch
        and min(height, width) <= tuning().lane_matrix_side
        and max(height * width, result_elements) <= tuning().lane_matrix_elements
    )


def eigh(matrix: Array, lower: bool) -> list[Array]:
    """The vectors as columns, the rising values, and `info`."""
    batch, size, _ = matrix.shape
    row, column = (matrix.graph.iota(matrix.shape, axis, S32) for axis in (1, 2))
    symmetric = where(row >= column if lower else row <= column, matrix, matrix.transposed)
    _, values, vectors = _in_place(
        "eigh", _blocks(symmetric), [(1, size), (size, size)], _SWEEP_WORK
    )
    values = _members(values, batch)[:, 0]
    return [_members(vectors, batch), values, _info(values)]


def svd(matrix: Array, has_vectors: bool, is_thin: bool) -> list[Array]:
    """The falling values, then U and V' if they are wanted, and `info`."""
    batch, height, width = matrix.shape
    if height < width:
        values, *vectors, info = svd(matrix.transposed, has_vectors, is_thin)
        return [values, *(each.transposed for each in reversed(vectors)), info]
    shapes = [(1, width), *[(width, width)] * has_vectors]
    columns, values, *vectors = _in_place("svd", _blocks(matrix), shapes, _SWEEP_WORK)
    values = _members(values, batch)[:, 0]
    if not has_vectors:
        return [values, _info(values)]
    # Dividing the columns by their lengths would give no orthogonal U where those are near zero.
    factors, taus = _in_place("qr", columns, [(1, width)], _REFLECTION_WORK)
    left = _reflections(factors, taus, width if is_thin else height)
    diagonal = factors.reshape(factors.shape[0], height * width, MEMBERS)[:, : width**2 : width + 1]
    is_flipped = (diagonal < 0).pad({1: (0, left.shape[2] - width, 0)})
    left = where(is_flipped.repeat(1, height), -left, left)
    return [values, _members(left, batch), _members(vectors[0], batch).transposed, _info(values)]


def geqrf(matrix: Array) -> list[Array]:
    batch, steps = matrix.shape[0], min(matrix.shape[1:])
    factors, taus = _in_place("qr", _blocks(matrix), [(1, steps)], _REFLECTION_WORK)
    return [_members(factors, batch), _members(taus, batch)[:, 0]]


def orgqr(factors: Array, taus: Array) -> Array:
    (batch, _, width), steps = factors.shape, taus.shape[1]
    blocks = _blocks(factors[:, :, :steps]), _blocks(taus.reshape(batch, 1, steps))
    return _members(_reflections(*blocks, width), batch)


def _reflections(factors: Array, taus: Array, width: int) -> Array:
    blocks, height, steps, _ = factors.shape
    product = ArrayType(factors.element, (blocks, height, width, MEMBERS))
    work = _REFLECTION_WORK * height * width * steps
    return factors.graph.routine("reflections", [factors, taus], [product], work=work)[0]


def _in_place(
    name: str, blocks: Array, others: Sequence[tuple[int, int]], work: int
) -> list[Array]:
    """The routine's results: what it leaves of its operand, and matrices of the other shapes."""
    count, *sides, _ = blocks.shape
    types = [blocks.type, *(ArrayType(blocks.element, (count, *each, MEMBERS)) for each in others)]
    work *= math.prod(sides) * min(sides)
    return blocks.graph.routine(name, [blocks], types, in_place=[(0, 0)], work=work)


def _blocks(matrix: Array) -> Array:
    padded = matrix.pad({0: (0, -matrix.shape[0] % MEMBERS, 0)})
    return padded.reshape(padded.shape[0] // MEMBERS, MEMBERS, *matrix.shape[1:]).move_axis(1, -1)


def _members(blocks: Array, batch: int) -> Array:
    count, height, width, _ = blocks.shape
    return blocks.move_axis(-1, 1).reshape(count * MEMBERS, height, width)[:batch]


def _info(values: Array) -> Array:
    first = values[:, 0]
    return where(first.equals(first), values.graph.full(first.shape, 0, S32), NOT_FINITE)
