"""What the routines share: batches on threads, selects without branches, and loops kept small."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from llvmlite import ir

from slicewise.emitter.code import Buffer, Code, Offset
from slicewise.emitter.hints import loop_hints
from slicewise.emitter.values import index
from slicewise.hlo.types import ArrayType
from slicewise.passes.costs import routine_tasks

Member = Callable[[Code, Sequence[Buffer], ir.Value, ir.Value], None]


def as_written(code: Code) -> ir.MDValue:
    """Hints for a loop that unrolling or vectorizing would only make slower to compile."""
    return loop_hints(code.module, unroll_disable=None, isvectorized=1)


def each_member(
    code: Code,
    count: int,
    work: int,
    buffers: Sequence[Buffer],
    body: Member,
    tasks: int | None = None,
) -> None:
    """Run `body(code, buffers, task, member)` for a batch, on threads if it is work enough.

    The body may use only what it is given. A routine with a workspace for each task says how many.
    """
    parts = tasks or routine_tasks(count, work)

    def run(code: Code, buffers: Sequence[Buffer], task: ir.Value) -> None:
        begin, end = even_part(code, count, parts, task)
        each = partial(body, code, buffers, task)
        code.long_loop(begin, end, each, hints=as_written(code), work=work)

    code.share(parts, buffers, run)


def even_part(code: Code, size: int, parts: int, number: ir.Value) -> tuple[Offset, Offset]:
    if parts == 1:
        return 0, size
    begin, end = (code.linear((number, size), extra) for extra in (0, size))
    return code.udiv(begin, index(parts)), code.udiv(end, index(parts))


def divided(code: Code, number: ir.Value, divisor: int) -> tuple[ir.Value, ir.Value]:
    return code.udiv(number, index(divisor)), code.urem(number, index(divisor))


def part_of(code: Code, buffer: Buffer, start: Offset, size: int) -> Buffer:
    type_ = ArrayType(buffer.type.element, (size,))
    return replace(buffer, base=code.address(buffer, start), offset=0, type=type_)


def row_of(code: Code, buffer: Buffer, row: ir.Value) -> Buffer:
    """One member along the first axis, as a flat array."""
    size = math.prod(buffer.type.shape[1:])
    return part_of(code, buffer, code.linear((row, size)), size)


def as_real_numbers(buffer: Buffer) -> Buffer:
    """With the two parts of complex numbers along a new last axis."""
    element = buffer.type.element
    if element.kind != "complex":
        return buffer
    return buffer.viewed(ArrayType(element.real, (*buffer.type.shape, 2)))


def pick(code: Code, condition: ir.Value, chosen: ir.Value, otherwise: ir.Value) -> ir.Value:
    """A select on data, which the code generator must not turn into a branch."""
    value = code.select(condition, chosen, otherwise)
    value.set_metadata("unpredictable", code.module.add_metadata([]))
    return value


def below(code: Code, first: Offset, second: Offset) -> ir.Value:
    return code.icmp_signed("<", index(first), index(second))


def minus_product(code: Code, total: ir.Value, first: ir.Value, second: ir.Value) -> ir.Value:
    return code.fsub(total, code.fmul(first, second, flags=["contract"]), flags=["contract"])


def plus_product(code: Code, total: ir.Value, first: ir.Value, second: ir.Value) -> ir.Value:
    return code.fadd(total, code.fmul(first, second, flags=["contract"]), flags=["contract"])


def intrinsic(code: Code, name: str, scalar: ir.Value) -> ir.Value:
    """`llvm.sqrt` or another function from one float to one float."""
    signature = ir.FunctionType(scalar.type, [scalar.type])
    return code.call(code.module.declare_intrinsic(name, [scalar.type], signature), [scalar])
