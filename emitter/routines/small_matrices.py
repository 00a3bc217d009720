"""Eigenvalues, singular values and QR of many small real matrices, one in each lane of a vector.

Arrays are [blocks, rows, columns, members]. Every lane takes the same steps, and one that has no
need of a step takes it with the identity. Matrices are scaled by a power of two first, so that no
square overflows, and none that matters underflows.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from llvmlite import ir

from slicewise.emitter.code import Buffer, Code, Offset, Values
from slicewise.emitter.math.exponential import power_of_two
from slicewise.emitter.math.terms import Term, any_lane, filled, muladd, where
from slicewise.emitter.routines.loops import as_written, below, divided, each_member, row_of
from slicewise.emitter.values import BIT, index, register_type
from slicewise.hlo.ir import Instruction

_MOST_SWEEPS = 60  # Jacobi's method always converges, and seldom takes more than ten.
_VECTORS = 2  # Side by side, to do something while a root or a quotient is awaited.


@dataclass(frozen=True)
class _Matrices:
    """Neighbouring members of one block. An entry is a term with a lane for each."""

    code: Code
    block: Buffer
    shape: tuple[int, ...]
    first: ir.Value
    lanes: int

    @property
    def height(self) -> int:
        return self.shape[0]

    @property
    def width(self) -> int:
        return self.shape[1]

    def _offset(self, row: Offset, column: Offset) -> ir.Value:
        members = self.shape[2]
        return self.code.linear((row, self.width * members), (column, members), self.first)

    def __getitem__(self, at: tuple[Offset, Offset]) -> Term:
        return Term(self.code, self.code.read(self.block, self._offset(*at), self.lanes))

    def __setitem__(self, at: tuple[Offset, Offset], entry: Term) -> None:
        self.code.write(self.block, self._offset(*at), entry.value)

    def number(self, value: float) -> Term:
        return Term(self.code, filled(register_type(self.block.type.element, self.lanes), value))

    def loop(
        self, start: Offset, stop: Offset, body: Callable[..., Any], *state: Term
    ) -> list[Term]:
        """As `Code.loop`, with terms for its state."""
        code = self.code

        def trip(at: ir.Value, *values: ir.Value) -> Values:
            return [each.value for each in body(at, *(Term(code, x) for x in values)) or ()]

        values = code.loop(start, stop, trip, [x.value for x in state], hints=as_written(code))
        return [Term(code, each) for each in values]

    def each_pair(self, body: Callable[..., Any], *state: Term) -> list[Term]:
        """For all columns p < q."""

        def from_column(p: ir.Value, *state: Term) -> list[Term]:
            return self.loop(self.code.linear(p, 1), self.width, lambda *x: body(p, *x), *state)

        return self.loop(0, self.width - 1, from_column, *state)

    def assign(self, entry: Callable[[ir.Value, ir.Value], Term]) -> None:
        def assign_row(i: ir.Value) -> None:
            self.loop(0, self.width, lambda j: self.__setitem__((i, j), entry(i, j)))

        self.loop(0, self.height, assign_row)

    def set_identity(self, zero: Term) -> None:
        code = self.code
        self.assign(lambda i, j: where(Term(code, code.icmp_signed("==", i, j)), zero + 1, zero))

    def mix_columns(self, p: ir.Value, q: ir.Value, mix: Mix) -> None:
        def mix_row(i: ir.Value) -> None:
            self[i, p], self[i, q] = mix(self[i, p], self[i, q])

        self.loop(0, self.height, mix_row)

    def largest(self, column: Offset, start: Offset = 0) -> Term:
        """The largest magnitude from this row down, or a NaN."""
        zero = self.number(0)
        return self.loop(start, self.height, lambda i, x: [_larger(x, self[i, column])], zero)[0]

    def norm(self, column: Offset, start: Offset, scale: Term) -> Term:
        def add(i: ir.Value, total: Term) -> list[Term]:
            entry = self[i, column] * scale
            return [muladd(entry, entry, total)]

        return self.loop(start, self.height, add, self.number(0))[0].sqrt()

    def normalize(self) -> tuple[Term, Term]:
        """Scale to about 1, and return the factor that undoes that, and zero.

        A matrix that is not finite becomes all NaN, and so does that zero.
        """
        zero = self.number(0)
        (largest,) = self.loop(0, self.width, lambda j, x: [_larger(x, self.largest(j))], zero)
        (down, up), zero = _scales(largest), largest * 0
        self.assign(lambda i, j: self[i, j] * (down + zero))
        return up, zero


Mix = Callable[[Term, Term], tuple[Term, Term]]


def _across_lanes(algorithm: Callable[..., None]) -> Callable[..., None]:
    """The routine that gives the algorithm its operands that are only read, then its results."""

    def routine(
        code: Code, op: Instruction, operands: Sequence[Buffer], results: Sequence[Buffer]
    ) -> None:
        blocks, *_, members = results[0].type.shape
        lanes = min(members, _VECTORS * code.target.lanes(results[0].type.element))
        parts = members // lanes

        def run(code: Code, buffers: Sequence[Buffer], _: ir.Value, number: ir.Value) -> None:
            block, part = divided(code, number, parts)
            first = code.linear((part, lanes))
            algorithm(
                *(
                    _Matrices(code, row_of(code, x, block), x.type.shape[1:], first, lanes)
                    for x in buffers
                )
            )

        buffers = [*operands[len(op.attrs["in_place"]) :], *results]
        each_member(code, blocks * parts, op.attrs["options"]["work"] // parts, buffers, run)

    return routine


def _larger(magnitude: Term, other: Term) -> Term:
    """By their bits, in which a NaN is largest."""
    return magnitude.bits().at_least(abs(other).bits()).as_float()


def _scales(magnitude: Term) -> tuple[Term, Term]:
    """A power of two that brings it near 1, and the inverse."""
    format_ = magnitude.format
    exponent = (magnitude.bits() >> format_.mantissa).at_least(1).at_most(2 * format_.bias - 1)
    return power_of_two(2 * format_.bias - exponent), power_of_two(exponent)


def _rotation(first: Term, second: Term, between: Term, needed: Term) -> tuple[Term, Mix]:
    """The tangent of the smaller angle that makes a symmetric 2 by 2 diagonal, and its rotation."""
    half = (second - first) * 0.5
    root = muladd(half, half, between * between).sqrt().with_sign_of(half)
    tangent = where(needed, between / (half + root), 0)
    secant = muladd(tangent, tangent, 1).sqrt()
    sine, of_half = tangent / secant, tangent / (secant + 1)

    def rotate(x: Term, y: Term) -> tuple[Term, Term]:
        """As corrections, which round less than a cosine near 1 does."""
        return muladd(-sine, muladd(of_half, x, y), x), muladd(sine, muladd(-of_half, y, x), y)

    return tangent, rotate


def _sweep(matrices: _Matrices, step: Callable[[ir.Value, ir.Value], ir.Value]) -> None:
    """Take the step on all pairs of columns, until it says of none that it has changed them."""
    code = matrices.code

    def sweep(number: ir.Value, _: ir.Value) -> Values:
        unchanged = Term(code, BIT(0))
        (changed,) = matrices.each_pair(lambda p, q, x: [x | Term(code, step(p, q))], unchanged)
        return code.linear(number, 1), changed.value

    def goes_on(number: ir.Value, changed: ir.Value) -> ir.Value:
        return code.and_(changed, below(code, number, _MOST_SWEEPS))

    code.loop_while(goes_on, sweep, [index(0), BIT(1)])


def _sort(values: _Matrices, others: Sequence[_Matrices], descending: bool) -> None:
    """Put a row of values in order, and the columns of the others with them."""

    def order(p: ir.Value, q: ir.Value) -> None:
        swaps = values[0, p] < values[0, q] if descending else values[0, p] > values[0, q]
        for each in (values, *others):
            each.mix_columns(p, q, lambda x, y: (where(swaps, y, x), where(swaps, x, y)))

    values.each_pair(order)


@_across_lanes
def eigh(matrix: _Matrices, values: _Matrices, vectors: _Matrices) -> None:
    """By Jacobi's rotations from both sides, which use up the symmetric matrix."""
    code, (scale, zero) = matrix.code, matrix.normalize()
    vectors.set_identity(zero)

    def step(p: ir.Value, q: ir.Value) -> ir.Value:
        first, second, between = matrix[p, p], matrix[q, q], matrix[q, p]
        least = zero.format.epsilon**2
        needed = between * between > muladd(abs(first * second), least / 4, least**2)

        def annihilate() -> None:
            tangent, rotate = _rotation(first, second, between, needed)

            def mix_lower_triangle(k: ir.Value) -> None:
                x, y = ((code.larger(k, each), code.smaller(k, each)) for each in (p, q))
                matrix[x], matrix[y] = rotate(matrix[x], matrix[y])

            matrix.loop(0, matrix.height, mix_lower_triangle)
            matrix[p, p] = muladd(-tangent, between, first)
            matrix[q, q] = muladd(tangent, between, second)
            matrix[q, p] = where(needed, 0, between)
            vectors.mix_columns(p, q, rotate)

        code.choose(changes := any_lane(needed).value, annihilate)
        return changes

    _sweep(matrix, step)
    values.assign(lambda _, j: matrix[j, j] * scale)
    _sort(values, [vectors], descending=False)


@_across_lanes
def svd(matrix: _Matrices, values: _Matrices, *vectors: _Matrices) -> None:
    """By rotations from the right, until the columns of the tall matrix are orthogonal.

    Their lengths are then the singular values. The right vectors are optional.
    """
    code, (scale, zero) = matrix.code, matrix.normalize()
    for each in vectors:
        each.set_identity(zero)

    def step(p: ir.Value, q: ir.Value) -> ir.Value:
        def add(i: ir.Value, *sums: Term) -> list[Term]:
            x, y = matrix[i, p], matrix[i, q]
            return list(map(muladd, (x, y, x), (x, y, y), sums))

        first, second, between = matrix.loop(0, matrix.height, add, zero, zero, zero)
        epsilon = zero.format.epsilon
        # A column that is only rounding errors may stay parallel to another as it shrinks.
        matters = first.at_most(second) > epsilon**2.5
        needed = matters & (between * between > first * second * (matrix.height * epsilon**2))

        def orthogonalize() -> None:
            _, rotate = _rotation(first, second, between, needed)
            for each in (matrix, *vectors):
                each.mix_columns(p, q, rotate)

        code.choose(changes := any_lane(needed).value, orthogonalize)
        return changes

    def length(_: ir.Value, column: ir.Value) -> Term:
        down, up = _scales(matrix.largest(column))
        return matrix.norm(column, 0, down) * up * scale

    _sweep(matrix, step)
    values.assign(length)
    _sort(values, [matrix, *vectors] if vectors else [], descending=True)


def _reflect(
    reflectors: _Matrices, j: ir.Value, tau: Term, target: _Matrices, start: Offset
) -> None:
    """Apply I - tau v v' to the columns from `start` on. v is 1, then what is below (j, j)."""
    rows = target.code.linear(j, 1), target.height

    def reflect_column(k: ir.Value) -> None:
        def add(i: ir.Value, total: Term) -> list[Term]:
            return [muladd(reflectors[i, j], target[i, k], total)]

        def update(i: ir.Value) -> None:
            target[i, k] = muladd(-weight, reflectors[i, j], target[i, k])

        weight = where(tau.equals(0), 0, tau * target.loop(*rows, add, target[j, k])[0])
        target[j, k] -= weight
        target.loop(*rows, update)

    target.loop(start, target.width, reflect_column)


@_across_lanes
def qr(matrix: _Matrices, taus: _Matrices) -> None:
    """Householder's reflections in place, with the layout and the signs of LAPACK's `geqrf`."""

    def step(j: ir.Value) -> None:
        following = matrix.code.linear(j, 1)
        top, rest = matrix[j, j], matrix.largest(j, following)
        (down, up), is_done = _scales(_larger(rest, top)), rest.equals(0)
        diagonal = -matrix.norm(j, j, down).with_sign_of(top)
        gap = top * down - diagonal
        factor = where(is_done, 0, 1 / gap)

        def divide(i: ir.Value) -> None:
            matrix[i, j] = matrix[i, j] * down * factor

        matrix.loop(following, matrix.height, divide)
        matrix[j, j] = where(is_done, top, diagonal * up)
        taus[0, j] = tau = where(is_done, 0, -gap / diagonal)
        _reflect(matrix, j, tau, matrix, following)

    matrix.loop(0, taus.width, step)


@_across_lanes
def reflections(reflectors: _Matrices, taus: _Matrices, product: _Matrices) -> None:
    """The first columns of the product of those reflections, as LAPACK's `orgqr`."""

    def step(number: ir.Value) -> None:
        j = product.code.linear(taus.width - 1, (number, -1))
        _reflect(reflectors, j, taus[0, j], product, j)

    product.set_identity(product.number(0))
    product.loop(0, taus.width, step)
