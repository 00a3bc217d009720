"""Searches for a tighter packing than the greedy orders find.

A candidate is a priority for each block. It is decoded by always placing the block that can sit
lowest, with priority breaking ties; some priorities decode to an optimal packing. A generation is
decoded all at once in NumPy. The candidates that stick out least above the goal breed the next:
blocks that stuck out move up in priority, and two parents exchange a stretch of time.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from slicewise.buffers.placement import PackedBlock
from slicewise.passes.tuning import tuning

PLACED = np.iinfo(np.int32).max


def generation_cost(count: int) -> int:
    """Roughly in microseconds, but a count of work: no clock affects the result."""
    return 100 + count * (7 + count // 40)


def search(blocks: Sequence[PackedBlock], goal: int) -> Iterator[tuple[int, list[int]]]:
    """For each generation, without end: about how high its best is, and its blocks from below."""
    count = len(blocks)
    lower, upper = np.array([block[:2] for block in blocks]).T
    # A level and a rank share 31 bits, so sizes are in coarse units if need be.
    padded = [block.aligned(block.size) for block in blocks]
    unit = 1 << max(0, sum(padded).bit_length() + count.bit_length() - 30)
    sizes = np.array([-(-size // unit) for size in padded], np.int32)
    live_with = -((lower[:, None] < upper) & (lower < upper[:, None])).astype(np.int32)

    random = np.random.RandomState(0)  # Its stream is frozen across NumPy versions.
    priority = _first_generation(lower, upper, sizes, random)
    while True:
        ranks = _ranks(-priority)
        tops = _decode(ranks, sizes, live_with)
        best = tops[tops.max(axis=1).argmin()]
        yield int(best.max()) * unit, np.argsort(best - sizes, kind="stable").tolist()

        excess = np.maximum(tops - goal // unit, 0).astype(np.int64)
        fittest = np.argsort((excess**2).sum(axis=1), kind="stable")[: tuning().parents]
        mothers, fathers = fittest[random.randint(tuning().parents, size=(2, tuning().population))]
        blame = excess[mothers] / np.maximum(excess[mothers].max(axis=1, keepdims=True), 1)
        noise = random.random_sample((3, tuning().population, count))
        priority = blame * noise[0] * random.random_sample((tuning().population, 1)) / 2
        priority += (noise[1] < tuning().mutations / count) * (noise[2] - 0.5) - ranks[
            mothers
        ] / count
        since, until = lower[random.randint(count, size=(2, tuning().population, 1))]
        priority = np.where((lower >= since) & (upper <= until), -ranks[fathers] / count, priority)


def _ranks(keys: np.ndarray) -> np.ndarray:
    return keys.argsort(axis=-1, kind="stable").argsort(axis=-1).astype(np.int32)


def _first_generation(
    lower: np.ndarray, upper: np.ndarray, sizes: np.ndarray, random: np.random.RandomState
) -> np.ndarray:
    """Random blends of what makes a block hard to place: long, large, live at a crowded time."""
    times = np.arange(upper.max())
    live = (lower[:, None] <= times) & (times < upper[:, None])
    crowding = (live * (live * sizes[:, None]).sum(axis=0)).max(axis=1)
    priority = np.zeros((tuning().population, len(sizes)))
    for trait, weight in ((upper - lower, 2), (sizes, 1), (crowding, 1)):
        standing = np.searchsorted(np.sort(trait), trait)
        priority += weight * random.random_sample((tuning().population, 1)) ** 2 * standing
    return priority


def _decode(ranks: np.ndarray, sizes: np.ndarray, live_with: np.ndarray) -> np.ndarray:
    """The top of every block in every candidate. `live_with` is all ones or all zeros, by pair."""
    candidates, count = ranks.shape
    shift = count.bit_length()
    keys = ranks.copy()  # The level at which a block could sit now, above the bits of its rank.
    flat_keys, rows, shifted_sizes = keys.reshape(-1), np.arange(candidates) * count, sizes << shift
    tops = np.empty_like(flat_keys)
    for _ in range(count):
        chosen = keys.argmin(axis=1)
        places = rows + chosen
        top = tops[places] = (flat_keys[places] & (-1 << shift)) + shifted_sizes[chosen]
        raised = live_with.take(chosen, axis=0)
        raised &= top[:, None]
        raised |= ranks
        np.maximum(keys, raised, out=keys)
        flat_keys[places] = PLACED
    return tops.reshape(ranks.shape) >> shift
