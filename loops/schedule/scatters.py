"""Splits the innermost loop of a scatter in two.

Updates may collide, so applying them is a scalar loop. Working out where they go and what they are
is not, so that is done first, a block at a time, in a loop that LLVM can vectorize.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from functools import partial

from slicewise.hlo.types import S32, S64
from slicewise.loops.affine import Affine, Variable
from slicewise.loops.expressions import Expr, Expressions, always_evaluated, uses
from slicewise.loops.rewrites import compute_at, in_whole_vectors, peel, sink, split, unroll
from slicewise.loops.schedule.nest import Nest
from slicewise.loops.substitution import Substitution
from slicewise.loops.tree import (
    Body,
    Kind,
    Loop,
    Scratch,
    Statement,
    Store,
    When,
    expressions_in,
    replaced,
)
from slicewise.passes.costs import OPCODE_COSTS
from slicewise.passes.tuning import tuning


def share_places(nest: Nest) -> bool:
    """A scatter along rows works out and tests each place once for several rows."""
    (_, loops), guard = nest.core, nest.guard
    assert guard is not None
    if not loops or loops[-1].variable not in uses(guard):
        return False
    rows = next((each for each in reversed(nest.kept) if each not in uses(guard)), None)
    if rows is None:
        return False
    most = tuning().short_loop
    count = -(-rows.extent // -(-rows.extent // most))
    whole = rows.extent // count * count

    def side_by_side(loop: Loop) -> Body:
        def piece(loop: Loop) -> Loop:
            tiles = split(nest.build, loop, min(count, loop.size))
            (inner,) = tiles.body
            assert isinstance(inner, Loop)
            sunk = sink(nest.build, inner)
            return replace(tiles, body=replaced(sunk, partial(_unrolled, inner.variable)))

        return tuple(map(piece, peel(nest.build, loop, [whole])))

    nest.apply(rows, side_by_side)
    nest.reasons.append(f"Each index from data serves {count} rows.")
    return True


def _unrolled(variable: Variable, loop: Statement) -> Body | None:
    return (unroll(loop),) if isinstance(loop, Loop) and loop.variable is variable else None


def avoid_masks(nest: Nest) -> None:
    """A masked load waits until earlier stores to its row are done, where a plain one does not."""

    def change(loop: Statement) -> Body | None:
        if not isinstance(loop, Loop) or loop.kind is not Kind.VECTOR or not loop.positions:
            return None
        return in_whole_vectors(loop)

    nest.body = replaced(nest.body, change)


def stage_updates(nest: Nest) -> None:
    (store, loops), block = nest.core, tuning().staged_updates
    if not loops or loops[-1].size < block // 2 or not isinstance(loops[-1].body[0], When):
        return  # Along a window the target is contiguous, and the loop vectorizes as it is.
    loop, guard, offset = loops[-1], loops[-1].body[0].condition, store.writes[0].offset
    cost = sum(OPCODE_COSTS.get(expr.op, 0) for expr in expressions_in(loop.body))
    if offset.factor_of(loop.variable) or cost < tuning().staged_from_cost:
        return
    place, guarded = _with_one_index(nest.build, guard, store, offset, nest.kept)
    values = [place, *_independent_of_the_target(guarded.body[0], place)]

    def staged(loop: Loop) -> Scratch:
        scratch = compute_at(nest.build, replace(loop, body=(guarded,)), values, "staged")
        filling, applying = scratch.body
        assert isinstance(applying, Loop)
        return replace(scratch, body=(filling, replace(applying, hints=(("unroll_count", 4),))))

    nest.tile(loop.variable, block)
    nest.apply(loop.variable, staged)
    nest.reasons.append(f"Updates may collide, so {block} are worked out, then applied in order.")


def _with_one_index(
    build: Expressions, guard: Expr, store: Store, offset: Affine, rows: Collection[Variable]
) -> tuple[Expr, When]:
    """The update with its guard and its place in a row as one number, negative to skip it."""
    row = Affine(tuple(term for term in offset.terms if term[0] in rows))
    row = row if offset.plus(row, -1).low >= 0 else Affine()
    offset = offset.plus(row, -1)
    element = S32 if offset.high < 1 << 31 else S64  # Narrow offsets make for twice the lanes.
    # Where the guard fails the offset may overflow, but then it is not selected.
    narrow = build.op("convert", element, build.integer(offset))
    place = build.op("select", element, guard, narrow, build.constant(element, -1))
    at = build.computed(build.widened(place), offset.high).plus(row)
    targets = {write.buffer for write in store.writes}
    old = (each for each in store.expressions if each.op == "load" and each.data in targets)
    moved = Substitution(build, exprs={e: build.load(e.element, e.data, at) for e in old})
    writes = (each._replace(offset=at, value=moved.expr(each.value)) for each in store.writes)
    holds = build.compare("GE", place, build.constant(element, 0))
    return place, When(holds, (Store(tuple(writes)),))


def _independent_of_the_target(store: object, place: Expr) -> list[Expr]:
    """The largest expressions that do not depend on what the updates change."""
    assert isinstance(store, Store)
    targets = {write.buffer for write in store.writes}
    late = [e for e in store.expressions if not uses(e).isdisjoint(targets)]
    needed = [*(arg for each in late for arg in each.args), *(w.value for w in store.writes)]
    early = always_evaluated(store.roots) - {*late, place}
    return [each for each in dict.fromkeys(needed) if each in early and uses(each)]
