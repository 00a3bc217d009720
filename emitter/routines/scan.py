"""Cumulative reductions in linear time."""

from __future__ import annotations

from collections.abc import Sequence

from llvmlite import ir

from slicewise.emitter.apply import apply_computation
from slicewise.emitter.code import Buffer, Code, Values
from slicewise.emitter.routines.loops import as_written
from slicewise.hlo.ir import Instruction


def scan(
    code: Code, op: Instruction, operands: Sequence[Buffer], results: Sequence[Buffer]
) -> None:
    """Arrays of [outer, length, inner], then their initial values, to totals along the middle."""
    arrays = operands[: len(results)]
    outer, length, inner = results[0].type.shape
    reverse = op.attrs["options"]["reverse"]
    first, stop, step = (length - 1, -1, -1) if reverse else (0, length, 1)
    work = len(op.attrs["to_apply"].instructions)
    initial = [code.read(each) for each in operands[len(results) :]]

    def accumulate(at: ir.Value, totals: Values) -> Values:
        values = [code.read(each, at) for each in arrays]
        arguments = [*values, *totals] if reverse else [*totals, *values]
        totals = apply_computation(code, op.attrs["to_apply"], arguments)
        for result, total in zip(results, totals, strict=True):
            code.write(result, at, total)
        return totals

    def in_registers(row: ir.Value) -> None:
        def element(position: ir.Value, *totals: ir.Value) -> Values:
            return accumulate(code.linear((row, length), position), totals)

        code.long_loop(first, stop, element, initial, step, as_written(code), work=work)

    def line_by_line(block: ir.Value) -> None:
        """Each line is made from the one before it, in a loop that vectorizes."""

        def start(column: ir.Value) -> None:
            accumulate(code.linear((block, length * inner), first * inner, column), initial)

        def line(position: ir.Value) -> None:
            def element(column: ir.Value) -> None:
                at = code.linear((block, length * inner), (position, inner), column)
                before = code.linear(at, -step * inner)
                accumulate(at, [code.read(each, before) for each in results])

            code.loop(0, inner, element)

        code.loop(0, inner, start)
        code.long_loop(first + step, stop, line, (), step, as_written(code), work=inner * work)

    scan_block = in_registers if inner == 1 else line_by_line
    code.long_loop(0, outer, scan_block, hints=as_written(code), work=length * inner * work)
