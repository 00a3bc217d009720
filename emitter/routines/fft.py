"""A forward Fourier transform of smooth length, by Stockham's passes over two planes.

Before a pass the data is [radix, groups, stride], and after it [groups, radix, stride]: the pass
transforms along the radix, and multiplies output k of group p by the twiddle factor w^(pk). The
next pass has `radix` times the stride. Passes go back and forth between the halves of the scratch
space, and end in natural order.

Vectors lie along the stride, or along the groups while the stride is 1. A last vector that does
not fit overlaps the one before it, which is harmless because no pass works in place.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from llvmlite import ir

from slicewise.emitter.code import Buffer, Code, Offset, Values
from slicewise.emitter.routines.loops import (
    as_written,
    minus_product,
    plus_product,
)
from slicewise.emitter.values import constant, index, lanes_of, splat
from slicewise.hlo.ir import Instruction

POINT_WORK = 8  # For each point, in each pass.


class Complex(NamedTuple):
    real: ir.Value
    imag: ir.Value


class _Kind(NamedTuple):
    """Neighbouring passes of one kind share their code."""

    radix: int
    lanes: int
    along_groups: bool


def fft(code: Code, op: Instruction, operands: Sequence[Buffer], results: Sequence[Buffer]) -> None:
    """Two planes of [outer, length, inner] and the twiddles, to two planes and four of scratch."""
    *inputs, twiddles = operands
    *outputs, scratch = results
    outer, length, inner = inputs[0].type.shape
    size, plane = length * inner, scratch.type.shape[1]
    widest = code.target.lanes(scratch.type.element)

    kinds, groups, stride = [], length, inner
    for radix in op.attrs["options"]["radices"]:
        groups //= radix
        extent = groups if stride == 1 else stride
        lanes = min(widest, 1 << (extent.bit_length() - 1))
        kinds.append(_Kind(radix, lanes, stride == 1 and lanes > 1))
        stride *= radix

    def transform(row: ir.Value) -> None:
        start = code.linear((row, size))
        for part, source in enumerate(inputs):
            code.copy(scratch, part * plane, source, start, size)
        state: Values = [index(each) for each in (length, inner, 0, 0)]
        for kind, run in groupby(kinds):
            passes = _Pass(code, scratch, twiddles, size, kind)
            state = code.loop(0, len(list(run)), passes.emit, state, hints=as_written(code))
        for part, target in enumerate(outputs):
            code.copy(target, start, scratch, (2 * (len(kinds) % 2) + part) * plane, size)

    work = POINT_WORK * size * len(kinds)
    code.long_loop(0, outer, transform, hints=as_written(code), work=work)


@dataclass(frozen=True)
class _Pass:
    code: Code
    scratch: Buffer
    twiddles: Buffer
    size: int
    kind: _Kind

    @property
    def plane(self) -> int:
        return self.scratch.type.shape[1]

    def emit(
        self, _: ir.Value, length: ir.Value, stride: ir.Value, table: ir.Value, source: ir.Value
    ) -> Values:
        """One pass, and the four values for the next."""
        code, (radix, lanes, along_groups) = self.code, self.kind
        groups = code.udiv(length, index(radix))
        target = code.sub(index(2 * self.plane), source)

        def factors(group: ir.Value, count: int) -> list[Complex]:
            rows = [
                code.read(self.twiddles, code.linear(table, (groups, row), group), count)
                for row in range(2 * (radix - 1))
            ]
            rows = rows if count == lanes else [code.broadcast(each, lanes) for each in rows]
            return list(map(Complex, rows[: radix - 1], rows[radix - 1 :]))

        def several_groups(group: ir.Value) -> None:
            outputs = self.butterfly(code.linear(source, group), factors(group, lanes))
            for part, vectors in enumerate(zip(*outputs, strict=True)):
                at = code.linear(target, part * self.plane, (group, radix))
                code.write(self.scratch, at, _interleave(code, vectors))

        def one_group(group: ir.Value) -> None:
            shared, start = factors(group, 1), code.mul(group, stride)

            def columns(column: ir.Value) -> None:
                outputs = self.butterfly(code.linear(source, start, column), shared)
                for k, output in enumerate(outputs):
                    at = code.linear(target, (start, radix), (stride, k), column)
                    code.write(self.scratch, at, output.real)
                    code.write(self.scratch, code.linear(at, self.plane), output.imag)

            self.over_vectors(stride, columns)

        if along_groups:
            self.over_vectors(groups, several_groups)
        else:
            code.loop(0, groups, one_group, hints=as_written(code))
        if POINT_WORK * self.size > code.work_between_polls:
            code.poll()
        following = code.linear(table, (groups, 2 * (radix - 1)))
        return groups, code.linear((stride, radix)), following, target

    def over_vectors(self, extent: Offset, body: Callable[[ir.Value], None]) -> None:
        code, lanes = self.code, self.kind.lanes
        last = code.linear(extent, -lanes)
        hints = as_written(code)
        code.loop(0, extent, lambda at: body(code.smaller(at, last)), step=lanes, hints=hints)

    def butterfly(self, start: ir.Value, factors: Sequence[Complex]) -> list[Complex]:
        code, (radix, lanes, _) = self.code, self.kind

        def read(offset: int) -> ir.Value:
            return code.read(self.scratch, code.linear(start, offset), lanes)

        def scalar(value: float) -> ir.Value:
            return splat(constant(self.scratch.type.element, value), lanes)

        offsets = range(0, self.size, self.size // radix)
        inputs = [Complex(read(offset), read(offset + self.plane)) for offset in offsets]
        first, *others = _even(code, inputs) if radix % 2 == 0 else _odd(code, inputs, scalar)
        return [first, *(_multiply(code, *pair) for pair in zip(others, factors, strict=True))]


def _interleave(code: Code, vectors: Values) -> ir.Value:
    """The first lanes of all the vectors, then the second lanes, and so on."""
    count, lanes = len(vectors), lanes_of(vectors[0])
    while len(vectors) > 2:
        pairs = zip(vectors[::2], [*vectors[1::2], vectors[-1]], strict=False)
        vectors = [code.shuffle(a, b, range(2 * lanes_of(a))) for a, b in pairs]
    order = [which * lanes + lane for lane in range(lanes) for which in range(count)]
    return code.shuffle(vectors[0], vectors[1], order)


def _multiply(code: Code, a: Complex, b: Complex) -> Complex:
    return Complex(
        minus_product(code, code.fmul(a.real, b.real), a.imag, b.imag),
        plus_product(code, code.fmul(a.real, b.imag), a.imag, b.real),
    )


def _sum_and_difference(code: Code, a: Complex, b: Complex) -> tuple[Complex, Complex]:
    return Complex(*map(code.fadd, a, b)), Complex(*map(code.fsub, a, b))


def _quarter_turns(code: Code, a: Complex, b: Complex) -> tuple[Complex, Complex]:
    """a - ib and a + ib."""
    total, difference = _sum_and_difference(code, a, Complex(b.imag, b.real))
    return Complex(total.real, difference.imag), Complex(difference.real, total.imag)


def _even(code: Code, inputs: Sequence[Complex]) -> Sequence[Complex]:
    """The transform of two or four points."""
    if len(inputs) == 2:
        return _sum_and_difference(code, *inputs)
    even, odd = (_sum_and_difference(code, *inputs[start::2]) for start in range(2))
    first, third = _sum_and_difference(code, even[0], odd[0])
    second, fourth = _quarter_turns(code, even[1], odd[1])
    return first, second, third, fourth


def _odd(
    code: Code, inputs: Sequence[Complex], scalar: Callable[[float], ir.Value]
) -> Sequence[Complex]:
    """The transform of an odd number of points, in which k and -k share their products."""
    radix = len(inputs)
    halves = range(1, radix // 2 + 1)
    sums, differences = zip(
        *(_sum_and_difference(code, inputs[j], inputs[-j]) for j in halves), strict=True
    )

    def weighted(total: Complex, terms: Sequence[Complex], weights: Sequence[float]) -> Complex:
        for term, weight in zip(terms, map(scalar, weights), strict=True):
            total = Complex(
                plus_product(code, total.real, term.real, weight),
                plus_product(code, total.imag, term.imag, weight),
            )
        return total

    outputs = list(inputs)
    for term in sums:
        outputs[0] = Complex(*map(code.fadd, outputs[0], term))
    for k in halves:
        angles = [2 * math.pi * (j * k % radix) / radix for j in halves]
        sines = [math.sin(angle) for angle in angles]
        even = weighted(inputs[0], sums, [math.cos(angle) for angle in angles])
        leading = Complex(*(code.fmul(part, scalar(sines[0])) for part in differences[0]))
        odd = weighted(leading, differences[1:], sines[1:])
        outputs[k], outputs[-k] = _quarter_turns(code, even, odd)
    return outputs
