"""Calls of BLAS and LAPACK, which take 32-bit integers and every argument by reference."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from llvmlite import ir

from slicewise.emitter.code import Buffer, Code, Values
from slicewise.emitter.routines.loops import as_written, intrinsic
from slicewise.emitter.values import BIT, BYTE, INT32, POINTER, VOID, constant
from slicewise.hlo.errors import LimitError
from slicewise.hlo.ir import Instruction
from slicewise.hlo.types import C64, C128, F32, F64, ArrayType, ElementType

GEMM = {F32: "sgemm_", F64: "dgemm_", C64: "cgemm_", C128: "zgemm_"}
NOT_FINITE = -4  # The `info` that jaxlib gives for a matrix that it does not pass on.


def library_call(
    code: Code, op: Instruction, operands: Sequence[Buffer], results: Sequence[Buffer]
) -> None:
    """One call for each member of the batch, with the arguments that the options list."""
    options = op.attrs["options"]
    places = {"operand": operands, "result": results}
    element = operands[0].type.element

    def call(member: ir.Value) -> None:
        def resolve(argument: Any) -> Any:
            if not isinstance(argument, tuple):
                return argument
            place, position, step, start = argument
            buffer = places[place][position]
            return _part(
                code, buffer, code.linear((member, step), start), (step or buffer.type.size) - start
            )

        arguments = [resolve(each) for each in options["arguments"]]
        if not options["needs_finite"]:
            _call(code, options["symbol"], element, arguments)
            return
        arrays = [each for each in arguments if isinstance(each, Buffer)]
        code.choose(
            _all_finite(code, arrays[0]),
            lambda: _call(code, options["symbol"], element, arguments),
            lambda: _refuse(code, arrays),
        )

    work = operands[0].type.strides[0] * min(operands[0].type.shape[1:], default=1)
    code.long_loop(0, operands[0].type.shape[0], call, hints=as_written(code), work=work)


def gemm(
    code: Code, op: Instruction, operands: Sequence[Buffer], results: Sequence[Buffer]
) -> None:
    """A batch of products. BLAS sees each array transposed, so it is asked for c' = b' a'."""
    options, (a, b), (c,) = op.attrs["options"], operands, results
    batch, m, n = c.type.shape
    k = a.type.shape[1 if options["transpose_a"] else 2]
    if max(m, n, k) >= 2**31:
        raise LimitError(f"{op.name} has a side of {max(m, n, k)}, and BLAS's limit is {2**31 - 1}")
    if 0 in (m, n, k):
        code.fill(c, 0)
        return
    letters = ["T" if options[key] else "N" for key in ("transpose_b", "transpose_a")]

    def multiply(member: ir.Value) -> None:
        def matrix(buffer: Buffer) -> tuple[Buffer, int]:
            size = buffer.type.strides[0]
            return _part(code, buffer, code.linear((member, size)), size), buffer.type.shape[2]

        arguments = [*letters, n, m, k, 1.0, *matrix(b), *matrix(a), 0.0, *matrix(c)]
        _call(code, GEMM[c.type.element], c.type.element, arguments)

    code.long_loop(0, batch, multiply, hints=as_written(code), work=m * n * k)


def _part(code: Code, buffer: Buffer, start: ir.Value, size: int) -> Buffer:
    type_ = ArrayType(buffer.type.element, (size,))
    return replace(buffer, base=code.address(buffer, start), offset=0, type=type_)


def _call(code: Code, symbol: str, element: ElementType, arguments: Sequence[Any]) -> None:
    function = code.module.globals.get(symbol)
    if function is None:
        signature = ir.FunctionType(VOID, [POINTER] * len(arguments))
        function = ir.Function(code.module, signature, symbol)
        function.attributes.add("nounwind")
    code.call(function, [_reference(code, each, element) for each in arguments])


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
