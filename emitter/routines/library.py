"""Calls of BLAS and LAPACK, which take 32-bit integers and every argument by reference."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir

from slicewise.emitter.code import Buffer, Code, Offset, Values
from slicewise.emitter.interface import BLAS_THREADS, BlasThreads
from slicewise.emitter.routines.loops import (
    as_written,
    divided,
    each_member,
    even_part,
    intrinsic,
    part_of,
)
from slicewise.emitter.values import BIT, BYTE, INT32, POINTER, VOID, constant, index
from slicewise.hlo.errors import LimitError
from slicewise.hlo.ir import Instruction
from slicewise.hlo.types import C64, C128, F32, F64, S32, ArrayType, ElementType
from slicewise.passes.expand.library import NOT_FINITE
from slicewise.passes.tuning import tuning

GEMM = {F32: "sgemm_", F64: "dgemm_", C64: "cgemm_", C128: "zgemm_"}
_FEWEST_TILES, _SHORTEST_SIDE = 4, 64

_Range = tuple[Offset, Offset]


def library_call(
    code: Code, op: Instruction, operands: Sequence[Buffer], results: Sequence[Buffer]
) -> None:
    """One call for each member of the batch, with the arguments that the options list."""
    options, element = op.attrs["options"], operands[0].type.element
    batch, tasks = operands[0].type.shape[0], options["tasks"]

    def call(code: Code, buffers: Sequence[Buffer], task: ir.Value, member: ir.Value) -> None:
        def resolve(argument: Any) -> Any:
            if not isinstance(argument, tuple):
                return argument
            place, position, step, start = argument
            buffer = buffers[position if place == "operand" else len(operands) + position]
            at = code.linear((task if place == "workspace" else member, step), start)
            return part_of(code, buffer, at, step - start)

        arguments = [resolve(each) for each in options["arguments"]]
        if not options["needs_finite"]:
            call_library(code, options["symbol"], element, arguments)
            return
        arrays = [each for each in arguments if isinstance(each, Buffer)]
        code.choose(
            _all_finite(code, arrays[0]),
            lambda: call_library(code, options["symbol"], element, arguments),
            lambda: _refuse(code, arrays),
        )

    with blas_threads(code, BlasThreads.OF_THE_CALL if options["is_threaded"] else BlasThreads.ONE):
        each_member(code, batch, options["work"], [*operands, *results], call, tasks)


def gemm(
    code: Code, op: Instruction, operands: Sequence[Buffer], results: Sequence[Buffer]
) -> None:
    """A batch of products, cut by their shapes alone into tiles for BLAS to do on one thread.

    BLAS sees each array transposed, so it is asked for c' = b' a'.
    """
    options, (a, _), (c,) = op.attrs["options"], operands, results
    (batch, m, n), element = c.type.shape, c.type.element
    flipped_a, flipped_b = options["transpose_a"], options["transpose_b"]
    k = a.type.shape[1 if flipped_a else 2]
    if max(m, n, k) >= 2**31:
        raise LimitError(f"{op.name} has a side of {max(m, n, k)}, and BLAS's limit is {2**31 - 1}")
    if 0 in (m, n, k):
        code.fill(c, 0)
        return
    down, across = _tiles(batch, m, n, k)
    work = m * n * k // (down * across)
    rounds = min(k, -(-work // tuning().product_call_work))

    def multiply(code: Code, buffers: Sequence[Buffer], number: ir.Value) -> None:
        number, column_tile = divided(code, number, across)
        member, row_tile = divided(code, number, down)
        rows, columns = (
            even_part(code, m, down, row_tile),
            even_part(code, n, across, column_tile),
        )

        def block(buffer: Buffer, *ranges: _Range, flipped: bool = False) -> tuple[Buffer, int]:
            return submatrix(code, buffer, member, *(ranges[::-1] if flipped else ranges))

        def add_product(summed: _Range, kept: float) -> None:
            letters = ["T" if flipped else "N" for flipped in (flipped_b, flipped_a)]
            sizes = [code.linear(end, (begin, -1)) for begin, end in (columns, rows, summed)]
            left = block(buffers[0], rows, summed, flipped=flipped_a)
            right = block(buffers[1], summed, columns, flipped=flipped_b)
            total = block(buffers[2], rows, columns)
            call_library(
                code, GEMM[element], element, [*letters, *sizes, 1.0, *right, *left, kept, *total]
            )

        def further_round(number: ir.Value) -> None:
            code.poll()
            add_product(even_part(code, k, rounds, number), 1.0)

        add_product((0, k // rounds), 0.0)
        code.loop(1, rounds, further_round, hints=as_written(code))

    with blas_threads(code, BlasThreads.ONE):
        if batch * m * n * k >= tuning().shared_product_work:
            code.share(batch * down * across, [*operands, c], multiply)
        else:
            code.loop(0, batch, partial(multiply, code, [*operands, c]), hints=as_written(code))


def _tiles(batch: int, m: int, n: int, k: int) -> tuple[int, int]:
    """How many tiles down and across. BLAS copies its operands for each, so they stay large."""
    down = across = 1
    while batch * m * n * k >= tuning().shared_product_work:
        rows, columns = m // down, n // across
        are_few = batch * down * across < _FEWEST_TILES and max(rows, columns) >= 2 * _SHORTEST_SIDE
        if rows * columns <= tuning().product_tile and not are_few:
            break
        down, across = (2 * down, across) if rows >= columns else (down, 2 * across)
    return down, across


def submatrix(
    code: Code, buffer: Buffer, member: ir.Value, rows: _Range, columns: _Range
) -> tuple[Buffer, int]:
    """As BLAS takes a part of a matrix that is not empty: its start, and the step between rows."""
    matrix, width, _ = buffer.type.strides
    last = code.linear((member, matrix), (rows[1], width), columns[1], -width - 1)
    code.observer.check(code, buffer, code.address(buffer, last), buffer.type.element.bytes)
    at = code.linear((member, matrix), (rows[0], width), columns[0])
    return part_of(code, buffer, at, 1), width


@contextmanager
def blas_threads(code: Code, wanted: BlasThreads) -> Iterator[None]:
    code.observer.service(BLAS_THREADS, VOID, index(int(wanted)))
    yield
    code.observer.service(BLAS_THREADS, VOID, index(int(BlasThreads.UNTOUCHED)))


def call_library(code: Code, symbol: str, element: ElementType, arguments: Sequence[Any]) -> None:
    function = code.module.globals.get(symbol)
    if function is None:
        signature = ir.FunctionType(VOID, [POINTER] * len(arguments))
        function = ir.Function(code.module, signature, symbol)
        function.attributes.add("nounwind")
    references = []
    for position, argument in enumerate(arguments):
        if isinstance(argument, ir.Value):  # A size that is only known at run time.
            argument = code.scratch(f"size {position}", ArrayType(S32))
            code.write(argument, 0, code.trunc(arguments[position], INT32))
        references.append(_reference(code, argument, element))
    code.call(function, references)


def _reference(code: Code, argument: Buffer | str | int | float, element: ElementType) -> ir.Value:
    if isinstance(argument, Buffer):
        pointer = code.address(argument)
        if argument.type.size:
            code.observer.check(code, argument, pointer, argument.type.bytes)
        return pointer
    if isinstance(argument, str):
        name, value = f"letter.{argument}", BYTE(ord(argument))
    elif isinstance(argument, int):
        name, value = f"integer.{argument}", INT32(argument)
    else:
        name, value = f"{element}.{argument}", constant(element, argument)
    variable = code.module.globals.get(name)
    if variable is None:
        variable = ir.GlobalVariable(code.module, value.type, name)
        variable.initializer, variable.linkage, variable.global_constant = value, "private", True
        variable.type = POINTER
    return variable


def _all_finite(code: Code, array: Buffer) -> ir.Value:
    real = array.type.element.real
    numbers = array.viewed(ArrayType(real, (array.type.bytes // real.bytes,)))

    def check(at: ir.Value, finite: ir.Value) -> Values:
        size = intrinsic(code, "llvm.fabs", code.read(numbers, at))
        return [code.and_(finite, code.fcmp_ordered("<", size, constant(real, np.inf)))]

    return code.loop(0, numbers.type.size, check, [BIT(1)], hints=as_written(code))[0]


def _refuse(code: Code, arrays: Sequence[Buffer]) -> None:
    *outputs, info = arrays
    for output in outputs:
        code.fill(output, 0xFF)  # A NaN in every float type.
    code.write(info, 0, INT32(NOT_FINITE))
