"""Schedules a reduction or a dot: short chains of additions, and a block of totals at a time.

The terms are regrouped first, while each total is one element. The loops over a block of results
are then moved inside, which makes every total a tile.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from slicewise.loops.affine import Variable
from slicewise.loops.expressions import Expr, uses
from slicewise.loops.rewrites import compute_at, left_scalar, order, peel, sink, unroll, vectorize
from slicewise.loops.schedule.blocks import choose_block
from slicewise.loops.schedule.nest import Block, Nest, is_regular
from slicewise.loops.schedule.products import factors_of
from slicewise.loops.totals import (
    subtotal,
    total_each_lane,
    total_each_trip,
    totals_of,
    trips_apart,
)
from slicewise.loops.tree import (
    Body,
    Kind,
    Loop,
    Scratch,
    Statement,
    Tile,
    Trips,
    band,
    expressions_in,
    loops_in,
    replaced,
    work,
    writes_in,
)
from slicewise.passes.tuning import tuning


def schedule_sums(nest: Nest) -> None:
    block = choose_block(nest)
    if block.reason:
        nest.reasons.append(block.reason)
    if factors_of(nest):
        nest.discount = (
            tuning().dot_discount
            if block.kind is Kind.VECTOR and block.rows > 1
            else tuning().dot_discount // 8  # It waits for memory, which each core reads apart.
        )
    _Sums(nest, block).schedule()


class _Sums:
    def __init__(self, nest: Nest, block: Block) -> None:
        self.nest, self.block, self.build = nest, block, nest.build
        self.totals = totals_of(nest.core[1][-1])
        self.total_bytes = sum(each.tile.element.bytes for each in self.totals)
        self.kept, self.summed = nest.kept, nest.summed

    def schedule(self) -> None:
        nest, block = self.nest, self.block
        outer, tiles = self._tile_results()
        chunks = self._chunks(math.prod(each.extent for each in outer))
        lane = self.summed[-1]
        if block.spread > 1:
            self.summed[-1] = nest.tile(lane, block.spread)
        steps = self.summed[-1]
        levels, chunk = self._cut_chains(chunks)
        if chunk is not None:
            apart = self._total_each_chunk(chunk)
        # From the outside in, so that each adds to the totals of the last.
        parts = [self._regroup(each, each is levels[0]) for each in reversed(levels)][::-1]
        if block.spread > 1 and not levels:
            parts = [self._regroup(self.summed[0], is_innermost=True)]

        sunk: list[Variable | Tile] = []
        if block.n is not None:
            self._sink(block.n, sunk)
        if block.staged is not None:
            self._compute((levels or self.summed)[0], block.staged, "rows")
        if block.m is not None:
            self._sink(block.m, sunk)
        if tiles is not None and block.panel is not None and parts:
            self._sink(tiles, sunk, parts[0])  # One panel serves all rows before the next is made.
        for variable in reversed(outer if chunk is not None else ()):
            self._sink(variable, sunk, parts[-1])
        if chunk is not None:
            nest.body = replaced(nest.body, apart)
        if block.panel is not None:
            self._compute(tiles or (levels or self.summed)[0], block.panel, "panel")
        if block.staged is not None and block.m is not None:
            self._stage_row_by_row(block.m)
        self._fill_registers(parts[0] if parts else None)
        if block.spread > 1 and lane.extent % block.spread:
            nest.apply(steps, lambda loop: peel(self.build, loop, [steps.high]))

    def _tile_results(self) -> tuple[list[Variable], Variable | None]:
        """Returns the loops over blocks of results, and the one over the tiles along `m`."""
        nest, block = self.nest, self.block
        outer, inner, tiles = [v for v in self.kept if v not in (block.m, block.n)], [], None
        if block.m is not None:
            tiles = nest.tile(block.m, block.rows, overlap=True)
            row_bytes = block.rows * block.width * self.total_bytes
            most = max(tuning().scratch_bytes // row_bytes, 1) if block.panel else 8
            outer.append(nest.tile(tiles, -(-tiles.extent // -(-tiles.extent // most))))
            inner = [tiles, block.m]
        if block.n is not None:
            outer.append(nest.tile(block.n, block.width, overlap=block.kind is not Kind.SERIAL))
            inner.append(block.n)
        nest.order([*outer, *inner])
        return outer, tiles

    def _chunks(self, tasks: int) -> int:
        """Into how many parts to cut the terms, where threads have too few results to share."""
        nest = self.nest
        is_free = all(each.trips is not Trips.ORDERED for each in nest.core[1])
        if tasks >= tuning().few_tasks or not is_free or not nest.repays_threads(nest.body):
            return 1
        results = math.prod(each.size for each in nest.core[1] if each.trips is Trips.INDEPENDENT)
        chain = tuning().dot_chain if self._is_a_tile_of_a_dot() else tuning().chain
        runs = math.prod(each.extent for each in self.summed) // (chain * self.block.spread)
        return min(
            tuning().enough_tasks, runs, tuning().scratch_bytes // (results * self.total_bytes)
        )

    def _cut_chains(self, chunks: int) -> tuple[list[Variable], Variable | None]:
        """Tile the summed loops. Returns those that get a subtotal, innermost first, and the one
        whose trips are the chunks."""
        nest, block = self.nest, self.block
        levels: list[Variable | None] = []
        later = tuning().chain if any(each.is_rounded for each in self.totals) else math.inf
        if block.panel or block.staged or (later < math.inf and self._is_a_tile_of_a_dot()):
            limit = most = float(tuning().dot_chain)
            # A few totals wait for their own sums, unless the processor can overlap several runs.
            totals = block.rows * -(-block.width * block.spread // block.lanes)
            if (
                totals < tuning().latency
                and not (block.panel or block.staged)
                and block.spread == 1
            ):
                limit = most = min(limit, tuning().chain // 2)
        elif later == math.inf:
            limit = most = later
        elif self._is_left_to_llvm():
            limit = most = tuning().shared_chain
        else:
            limit, most = tuning().chain, 2 * tuning().chain
        chain, inner, chunk = 1, None, None
        for variable in reversed(self.summed):
            is_chunked = variable is self.summed[0] and chunks > 1 and variable.extent > 1
            span = -(-variable.extent // chunks) if is_chunked else variable.extent
            while chain * span > most:
                size = int(limit // chain)
                if size > 1:
                    size = -(-span // -(-span // size)) if levels or block.n else size
                    inner, variable = variable, nest.tile(variable, size)
                    span = -(-span // size)
                levels.append(inner)
                chain, limit, most = 1, later, 2 * later
            chain, inner = chain * span, variable
            if is_chunked:
                chunk = nest.tile(variable, span)
                levels.append(variable)
        if len(levels) > (chunk is not None):
            nest.reasons.append("Long sums are added up in short runs, which keeps their digits.")
        if chunk is not None:
            nest.reasons.append(f"It has few results, so its terms go in {chunk.extent} chunks.")
        return [each for each in levels if each is not None], chunk

    def _is_a_tile_of_a_dot(self) -> bool:
        block = self.block
        fills_vectors = block.kind is Kind.VECTOR or (
            block.kind is Kind.UNROLLED and block.spread > 1
        )
        return fills_vectors and bool(factors_of(self.nest))

    def _is_left_to_llvm(self) -> bool:
        block = self.block
        is_innermost = block.spread == 1 and (block.n is None or block.kind is Kind.UNROLLED)
        is_real = all(each.tile.element.kind != "complex" for each in self.totals)
        return is_innermost and is_real and self.nest.core[1][-1].trips is not Trips.ORDERED

    def _total_each_chunk(self, chunk: Variable) -> Callable[[Statement], Body | None]:
        """Returns the change that puts each chunk's totals side by side, once all are there."""
        (loop,) = (each for each in loops_in(self.nest.body) if each.variable is chunk)
        scratch = total_each_trip(self.build, loop)
        self.nest.apply(chunk, lambda _: scratch)

        def apart(statement: Statement) -> Body | None:
            if not isinstance(statement, Scratch) or statement.tiles != scratch.tiles:
                return None
            return (trips_apart(self.build, statement, chunk),)

        return apart

    def _regroup(self, variable: Variable, is_innermost: bool) -> Tile:
        """Returns one of the new tiles."""
        (loop,) = (each for each in loops_in(self.nest.body) if each.variable is variable)
        if is_innermost and self.block.spread > 1:
            scratch = total_each_lane(self.build, loop)
            scratch = replace(scratch, body=replaced(scratch.body, self._as_vector))
        else:
            scratch = subtotal(self.build, loop)
        self.nest.apply(variable, lambda _: scratch)
        return scratch.tiles[0]

    def _as_vector(self, loop: Statement) -> Body | None:
        is_free = isinstance(loop, Loop) and loop.trips is Trips.INDEPENDENT
        return (vectorize(loop, self.block.lanes),) if isinstance(loop, Loop) and is_free else None

    def _sink(self, variable: Variable, sunk: list[Variable | Tile], *outside: Tile) -> None:
        self.nest.apply(variable, partial(sink, self.build, outside=[*sunk, *outside]))
        sunk.append(variable)

    def _compute(self, variable: Variable, factor: Expr, name: str) -> None:
        def computed(loop: Loop) -> Statement:
            if factor not in expressions_in(loop.body):
                return loop
            return compute_at(self.build, loop, [factor], name)

        self.nest.apply(variable, computed)

    def _stage_row_by_row(self, m: Variable) -> None:
        def change(loop: Statement) -> Body | None:
            if not isinstance(loop, Loop) or band(loop)[-1].variable is not m:
                return None
            if [each.value for each in writes_in(loop.body)] != [self.block.staged]:
                return None
            return (order(loop, [m, *(each.variable for each in band(loop)[:-1])]),)

        self.nest.body = replaced(self.nest.body, change)

    def _fill_registers(self, part: Tile | None) -> None:
        """Write out the loops over the block wherever they touch the innermost totals."""
        nest, block = self.nest, self.block
        if block.kind is Kind.SERIAL:
            return
        n, held = block.n, part or nest.core[0].writes[0].buffer
        if part is None and block.kind is Kind.VECTOR:
            self._set_results_aside()

        def written_out(loop: Loop) -> Loop:
            if block.kind is Kind.UNROLLED or loop.variable is block.m:
                return unroll(loop) if _touches(loop, held) else loop
            is_whole = is_regular(loop.body, loop.variable)
            if _touches(loop, held) or (is_whole and work(loop.body) < tuning().small_body):
                return vectorize(loop, block.lanes)
            is_scalar = _writes_a_tile(loop) and not is_whole
            return left_scalar(loop) if is_scalar else loop

        for variable in filter(None, (n, block.m)):
            nest.apply(variable, written_out)

    def _set_results_aside(self) -> None:
        """Unless they are stored as they are, a loop finishes them from a copy in memory."""
        nest, block = self.nest, self.block

        def aside(loop: Loop) -> Statement:
            if _writes_a_tile(loop):
                return loop
            assert block.n is not None
            expressions = expressions_in(loop.body)
            vectors = block.rows * -(-block.width // block.lanes)
            is_cheap = vectors * (len(expressions) - 1) <= tuning().small_body
            if is_cheap and is_regular(loop.body, block.n):
                return loop
            totals = [
                each for each in expressions if each.op == "load" and isinstance(each.data, Tile)
            ]
            return compute_at(self.build, loop, totals, "sums")

        assert block.n is not None
        nest.apply(block.m or block.n, aside)


def _touches(loop: Loop, tile: object) -> bool:
    return any(tile is each.buffer or tile in uses(each.value) for each in writes_in(loop.body))


def _writes_a_tile(loop: Loop) -> bool:
    return any(isinstance(each.buffer, Tile) for each in writes_in(loop.body))
