"""Forward Fourier transforms in a tile of scratch, with one line of points in each lane.

The points start in digit-reversed order. Each pass then joins `radix` neighbouring transforms of
`span` points into one, in place. All lanes share their twiddle factors, so nothing is shuffled.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from llvmlite import ir

from slicewise.emitter.code import Buffer, Code, Offset, Values
from slicewise.emitter.math.terms import Operand, Term, muladd
from slicewise.emitter.routines.loops import as_written, below, part_of
from slicewise.emitter.values import INDEX, index

LARGEST_UNROLLED = 5  # A larger prime takes loops, and as many spare points in the tile.


@dataclass(frozen=True)
class Complex:
    real: Term
    imag: Term

    def __add__(self, other: Complex) -> Complex:
        return Complex(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: Complex) -> Complex:
        return Complex(self.real - other.real, self.imag - other.imag)

    def __mul__(self, other: Complex) -> Complex:
        return Complex(
            muladd(-self.imag, other.imag, self.real * other.real),
            muladd(self.imag, other.real, self.real * other.imag),
        )

    def plus_scaled(self, other: Complex, weight: Operand) -> Complex:
        return Complex(muladd(other.real, weight, self.real), muladd(other.imag, weight, self.imag))

    def conjugate(self) -> Complex:
        return Complex(self.real, -self.imag)

    def times_i(self) -> Complex:
        return Complex(-self.imag, self.real)


@dataclass(frozen=True)
class Tile:
    """[points, 2, lanes]. Seen with its parts `swapped`, a forward transform is a backward one."""

    code: Code
    scratch: Buffer
    lanes: int
    swapped: bool = False

    def _offset(self, point: Offset, part: int) -> ir.Value:
        return self.code.linear((point, 2 * self.lanes), (part ^ self.swapped) * self.lanes)

    def read(self, point: Offset, part: int) -> Term:
        return Term(self.code, self.code.read(self.scratch, self._offset(point, part), self.lanes))

    def write(self, point: Offset, part: int, value: ir.Value) -> None:
        self.code.write(self.scratch, self._offset(point, part), value)

    def __getitem__(self, point: Offset) -> Complex:
        return Complex(self.read(point, 0), self.read(point, 1))

    def __setitem__(self, point: Offset, number: Complex) -> None:
        self.write(point, 0, number.real.value)
        self.write(point, 1, number.imag.value)

    def place(self, places: Buffer, point: ir.Value) -> ir.Value:
        return self.code.zext(self.code.read(places, point), INDEX)

    def factor(self, table: Buffer, at: Offset) -> Complex:
        """One entry of a table of complex numbers, in every lane."""
        code, pair = self.code, self.code.read(table, at)
        parts = (code.broadcast(code.extract_value(pair, part), self.lanes) for part in range(2))
        return Complex(*(Term(code, each) for each in parts))

    def loop(self, start: Offset, stop: Offset, body: Callable[..., None], step: int = 1) -> None:
        """The counter is hidden from LLVM's strength reduction, which is slow and gains nothing."""

        def trip(counter: ir.Value) -> None:
            body(counter if isinstance(counter, ir.Constant) else self.code.opaque(counter))

        self.code.loop(start, stop, trip, step=step, hints=as_written(self.code))


def by_convolution(
    tile: Tile, radices: Sequence[int], places: Buffer, roots: Buffer, chirp: Buffer, kernel: Buffer
) -> None:
    """Transform points in their natural order. The tile has room for two padded lines."""
    code, padded = tile.code, roots.type.size
    size = 2 * padded * tile.lanes
    other = replace(tile, scratch=part_of(code, tile.scratch, size, size))
    backward = replace(tile, swapped=True)

    def multiply(target: Tile, source: Tile, table: Buffer, is_placed: bool = True) -> None:
        def one(j: ir.Value) -> None:
            target[tile.place(places, j) if is_placed else j] = source[j] * tile.factor(table, j)

        tile.loop(0, table.type.size, one)

    code.fill(other.scratch, 0)
    multiply(other, tile, chirp)
    transform(other, radices, roots)
    multiply(backward, other, kernel)
    transform(tile, radices, roots)
    multiply(tile, backward, chirp, is_placed=False)


def transform(tile: Tile, radices: Sequence[int], roots: Buffer) -> None:
    """`roots` has exp(-2 pi i k / length) for each k. Passes of one radix share their code."""
    state: Values = [index(1), index(roots.type.size)]
    for radix, run in groupby(radices):
        passes = _Pass(tile, roots, radix)
        state = tile.code.loop(0, len(list(run)), passes.emit, state, hints=as_written(tile.code))


@dataclass(frozen=True)
class _Pass:
    tile: Tile
    roots: Buffer
    radix: int

    def emit(self, _: ir.Value, span: ir.Value, transforms: ir.Value) -> Values:
        """One pass, from so many transforms of this span to the next two such numbers."""
        tile, code, radix = self.tile, self.tile.code, self.radix
        joined, fewer = code.linear((span, radix)), code.udiv(transforms, index(radix))

        def butterfly(group: ir.Value, j: ir.Value) -> None:
            first, turn = code.add(code.mul(group, joined), j), code.mul(j, fewer)

            def place(q: Offset) -> ir.Value:
                return code.add(first, code.mul(span, index(q)))

            def twiddled(q: Offset) -> Complex:
                return tile[place(q)] * tile.factor(self.roots, code.mul(turn, index(q)))

            if radix > LARGEST_UNROLLED:
                self.large_prime(place, twiddled)
                return
            inputs = [tile[first], *map(twiddled, range(1, radix))]
            for k, output in enumerate(_odd(inputs) if radix % 2 else _even(inputs)):
                tile[place(k)] = output

        tile.loop(0, fewer, lambda group: tile.loop(0, span, lambda j: butterfly(group, j)))
        return joined, fewer

    def large_prime(
        self, place: Callable[[Offset], ir.Value], twiddled: Callable[[Offset], Complex]
    ) -> None:
        """As `_odd`, with the sums and differences in the spare points."""
        tile, code, radix = self.tile, self.tile.code, self.radix
        length, half = self.roots.type.size, radix // 2
        first = tile[place(0)]
        zero = Complex(first.real.like(0), first.real.like(0))

        def opposite(q: ir.Value) -> ir.Value:
            return code.linear(radix, (q, -1))

        def fold(q: ir.Value) -> None:
            a, b = twiddled(q), twiddled(opposite(q))
            tile[code.linear(length, q)], tile[code.linear(length, opposite(q))] = a + b, a - b

        def outputs(start: ir.Value) -> None:
            """Two k at a time, which is enough chains of additions to keep the processor busy."""
            ks = start, code.smaller(code.linear(start, 1), half)
            steps = [code.linear((k, length // radix)) for k in ks]

            def add(q: ir.Value, *state: ir.Value) -> Values:
                total, difference = (tile[code.linear(length, x)] for x in (q, opposite(q)))
                turns, sums = [], _numbers(code, state[2:])
                for n, step in enumerate(steps):
                    root, turn = tile.factor(self.roots, state[n]), code.add(state[n], step)
                    turns += [
                        code.select(below(code, turn, length), turn, code.linear(turn, -length))
                    ]
                    sums[2 * n] = sums[2 * n].plus_scaled(total, root.real)
                    sums[2 * n + 1] = sums[2 * n + 1].plus_scaled(difference, root.imag)
                return *turns, *_values(sums)

            state = [*steps, *_values([first, zero] * 2)]
            sums = _numbers(code, code.loop(1, half + 1, add, state, hints=as_written(code))[2:])
            for k, even, odd in zip(ks, sums[::2], sums[1::2], strict=True):
                # For k = 0 both are the same output.
                tile[place(code.urem(opposite(k), index(radix)))] = even - odd.times_i()
                tile[place(k)] = even + odd.times_i()

        tile.loop(1, half + 1, fold)
        tile.loop(0, half + 1, outputs, step=2)


def _values(numbers: Sequence[Complex]) -> Values:
    return [part.value for number in numbers for part in (number.real, number.imag)]


def _numbers(code: Code, values: Values) -> list[Complex]:
    terms = [Term(code, each) for each in values]
    return list(map(Complex, terms[::2], terms[1::2]))


def _even(inputs: Sequence[Complex]) -> Sequence[Complex]:
    """The transform of two or four points."""
    if len(inputs) == 2:
        return inputs[0] + inputs[1], inputs[0] - inputs[1]
    (a, b), (c, d) = _even(inputs[::2]), _even(inputs[1::2])
    return a + c, b - d.times_i(), a - c, b + d.times_i()


def _odd(inputs: Sequence[Complex]) -> Sequence[Complex]:
    """The transform of an odd number of points, in which k and -k share their products."""
    radix, outputs = len(inputs), list(inputs)
    halves = range(1, radix // 2 + 1)
    sums = {q: inputs[q] + inputs[-q] for q in halves}
    differences = {q: inputs[q] - inputs[-q] for q in halves}
    outputs[0] = sum(sums.values(), inputs[0])
    for k in halves:
        angles = {q: -2 * math.pi * (q * k % radix) / radix for q in halves}
        even, sine = inputs[0], math.sin(angles[1])
        odd = Complex(differences[1].real * sine, differences[1].imag * sine)
        for q, angle in angles.items():
            even = even.plus_scaled(sums[q], math.cos(angle))
            odd = odd.plus_scaled(differences[q], math.sin(angle)) if q > 1 else odd
        outputs[k], outputs[-k] = even + odd.times_i(), even - odd.times_i()
    return outputs
