"""Chooses which totals of a reduction or a dot are worked on side by side."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from slicewise.loops.affine import Variable
from slicewise.loops.expressions import Expr, uses
from slicewise.loops.schedule.layout import best_innermost
from slicewise.loops.schedule.nest import Nest, is_contiguous, is_regular
from slicewise.loops.totals import totals_of
from slicewise.loops.tree import Kind, Trips, writes_in
from slicewise.passes.tuning import tuning


@dataclass(frozen=True)
class Block:
    """`rows` by `width` totals, along the variables `m` and `n`, which may be absent."""

    reason: str = ""
    n: Variable | None = None
    width: int = 1
    kind: Kind = Kind.SERIAL  # Of the loop over `n`. A serial one keeps its totals in memory.
    m: Variable | None = None
    rows: int = 1
    panel: Expr | None = None  # A factor that is copied, for all rows, in the order of its use.
    spread: int = 1  # Without `n`: how many totals share the terms of one result.
    lanes: int = 1
    cycles: float = 0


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
    waits = 0 if n in nest.kept else 2 * tuning().latency * math.prod(v.extent for v in nest.kept)
    options = [replace(plain, cycles=vectors + waits), *_dot_blocks(nest)]
    return min(options, key=lambda each: each.cycles)


def factors_of(nest: Nest) -> tuple[Expr, ...]:
    """The two loads whose products the nest sums, if that is all that it does."""
    (_, _, value), *others = nest.core[0].writes
    if others or not value.is_reassociated:
        return ()
    if value.op == "add" and value.args[1].op == "multiply":
        value = value.args[1]
    elif value.op != "multiply-add":
        return ()
    factors = value.args[:2]
    are_read = all(e.op == "load" and not uses(e).isdisjoint(nest.summed) for e in factors)
    return factors if are_read else ()


def _across_the_results(nest: Nest, n: Variable) -> Block:
    store, _ = nest.core
    lanes, size = nest.lanes((store,)), len(store.expressions)
    why = "Results lie side by side in memory, so"
    if n.extent < tuning().short_loop and n.extent * size <= tuning().unrolled_expressions:
        return Block(f"{why} its {n.extent} totals go together.", n, n.extent, Kind.UNROLLED)
    fits = n.extent * len(store.writes) <= tuning().row_vectors * lanes
    if fits and size < tuning().small_body and is_regular((store,), n):
        reason = f"{why} a row of {n.extent} totals stays in registers."
        return Block(reason, n, n.extent, Kind.VECTOR, lanes=lanes)
    # A few levels of totals, and the terms that stream past them, share the first cache.
    row_bytes = sum(each.value.element.bytes for each in store.writes)
    most = max(nest.target.first_cache_bytes // (8 * row_bytes), lanes)
    width = _evenly(n.extent, most, lanes)
    return Block(f"{why} rows are added to {width} totals at a time.", n, width)


def _evenly(extent: int, most: int, unit: int) -> int:
    """A multiple of `unit`, near `most`, that cuts the extent into nearly equal tiles."""
    count = -(-extent // most)
    return min(-(-extent // (count * unit)) * unit, extent)


def _along_the_terms(nest: Nest) -> Block:
    (store, loops), length = nest.core, math.prod(each.extent for each in nest.summed)
    last, lanes = loops[-1], nest.lanes((store,))
    streams = is_regular((store,), last.variable) and last.size >= lanes
    is_free = all(loop.trips is not Trips.ORDERED for loop in loops)
    is_rounded = any(total.is_rounded for total in totals_of(last))
    if not (streams and is_free and is_rounded and length > 2 * tuning().chain):
        return Block()
    vectors = 4 if len(store.expressions) < tuning().small_body else 2
    while vectors > 1 and last.size < 4 * vectors * lanes:
        vectors //= 2
    reason = f"Its terms lie side by side, and go to {vectors * lanes} totals in vectors."
    return Block(reason, spread=vectors * lanes, lanes=lanes)


def _dot_blocks(nest: Nest) -> Iterator[Block]:
    """One factor is read in vectors along `n`, and the other is broadcast along `m`."""
    factors = factors_of(nest)
    if not factors or factors[0].element.kind == "complex" or factors[0].element.bytes < 4:
        return
    for vector_side, scalar_side in (factors[::-1], factors):
        shared = [each for each in nest.kept if each not in uses(vector_side)]
        for n in nest.kept:
            if n not in uses(scalar_side):
                m = max((v for v in shared if v is not n), key=lambda v: v.extent, default=None)
                yield from _register_tiles(nest, n, m, vector_side)


def _register_tiles(nest: Nest, n: Variable, m: Variable | None, side: Expr) -> Iterator[Block]:
    target, size, height = nest.target, side.element.bytes, m.extent if m else 1
    length = math.prod(each.extent for each in nest.summed)
    lanes = min(target.vector_bytes // size, 1 << (n.extent - 1).bit_length())
    repeats = math.prod(each.extent for each in nest.kept) // (n.extent * height)
    is_whole, registers = is_contiguous(side, n), target.vector_registers
    results = [each for each in writes_in(nest.body) if isinstance(each.buffer, int)]
    stores_in_order = all(each.offset.factor_of(n) == 1 for each in results)
    latency = tuning().latency
    best: tuple[float, int, int, bool] = (math.inf, 1, 1, False)
    for rows in range(1, min(height, registers - 4) + 1):
        most = registers - 4 if rows == 1 else (registers - 1) // (rows + 1)
        for vectors in range(1, min(most, -(-n.extent // lanes)) + 1):
            width = min(lanes * vectors, n.extent)
            panel_fits = min(length, tuning().dot_chain) * width * size <= tuning().scratch_bytes
            if not is_whole and not panel_fits:
                continue
            is_far_apart = 2 * length * n.extent * size > target.first_cache_bytes
            pays = panel_fits and is_far_apart and width < n.extent and height >= 4 * rows
            is_packed = pays or not is_whole
            term = max(rows * vectors / 2, (rows + vectors) / 2, latency) + (rows + vectors) / 32
            tile = length * term + rows * (vectors if stores_in_order else width)
            strip = -(-height // rows) * tile + is_packed * length * (
                vectors if is_whole else width
            )
            best = min(best, (repeats * -(-n.extent // width) * strip, rows, width, is_packed))
    cycles, rows, width, is_packed = best
    reason = f"A tile of {rows} by {width} sums stays in registers, which takes the fewest cycles."
    if is_packed:
        reason += (
            f" One factor is copied into a panel, as it is {'reused' if is_whole else 'strided'}."
        )
    yield Block(
        reason, n, width, Kind.VECTOR, m, rows, side if is_packed else None, 1, lanes, cycles
    )
