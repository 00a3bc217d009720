"""Readies the loops that are left for LLVM's vectorizer: tiny ones go, and tails become vectors."""

from __future__ import annotations

import math
from dataclasses import replace

from slicewise.loops.expressions import computed_in, stride_of, uses
from slicewise.loops.rewrites import (
    IllegalRewrite,
    in_vectors,
    left_scalar,
    peel,
    unroll,
    vectorize,
)
from slicewise.loops.schedule.nest import Nest, is_regular
from slicewise.loops.tree import (
    Body,
    Kind,
    Loop,
    Statement,
    Tile,
    Trips,
    accesses,
    expressions_in,
    indices_in,
    loops_in,
    replaced,
    stores,
    work,
    writes_in,
)
from slicewise.passes.costs import MATH_COST, OPCODE_COSTS
from slicewise.passes.tuning import tuning


def finish_innermost_loops(nest: Nest) -> None:
    is_scheduled = any(each.kind in (Kind.VECTOR, Kind.PARALLEL) for each in loops_in(nest.body))
    least_work = work(nest.body) // tuning().negligible_share

    def finished(body: Body, runs: int, around: int) -> Body:
        def change(loop: Statement) -> Body | None:
            if not isinstance(loop, Loop):
                return None
            loop = replace(loop, body=finished(loop.body, runs * loop.count, loop.count))
            is_innermost = all(each.is_written_out for each in loops_in(loop.body))
            if loop.kind is not Kind.SERIAL or loop.hints or loop.count <= 1 or not is_innermost:
                return (loop,)
            if runs > 1 and _is_tiny(loop):
                is_alone = _moves_a_picked_row(loop) or _is_in_a_small_block(loop, around)
                if is_alone and (written_out := _without_llvm(nest, loop)):
                    return written_out
                return (unroll(loop),)
            if any(each.kind is Kind.VECTOR for each in loops_in(loop.body)):
                return (loop,)
            if (is_scheduled or nest.is_one_of_many) and (written_out := _without_llvm(nest, loop)):
                return written_out
            if runs * work((loop,)) < least_work:
                return (left_scalar(loop),)
            if why := _why_scalar(loop):
                nest.reasons += [why] * (why not in nest.reasons)
                return (left_scalar(loop),)
            hints = {"vectorize_predicate_enable": 1} if _is_masked(nest, loop) else {}
            loop, *tail = (loop,) if hints else _with_a_tail(nest, loop, runs)
            hints["interleave_count"] = _interleaving(nest, loop)
            return (replace(loop, hints=tuple(hints.items())), *tail)

        return replaced(body, change)

    nest.body = finished(nest.body, 1, 1)


def _is_tiny(loop: Loop) -> bool:
    trips = loop.count * max((_copies(each) for each in loop.body), default=1)
    is_short = loop.count < tuning().short_loop and trips < 2 * tuning().short_loop - 1
    is_small = trips * len(expressions_in(loop.body)) <= tuning().unrolled_expressions
    return is_short and is_small and loop.positions is not None


def _is_in_a_small_block(loop: Loop, around: int) -> bool:
    """The loop around is too short for vectors, and the two are too long to be written out."""
    short = tuning().short_loop
    return around < short and around * loop.count >= 2 * short - 1


def _moves_a_picked_row(loop: Loop) -> bool:
    """If data decides where a row lies, no vector could run across several rows."""
    picks = (value for index in indices_in(loop.body) for value in computed_in(index))
    return any(isinstance(each, int) for value in picks for each in uses(value))


def _copies(statement: Statement) -> int:
    inner = max(map(_copies, statement.body), default=1)
    if not isinstance(statement, Loop):
        return inner
    return inner * -(-statement.count // statement.lanes)


def _without_llvm(nest: Nest, loop: Loop) -> Body | None:
    """LLVM's vectorizer, with the passes that it needs, triples the time to compile a loop."""
    if not is_regular(loop.body, loop.variable):
        return None
    lanes = nest.lanes(loop.body) * _interleaving(nest, loop)  # LLVM splits a wider vector.
    try:
        whole, *rest = in_vectors(nest.build, loop, lanes)
    except IllegalRewrite:
        return None
    return whole, *(left_scalar(each) if each.kind is Kind.SERIAL else each for each in rest)


def _why_scalar(loop: Loop) -> str | None:
    strides = (stride_of(each.offset, loop.variable) for each in writes_in(loop.body))
    if loop.trips is Trips.ORDERED and None in strides:
        return "A loop stays scalar, as its addresses depend on data, so two trips may meet."
    if loop.count < tuning().short_loop and loops_in(loop.body):
        return "A loop stays scalar, as it has too few trips for vectors."
    if _is_mostly_gathers(loop):
        return "A loop stays scalar, as its elements lie too far apart to be worth collecting."
    return None


def _is_mostly_gathers(loop: Loop) -> bool:
    """Whether vectors would spend longer on collecting their lanes than they save."""
    far = free = 0
    for store, around in stores(loop.body):
        copies = math.prod(each.count for each in around if isinstance(each, Loop))
        offsets = [offset for _, offset in accesses(store)] + [x.offset for x in store.writes]
        strides = (stride_of(offset, loop.variable) or 0 for offset in offsets)  # Stores twice.
        far += copies * sum(abs(stride) > tuning().short_loop for stride in strides)
        free += copies * sum(isinstance(buffer, Tile) for buffer, _ in accesses(store))  # Totals.
    return far > 1 and work(loop.body) - free <= tuning().work_of_a_gather * far


def _is_masked(nest: Nest, loop: Loop) -> bool:
    """A short loop with a costly body is compiled once, with a mask, and not again for its tail.

    In a long one, masked loads that miss the cache can take half as long again.
    """
    vectors, left = divmod(loop.count, nest.lanes(loop.body))
    has_tail = (loop.positions is None or left) and vectors < tuning().short_loop
    is_costly = work(loop.body) >= tuning().masked_from_cost and loop.trips is Trips.INDEPENDENT
    pays = has_tail and is_costly and nest.target.has_masks
    return bool(pays) and is_regular(loop.body, loop.variable)


def _with_a_tail(nest: Nest, loop: Loop, runs: int) -> tuple[Loop, ...]:
    """LLVM would run the trips that fill no vector one by one."""
    lanes, count = min(nest.lanes(loop.body), 16), loop.count
    left = count % lanes
    pays = count > lanes and left >= 2 and left * lanes * 8 >= count
    is_plain = loop.trips is Trips.INDEPENDENT and not loop.start.terms and not loops_in(loop.body)
    if not (pays and is_plain and runs * count >= tuning().tails_from):
        return (loop,)
    if not is_regular(loop.body, loop.variable):
        return (loop,)
    whole, tail = peel(nest.build, loop, [loop.variable.high + 1 - left])
    return whole, vectorize(tail, lanes)


def _interleaving(nest: Nest, loop: Loop) -> int:
    """How many vectors one trip should work on."""
    expressions = expressions_in(loop.body)
    vectors, left = divmod(loop.count, nest.lanes(loop.body))
    if loop.trips is Trips.COMBINED and len(expressions) < tuning().small_body:
        # A reduction waits for its own last result unless it has several accumulators.
        return 4 if vectors >= 16 else 2 if vectors >= 8 else 1
    costs = [OPCODE_COSTS.get(each.op, 0) for each in expressions]
    has_long_chain = max(costs) >= MATH_COST and sum(costs) <= tuning().interleaved_cost
    # The processor cannot look far enough ahead to overlap two such trips itself.
    is_long = vectors >= 32 or (vectors >= 8 and not left + vectors % 2)
    return 2 if has_long_chain and is_long else 1
