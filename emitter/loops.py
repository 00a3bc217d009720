"""Emits a loop nest as plain scalar loops, shaped so that LLVM's vectorizer takes them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import takewhile

from llvmlite import ir

from slicewise.emitter.code import Buffer, Code, Offset, Values
from slicewise.emitter.evaluate import Evaluator
from slicewise.emitter.hints import loop_hints
from slicewise.emitter.scatters import emit_staged, is_worth_staging
from slicewise.passes.costs import MATH_COST, OPCODE_COSTS
from slicewise.passes.kernels.affine import Variable
from slicewise.passes.kernels.nests import Nest
from slicewise.passes.kernels.peeling import pieces
from slicewise.passes.target import Target

TASK_TRIPS = 256  # A task has at least so many trips, and is cut at a multiple of any vector.
TAILS_FROM = 64
SMALL_BODY = 24
ROW_VECTORS = 12
SHORTEST_RUN = 4
INTERLEAVED_COST = 400  # A larger body has enough to do, and takes long to compile twice.
UNROLLED_TRIPS = 7
UNROLLED_EXPRESSIONS = 400

Tasks = tuple[ir.Value, ir.Value]  # The first task to run, and the one after the last.


class NestEmitter:
    def __init__(self, nest: Nest, target: Target) -> None:
        self.nest, self.target = nest, target
        reduced = [variable for variable in nest.variables if nest.is_reduced(variable)]
        # Totals stay in registers across the innermost loops that add to one element.
        self.held = len(list(takewhile(nest.is_reduced, reversed(nest.variables))))
        self.is_complete = self.held == len(reduced)
        self.rows_per_task = self.task_count = 1
        if nest.variables and nest.guard is None and nest.variables[0] not in reduced:
            # Tasks depend on the shape alone, so the number of threads cannot change a bit.
            row = nest.trips // nest.variables[0].extent
            self.rows_per_task = 1 if row >= TASK_TRIPS // 4 else TASK_TRIPS
            self.task_count = -(-nest.variables[0].extent // self.rows_per_task)

    def start_totals(self, code: Code, buffers: Sequence[Buffer]) -> None:
        """Unless the nest `is_complete`, its totals are in memory, and have to be set first."""
        evaluator = Evaluator(code, buffers)
        for statement in self.nest.statements:
            if statement.initial is not None:
                _fill(code, buffers[statement.buffer], evaluator.value(statement.initial))

    def emit(self, code: Code, buffers: Sequence[Buffer], tasks: Tasks | None) -> None:
        self.code, self.buffers, self.evaluator = code, buffers, Evaluator(code, buffers)
        self.is_repeatable = _is_repeatable(self.nest, buffers)
        rows = tasks and tuple(code.linear((task, self.rows_per_task)) for task in tasks)
        if self.nest.trips:
            self._level(self.nest, True, None, rows)

    def _level(
        self, nest: Nest, may_cut: bool, totals: Values | None, rows: Values | None = None
    ) -> Values:
        """Emit the loops that are left. `totals` is None until they are in registers."""
        if totals is None and len(nest.variables) == self.held:
            return self._accumulate(nest, may_cut, rows)
        if not nest.variables:
            return self._statements(nest, totals or ())
        if nest.guard is not None and is_worth_staging(nest):
            emit_staged(self.evaluator, nest)
            return ()
        for variable, body, cut_inside in pieces(nest, may_cut):
            carried = self._loop(variable, body, cut_inside, totals, rows)
            totals = None if totals is None else carried
        return totals or ()

    def _accumulate(self, nest: Nest, may_cut: bool, rows: Values | None) -> Values:
        code, evaluator = self.code, self.evaluator
        sums = [statement for statement in nest.statements if statement.initial is not None]
        places = [(self.buffers[each.buffer], evaluator.offset(each.offset)) for each in sums]
        totals = [
            evaluator.value(each.initial)
            if self.is_complete and each.initial
            else code.read(*place)
            for each, place in zip(sums, places, strict=True)
        ]
        for place, total in zip(places, self._level(nest, may_cut, totals, rows), strict=True):
            code.write(*place, total)
        return ()

    def _loop(
        self,
        variable: Variable,
        body: Nest,
        may_cut: bool,
        totals: Values | None,
        rows: Values | None,
    ) -> Values:
        code = self.code

        def trip(counter: ir.Value, *carried: ir.Value) -> Values:
            with self.evaluator.region():
                self.evaluator.known[variable] = counter
                return self._level(body, may_cut, None if totals is None else carried)

        if self._holds_a_row_of_totals(variable, body):
            self._without_a_loop(variable, body, trip)
            return ()
        start: Offset = variable.low
        stop: Offset = variable.high + 1
        if rows:
            start, stop = code.larger(rows[0], start), code.smaller(rows[1], stop)
        hints = self._hints(variable, body, is_static=not rows)
        if not rows and not body.variables and (tail := self._overlapping_tail(variable, body)):
            whole = variable.high + 1 - variable.extent % tail
            code.loop(start, whole, trip, hints=loop_hints(code.module, **hints))
            start, hints = variable.high + 1 - tail, {"interleave_count": 1}
        return code.loop(start, stop, trip, totals or (), hints=loop_hints(code.module, **hints))

    def _holds_a_row_of_totals(self, variable: Variable, body: Nest) -> bool:
        """Whether this innermost loop updates so few totals that they all fit in registers."""
        if body.variables or self.held or self.is_complete or len(body.expressions) >= SMALL_BODY:
            return False
        return UNROLLED_TRIPS < variable.extent <= ROW_VECTORS * self._lanes(body)

    def _without_a_loop(
        self, variable: Variable, body: Nest, trip: Callable[[ir.Value], Values]
    ) -> None:
        """Emit runs that each vectorize to one trip. Only then does LLVM see fixed addresses."""
        code, start, lanes = self.code, variable.low, self._lanes(body)
        while (left := variable.high + 1 - start) >= SHORTEST_RUN:
            run = min(1 << (left.bit_length() - 1), 4 * lanes)  # LLVM takes only powers of two.
            hints = loop_hints(code.module, interleave_count=max(1, run // lanes))
            code.loop(start, start + run, trip, hints=hints)
            start += run
        code.loop(start, start + left, trip, hints=loop_hints(code.module, unroll_full=None))

    def _lanes(self, body: Nest) -> int:
        loads = [each for each in body.expressions if each.op == "load"]
        widest = max(e.element.bytes for e in (*loads, *(s.value for s in body.statements)))
        return self.target.vector_bytes // widest

    def _overlapping_tail(self, variable: Variable, body: Nest) -> int | None:
        """The lanes of one last vector that repeats some trips, if that beats scalar leftovers."""
        if self.nest.trips < TAILS_FROM or not self.is_repeatable:
            return None
        lanes = min(self._lanes(body), 16)
        left = variable.extent % lanes
        pays = variable.extent > lanes and left >= 2 and left * lanes * 8 >= variable.extent
        return lanes if pays else None

    def _hints(self, variable: Variable, body: Nest, is_static: bool) -> dict[str, int | None]:
        trips = variable.extent * math.prod(each.extent for each in body.variables)
        size = len(body.expressions)
        is_outermost = len(body.variables) + 1 == len(self.nest.variables)
        is_tiny = variable.extent <= UNROLLED_TRIPS and trips <= 2 * UNROLLED_TRIPS
        if is_static and is_tiny and not is_outermost and trips * size <= UNROLLED_EXPRESSIONS:
            return {"unroll_full": None}
        widest = max(each.value.element.bytes for each in body.statements)
        vectors, left = divmod(variable.extent * widest, self.target.vector_bytes)
        count = 1
        if self.held and size < SMALL_BODY:
            # A reduction waits for its own last result unless it has several accumulators.
            count = 4 if vectors >= 16 else 2 if vectors >= 8 else 1
        elif _has_long_chain(body) and (vectors >= 32 or (vectors >= 8 and not left + vectors % 2)):
            count = 2  # The processor cannot look far enough ahead to overlap two trips itself.
        return {"interleave_count": count}

    def _statements(self, nest: Nest, totals: Values) -> Values:
        code, evaluator = self.code, self.evaluator
        if nest.guard is not None:
            unguarded = replace(nest, guard=None)

            def update() -> None:
                with evaluator.region():
                    self._statements(unguarded, ())

            code.choose(evaluator.value(nest.guard), update)
            return ()
        sums = [each for each in nest.statements if each.initial is not None]
        for statement, total in zip(sums, totals, strict=True):
            accumulator = nest.build.make(
                "accumulator", statement.value.element, data=statement.buffer
            )
            evaluator.known[accumulator] = total
        evaluator.evaluate(expr for statement in nest.statements for expr in statement.needs())
        for each in nest.statements:
            if each.initial is None:
                code.write(
                    self.buffers[each.buffer],
                    evaluator.offset(each.offset),
                    evaluator.value(each.value),
                )
        return [evaluator.value(each.value) for each in sums]


def _has_long_chain(body: Nest) -> bool:
    costs = [OPCODE_COSTS.get(expr.op, 0) for expr in body.expressions]
    return max(costs) >= MATH_COST and sum(costs) <= INTERLEAVED_COST


def _is_repeatable(nest: Nest, buffers: Sequence[Buffer]) -> bool:
    """Whether a trip may run twice, as it reads nothing that the nest writes."""
    if nest.guard or any(statement.initial for statement in nest.statements):
        return False
    read = {s for e in nest.expressions if e.op == "load" for s in buffers[e.data].slices}
    written = {s for statement in nest.statements for s in buffers[statement.buffer].slices}
    return not any(one.overlaps(other) for one in read for other in written)


def _fill(code: Code, buffer: Buffer, value: ir.Value) -> None:
    code.loop(0, buffer.type.size, lambda at: code.write(buffer, at, value))
