"""Cumulative reductions in linear time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate

from llvmlite import ir

from slicewise.emitter.apply import apply_computation
from slicewise.emitter.code import Buffer, Code, Offset, Values
from slicewise.emitter.hints import loop_hints
from slicewise.emitter.routines.loops import as_real_numbers, as_written
from slicewise.emitter.values import index, lanes_of, zeros
from slicewise.hlo.ir import Instruction

# The terms of a running sum that are added plainly, between two exact updates of its total.
BLOCK_OF_ONE_COLUMN = 16  # Enough work to hide the latency of an update.
JOINED_LINES = 8  # Of such a block, those whose totals make one vector.
BLOCK_OF_LINES = 4  # Each line is two streams of memory, which compete for the same cache sets.


def scan(
    code: Code, op: Instruction, operands: Sequence[Buffer], results: Sequence[Buffer]
) -> None:
    """Arrays of [outer, length, inner], then their initial values, to totals along the middle.

    Without initial values, the first elements are the first totals.
    """
    arrays = operands[: len(results)]
    outer, length, inner = results[0].type.shape
    reverse = op.attrs["options"]["reverse"]
    first, stop, step = (length - 1, -1, -1) if reverse else (0, length, 1)
    work = len(op.attrs["to_apply"].instructions)
    initial = [code.read(each) for each in operands[len(results) :]]

    def accumulate(at: ir.Value, totals: Values) -> Values:
        values = [code.read(each, at) for each in arrays]
        arguments = [*values, *totals] if reverse else [*totals, *values]
        totals = apply_computation(code, op.attrs["to_apply"], arguments) if totals else values
        for result, total in zip(results, totals, strict=True):
            code.write(result, at, total)
        return totals

    def in_registers(row: ir.Value) -> None:
        def element(position: ir.Value, *totals: ir.Value) -> Values:
            return accumulate(code.linear((row, length), position), totals)

        start, totals = (first, initial) if initial else (first + step, element(index(first)))
        code.long_loop(start, stop, element, totals, step, as_written(code), work=work)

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


def running_sum(
    code: Code, op: Instruction, operands: Sequence[Buffer], results: Sequence[Buffer]
) -> None:
    """A scan with `add` whose error does not grow with its length. The second result is scratch.

    Terms are summed in short blocks. Beside each total goes its excess over the exact sum of the
    blocks so far, which the next block takes off again. Terms that are not negative never make
    the totals fall, and zeros leave them as they are, so they can be searched as a distribution.
    """
    terms, initial, totals, excesses = map(as_real_numbers, (*operands, *results))
    outer, length, _ = results[0].type.shape
    columns, parts = excesses.type.size, initial.type.size
    first, step = (length - 1, -1) if op.attrs["options"]["reverse"] else (0, 1)
    start, work = code.read(initial, 0, parts), 3 * columns

    def place(matrix: ir.Value, done: Offset, column: Offset = 0) -> ir.Value:
        return code.linear((code.linear((matrix, length), first, (done, step)), columns), column)

    def block_sums(at: ir.Value, count: int, lanes: int) -> list[ir.Value]:
        places = (code.linear(at, line * step * columns) for line in range(count))
        return list(accumulate((code.read(terms, each, lanes) for each in places), code.fadd))

    def in_blocks(add: Callable[..., Values], done: int, size: int, state: Values) -> None:
        end = length - (length - done) % size
        whole = partial(add, size)
        state = code.long_loop(done, end, whole, state, size, as_written(code), work=size * work)
        if end < length:
            add(length - end, end, *state)

    def in_registers(matrix: ir.Value) -> None:
        """One column, of which several totals are finished and stored as one vector."""

        def add(count: int, done: Offset, total: ir.Value, excess: ir.Value) -> Values:
            sums = block_sums(place(matrix, done), count, parts)
            for line in range(0, count, JOINED_LINES):
                group = sums[line : line + JOINED_LINES][::step]
                corrected = code.fsub(_joined(code, group), _joined(code, [excess] * len(group)))
                lowest = code.linear(done, line if step > 0 else line + len(group) - 1)
                finished = code.fadd(_joined(code, [total] * len(group)), corrected)
                code.write(totals, place(matrix, lowest), finished)
            return _two_sum(code, total, code.fsub(sums[-1], excess))

        in_blocks(add, 0, BLOCK_OF_ONE_COLUMN, [start, start.type(None)])

    def line_by_line(matrix: ir.Value) -> None:
        def first_line(column: ir.Value) -> None:
            at = place(matrix, 0, column)
            total, excess = _two_sum(code, start, code.read(terms, at, parts))
            code.write(totals, at, total)
            code.write(excesses, column, excess)

        def add(count: int, done: Offset) -> Values:
            def one(column: ir.Value) -> None:
                total = code.read(totals, place(matrix, code.linear(done, -1), column))
                excess, at = code.read(excesses, column), place(matrix, done, column)
                for line, block in enumerate(block_sums(at, count, 1)):
                    corrected = code.fsub(block, excess)
                    code.write(
                        totals, code.linear(at, line * step * columns), code.fadd(total, corrected)
                    )
                code.write(excesses, column, _two_sum(code, total, corrected)[1])

            code.loop(0, columns, one, hints=rolled)
            return []

        rolled = loop_hints(code.module, unroll_disable=None, interleave_count=1)
        code.loop(0, columns, first_line, step=parts, hints=rolled)
        in_blocks(add, 1, BLOCK_OF_LINES, [])

    sum_matrix = in_registers if columns == parts else line_by_line
    code.long_loop(0, outer, sum_matrix, hints=as_written(code), work=length * work)


def _joined(code: Code, values: Values) -> ir.Value:
    """Scalars, or vectors, end to end as one vector."""
    if len(values) == 1:
        return values[0]
    if lanes_of(values[0]) > 1:
        values = [code.extract_lane(x, n) for x in values for n in range(lanes_of(x))]
    vector = zeros(values[0].type, len(values))
    for lane, value in enumerate(values):
        vector = code.insert_lane(vector, value, lane)
    return vector


def _two_sum(code: Code, left: ir.Value, right: ir.Value) -> Values:
    """The rounded sum, and exactly by how much it is too large, which is zero if not finite."""
    total = code.fadd(left, right)
    from_right = code.fsub(total, left)
    from_left = code.fsub(total, from_right)
    excess = code.fadd(code.fsub(from_left, left), code.fsub(from_right, right))
    return total, code.select(code.fcmp_ordered("ord", excess, excess), excess, excess.type(None))
