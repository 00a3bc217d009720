"""Has a gather or a scatter of rows fetch each row some trips before it is needed."""

from __future__ import annotations

from dataclasses import replace

from slicewise.loops.picks import LOOKAHEAD, picked_rows
from slicewise.loops.schedule.nest import Nest
from slicewise.loops.tree import Body, Kind, Loop, Statement, loops_in, replaced
from slicewise.passes.tuning import tuning


def fetch_rows_ahead(nest: Nest) -> None:
    distance = tuning().lookahead
    least = tuning().lookahead_from_caches * nest.target.first_cache_bytes

    def change(loop: Statement) -> Body | None:
        if isinstance(loop, Loop) and loop.kind is Kind.VECTOR:
            return (loop,)  # Each lane could pick another row.
        if not isinstance(loop, Loop) or loop.kind is not Kind.SERIAL or not loops_in(loop.body):
            return None
        rows = picked_rows(loop) if loop.variable.extent > 4 * distance else ()
        if all(row.reach <= least for row in rows):
            return None
        nest.reasons.append(f"Rows that data picks are fetched {distance} trips ahead.")
        return (replace(loop, hints=(*loop.hints, (LOOKAHEAD, distance))),)

    nest.body = replaced(nest.body, change)
