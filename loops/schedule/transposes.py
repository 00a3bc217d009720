"""Moves a block at a time where what is side by side in a source is far apart in the result.

A block is loaded in vectors along the source's rows, and stored in vectors along the result's.
That serves transposes, the panels of a dot, and results that a dot stores in another order.
"""

from __future__ import annotations

import math
from dataclasses import replace

from slicewise.loops.affine import Affine, Variable
from slicewise.loops.expressions import Expr, always_evaluated, stride_of, uses
from slicewise.loops.rewrites import (
    IllegalRewrite,
    compute_at,
    merge,
    order,
    require,
    strip,
    tile,
    tiles_of,
    unroll,
    vectorize,
)
from slicewise.loops.schedule.nest import Nest, is_contiguous, is_regular
from slicewise.loops.substitution import Substitution
from slicewise.loops.tree import (
    Body,
    Kind,
    Loop,
    Scratch,
    Statement,
    Store,
    Trips,
    band,
    expressions_in,
    nested,
    replaced,
    work,
    writes_in,
)
from slicewise.passes.target import LINE_BYTES, PAGE_BYTES
from slicewise.passes.tuning import tuning

Run = dict[Variable, int]  # The loops along one vector, innermost first, and the trips of each.


def transpose_in_registers(nest: Nest) -> bool:
    def change(statement: Statement) -> Body | None:
        if not isinstance(statement, Loop):
            return None
        try:
            return _Transposition(nest, band(statement)).blocked()
        except IllegalRewrite:
            return None

    before, nest.body = nest.body, replaced(nest.body, change)
    return nest.body != before


def _is_short_and_whole(body: Body, along: Variable) -> bool:
    """Whether its values can be written out for each row of a block, in vectors along that."""
    expressions = expressions_in(body)
    indexed = (each for each in expressions if each.index is not None and along in uses(each))
    return work(body) <= tuning().small_body and all(is_contiguous(e, along) for e in indexed)


class _Transposition:
    def __init__(self, nest: Nest, loops: list[Loop]) -> None:
        self.nest, self.build, self.loops = nest, nest.build, loops
        store, *others = loops[-1].body
        are_free = all(x.kind is Kind.SERIAL and x.trips is Trips.INDEPENDENT for x in loops)
        require(are_free and isinstance(store, Store) and not others, "it is no simple copy")
        assert isinstance(store, Store)
        self.store, self.counts = store, {each.variable: each.count for each in loops}

    def blocked(self) -> Body:
        target = self.store.writes[0].offset
        across = self._next(target, {})
        require(across is not None, "its results are scattered")
        assert across is not None
        loads = sorted(always_evaluated(self.store.roots), key=lambda each: each.serial)
        crossing = [each for each in loads if self._crosses(each, across)]
        require(crossing, "nothing is transposed")
        source = crossing[0].index
        assert source is not None
        stored, loaded = self._runs(target, source)
        self.block_loops = len(stored) + len(loaded)
        block = self._in_registers(stored, loaded)
        rows, columns = (math.prod(run.values()) for run in (stored, loaded))
        self.nest.reasons.append(f"Blocks of {rows} by {columns} are transposed in registers.")
        return block

    def _crosses(self, load: Expr, across: Variable) -> bool:
        if load.op != "load" or load.index is None or stride_of(load.index, across) in (0, 1, None):
            return False
        return self._next(load.index, {}) is not None

    def _next(self, offset: Affine, run: Run) -> Variable | None:
        """The loop that goes on where the run ends."""
        if any(size < self.counts[variable] for variable, size in run.items()):
            return None
        length = math.prod(run.values())
        found = (v for v, n in self.counts.items() if n > 1 and stride_of(offset, v) == length)
        return next(found, None)

    def _runs(self, target: Affine, source: Affine) -> tuple[Run, Run]:
        target_of = self.nest.target
        lanes = self.nest.lanes((self.store,))
        side = min(lanes, target_of.vector_registers // 2)
        stored: Run = {}
        loaded: Run = {}
        for _ in self.loops:
            for run, offset, most in ((stored, target, lanes), (loaded, source, side)):
                variable, room = self._next(offset, run), most // math.prod(run.values())
                if variable is not None and variable not in stored | loaded and room > 1:
                    count = self.counts[variable]
                    run[variable] = count if count <= room else 1 << room.bit_length() - 1
        for run, other, offset in ((stored, loaded, target), (loaded, stored, source)):
            is_short = math.prod(run.values()) < tuning().short_loop
            following = self._next(offset, run)
            is_dense = following is not None and following in other and other[following] >= side
            require(not (is_short and is_dense), "LLVM interleaves it")
        require(math.prod((stored | loaded).values()) >= 2 * tuning().short_loop, "it is tiny")
        return stored, loaded

    def _in_registers(self, stored: Run, loaded: Run) -> Body:
        build, sizes = self.build, stored | loaded
        outer: list[Loop] = []
        starts: list[Loop] = []
        inside: dict[Variable, Loop] = {}
        counters: dict[Variable, Variable] = {}
        body: Body = (self.store,)
        for loop in reversed(self._in_the_order_of_the_result()):
            if loop.variable in sizes:
                counter, *start, inner = strip(
                    build, replace(loop, body=body), sizes[loop.variable]
                )
                inside[loop.variable], body = inner, inner.body
                counters[loop.variable] = counter.variable
                loop, starts = counter, start + starts
            outer.insert(0, loop)
        rows, columns = ([inside[each] for each in reversed(run)] for run in (stored, loaded))
        (whole,) = nested([*rows, *columns], body)
        assert isinstance(whole, Loop)
        across, along = rows[-1].variable, columns[-1].variable
        down = [each.variable for each in rows]
        loads = (each for each in expressions_in(body) if is_contiguous(each, along))
        blocks = [each for each in loads if not uses(each).isdisjoint(down)]
        crossing = [each for each in blocks if across in uses(each)]
        results = [each.value for each in writes_in(body)]
        if len(results) < len(blocks) and _is_short_and_whole(body, along):
            crossing = results  # Fewer blocks have to be transposed after the arithmetic.
        others = Substitution(build, exprs={e: build.constant(e.element, 0) for e in crossing})
        require(crossing and is_regular(others.body(body), across), "something else is strided")
        block = compute_at(build, whole, crossing, "block")
        loading, using = block.body
        assert isinstance(loading, Loop) and isinstance(using, Loop)
        using = order(using, [each.variable for each in (*columns, *rows)])
        parts = self._as_vectors(loading, len(rows)), self._stored(using, len(columns), block)
        size = crossing[0].element.bytes
        is_large = size * math.prod(self.counts.values()) > self.nest.target.second_cache_bytes
        if is_large and all(each.is_plain for each in self.loops):
            height = self._rows_at_once(size, [*loaded][-1])
            for run, piece in ((loaded, tuning().transposed_piece_bytes // size), (stored, height)):
                trips = piece // math.prod(run.values())
                outer = self._innermost(outer, counters[[*run][-1]], trips)
        return nested([*outer, *starts], (replace(block, body=parts),))

    def _rows_at_once(self, size: int, along: Variable) -> int:
        """How many rows of a source to read side by side: enough to fill a line of the result.

        If the result's rows lie in few sets of a cache, they have to be written in longer pieces.
        """
        stride = size * self.store.writes[0].offset.factor_of(along)
        return LINE_BYTES // size if stride % (PAGE_BYTES // 4) else tuning().transposed_rows

    def _innermost(self, loops: list[Loop], variable: Variable, trips: int) -> list[Loop]:
        """So many trips of one of the loops go inside all the others."""
        loop = next(each for each in loops if each.variable is variable)
        if trips <= 1 or loop.size == 1:
            return loops
        if trips >= loop.size:
            return [*(each for each in loops if each is not loop), loop]
        counter = tiles_of(self.build, variable, trips)
        tiles, inner, *_ = band(tile(self.build, loop, counter, trips))
        return [*(tiles if each is loop else each for each in loops), inner]

    def _in_the_order_of_the_result(self) -> list[Loop]:
        target = self.store.writes[0].offset
        if not all(each.is_plain for each in self.loops):
            return self.loops
        return sorted(self.loops, key=lambda each: -abs(target.factor_of(each.variable)))

    def _stored(self, using: Loop, depth: int, block: Scratch) -> Statement:
        expressions = expressions_in(using.body)
        if len(expressions) <= tuning().short_loop:
            return self._as_vectors(using, depth)
        # Too much to write out for each row, so the block goes through memory.
        values = [each for each in expressions if each.op == "load" and each.data in block.tiles]
        aside = compute_at(self.build, using, values, "rows")
        filling, rest = aside.body
        assert isinstance(filling, Loop)
        return replace(aside, body=(self._as_vectors(filling, depth), rest))

    def _as_vectors(self, loop: Loop, depth: int) -> Statement:
        """The outermost loops are unrolled, and the others become one vector."""
        loops = band(loop)
        require(len(loops) == self.block_loops, "a load does not change along all of the block")
        inner = loops[depth]
        while len(band(inner)) > 1:
            inner = merge(self.build, inner)
        vector = vectorize(inner, self.nest.lanes((self.store,)))
        return nested([unroll(each) for each in loops[:depth]], (vector,))[0]
