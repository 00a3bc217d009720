"""Asks the processor for the rows that a later trip of a loop will pick."""

from __future__ import annotations

from slicewise.emitter.lanes import LaneEvaluator
from slicewise.hlo.types import S64
from slicewise.loops.affine import Affine, Atom, Computed, of
from slicewise.loops.expressions import closure, computed_in
from slicewise.loops.picks import picked_rows
from slicewise.loops.substitution import Substitution
from slicewise.loops.tree import Loop
from slicewise.passes.target import LINE_BYTES


def prefetch_rows(values: LaneEvaluator, loop: Loop, distance: int) -> None:
    build, variable = values.build, loop.variable
    last = variable.extent - 1
    steps = build.integer(of(variable).shifted(distance - variable.low))
    later = build.computed(build.op("minimum", S64, steps, build.constant(S64, last)), last)
    ahead = Substitution(build, {variable: later.shifted(variable.low)})
    for row in picked_rows(loop):
        if _is_always_known(values, row.start):
            start = values.offset(ahead.affine(_clamped(values, row.start)))
            # A row may start anywhere in a line, unless it is made of whole ones.
            places = [*range(0, row.bytes, LINE_BYTES)]
            places += [row.bytes - 1] * (row.bytes % LINE_BYTES > 0)
            values.code.prefetch(values.buffers[row.buffer], start, places)


def _is_always_known(values: LaneEvaluator, start: Affine) -> bool:
    """Whether its indices can be loaded in any trip, whatever conditions guard the row itself."""
    return all(
        isinstance(each.data, int)
        and each.index.is_of_variables
        and 0 <= each.index.low <= each.index.high < values.buffers[each.data].type.size
        for each in closure(computed_in(start))
        if each.op == "load" and each.index is not None
    )


def _clamped(values: LaneEvaluator, start: Affine) -> Affine:
    """A scatter's index is only in range where its guard holds."""
    picks = (each for each in start.atoms() if isinstance(each, Computed))
    inside: dict[Atom, Affine] = {
        each: values.build.clamped(each.value, each.high) for each in picks
    }
    return Substitution(values.build, inside).affine(start)
