"""The largest few of many integers, through a heap of the best so far."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from llvmlite import ir

from slicewise.emitter.code import Buffer, Code, Offset, Values
from slicewise.emitter.math.terms import Term, any_lane
from slicewise.emitter.routines.loops import as_written, below, each_member, pick, row_of
from slicewise.emitter.values import BIT, INDEX, INT32, constant, index
from slicewise.hlo.ir import Instruction


def topk(
    code: Code, op: Instruction, operands: Sequence[Buffer], results: Sequence[Buffer]
) -> None:
    """Keys of [rows, length] to the largest [rows, count] in order, and their positions."""
    (rows, length), element = operands[0].type.shape, operands[0].type.element
    lanes = min(length, code.target.lanes(element))
    count = results[0].type.shape[1]
    work = 4 * count.bit_length()  # The most that one key costs.
    # Worse than any real entry, which has a smaller position.
    placeholder = constant(element, np.iinfo(element.dtype).min), INT32(2**31 - 1)

    def select_row(code: Code, buffers: Sequence[Buffer], _: ir.Value, row: ir.Value) -> None:
        keys, *best = (row_of(code, each, row) for each in buffers)
        heap = _Heap(code, best)

        def consider(position: ir.Value, threshold: ir.Value) -> Values:
            key = code.read(keys, position)

            def admit() -> Values:
                heap.replace_worst([key, code.trunc(position, INT32)], count)
                return heap.read(0)[:1]

            admitted = code.or_(heap.less(threshold, key), below(code, position, count))
            return code.choose(admitted, admit, lambda: [threshold])

        def consider_vector(start: ir.Value, threshold: ir.Value) -> Values:
            """Most vectors hold no key that is better than the worst in the heap."""
            vector = code.read(keys, code.smaller(start, length - lanes), lanes)
            better = any_lane(Term(code, heap.less(code.broadcast(threshold, lanes), vector)))
            stop = code.smaller(code.linear(start, lanes), length)
            return code.choose(
                code.or_(better.value, below(code, start, count)),
                lambda: code.loop(start, stop, consider, [threshold], hints=as_written(code)),
                lambda: [threshold],
            )

        def move_worst_to(end: ir.Value) -> None:
            displaced = heap.read(end)
            heap.write(end, heap.read(0))
            heap.replace_worst(displaced, end)

        code.loop(0, count, lambda at: heap.write(at, placeholder), hints=as_written(code))
        code.long_loop(
            0, length, consider_vector, placeholder[:1], lanes, as_written(code), work=lanes * work
        )
        code.long_loop(count - 1, 0, move_worst_to, step=-1, hints=as_written(code), work=work)

    each_member(code, rows, length * work, [*operands, *results], select_row)


@dataclass(frozen=True)
class _Heap:
    """A binary heap of (key, position) entries with the worst at the top."""

    code: Code
    buffers: Sequence[Buffer]

    def read(self, at: Offset) -> Values:
        return [self.code.read(each, at) for each in self.buffers]

    def write(self, at: Offset, entry: Values) -> None:
        for buffer, value in zip(self.buffers, entry, strict=True):
            self.code.write(buffer, at, value)

    def less(self, first: ir.Value, second: ir.Value) -> ir.Value:
        signed = self.buffers[0].type.element.kind == "signed"
        return (self.code.icmp_signed if signed else self.code.icmp_unsigned)("<", first, second)

    def worse(self, first: Values, second: Values) -> ir.Value:
        code = self.code
        tied = code.icmp_signed("==", first[0], second[0])
        return pick(code, tied, below(code, second[1], first[1]), self.less(first[0], second[0]))

    def replace_worst(self, entry: Values, size: Offset) -> None:
        code = self.code

        def may_sink(hole: ir.Value, settled: ir.Value) -> ir.Value:
            return code.and_(code.not_(settled), below(code, code.linear((hole, 2), 1), size))

        def sink(hole: ir.Value, _: ir.Value) -> Values:
            left = code.linear((hole, 2), 1)
            right = code.smaller(code.linear(left, 1), code.linear(size, -1))
            child = code.add(left, code.zext(self.worse(self.read(right), self.read(left)), INDEX))
            risen = self.read(child)

            def descend() -> Values:
                self.write(hole, risen)
                return child, BIT(0)

            return code.choose(self.worse(risen, entry), descend, lambda: [hole, BIT(1)])

        hole, _ = code.loop_while(may_sink, sink, [index(0), BIT(0)])
        self.write(hole, entry)
