import random

import numpy as np
import pytest

from slicewise.buffers import lower_bound, pack, packing
from slicewise.hlo.errors import ArgumentError
from slicewise.passes.tuning import tuned


def checked_height(rows, offsets):
    lower, upper, size = np.array(rows).T
    start = np.array(offsets)
    together = np.maximum.outer(lower, lower) < np.minimum.outer(upper, upper)
    overlap = np.maximum.outer(start, start) < np.minimum.outer(start + size, start + size)
    assert not np.triu(together & overlap, 1).any()
    assert start.min() >= 0
    return (start + size).max()


def random_rows(rng, count, longest, largest):
    starts = [rng.randint(-5, count) for _ in range(count)]
    return [(start, start + rng.randint(0, longest), rng.randint(0, largest)) for start in starts]


def cut_square(rng, pieces):
    """Pieces of a full 1,024 by 2**20 rectangle, so a perfect packing exists."""
    rows = [(0, 1024, 1 << 20)]
    while len(rows) < pieces:
        lower, upper, size = rows.pop(rng.randrange(len(rows)))
        if rng.random() < 0.5 and upper - lower > 1:
            cut = rng.randrange(lower + 1, upper)
            rows += [(lower, cut, size), (cut, upper, size)]
        elif size > 1024:
            cut = rng.randrange(1024, size, 1024)
            rows += [(lower, upper, cut), (lower, upper, size - cut)]
        else:
            rows.append((lower, upper, size))
    return rows


@pytest.mark.parametrize("largest", [70, 5000, 10**6, 10**15])
@pytest.mark.parametrize(("count", "longest"), [(1, 1), (6, 4), (40, 15)])
def test_buffers_that_are_live_together_never_overlap_and_are_aligned(count, longest, largest):
    for seed in range(5):
        rows = random_rows(random.Random(seed), count, longest, largest)
        offsets = pack(rows)
        assert checked_height(rows, offsets) >= lower_bound(rows)
        for (_, _, size), offset in zip(rows, offsets, strict=True):
            assert offset % next(n for n in (1, 2, 4, 8, 16, 32, 64) if n >= size or n == 64) == 0


def test_a_crowded_problem_packs_close_to_its_bound():
    rows = random_rows(random.Random(0), 2500, 2500, 10_000)
    assert checked_height(rows, pack(rows)) <= 1.1 * lower_bound(rows)


def test_lifetimes_are_half_open():
    assert pack([(0, 1, 64), (1, 2, 64), (2, 3, 64)]) == [0, 0, 0]
    assert sorted(pack([(0, 2, 64), (1, 2, 64)])) == [0, 64]
    assert lower_bound([(0, 1, 64), (1, 3, 64), (2, 3, 8), (2, 2, 999)]) == 72


def test_nothing_needs_no_bytes():
    assert (pack([]), lower_bound([])) == ([], 0)
    assert pack([(0, 5, 0), (3, 3, 64)]) == [0, 0]


def test_small_buffers_share_a_cache_line_unless_an_alignment_is_given():
    rows = [(0, 1, 4)] * 3
    assert sorted(pack(rows)) == [0, 4, 8]
    assert sorted(pack(rows, alignment=128)) == [0, 128, 256]
    assert sorted(pack([(0, 1, 65)] * 2, alignment=1)) == [0, 65]


def test_the_order_of_rows_changes_nothing():
    rng = random.Random(1)
    rows = random_rows(rng, 60, 20, 10**6)
    shuffled = rng.sample(rows, len(rows))
    placed = [sorted(zip(each, pack(each), strict=True)) for each in (rows, shuffled)]
    assert placed[0] == placed[1]


def test_the_search_beats_the_greedy_orders():
    problems = [cut_square(random.Random(seed), 80) for seed in range(4)]
    searched = [checked_height(rows, pack(rows)) for rows in problems]
    with tuned(packing_budget=0):
        greedy = [checked_height(rows, pack(rows)) for rows in problems]
    assert all(a <= b for a, b in zip(searched, greedy, strict=True))
    assert sum(searched) < sum(greedy)
    assert max(searched) <= 1.1 * 2**20


def test_a_few_wasted_bytes_are_not_searched_for(monkeypatch):
    monkeypatch.setattr(packing, "search", lambda *_: pytest.fail("searched"))
    rows = random_rows(random.Random(0), 200, 30, 500)
    assert checked_height(rows, pack(rows)) > lower_bound(rows)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ((2, 1, 8), "ends before"),
        ((0, 1, -8), "negative"),
        ((0, 1), "expected"),
        ((0, 1, 0.5), "expected"),
    ],
)
def test_a_bad_row_is_named(row, message):
    with pytest.raises(ArgumentError, match=f"buffer 1 .*{message}"):
        pack([(0, 1, 8), row])


def test_a_bad_alignment_is_refused():
    with pytest.raises(ArgumentError, match="positive integer, not 0"):
        pack([(0, 1, 8)], alignment=0)
