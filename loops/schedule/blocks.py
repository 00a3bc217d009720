"""Chooses which totals of a reduction or a dot are worked on side by side."""

from __future__ import annotations

import math
from dataclasses import replace

from slicewise.loops.affine import Variable
from slicewise.loops.schedule.layout import best_innermost
from slicewise.loops.schedule.nest import Block, Nest, is_regular
from slicewise.loops.schedule.products import dot_blocks
from slicewise.loops.tree import Kind, Store, Trips, work
from slicewise.passes.tuning import tuning


def choose_block(nest: Nest) -> Block:
    n = best_innermost(nest, [*nest.kept[-1:], nest.summed[-1]])
    plain = _across_the_results(nest, n) if n in nest.kept else _along_the_terms(nest)
    store, _ = nest.core
    # Without a tile, each term costs its loads, and each result has to wait for its last sum.
    vectors = math.prod(each.extent for each in (*nest.kept, *nest.summed))
    if is_regular((store,), n):
        vectors //= min(nest.lanes((store,)), n.extent)
    else:
        vectors *= 2
    if plain.kind is Kind.UNROLLED:  # LLVM takes the rows apart with shuffles.
        vectors = vectors * n.extent * plain.width * 3 // (2 * nest.lanes((store,)))
    vectors = vectors * max(work((store,)) - 3, 2) // 2
    waits = 0 if n in nest.kept else 2 * tuning().latency * math.prod(v.extent for v in nest.kept)
    options = [replace(plain, cycles=vectors + waits), *dot_blocks(nest)]
    return min(options, key=lambda each: each.cycles)


def _across_the_results(nest: Nest, n: Variable) -> Block:
    store, _ = nest.core
    lanes, size = nest.lanes((store,)), len(store.expressions)
    why = "Results lie side by side in memory, so"
    if n.extent < tuning().short_loop and n.extent * size <= tuning().unrolled_expressions:
        return Block(f"{why} its {n.extent} totals go together.", n, n.extent, Kind.UNROLLED)
    most = tuning().row_vectors // len(store.writes) * lanes
    most = min(most, 2 * lanes) if _is_costly(store) and n.extent > 4 * lanes else most
    fits = n.extent <= most or (most and all(each.value.is_reassociated for each in store.writes))
    if fits and size < tuning().small_body and is_regular((store,), n):
        width = _evenly(n.extent, most, lanes)
        reason = f"{why} a row of {width} totals stays in registers."
        return Block(reason, n, width, Kind.VECTOR, lanes=lanes)
    # A few levels of totals, and the terms that stream past them, share the first cache.
    row_bytes = sum(each.value.element.bytes for each in store.writes)
    most = max(nest.target.first_cache_bytes // (8 * row_bytes), lanes)
    width = _evenly(n.extent, most, lanes)
    return Block(f"{why} rows are added to {width} totals at a time.", n, width)


def _is_costly(store: Store) -> bool:
    """Its terms keep the processor busy, so more totals would only take registers and code."""
    return len(store.expressions) >= tuning().small_body or store.work > tuning().costly_term


def _evenly(extent: int, most: int, unit: int) -> int:
    """A multiple of `unit`, near `most`, that cuts the extent into nearly equal tiles."""
    count = -(-extent // most)
    return min(-(-extent // (count * unit)) * unit, extent)


def _along_the_terms(nest: Nest) -> Block:
    store, loops = nest.core
    last, lanes = loops[-1], nest.lanes((store,))
    lanes = min(lanes, 1 << last.size.bit_length() - 1)
    streams = is_regular((store,), last.variable) and last.size >= tuning().short_loop
    if not streams or any(loop.trips is Trips.ORDERED for loop in loops):
        return Block()
    vectors = 2 if _is_costly(store) else 4
    while vectors > 1 and last.size < 4 * vectors * lanes:
        vectors //= 2
    reason = f"Its terms lie side by side, and go to {vectors * lanes} totals in vectors."
    return Block(reason, spread=vectors * lanes, lanes=lanes)
