"""Cholesky, LU and triangular solves of real matrices that are too small to repay a library call.

A whole row is one LLVM vector, and a mask keeps the part of it that a step must not change. That
does more arithmetic than needed, but leaves no innermost loop: the code is short, its branches are
predictable, and every load of a row has the shape of the store before it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from llvmlite import ir

from slicewise.emitter.code import Buffer, Code, Offset, Values
from slicewise.emitter.routines.loops import (
    as_written,
    below,
    each_member,
    intrinsic,
    minus_product,
    pick,
)
from slicewise.emitter.values import INT32, constant, index, register_type
from slicewise.hlo.ir import Instruction
from slicewise.passes.tuning import tuning


@dataclass(frozen=True)
class _Matrix:
    """One member of a [batch, rows, columns] buffer."""

    code: Code
    buffer: Buffer
    member: ir.Value

    @property
    def width(self) -> int:
        return self.buffer.type.shape[2]

    def number(self, value: float) -> ir.Value:
        return constant(self.buffer.type.element, value)

    def offset(self, row: Offset, column: Offset) -> ir.Value:
        return self.code.linear(
            (self.member, self.buffer.type.strides[0]), (row, self.width), column
        )

    def read(self, row: Offset, column: Offset, lanes: int = 1) -> ir.Value:
        return self.code.read(self.buffer, self.offset(row, column), lanes)

    def write(self, row: Offset, column: Offset, value: ir.Value) -> None:
        self.code.write(self.buffer, self.offset(row, column), value)

    def row(self, row: Offset) -> ir.Value:
        return self.read(row, 0, self.width)

    def spread(self, scalar: ir.Value) -> ir.Value:
        return self.code.broadcast(scalar, self.width)

    def masks(self, column: ir.Value) -> tuple[ir.Value, ir.Value]:
        """The lane of this column, and the lanes after it."""
        code, element = self.code, self.buffer.type.element
        # Compared as floats, the masks come out as wide as the lanes that they select.
        numbers = [self.number(each) for each in range(self.width)]
        lanes = (
            ir.Constant(register_type(element, self.width), numbers) if numbers[1:] else numbers[0]
        )
        here = self.spread(code.sitofp(column, register_type(element)))
        return code.fcmp_ordered("==", lanes, here), code.fcmp_ordered(">", lanes, here)


def cholesky(
    code: Code, op: Instruction, operands: Sequence[Buffer], results: Sequence[Buffer]
) -> None:
    """In place, on the upper triangle, with LAPACK's `info` and its state after a failure."""
    batch, size, _ = results[0].type.shape

    def factorize(code: Code, buffers: Sequence[Buffer], _: ir.Value, member: ir.Value) -> None:
        factors, infos = buffers
        matrix = _Matrix(code, factors, member)

        def step(j: ir.Value, _: ir.Value) -> Values:
            def subtract(k: ir.Value, row: ir.Value, pivot: ir.Value) -> Values:
                above = matrix.read(k, j)
                row = minus_product(code, row, matrix.spread(above), matrix.row(k))
                return row, minus_product(code, pivot, above, above)

            original = matrix.row(j)
            row, pivot = code.loop(
                0, j, subtract, [original, matrix.read(j, j)], hints=as_written(code)
            )
            following = code.linear(j, 1)

            def fail() -> Values:
                matrix.write(j, j, pivot)
                return index(size), code.trunc(following, INT32)

            def succeed() -> Values:
                root = intrinsic(code, "llvm.sqrt", pivot)
                scaled = code.fmul(row, matrix.spread(code.fdiv(matrix.number(1), root)))
                here, after = matrix.masks(j)
                start = code.select(here, matrix.spread(root), original)
                matrix.write(j, 0, code.select(after, scaled, start))
                return following, INT32(0)

            return code.choose(code.fcmp_ordered("<=", pivot, matrix.number(0)), fail, succeed)

        _, info = code.loop_while(lambda j, _: below(code, j, size), step, [index(0), INT32(0)])
        code.write(infos, member, info)

    each_member(code, batch, size**3, results, factorize)


def lu(code: Code, op: Instruction, operands: Sequence[Buffer], results: Sequence[Buffer]) -> None:
    """In place, with partial pivoting, and with LAPACK's pivots and `info`."""
    batch, height, width = results[0].type.shape
    steps = min(height, width)

    def factorize(code: Code, buffers: Sequence[Buffer], _: ir.Value, member: ir.Value) -> None:
        factors, pivots, infos = buffers
        matrix = _Matrix(code, factors, member)

        def step(j: ir.Value, info: ir.Value) -> Values:
            following = code.linear(j, 1)
            chosen = _pivot_row(matrix, j, height)
            pivot, top = matrix.read(chosen, j), matrix.row(chosen)
            matrix.write(chosen, 0, matrix.row(j))
            matrix.write(j, 0, top)
            number = code.trunc(code.linear(chosen, 1), INT32)
            code.write(pivots, code.linear((member, steps), j), number)
            singular = code.fcmp_ordered("==", pivot, matrix.number(0))
            divisor = code.select(singular, matrix.number(1), pivot)
            here, after = matrix.masks(j)

            def eliminate(i: ir.Value) -> None:
                row, ratio = matrix.row(i), matrix.spread(code.fdiv(matrix.read(i, j), divisor))
                reduced = minus_product(code, row, ratio, top)
                matrix.write(i, 0, code.select(after, reduced, code.select(here, ratio, row)))

            code.loop(following, height, eliminate, hints=as_written(code))
            is_first = code.and_(singular, code.icmp_signed("==", info, INT32(0)))
            return [code.select(is_first, code.trunc(following, INT32), info)]

        (info,) = code.loop(0, steps, step, [INT32(0)], hints=as_written(code))
        code.write(infos, member, info)

    each_member(code, batch, height * width * steps, results, factorize)


def _pivot_row(matrix: _Matrix, j: ir.Value, height: int) -> ir.Value:
    """The first row from `j` on with the largest entry in column `j`."""
    code = matrix.code

    def compare(i: ir.Value, chosen: ir.Value, largest: ir.Value) -> Values:
        size = intrinsic(code, "llvm.fabs", matrix.read(i, j))
        better = code.fcmp_ordered(">", size, largest)
        return pick(code, better, i, chosen), code.select(better, size, largest)

    start = j, intrinsic(code, "llvm.fabs", matrix.read(j, j))
    return code.loop(code.linear(j, 1), height, compare, start, hints=as_written(code))[0]


def triangular_solve(
    code: Code, op: Instruction, operands: Sequence[Buffer], results: Sequence[Buffer]
) -> None:
    """Substitution on the left. `lower` describes the matrix after it is `transposed`."""
    options = op.attrs["options"]
    batch, size, width = results[0].type.shape
    lanes = min(width, tuning().solve_bytes // results[0].type.element.bytes)
    first, stop, step = (0, size, 1) if options["lower"] else (size - 1, -1, -1)

    def solve(code: Code, buffers: Sequence[Buffer], _: ir.Value, member: ir.Value) -> None:
        matrix, right, solution = (_Matrix(code, each, member) for each in buffers)

        def solve_columns(start: ir.Value) -> None:
            # A last block that does not fit overlaps the one before it, and repeats its results.
            column = code.smaller(start, width - lanes)

            def solve_row(i: ir.Value) -> None:
                def subtract(k: ir.Value, row: ir.Value) -> Values:
                    entry = matrix.read(k, i) if options["transposed"] else matrix.read(i, k)
                    known = solution.read(k, column, lanes)
                    return [minus_product(code, row, code.broadcast(entry, lanes), known)]

                given = [right.read(i, column, lanes)]
                (row,) = code.loop(first, i, subtract, given, step, as_written(code))
                if not options["unit"]:
                    reciprocal = code.fdiv(matrix.number(1), matrix.read(i, i))
                    row = code.fmul(row, code.broadcast(reciprocal, lanes))
                solution.write(i, column, row)

            code.loop(first, stop, solve_row, step=step, hints=as_written(code))

        code.long_loop(0, width, solve_columns, (), lanes, as_written(code), work=size**2 * lanes)

    each_member(code, batch, size**2 * width, [*operands, *results], solve)
