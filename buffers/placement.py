"""Ways to give blocks their offsets, once it is decided which come first."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from heapq import heappop, heappush
from typing import NamedTuple

import numpy as np


class PackedBlock(NamedTuple):
    """A buffer to place. Times count from 0, and every list of blocks is sorted."""

    lower: int
    upper: int
    size: int
    alignment: int

    def aligned(self, offset: int) -> int:
        return offset + -offset % self.alignment


def height(blocks: Sequence[PackedBlock], offsets: Sequence[int]) -> int:
    return max(offset + block.size for block, offset in zip(blocks, offsets, strict=True))


def conflicts(blocks: Sequence[PackedBlock], most: int) -> list[list[int]] | None:
    """For each block, those that are live with it. None if there are more than `most` pairs."""
    lowers = [block.lower for block in blocks]
    later = [range(n + 1, bisect_left(lowers, block.upper)) for n, block in enumerate(blocks)]
    if sum(map(len, later)) > most:
        return None
    found = [list(others) for others in later]
    for number, others in enumerate(later):
        for other in others:
            found[other].append(number)
    return found


def first_fit(
    blocks: Sequence[PackedBlock], order: Iterable[int], live_with: Sequence[Sequence[int]]
) -> list[int]:
    """Put each block in turn into the lowest gap that holds it."""
    spans = [(0, 0)] * len(blocks)
    for number in order:
        _, _, size, alignment = blocks[number]
        offset = 0
        for start, end in sorted([spans[other] for other in live_with[number]]):
            if offset + size <= start:
                break
            if end > offset:
                offset = end + -end % alignment
        spans[number] = (offset, offset + size)
    return [start for start, _ in spans]


def stacked(blocks: Sequence[PackedBlock], order: Iterable[int]) -> list[int]:
    """Drop each block in turn onto those before it."""
    floor = [0] * max(block.upper for block in blocks)
    offsets = [0] * len(blocks)
    for number in order:
        lower, upper, size, _ = block = blocks[number]
        offsets[number] = block.aligned(max(floor[lower:upper]))
        floor[lower:upper] = [offsets[number] + size] * (upper - lower)
    return offsets


def lowest_first(blocks: Sequence[PackedBlock], order: Sequence[int]) -> list[int]:
    """Fill the lowest ledge of the skyline with the first block that fits on it.

    Never lists the pairs that are live together, so it suits problems with very many of them.
    """
    count, end_of_time = len(blocks), max(block.upper for block in blocks)
    lowers = [block.lower for block in blocks]
    uppers = np.array([block.upper for block in blocks], np.int32)
    preference = np.empty(count, np.int32)
    preference[order] = np.arange(count, 0, -1)
    offsets = [0] * count
    skyline = _Skyline(end_of_time)
    while count:
        start, end, level = skyline.take_lowest()
        first, stop = bisect_left(lowers, start), bisect_left(lowers, end)
        fitting = preference[first:stop] * (uppers[first:stop] <= end)
        if first == stop or not fitting[best := int(fitting.argmax())]:
            skyline.add(start, end, skyline.lower_neighbour(start, end))
            continue
        number = first + best
        block = blocks[number]
        offsets[number] = block.aligned(level)
        preference[number] = 0
        count -= 1
        skyline.add(block.lower, block.upper, offsets[number] + block.size)
        skyline.add(start, block.lower, level)
        skyline.add(block.upper, end, level)
    return offsets


class _Skyline:
    """The top of what has been placed, as level ledges over ranges of time."""

    def __init__(self, end_of_time: int) -> None:
        self.from_start: dict[int, tuple[int, int]] = {}  # The other end, and the level.
        self.from_end: dict[int, tuple[int, int]] = {}
        self.heap: list[tuple[int, int, int]] = []
        self.add(0, end_of_time, 0)

    def add(self, start: int, end: int, level: int) -> None:
        if start == end:
            return
        if start in self.from_end and self.from_end[start][1] == level:
            start = self.from_end.pop(start)[0]
        if end in self.from_start and self.from_start[end][1] == level:
            end = self.from_start.pop(end)[0]
        self.from_start[start], self.from_end[end] = (end, level), (start, level)
        heappush(self.heap, (level, start, end))

    def take_lowest(self) -> tuple[int, int, int]:
        while True:
            level, start, end = heappop(self.heap)
            if self.from_start.get(start) == (end, level):
                del self.from_start[start], self.from_end[end]
                return start, end, level

    def lower_neighbour(self, start: int, end: int) -> int:
        return min(side[1] for side in (self.from_end.get(start), self.from_start.get(end)) if side)
