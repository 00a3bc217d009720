"""Renders the statements of a loop program. Every decision was made by its schedule."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

from llvmlite import ir

from slicewise.emitter.code import MOST_UNPOLLED_WORK, Buffer, Code, Offset, Values
from slicewise.emitter.hints import loop_hints
from slicewise.emitter.lanes import LaneEvaluator
from slicewise.emitter.prefetch import prefetch_rows
from slicewise.emitter.values import index
from slicewise.hlo.types import PRED, S64, ArrayType
from slicewise.loops.affine import Affine, Variable, of
from slicewise.loops.expressions import Expressions
from slicewise.loops.picks import LOOKAHEAD
from slicewise.loops.substitution import Substitution
from slicewise.loops.tree import (
    SCALAR,
    Body,
    Kind,
    Loop,
    Scratch,
    Storage,
    Store,
    When,
    band,
    work,
    writes_in,
)
from slicewise.passes.tuning import tuning

POISON = 0xFF  # NaN in every float type.
Buffers = Mapping[Storage, Buffer]
Share = Callable[[Loop, Buffers], None]


def tasks_of(loop: Loop) -> list[Loop]:
    """The parallel loops that together count the tasks."""
    return [each for each in band(loop) if each.kind is Kind.PARALLEL]


def _unpolled_steps(body: Body) -> int | None:
    """Its work, with a vector as one operation. None if a loop in it is sure to poll."""
    total = 0
    for statement in body:
        if isinstance(statement, Store | When):
            total += statement.work
            continue
        steps = _unpolled_steps(statement.body)
        if steps is None:
            return None
        if isinstance(statement, Loop):
            steps *= -(-statement.count // statement.lanes)
            is_counted = statement.kind is Kind.SERIAL and not statement.is_written_out
            if is_counted and steps > MOST_UNPOLLED_WORK:
                return None
        total += steps
    return total


class LoopEmitter:
    """`share` hands a parallel loop to threads. Without it, the loop runs where it stands."""

    def __init__(
        self,
        code: Code,
        build: Expressions,
        buffers: Buffers,
        share: Share | None = None,
        poisons_scratch: bool = False,
    ) -> None:
        self.code, self.build, self.share = code, build, share
        self.buffers, self.poisons_scratch = dict(buffers), poisons_scratch
        self.values = LaneEvaluator(code, build, self.buffers)
        self._lanes: dict[int, Variable] = {}

    def emit(self, body: Body) -> None:
        for statement in body:
            if isinstance(statement, Store):
                self.values.store(statement)
            elif isinstance(statement, Scratch):
                self._scratch(statement)
            elif isinstance(statement, When):
                with self.values.where(statement.condition):
                    self.emit(statement.body)
            elif statement.kind is Kind.VECTOR:
                self._in_vectors(statement)
            elif statement.kind is Kind.PARALLEL and self.share:
                self.share(statement, self.buffers)
            elif statement.is_written_out:
                for position in statement.positions or ():
                    self._emit_at(statement, statement.start.shifted(position))
            else:
                self._serial(statement)

    def emit_tasks(self, loop: Loop, begin: ir.Value, end: ir.Value) -> None:
        """A range of the tasks of a parallel loop."""
        code, loops = self.code, tasks_of(loop)

        def task(number: ir.Value) -> None:
            with self.values.region():
                for each in reversed(loops):
                    position = number if each is loop else code.urem(number, index(each.size))
                    self.values.known[each.variable] = code.linear(position, each.variable.low)
                    number = number if each is loop else code.udiv(number, index(each.size))
                self.emit(loops[-1].body)

        code.loop(begin, end, task, hints=loop_hints(code.module, vectorize_width=1))

    def _emit_at(self, loop: Loop, value: Affine) -> None:
        self.emit(Substitution(self.build, {loop.variable: value}).body(loop.body))

    def _scratch(self, scratch: Scratch) -> None:
        for tile in scratch.tiles:
            if scratch.is_in_registers:
                self.values.registers.open(tile)
            else:
                type_ = ArrayType(tile.element, (scratch.size,))
                self.buffers[tile] = self.code.scratch(tile.name, type_)
                if self.poisons_scratch:
                    self.code.fill(self.buffers[tile], POISON)
        self.emit(scratch.body)
        self.values.forget(scratch.tiles)
        for tile in scratch.tiles:
            self.values.registers.close(tile)
            self.buffers.pop(tile, None)

    def _serial(self, loop: Loop) -> None:
        code, values, variable = self.code, self.values, loop.variable
        written = {each.buffer for each in writes_in(loop.body)}
        start, positions = values.offset(loop.start), loop.positions
        first: Offset = positions.start if positions is not None else 0
        stop: Offset = positions.stop if positions is not None else loop.size
        if positions is None and loop.start.low < variable.low:
            first = code.larger(code.linear(variable.low, (start, -1)), 0)
        if positions is None and loop.start.high + loop.size - 1 > variable.high:
            stop = code.smaller(code.linear(variable.high + 1, (start, -1)), loop.size)

        # LLVM's strength reduction takes very long on many accesses, and saves them little.
        is_hidden = SCALAR in loop.hints and work(loop.body) >= tuning().hidden_from_work
        for_llvm = dict(loop.hints)
        distance = for_llvm.pop(LOOKAHEAD, 0)

        def trip(position: ir.Value, *carried: ir.Value) -> Values:
            position = code.opaque(position) if is_hidden else position
            values.forget(written)
            values.registers.put(written, carried)
            with values.region(), values.registers.carrying(written):
                values.known[variable] = code.linear(start, position) if start != 0 else position
                if distance:
                    prefetch_rows(values, loop, distance)
                self.emit(loop.body)
            return values.registers.get(written)

        hints = loop_hints(code.module, **for_llvm) if for_llvm else None
        carried = values.registers.get(written)
        steps = _unpolled_steps(loop.body) if work((loop,)) > MOST_UNPOLLED_WORK else None
        if steps is not None and steps * loop.count > MOST_UNPOLLED_WORK:
            last = code.long_loop(first, stop, trip, carried, 1, hints, work=steps)
        else:
            last = code.loop(first, stop, trip, carried, 1, hints)
        values.registers.put(written, last)
        values.forget(written)

    def _in_vectors(self, loop: Loop) -> None:
        build, positions = self.build, loop.positions
        if positions is None:
            # The loops around decide how much of it runs, which makes a mask.
            variable = loop.variable
            at = build.integer(Affine(((variable, 1),)))  # `of` would fold a range of one value.
            above = build.compare("GE", at, build.constant(S64, variable.low))
            below = build.compare("LE", at, build.constant(S64, variable.high))
            loop = replace(loop, body=(When(build.op("and", PRED, above, below), loop.body),))
            positions = range(loop.size)
        for first in positions[:: loop.lanes]:
            count = min(loop.lanes, positions.stop - first)
            # Vectors of one size share their variable, and so the values that they both load.
            lane = self._lanes.setdefault(count, build.variable(0, count))
            with self.values.in_lanes(lane):
                self._emit_at(loop, loop.start.plus(of(lane)).shifted(first))
