"""Emits a dot, with the elementwise ops after it, as tiles of sums that stay in registers.

One operand is read in vectors along an axis `n`, and the other is broadcast along an axis `m`. A
strip of the first is copied into a panel where it is strided, or used often. The last tile along an
axis overlaps the one before it, so that there is no code for remainders.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product

from llvmlite import ir

from slicewise.emitter.code import Buffer, Code, Offset, Values
from slicewise.emitter.elementwise import emit_elementwise
from slicewise.emitter.evaluate import Evaluator
from slicewise.emitter.hints import loop_hints
from slicewise.emitter.loops import Tasks
from slicewise.emitter.values import constant, index, splat
from slicewise.hlo.types import F32, F64, ArrayType
from slicewise.passes.costs import PANEL_BYTES
from slicewise.passes.kernels.affine import Atom, Quotient, Variable
from slicewise.passes.kernels.expressions import Expr, closure, computed_in
from slicewise.passes.kernels.nests import Nest
from slicewise.passes.target import Target

FIRST_CACHE_BYTES = 1 << 14  # An operand up to this size stays in the first cache, strided or not.
ROWS_PER_PANEL = 512  # Enough to repay the copy, and few enough to share among threads.
LATENCY = 4


@dataclass(frozen=True)
class Tiling:
    n: Variable
    m: Variable | None
    vector_side: Expr
    scalar_side: Expr
    lanes: int
    rows: int
    vectors: int
    is_packed: bool
    cycles: float

    @property
    def width(self) -> int:
        return self.lanes * self.vectors


class DotEmitter:
    def __init__(self, nest: Nest, target: Target) -> None:
        self.nest = nest
        self.sum = next(expr for expr in nest.expressions if expr.op == "sum")
        self.element = self.sum.element
        self.length = math.prod(variable.extent for variable in nest.summed)
        self.tiling = tiling = _best_tiling(nest, self.sum, target)
        # A task is a position along each of these: a variable, its step, and its number of steps.
        self.axes = [
            (v, 1, v.extent) for v in nest.variables if not tiling or v not in (tiling.m, tiling.n)
        ]
        if tiling:
            if tiling.m:
                blocks = -(
                    -tiling.m.extent // (ROWS_PER_PANEL if tiling.is_packed else 8 * tiling.rows)
                )
                step = -(-tiling.m.extent // (blocks * tiling.rows)) * tiling.rows
                self.axes.append((tiling.m, step, -(-tiling.m.extent // step)))
            self.axes.append((tiling.n, tiling.width, -(-tiling.n.extent // tiling.width)))
        self.task_count = math.prod(count for _, _, count in self.axes)

    def emit(self, code: Code, buffers: Sequence[Buffer], tasks: Tasks | None) -> None:
        self.code, self.buffers, self.evaluator = code, buffers, Evaluator(code, buffers)
        begin, end = tasks or (0, self.task_count)
        code.loop(begin, end, self._task, hints=loop_hints(code.module, vectorize_width=1))

    def _task(self, number: ir.Value) -> None:
        code, starts = self.code, {}
        for variable, step, count in reversed(self.axes):
            starts[variable] = code.linear((code.urem(number, index(count)), step))
            number = code.udiv(number, index(count))
        with self.evaluator.region():
            tiling = self.tiling
            self.evaluator.known |= {
                v: at for v, at in starts.items() if not tiling or v not in (tiling.m, tiling.n)
            }
            if tiling is None:
                self._finish({self.sum: self._plain_sum()})
            else:
                self._strip(tiling, starts)

    def _over_summed(
        self, body: Callable[..., Values | None], carried: Values = (), **hints: int
    ) -> Values:
        """Run `body(position, *carried)` for every term of the sum."""

        def level(depth: int, position: Offset, *values: ir.Value) -> Values | None:
            if depth == len(self.nest.summed):
                return body(position, *values)
            variable = self.nest.summed[depth]

            def trip(counter: ir.Value, *inner: ir.Value) -> Values | None:
                with self.evaluator.region():
                    self.evaluator.known[variable] = counter
                    return level(
                        depth + 1, self.code.linear((position, variable.extent), counter), *inner
                    )

            return self.code.loop(
                0, variable.extent, trip, values, hints=loop_hints(self.code.module, **hints)
            )

        return level(0, 0, *carried) or ()

    def _multiply_add(
        self, total: ir.Value, left: ir.Value, right: ir.Value, any_order: bool
    ) -> ir.Value:
        element = self.element
        if element in (F32, F64):
            operands = [left, right, total]
            return emit_elementwise(
                self.code, "multiply-add", operands, element, element, {}, any_order
            )
        term = emit_elementwise(self.code, "multiply", [left, right], element, element)
        return emit_elementwise(self.code, "add", [total, term], element, element, {}, any_order)

    def _plain_sum(self) -> ir.Value:
        def term(_: Offset, total: ir.Value) -> Values:
            return [self._multiply_add(total, *map(self.evaluator.value, self.sum.args), True)]  # type: ignore[call-arg]

        count = 4 if self.nest.summed[-1].extent >= 128 else 1
        return self._over_summed(term, [constant(self.element, 0)], interleave_count=count)[0]

    def _finish(self, known: dict[Atom | Expr, ir.Value]) -> None:
        evaluator = self.evaluator
        with evaluator.region():
            evaluator.known |= known
            for each in self.nest.statements:
                value = evaluator.value(each.value)
                self.code.write(self.buffers[each.buffer], evaluator.offset(each.offset), value)

    def _at(self, expr: Expr, variable: Variable | None, position: ir.Value) -> ir.Value:
        with self.evaluator.region():
            self.evaluator.known[variable] = position
            return self.evaluator.value(expr)

    def _strip(self, tiling: Tiling, starts: dict[Variable, ir.Value]) -> None:
        code = self.code
        columns = min(tiling.width, tiling.n.extent)
        first = code.smaller(starts[tiling.n], tiling.n.extent - columns)
        panel = self._pack(tiling, first, columns) if tiling.is_packed else None
        tile = partial(self._tile, tiling, panel, first, columns)
        if tiling.m is None:
            tile(index(0))
            return
        extent, step = tiling.m.extent, self.axes[-2][1]
        stop = code.smaller(code.linear(starts[tiling.m], step), extent)
        code.loop(
            starts[tiling.m],
            stop,
            lambda row: tile(code.smaller(row, extent - tiling.rows)),
            step=tiling.rows,
        )

    def _pack(self, tiling: Tiling, first: ir.Value, columns: int) -> Buffer:
        code = self.code
        panel = code.scratch("panel", ArrayType(self.element, (self.length, tiling.width)))
        if columns < tiling.width:
            code.fill(panel, 0)

        def row(position: Offset) -> None:
            def element(column: ir.Value) -> None:
                value = self._at(tiling.vector_side, tiling.n, code.linear(first, column))
                code.write(panel, code.linear((position, tiling.width), column), value)

            if columns == tiling.width and _is_contiguous(tiling.vector_side, tiling.n):
                for k, vector in enumerate(self._vectors(tiling, first)):
                    code.write(
                        panel, code.linear((position, tiling.width), k * tiling.lanes), vector
                    )
            else:
                code.loop(0, columns, element, hints=loop_hints(code.module, vectorize_width=1))

        self._over_summed(row, vectorize_width=1)
        return panel

    def _vectors(self, tiling: Tiling, first: ir.Value) -> list[ir.Value]:
        load, evaluator = tiling.vector_side, self.evaluator
        assert load.index is not None
        with evaluator.region():
            evaluator.known[tiling.n] = first
            offsets = [
                evaluator.offset(load.index.shifted(k * tiling.lanes))
                for k in range(tiling.vectors)
            ]
        return [self.code.read(self.buffers[load.data], offset, tiling.lanes) for offset in offsets]

    def _tile(
        self, tiling: Tiling, panel: Buffer | None, first: ir.Value, columns: int, top: ir.Value
    ) -> None:
        code, lanes = self.code, tiling.lanes

        def term(position: Offset, *totals: ir.Value) -> Values:
            if panel is None:
                vectors = self._vectors(tiling, first)
            else:
                offsets = (
                    code.linear((position, tiling.width), k * lanes) for k in range(tiling.vectors)
                )
                vectors = [code.read(panel, offset, lanes) for offset in offsets]
            updated: list[ir.Value] = []
            for row in range(tiling.rows):
                factor = code.broadcast(
                    self._at(tiling.scalar_side, tiling.m, code.linear(top, row)), lanes
                )
                for vector in vectors:
                    updated.append(self._multiply_add(totals[len(updated)], factor, vector, False))
            return updated

        zeros = [splat(constant(self.element, 0), lanes)] * (tiling.rows * tiling.vectors)
        totals = self._over_summed(term, zeros, vectorize_width=1)
        self._store(tiling, totals, top, first, columns)

    def _store(
        self, tiling: Tiling, totals: Values, top: ir.Value, first: ir.Value, columns: int
    ) -> None:
        code, evaluator = self.code, self.evaluator
        places = list(product(range(tiling.rows), range(0, tiling.width, tiling.lanes)))
        statement, *others = self.nest.statements
        is_plain = statement.value is self.sum and statement.offset.factor_of(tiling.n) == 1
        if is_plain and not others and columns == tiling.width:
            for (row, column), total in zip(places, totals, strict=True):
                with evaluator.region():
                    evaluator.known |= {
                        tiling.m: code.linear(top, row),
                        tiling.n: code.linear(first, column),
                    }
                    code.write(
                        self.buffers[statement.buffer], evaluator.offset(statement.offset), total
                    )
            return
        tile = code.scratch("tile", ArrayType(self.element, (tiling.rows, tiling.width)))
        for (row, column), total in zip(places, totals, strict=True):
            code.write(tile, row * tiling.width + column, total)

        def finish_row(row: ir.Value) -> None:
            def finish(column: ir.Value) -> None:
                total = code.read(tile, code.linear((row, tiling.width), column))
                known = {
                    self.sum: total,
                    tiling.m: code.linear(top, row),
                    tiling.n: code.linear(first, column),
                }
                self._finish(known)  # type: ignore[arg-type]

            code.loop(0, columns, finish, hints=loop_hints(code.module, interleave_count=1))

        code.loop(0, tiling.rows, finish_row)


def _variables_in(roots: Sequence[Expr]) -> set[Atom]:
    return {atom for expr in closure(roots) if expr.index for atom in expr.index.atoms()}


def _is_contiguous(side: Expr, variable: Variable) -> bool:
    if side.op != "load" or side.index is None or side.index.factor_of(variable) != 1:
        return False
    inside = [atom.dividend for atom, _ in side.index.terms if isinstance(atom, Quotient)]
    in_division = any(variable in dividend.atoms() for dividend in inside)
    return not in_division and variable not in _variables_in(computed_in(side.index))


def _best_tiling(nest: Nest, total: Expr, target: Target) -> Tiling | None:
    """The tiling with the fewest cycles, if it beats one vectorized sum for each element."""
    if total.element not in (F32, F64):
        return None
    length = math.prod(variable.extent for variable in nest.summed)
    options = []
    for vector_side, scalar_side in (total.args[::-1], total.args):
        used_by_vector, used_by_scalar = _variables_in([vector_side]), _variables_in([scalar_side])
        rows = [v for v in nest.variables if v not in used_by_vector]
        for n in nest.variables:
            if n not in used_by_scalar:
                m = max((v for v in rows if v is not n), key=lambda v: v.extent, default=None)
                options += _tilings(nest, n, m, vector_side, scalar_side, length, target)
    lanes = target.vector_bytes // total.element.bytes
    streams = all(_is_contiguous(side, nest.summed[-1]) for side in total.args)
    vectorized = streams and nest.summed[-1].extent >= lanes
    plain = (length / lanes + 2 * LATENCY if vectorized else length * 2) * (nest.trips // length)
    best = min(options, key=lambda option: option.cycles, default=None)
    return best if best and best.cycles < plain else None


def _tilings(
    nest: Nest,
    n: Variable,
    m: Variable | None,
    vector_side: Expr,
    scalar_side: Expr,
    length: int,
    target: Target,
) -> list[Tiling]:
    size, height = vector_side.element.bytes, m.extent if m else 1
    lanes = min(target.vector_bytes // size, 1 << (n.extent - 1).bit_length())
    repeats = nest.trips // (length * n.extent * height)
    is_contiguous, registers = _is_contiguous(vector_side, n), target.vector_registers
    stores_in_order = all(each.offset.factor_of(n) == 1 for each in nest.statements)
    found = []
    for rows in range(1, min(height, registers - 4) + 1):
        most = registers - 4 if rows == 1 else (registers - 1) // (rows + 1)
        for vectors in range(1, min(most, -(-n.extent // lanes)) + 1):
            width = lanes * vectors
            needs_panel = not is_contiguous or width > n.extent
            panel_fits = length * width * size <= PANEL_BYTES
            if needs_panel and not panel_fits:
                continue
            is_far_apart = length * n.extent * size > FIRST_CACHE_BYTES and width < n.extent
            is_packed = needs_panel or (panel_fits and is_far_apart and height >= 4 * rows)
            per_term = (
                max(rows * vectors / 2, (rows + vectors) / 2, LATENCY) + (rows + vectors) / 32
            )
            strip = -(-height // rows) * (
                length * per_term + rows * (vectors if stores_in_order else width)
            )
            strip += is_packed * length * (width if needs_panel else vectors)
            cycles = repeats * -(-n.extent // width) * strip
            found.append(
                Tiling(n, m, vector_side, scalar_side, lanes, rows, vectors, is_packed, cycles)
            )
    return found
