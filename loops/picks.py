"""The rows that a loop picks by indices from data. No processor can foresee where those lie."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from slicewise.hlo.types import ElementType
from slicewise.loops.affine import Affine
from slicewise.loops.expressions import computed_in, variables_of
from slicewise.loops.tree import Loop, expressions_in, loops_in, writes_in
from slicewise.passes.tuning import tuning

LOOKAHEAD = "prefetch_distance"  # The hint that says how many trips ahead the rows are fetched.


class Row(NamedTuple):
    buffer: int
    start: Affine  # It depends on no loop further inside.
    bytes: int  # From its first element to its last.
    reach: int  # The bytes among which it is picked.


def picked_rows(loop: Loop) -> list[Row]:
    """Those that are worth fetching early, and whose index the loop does not write."""
    inner = {each.variable for each in loops_in(loop.body)}
    writes = writes_in(loop.body)
    changing = inner | {each.buffer for each in writes}
    places = [(each.buffer, each.offset, each.value.element) for each in writes]
    places += [
        (each.data, each.index, each.element)
        for each in expressions_in(loop.body)
        if each.op == "load" and each.index is not None
    ]
    ends: dict[tuple[int, Affine, ElementType], list[int]] = defaultdict(list)
    for buffer, offset, element in places:
        if isinstance(buffer, int) and computed_in(offset):
            base = Affine(tuple(term for term in offset.terms if term[0] not in inner))
            within = offset.plus(base, -1)
            if _is_picked(base, loop) and changing.isdisjoint(variables_of(base)):
                ends[buffer, base, element] += within.low, within.high
    rows = []
    for (buffer, base, element), found in ends.items():
        size, reach = (max(found) - min(found) + 1) * element.bytes, base.high - base.low
        if tuning().shortest_fetched_row <= size <= tuning().longest_fetched_row:
            rows.append(Row(buffer, base.shifted(min(found)), size, reach * element.bytes))
    return rows


def _is_picked(base: Affine, loop: Loop) -> bool:
    needs = (variables_of(Affine((term,))) for term in base.terms)
    return any(loop.variable in used and any(isinstance(x, int) for x in used) for used in needs)
