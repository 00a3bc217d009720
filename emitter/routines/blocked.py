"""A large Cholesky factorization or triangular solve, in pieces for the call's own threads.

BLAS does each piece on one thread, and sees each row-major array as its transpose.
"""

from __future__ import annotations

from collections.abc import Sequence

from llvmlite import ir

from slicewise.emitter.code import Buffer, Code, Offset, Task, Values
from slicewise.emitter.interface import BlasThreads
from slicewise.emitter.routines.library import blas_threads, call_library, submatrix
from slicewise.emitter.routines.loops import as_written, below, divided, even_part, row_of
from slicewise.emitter.values import BIT, INT32, index
from slicewise.hlo.ir import Instruction
from slicewise.hlo.types import S64, ArrayType
from slicewise.passes.expand.library import PREFIXES


def blocked_solve(
    code: Code, op: Instruction, operands: Sequence[Buffer], results: Sequence[Buffer]
) -> None:
    """In place. Threads share the right-hand sides: columns, if the matrix is on the left."""
    options, (batch, height, width) = op.attrs["options"], results[0].type.shape
    element, pieces, size = results[0].type.element, options["pieces"], operands[0].type.shape[1]

    def solve(code: Code, buffers: Sequence[Buffer], number: ir.Value) -> None:
        member, piece = divided(code, number, pieces)
        part = even_part(code, width if options["left"] else height, pieces, piece)
        rows, columns = ((0, height), part) if options["left"] else (part, (0, width))
        sizes = [code.linear(end, (begin, -1)) for begin, end in (columns, rows)]
        matrix = submatrix(code, buffers[0], member, (0, size), (0, size))
        right = submatrix(code, buffers[1], member, rows, columns)
        arguments = [*options["letters"], *sizes, 1.0, *matrix, *right]
        call_library(code, f"{PREFIXES[element]}trsm_", element, arguments)

    with blas_threads(code, BlasThreads.ONE):
        code.share(batch * pieces, [operands[0], results[0]], solve)


def blocked_cholesky(
    code: Code, op: Instruction, operands: Sequence[Buffer], results: Sequence[Buffer]
) -> None:
    """In place, on the lower triangle, with LAPACK's `info`.

    Each step finishes one column of blocks. They take off their products with the columns before,
    the one on the diagonal is factorized, and those below it are divided by that factor.
    """
    (batch, size, _), element = results[0].type.shape, results[0].type.element
    side = op.attrs["options"]["side"]
    blocks, prefix = -(-size // side), PREFIXES[element]
    adjoint, square = ("C", "herk") if element.kind == "complex" else ("T", "syrk")

    def span(code: Code, block: ir.Value) -> tuple[Offset, Offset]:
        return code.linear((block, side)), code.smaller(code.linear((block, side), side), size)

    def task(is_update: bool) -> Task:
        def run(code: Code, buffers: Sequence[Buffer], number: ir.Value) -> None:
            factors, infos, where = buffers
            member, step = code.read(where, 0), code.read(where, 1)
            columns, rows = (
                span(code, step),
                span(code, code.linear(step, number, int(not is_update))),
            )
            width, height = (code.linear(end, (begin, -1)) for begin, end in (columns, rows))
            diagonal, own = (submatrix(code, factors, member, x, columns) for x in (columns, rows))

            def call(name: str, *arguments: object) -> None:
                call_library(code, f"{prefix}{name}_", element, arguments)

            if not is_update:
                call("trsm", "L", "U", adjoint, "N", width, height, 1.0, *diagonal, *own)
                return
            done = columns[0]
            before = 0, code.larger(done, 1)
            upper, lower = (submatrix(code, factors, member, x, before) for x in (columns, rows))

            def on_diagonal() -> None:
                call(square, "U", adjoint, width, done, -1.0, *upper, 1.0, *diagonal)
                call("potrf", "U", width, *diagonal, row_of(code, infos, member))

            def under_diagonal() -> None:
                call("gemm", adjoint, "N", width, height, done, -1.0, *upper, *lower, 1.0, *own)

            code.choose(below(code, 0, number), under_diagonal, on_diagonal)

        return run

    def factorize(member: ir.Value) -> None:
        infos, where = results[1], code.scratch("member and step", ArrayType(S64, (2,)))

        def finish_column(step: ir.Value, _: ir.Value) -> Values:
            code.write(where, 0, member)
            code.write(where, 1, step)
            code.share(code.linear(blocks, (step, -1)), [*results, where], task(is_update=True))
            code.share(
                code.linear(blocks - 1, (step, -1)), [*results, where], task(is_update=False)
            )
            info = code.read(infos, member)
            in_whole = code.add(info, code.trunc(code.linear((step, side)), INT32))
            succeeded = code.icmp_signed("==", info, INT32(0))
            code.write(infos, member, code.select(succeeded, info, in_whole))
            return code.linear(step, 1), succeeded

        code.loop_while(
            lambda step, succeeded: code.and_(succeeded, below(code, step, blocks)),
            finish_column,
            [index(0), BIT(1)],
        )

    with blas_threads(code, BlasThreads.ONE):
        code.loop(0, batch, factorize, hints=as_written(code))
