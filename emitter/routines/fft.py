"""Fourier transforms of many lines, a vector of them at a time.

Neighbouring lines are read into a tile of scratch, transformed there, and written out. A last
vector that does not fit overlaps the one before it, and repeats its results.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from llvmlite import ir

from slicewise.emitter.code import Buffer, Code, Values
from slicewise.emitter.math.terms import Term
from slicewise.emitter.routines.butterflies import (
    LARGEST_UNROLLED,
    Complex,
    Tile,
    by_convolution,
    transform,
)
from slicewise.emitter.routines.loops import as_real_numbers, divided, each_member, row_of
from slicewise.emitter.values import index, lanes_of, register_type, width_for
from slicewise.hlo.ir import Instruction
from slicewise.hlo.types import ArrayType
from slicewise.passes.expand.fourier import FINE_TURNS
from slicewise.passes.tuning import tuning


def fft(code: Code, op: Instruction, operands: Sequence[Buffer], results: Sequence[Buffer]) -> None:
    """Between two arrays of rank 3, whose points lie along the option's `axes`, each 1 or 2.

    One of them may be real, with its points along axis 2, and the other is then half a spectrum.
    The other operands are tables: each point's place in the tile, the roots of unity, a chirp and
    its spectrum if the length is not the product of the radices, and the `factors` of `_Lines`.
    """
    options, source = op.attrs["options"], operands[0]
    outer, lines = source.type.shape[0], source.type.shape[3 - options["axes"][0]]
    element, radices = source.type.element.real, options["radices"]
    smooth = math.prod(radices)
    convolves = smooth != options["length"]
    spare = smooth if convolves else max([1, *(x for x in radices if x > LARGEST_UNROLLED)])
    numbers, most = 2 * (smooth + spare), tuning().fft_tile_bytes // element.bytes
    fitting = max(1, most // numbers)
    lanes = _whole_vector(min(lines, code.target.lanes(element), fitting, FINE_TURNS))
    tiles, needed = -(-lines // lanes), lanes * numbers
    # In few sizes, so that all transforms of a function share their stack.
    size = max(needed, min(width_for(math.isqrt(needed) + 1) ** 2, most))

    def run(code: Code, buffers: Sequence[Buffer], _: ir.Value, number: ir.Value) -> None:
        tile = Tile(code, code.scratch("fft", ArrayType(element, (size,))), lanes)
        matrix, position = divided(code, number, tiles)
        first = code.smaller(code.linear((position, lanes)), lines - lanes)
        target, source, places, roots, *factors = buffers
        chirps, factors = factors[: 2 * convolves], factors[2 * convolves :]
        side = _Lines(replace(tile, swapped=options["backward"]), matrix, first, options, factors)
        if convolves:
            side.read(source, index)
            by_convolution(tile, radices, places, roots, *chirps)
        else:
            side.read(source, partial(tile.place, places))
            transform(tile, radices, roots)
        side.write(target)

    each_member(code, outer * tiles, options["line_work"], [*results, *operands], run)


def _whole_vector(count: int) -> int:
    return 1 << count.bit_length() - 1


@dataclass(frozen=True)
class _Lines:
    """The lines of one matrix from `first` on, on their way to and from the tile.

    A real line of even length is transformed as half as many complex points, and `factors` then has
    one table, which turns that into its spectrum or back. With two tables, point k of line j is
    multiplied at the end by `coarse[j // FINE_TURNS, k] * fine[k, :, j % FINE_TURNS]`.
    """

    tile: Tile
    matrix: ir.Value
    first: ir.Value
    options: Mapping[str, Any]
    factors: Sequence[Buffer]

    @property
    def length(self) -> int:
        return self.options["length"]

    @property
    def zero(self) -> ir.Value:
        return register_type(self.tile.scratch.type.element, self.tile.lanes)(None)

    def read(self, source: Buffer, place: Callable[[ir.Value], ir.Value]) -> None:
        tile, code, length, kind = self.tile, self.tile.code, self.length, self.options["kind"]
        numbers = as_real_numbers(row_of(code, source, self.matrix))

        def read_across(point: ir.Value) -> None:
            pairs = code.read(numbers, self.across(source, point), 2 * tile.lanes)
            for part in range(2):
                lanes = code.shuffle(pairs, pairs, range(part, 2 * tile.lanes, 2))
                tile.write(place(point), part, _lone(code, lanes))

        def read_along(rows: Values, width: int, parts: Sequence[tuple[ir.Value, int]]) -> None:
            columns = _columns(code, [code.read(numbers, at, width) for at in rows])
            for (point, part), column in zip(parts, columns, strict=True):
                tile.write(place(point), part, column)
                if kind == "from real" and not self.factors:
                    tile.write(place(point), 1, self.zero)

        def mirror(point: ir.Value) -> None:
            tile[place(code.linear(length, (point, -1)))] = tile[place(point)].conjugate()

        if self.options["axes"][0] == 1:
            tile.loop(0, length, read_across)
        else:
            self.along(source, read_along)
        if kind == "to real":
            # A frequency that is its own mirror image is real, whatever the operand says.
            tile.write(0, 1, self.zero)
            if self.factors:
                tile.write(length, 1, self.zero)
                self.untangle(place)
            else:
                tile.loop(1, length // 2 + 1, mirror)

    def write(self, target: Buffer) -> None:
        tile, code, scale = self.tile, self.tile.code, self.options["scale"]
        numbers = as_real_numbers(row_of(code, target, self.matrix))

        def scaled(part: Term) -> ir.Value:
            return part.value if scale == 1 else (part * scale).value

        def write_across(point: ir.Value) -> None:
            number = tile[point] * self.turn(point) if self.factors else tile[point]
            parts = [_vector(code, scaled(each)) for each in (number.real, number.imag)]
            order = [part * tile.lanes + lane for lane in range(tile.lanes) for part in range(2)]
            code.write(numbers, self.across(target, point), code.shuffle(parts[0], parts[1], order))

        def write_along(rows: Values, _: int, parts: Sequence[tuple[ir.Value, int]]) -> None:
            columns = [scaled(tile.read(*each)) for each in parts]
            for at, row in zip(rows, _rows(code, columns), strict=True):
                code.write(numbers, at, row)

        if self.options["kind"] == "from real":
            if self.factors:
                tile[self.length] = tile[0]
                self.untangle(index)
                tile.write(self.length, 1, self.zero)
            tile.write(0, 1, self.zero)  # Not -0, which would change the angle.
        if self.options["axes"][1] == 1:
            tile.loop(0, self.length, write_across)
        else:
            self.along(target, write_along)

    def across(self, array: Buffer, point: ir.Value) -> ir.Value:
        """Where the numbers of one point of all the lines start, if those lie side by side."""
        return self.tile.code.linear((point, 2 * array.type.shape[2]), (self.first, 2))

    def along(self, array: Buffer, move: Callable[..., None]) -> None:
        """Cut lines that are rows into blocks.

        `move` gets each row's start, the block's width, and the point and part of each column.
        """
        code, lanes = self.tile.code, self.tile.lanes
        numbers = array.type.shape[2] * (2 if array.type.element.kind == "complex" else 1)
        parts = 2 if array.type.element.kind == "complex" or self.factors else 1
        width = max(parts, _whole_vector(min(lanes, numbers)))

        def block(start: ir.Value) -> None:
            start = code.smaller(start, numbers - width)
            rows = [
                code.linear((self.first, numbers), row * numbers, start) for row in range(lanes)
            ]
            point = code.udiv(start, index(parts))
            move(rows, width, [(code.linear(point, n // parts), n % parts) for n in range(width)])

        self.tile.loop(0, numbers, block, step=width)

    def untangle(self, place: Callable[[ir.Value], ir.Value]) -> None:
        """Between the transform of even and odd samples as one line, and twice the spectrum."""
        tile, code = self.tile, self.tile.code

        def pair(k: ir.Value) -> None:
            near, far = place(k), place(code.linear(self.length, (k, -1)))
            a, b = tile[near], tile[far].conjugate()
            even, odd = a + b, (a - b) * tile.factor(self.factors[0], k)
            tile[near], tile[far] = even + odd, (even - odd).conjugate()

        tile.loop(0, self.length // 2 + 1, pair)

    def turn(self, point: ir.Value) -> Complex:
        """The lanes may run on past FINE_TURNS, so that table is twice as wide."""
        code, (coarse, fine) = self.tile.code, self.factors
        group, within = divided(code, self.first, FINE_TURNS)
        starts = (code.linear((point, 4 * FINE_TURNS), 2 * n * FINE_TURNS, within) for n in (0, 1))
        parts = (Term(code, code.read(fine, at, self.tile.lanes)) for at in starts)
        return Complex(*parts) * self.tile.factor(coarse, code.linear((group, self.length), point))


def _columns(code: Code, rows: Values) -> Values:
    """A block's columns from its rows. Both counts are powers of two."""
    width = lanes_of(rows[0])
    if len(rows) == 1:
        return rows if width == 1 else [code.extract_lane(rows[0], n) for n in range(width)]
    vectors = [_vector(code, each) for each in rows]
    groups = [vectors[first::width] for first in range(width)]
    while len(groups[0]) > 1:
        lanes = range(2 * groups[0][0].type.count)
        groups = [
            [code.shuffle(a, b, lanes) for a, b in zip(x[::2], x[1::2], strict=True)]
            for x in groups
        ]
    return _transpose_squares(code, [each for (each,) in groups])


def _rows(code: Code, columns: Values) -> Values:
    """The inverse of `_columns`."""
    width, height = len(columns), lanes_of(columns[0])
    if height == 1:
        vectors = [_vector(code, each) for each in columns]
        return columns if width == 1 else [code.shuffle(vectors[0], vectors[1], range(2))]
    squares = _transpose_squares(code, columns)
    return [
        _lone(code, code.shuffle(vector, vector, range(start, start + width)))
        for start in range(0, height, width)
        for vector in squares
    ]


def _transpose_squares(code: Code, vectors: Values) -> Values:
    """Exchange the number of each vector with the low bits of its lanes, one bit at a time."""
    vectors, count = list(vectors), lanes_of(vectors[0])
    for bit in (1 << n for n in range(len(vectors).bit_length() - 1)):
        low = [count + lane - bit if lane & bit else lane for lane in range(count)]
        high = [count + lane if lane & bit else lane + bit for lane in range(count)]
        for n in (n for n in range(len(vectors)) if not n & bit):
            pair = vectors[n], vectors[n + bit]
            vectors[n], vectors[n + bit] = code.shuffle(*pair, low), code.shuffle(*pair, high)
    return vectors


def _vector(code: Code, value: ir.Value) -> ir.Value:
    """Only a vector can be shuffled, even if it has one lane."""
    is_vector = isinstance(value.type, ir.VectorType)
    return value if is_vector else code.bitcast(value, ir.VectorType(value.type, 1))


def _lone(code: Code, vector: ir.Value) -> ir.Value:
    return code.extract_lane(vector, 0) if vector.type.count == 1 else vector
