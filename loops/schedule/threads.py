"""Cuts a large nest into tasks. They depend on its shape alone, so threads cannot change a bit."""

from __future__ import annotations

import math
from itertools import takewhile

from slicewise.loops.rewrites import parallelize, tile, tiles_of
from slicewise.loops.schedule.borders import cuts_of
from slicewise.loops.schedule.nest import Nest
from slicewise.loops.tree import Body, Loop, Statement, Trips, When, band, nested, replaced, work
from slicewise.passes.tuning import tuning


def share_among_threads(nest: Nest) -> None:
    def change(statement: Statement) -> Body | None:
        if not isinstance(statement, Loop):
            return (statement,) if isinstance(statement, When) else None
        return (_as_tasks(nest, statement) if nest.repays_threads((statement,)) else statement,)

    nest.body = replaced(nest.body, change)


def _is_free(loop: Loop) -> bool:
    return loop.is_plain and loop.trips is Trips.INDEPENDENT


def _whole_vectors(loop: Loop, least: int, unit: int) -> int:
    """Trips for each task. If they divide the loop, LLVM needs no code for a shorter one."""
    size = -(-least // tuning().task_trips) * tuning().task_trips
    sizes = range(size, min(4 * size, loop.size // tuning().few_tasks) + 1, unit)
    return next((each for each in sizes if loop.size % each == 0), size)


def _as_tasks(nest: Nest, whole: Loop) -> Loop:
    """The outermost loops count tasks, as many as it takes. The last may be cut into runs."""
    tasks: list[Loop] = []
    inside: list[Loop] = []
    for loop in takewhile(_is_free, band(whole)):
        size = -(-tuning().task_work * nest.discount // work(loop.body))
        if not any(isinstance(each, Loop) for each in loop.body) and size > 1:
            size = _whole_vectors(loop, size, 2 * nest.lanes(loop.body))
        if size >= loop.size > 1:
            break
        # The variable of a task cannot be peeled, so one with borders gets a loop of its own.
        if size > 1 or cuts_of(loop):
            counter = tiles_of(nest.build, loop.variable, size)
            loop, runs = band(tile(nest.build, loop, counter, size))[:2]
            inside.append(runs)
        tasks.append(loop)
        if size > 1 or math.prod(each.size for each in tasks) >= tuning().enough_tasks:
            break
    count = math.prod(each.size for each in tasks)
    if count == 1:
        return whole
    nest.reasons.append(f"Its work repays starting threads, which share {count:,} tasks.")
    (ordered,) = nested([*tasks, *inside], band(whole)[len(tasks) - 1].body)
    assert isinstance(ordered, Loop)
    return parallelize(ordered, len(tasks))
