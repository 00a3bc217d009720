"""A stable merge sort for any comparator, with no branch that depends on the data.

Runs of four come from a network; each later pass merges neighbouring runs from one half of the
scratch space into the other. Decisions select positions, never values, so they are conditional
moves whatever the element types are. Whatever the comparator answers, every access stays within
its run, and the result is a permutation of the operand.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from llvmlite import ir

from slicewise.emitter.apply import apply_computation
from slicewise.emitter.code import Buffer, Code, Offset, Values
from slicewise.emitter.routines.loops import as_written, below, each_member, pick, row_of
from slicewise.emitter.values import INDEX, index
from slicewise.hlo.ir import Computation, Instruction

RUN = 4
STEP_WORK = 8  # To compare two elements and move one.

Loop = Callable[..., Values]  # `Code.loop`, or one that polls.


def sort(
    code: Code, op: Instruction, operands: Sequence[Buffer], results: Sequence[Buffer]
) -> None:
    """Arrays of [rows, length], keys first, to the sorted arrays and a scratch array for each.

    That is [tasks, 2, length].
    """
    (rows, length), count = operands[0].type.shape, len(operands)
    comparator = op.attrs["to_apply"]

    def sort_row(code: Code, buffers: Sequence[Buffer], task: ir.Value, row: ir.Value) -> None:
        inputs = [row_of(code, each, row) for each in buffers[:count]]
        outputs = [row_of(code, each, row) for each in buffers[count : 2 * count]]
        scratch = [row_of(code, each, task) for each in buffers[2 * count :]]
        if length <= RUN:
            _Mover(code, comparator, inputs, outputs).network(0, length)
            return
        _Mover(code, comparator, inputs, scratch).first_runs(length)
        half = _Mover(code, comparator, scratch, scratch).merge_all(length)
        for output, source in zip(outputs, scratch, strict=True):
            code.copy(output, 0, source, half, length)

    tasks = results[-1].type.shape[0]
    each_member(code, rows, op.attrs["options"]["work"], [*operands, *results], sort_row, tasks)


@dataclass(frozen=True)
class _Mover:
    """Compares elements of `sources` and moves them to `targets`, by position."""

    code: Code
    comparator: Computation
    sources: Sequence[Buffer]
    targets: Sequence[Buffer]

    def precedes(self, first: ir.Value, second: ir.Value) -> ir.Value:
        keys = self.sources[: len(self.comparator.parameters) // 2]
        arguments = [self.code.read(key, at) for key in keys for at in (first, second)]
        return apply_computation(self.code, self.comparator, arguments)[0]

    def move(self, to: ir.Value, at: ir.Value) -> None:
        for target, source in zip(self.targets, self.sources, strict=True):
            self.code.write(target, to, self.code.read(source, at))

    def network(self, start: Offset, count: int) -> None:
        """Odd-even transposition, which is stable because it only exchanges neighbours."""
        code = self.code
        order = [code.linear(start, offset) for offset in range(count)]
        for round_ in range(count):
            for left in range(round_ % 2, count - 1, 2):
                a, b = order[left : left + 2]
                exchange = self.precedes(b, a)
                order[left : left + 2] = pick(code, exchange, b, a), pick(code, exchange, a, b)
        for offset, at in enumerate(order):
            self.move(code.linear(start, offset), at)

    def first_runs(self, length: int) -> None:
        code, whole = self.code, length - length % RUN
        run = partial(self.network, count=RUN)
        code.long_loop(0, whole, run, step=RUN, hints=as_written(code), work=RUN * STEP_WORK)
        self.network(whole, length - whole)

    def merge_all(self, length: int) -> ir.Value:
        """Merge the first runs into one, and return where it starts."""
        code, between_polls = self.code, self.code.work_between_polls // STEP_WORK
        is_long = length > between_polls
        loop = partial(code.long_loop, work=STEP_WORK) if is_long else code.loop

        def merge_pass(_: ir.Value, width: ir.Value, source: ir.Value) -> Values:
            target, end = code.sub(index(length), source), code.linear(source, length)

            def merge_pair(start: ir.Value) -> Values:
                middle = code.smaller(code.add(start, width), end)
                stop = code.smaller(code.add(middle, width), end)
                self.merge(code.linear(start, target, (source, -1)), start, middle, stop, loop)
                if is_long:  # Poll on passing a multiple of `between_polls`, a power of two.
                    code.choose(below(code, between_polls - 1, code.xor(start, stop)), code.poll)
                return [stop]

            code.loop_while(lambda start: below(code, start, end), merge_pair, [source])
            return code.add(width, width), target

        passes = ((length - 1) // RUN).bit_length()
        return code.loop(0, passes, merge_pass, [index(RUN), index(0)], hints=as_written(code))[1]

    def merge(
        self, to: ir.Value, start: ir.Value, middle: ir.Value, stop: ir.Value, loop: Loop
    ) -> None:
        """Merge from both ends at once, which is two independent chains of loads, then the rest.

        The second run is never the longer, and that many steps cannot leave either run.
        """
        code = self.code
        last = code.linear(to, stop, (start, -1), -1)

        def both_ends(step: ir.Value, *cursors: ir.Value) -> Values:
            left, right, left_end, right_end = cursors
            front = self.take(code.add(to, step), left, right, self.precedes(right, left))
            tails = code.linear(left_end, -1), code.linear(right_end, -1)
            from_left = self.precedes(tails[1], tails[0])
            self.move(code.sub(last, step), pick(code, from_left, *tails))
            taken = code.zext(from_left, INDEX)
            return *front, code.sub(left_end, taken), code.add(tails[1], taken)

        whole = [start, middle, middle, stop]
        cursors = loop(0, code.sub(stop, middle), both_ends, whole, hints=as_written(code))
        # The ends pass each other only if the comparator contradicts itself. Then start again.
        left, right, left_end, right_end = cursors
        crossed = code.or_(below(code, left_end, left), below(code, right_end, right))
        rest = [code.select(crossed, *pair) for pair in zip(whole, cursors, strict=True)]
        self.merge_forward(
            loop, code.linear(to, rest[0], (start, -1), rest[1], (middle, -1)), *rest
        )

    def merge_forward(self, loop: Loop, to: ir.Value, *cursors: ir.Value) -> None:
        code = self.code
        left, right, left_end, right_end = cursors

        def step(at: ir.Value, left: ir.Value, right: ir.Value) -> Values:
            has_left, has_right = below(code, left, left_end), below(code, right, right_end)
            (from_right,) = code.choose(
                code.and_(has_left, has_right),
                lambda: [self.precedes(right, left)],
                lambda: [has_right],
            )
            return self.take(at, left, right, from_right)

        stop = code.linear(to, left_end, (left, -1), right_end, (right, -1))
        loop(to, stop, step, [left, right], hints=as_written(code))

    def take(self, to: ir.Value, left: ir.Value, right: ir.Value, from_right: ir.Value) -> Values:
        """Move one of two elements, and return the positions after that."""
        code = self.code
        self.move(to, pick(code, from_right, right, left))
        taken = code.zext(from_right, INDEX)
        return code.sub(code.linear(left, 1), taken), code.add(right, taken)
