"""Fits loops to their arrays: no division in an index, unit stride innermost, long inner loops."""

from __future__ import annotations

import math
from collections.abc import Hashable
from functools import partial

from slicewise.loops.affine import ZERO, Affine, Quotient, Variable
from slicewise.loops.expressions import uses
from slicewise.loops.rewrites import can_merge, left_scalar, merge, split, unroll, vectorize
from slicewise.loops.schedule.nest import Nest, is_regular
from slicewise.loops.tree import Trips, accesses, expressions_in, indices_in, loops_in, stores, work
from slicewise.passes.tuning import tuning


def simplify_indices(nest: Nest) -> None:
    while found := _division_to_remove(nest):
        nest.apply(found[0], partial(split, nest.build, period=found[1]))
    if nest.guard is None:
        _put_unit_strides_innermost(nest)
    while loop := next(filter(can_merge, loops_in(nest.body)), None):
        nest.apply(loop.variable, partial(merge, nest.build))


def _division_to_remove(nest: Nest) -> tuple[Variable, int] | None:
    atoms = (atom for index in indices_in(nest.body) for atom in index.atoms())
    for quotient in (each for each in atoms if isinstance(each, Quotient)):
        for atom, factor in quotient.dividend.terms:
            period, rest = divmod(quotient.divisor, abs(factor))
            divides = not rest and 1 < period < atom.extent and atom.extent % period == 0
            if divides and isinstance(atom, Variable):
                return atom, period
    return None


def _accesses(nest: Nest) -> list[tuple[Hashable, Affine]]:
    """A scattered store costs more than a load, so stores count twice, as if to another array."""
    return [
        ((store, buffer, again), offset)
        for store, _ in stores(nest.body)
        for again, found in enumerate((accesses(store), (each[:2] for each in store.writes)))
        for buffer, offset in found
        if isinstance(buffer, int)
    ]


def _offsets(nest: Nest) -> list[Affine]:
    return [offset for _, offset in _accesses(nest)]


def best_innermost(nest: Nest, variables: list[Variable]) -> Variable:
    """The last of those that have the fewest strided accesses, and are not short."""
    found = _accesses(nest)

    def drawbacks(variable: Variable) -> tuple[int, bool]:
        # The columns of short rows are loaded together, and count once.
        strided = {
            (array, offset.terms, offset.offset // (step if step <= tuning().short_loop else 1))
            for array, offset in found
            if (step := abs(offset.factor_of(variable))) > 1
        }
        return len(strided), variable.extent < tuning().short_loop

    return min(reversed(variables), key=drawbacks)


def _put_unit_strides_innermost(nest: Nest) -> None:
    is_ordered = any(loop.trips is Trips.ORDERED for loop in nest.core[1])
    for variables in (nest.kept, [] if is_ordered else nest.summed):
        if len(variables) > 1 and (last := best_innermost(nest, variables)) is not variables[-1]:
            nest.order([*(each for each in variables if each is not last), last])
            nest.reasons.append("The loop with the fewest strided accesses is innermost.")


def walk_in_strips(nest: Nest) -> None:
    """Read a transposed array a few rows at a time, so that each line of cache is used whole."""
    variables, strip = nest.kept, tuning().strip
    if len(variables) < 2 or math.prod(v.extent for v in variables) < tuning().transposed_from:
        return
    *others, inner = variables
    row: list[Variable] = []  # A short last axis that all arrays share moves as one element.
    if (
        inner.extent <= strip
        and others[1:]
        and all(x.factor_of(inner) == 1 for x in _offsets(nest))
    ):
        row, inner = [inner], others.pop()
    unit = math.prod(each.extent for each in row)
    crossing = [each for each in _offsets(nest) if abs(each.factor_of(inner)) > unit]
    pairs = ((v, each) for v in others for each in crossing if abs(each.factor_of(v)) == unit)
    partner, source = next(pairs, (None, ZERO))
    has_borders = any(each.op == "choose" for each in expressions_in(nest.body))
    if partner is None or has_borders or inner.extent <= strip:
        return
    others.remove(partner)
    if source.factor_of(inner) == partner.extent < tuning().short_loop:
        nest.order([*others, inner, partner])
        nest.reasons.append(
            f"The {partner.extent} columns of an array are taken apart in one pass."
        )
        return
    widths = (w for w in range(strip // 2, 2 * strip + 1, 2) if inner.extent % w == 0)
    width = min(widths, key=lambda w: (w % strip != 0, w < strip, abs(w - strip)), default=strip)
    nest.order([*others, nest.tile(inner, width), partner, inner, *row])
    if row and is_regular((nest.core[0],), row[0]):
        nest.apply(row[0], partial(vectorize, lanes=nest.lanes(nest.body)))
    nest.reasons.append(f"A transposed array is read in strips of {width}, to use its lines whole.")


def share_indices(nest: Nest) -> bool:
    """A gather along rows works out each index once for several rows, and loads one by one."""
    store, loops = nest.core
    picks = [v for e in store.expressions if e.op == "load" and e.index for v in e.needs()]
    needs = frozenset().union(*map(uses, picks))
    rows = next((each for each in reversed(nest.kept[:-1]) if each not in needs), None)
    if (
        rows is None
        or (inner := nest.kept[-1]) not in needs
        or work((store,)) > tuning().short_loop
    ):
        return False
    # Two threads that write the same rows of overlapping tiles would slow each other down.
    counts = range(tuning().short_loop // 2, tuning().short_loop)
    count = min(rows.extent, min(counts, key=lambda each: -rows.extent % each))
    counter = nest.tile(rows, count, overlap=True)
    nest.order([*(counter if each.variable is rows else each.variable for each in loops), rows])
    nest.apply(rows, unroll)
    nest.apply(inner, left_scalar)
    nest.reasons.append(f"Each index from data serves {count} rows.")
    return True
