"""Offsets for buffers with known lifetimes, such that those live together do not overlap.

A few greedy orders come first, and usually meet the lower bound. A search follows only where they
leave bytes worth having, and runs the longer the more they leave.
"""

from __future__ import annotations

import operator
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate

from slicewise.buffers.packing_search import generation_cost, search
from slicewise.buffers.placement import (
    PackedBlock,
    conflicts,
    first_fit,
    height,
    lowest_first,
    stacked,
)
from slicewise.hlo.errors import ArgumentError
from slicewise.passes.target import LINE_BYTES
from slicewise.passes.tuning import tuning

Row = tuple[int, int, int]  # Live over [lower, upper), and a size in bytes.


def _largest(block: PackedBlock) -> tuple[int, int]:
    return -block.size, block.lower - block.upper


def _longest(block: PackedBlock) -> tuple[int, int]:
    return block.lower - block.upper, -block.size


def _bulkiest(block: PackedBlock) -> tuple[int, int]:
    return (block.lower - block.upper) * block.size, -block.size


_ORDERS: list[Callable[[PackedBlock], tuple[int, int]]] = [_largest, _longest, _bulkiest]


def alignment_of(size: int) -> int:
    """What `pack` aligns a buffer to by default: the next power of two, up to a cache line."""
    return min(LINE_BYTES, 1 << max(size - 1, 0).bit_length())


def lower_bound(buffers: Iterable[Sequence[int]]) -> int:
    """The most bytes that are live at one time. No packing needs fewer."""
    return _peak(_rows(buffers))


def pack(buffers: Iterable[Sequence[int]], alignment: int | None = None) -> list[int]:
    """An offset for each `(lower, upper, size)`, where the buffer is live over [lower, upper).

    Offsets are multiples of `alignment`. By default that is 64, or for a smaller buffer the next
    power of two. The result depends on the rows alone, and not on their order.
    """
    if alignment is not None and not (hasattr(alignment, "__index__") and alignment > 0):
        raise ArgumentError(f"alignment must be a positive integer, not {alignment!r}")
    rows = _rows(buffers)
    occupying = [n for n, (lower, upper, size) in enumerate(rows) if size and lower < upper]
    # Only the moments at which something is born matter.
    births = sorted({rows[number][0] for number in occupying})
    block_of = {}
    for number in occupying:
        lower, upper, size = rows[number]
        aligned_to = int(alignment or alignment_of(size))
        block = PackedBlock(
            bisect_left(births, lower), bisect_left(births, upper), size, aligned_to
        )
        block_of[number] = block
    occupying.sort(key=lambda number: (block_of[number], rows[number]))
    offsets = [0] * len(rows)
    if occupying:
        placed = _place([block_of[number] for number in occupying])
        for number, offset in zip(occupying, placed, strict=True):
            offsets[number] = offset
    return offsets


def _rows(buffers: Iterable[Sequence[int]]) -> list[Row]:
    rows = []
    for number, row in enumerate(buffers):
        try:
            lower, upper, size = map(operator.index, row)
        except (TypeError, ValueError):
            raise ArgumentError(
                f"buffer {number} is {row!r}: expected the integers (lower, upper, size)"
            ) from None
        if upper < lower or size < 0:
            problem = "its size is negative" if size < 0 else "it ends before it starts"
            raise ArgumentError(f"buffer {number} is {row!r}: {problem}")
        rows.append((lower, upper, size))
    return rows


def _peak(rows: Iterable[Row]) -> int:
    change: dict[int, int] = {}
    for lower, upper, size in rows:
        change[lower] = change.get(lower, 0) + size
        change[upper] = change.get(upper, 0) - size
    return max(accumulate(change[time] for time in sorted(change)), default=0)


def _place(blocks: list[PackedBlock]) -> list[int]:
    goal = _peak((block.lower, block.upper, block.aligned(block.size)) for block in blocks)
    attempts = _greedy_attempts(blocks)
    offsets = next(attempts)
    # Tiny problems get every pass, which costs them next to nothing.
    negligible = max(goal // 100, tuning().greedy_bytes_per_block * (len(blocks) - 16))
    while height(blocks, offsets) - goal > negligible and (attempt := next(attempts, None)):
        if height(blocks, attempt) < height(blocks, offsets):
            offsets = attempt
    if height(blocks, offsets) - goal >= tuning().searched_from_bytes:
        _improve(blocks, offsets, goal)
    return offsets


def _greedy_attempts(blocks: Sequence[PackedBlock]) -> Iterator[list[int]]:
    def ordered(key: Callable[[PackedBlock], tuple[int, int]]) -> list[int]:
        return sorted(range(len(blocks)), key=[key(block) for block in blocks].__getitem__)

    live_with = conflicts(blocks, most=20_000 + 16 * len(blocks))
    for key in _ORDERS:
        order = ordered(key)
        if live_with is not None:
            yield first_fit(blocks, order, live_with)
        yield lowest_first(blocks, order)


def _improve(blocks: Sequence[PackedBlock], offsets: list[int], goal: int) -> None:
    """Search each period that sticks out, the highest first, with a share of the budget."""
    periods = [(height(blocks[each], offsets[each]), each) for each in _periods(blocks)]
    periods = [(top, each) for top, each in periods if top - goal >= tuning().searched_from_bytes]
    crowd = sum(each.stop - each.start for _, each in periods)
    for top, period in sorted(periods, key=lambda pair: -pair[0]):
        start = blocks[period.start].lower
        part = [b._replace(lower=b.lower - start, upper=b.upper - start) for b in blocks[period]]
        work = min(tuning().packing_budget * len(part) // crowd, _patience(top, goal))
        generations = work // generation_cost(len(part))
        if generations >= tuning().fewest_generations:
            found = _searched(part, goal, min(generations, 2 * len(part)))
            if height(part, found) < top:
                offsets[period], top = found, height(part, found)
        goal = max(goal, top)  # No other period gains by going lower than this one.


def _periods(blocks: Sequence[PackedBlock]) -> list[slice]:
    """The runs of blocks between the moments at which nothing is live."""
    starts, end = [], 0
    for number, block in enumerate(blocks):
        if block.lower >= end:
            starts.append(number)
        end = max(end, block.upper)
    return [slice(*ends) for ends in zip(starts, [*starts[1:], len(blocks)], strict=True)]


def _patience(top: int, goal: int) -> int:
    """How much work this waste deserves: a tenth of the budget for each percent, if it is 8 KiB."""
    waste = top - goal
    if waste < max(tuning().searched_from_bytes, goal // 200):
        return 0
    return tuning().packing_budget * waste // max(goal // 10, 10 * tuning().searched_from_bytes)


def _searched(blocks: Sequence[PackedBlock], goal: int, generations: int) -> list[int]:
    candidates = search(blocks, goal)
    best = next(candidates)
    for generation in range(1, generations):
        if generation * generation_cost(len(blocks)) >= _patience(best[0], goal):
            break
        best = min(best, next(candidates))
    return stacked(blocks, best[1])
