"""The changes that a schedule is made of. Each takes a loop, and returns what replaces it.

A rewrite keeps the results, or raises `IllegalRewrite`. Those that regroup a sum are in `totals`.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import combinations, pairwise

from slicewise.hlo.types import S64
from slicewise.loops.affine import ZERO, Affine, Atom, Quotient, Variable, fixed, of
from slicewise.loops.expressions import (
    Expr,
    Expressions,
    always_evaluated,
    closure,
    computed_in,
    uses,
    variables_of,
)
from slicewise.loops.substitution import Substitution
from slicewise.loops.tree import (
    SCALAR,
    Body,
    Kind,
    Loop,
    Scratch,
    Statement,
    Store,
    Tile,
    Trips,
    When,
    Write,
    band,
    evaluated_for,
    expressions_in,
    indices_in,
    loops_in,
    nested,
    over,
    position_in,
    stores,
    walk,
    writes_in,
)


class IllegalRewrite(Exception):
    """The rewrite would change the results, or does not apply to this loop."""


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise IllegalRewrite(otherwise)


def split(build: Expressions, loop: Loop, period: int) -> Loop:
    """Two loops, the inner over `period` trips. A division by that period goes away."""
    require(loop.is_plain and loop.size % period == 0, "the period has to divide a plain loop")
    outer, inner = build.variable(0, loop.size // period), build.variable(0, period)
    value = of(inner).plus(of(outer), period).shifted(loop.variable.low)
    body = Substitution(build, {loop.variable: value}).body(loop.body)
    return over(outer, (over(inner, body, loop.trips),), loop.trips)


def can_merge(loop: Loop) -> bool:
    """Whether this loop and the one inside it step through every index as one loop would."""
    loops = band(loop)
    if len(loops) < 2 or loop.trips is not loops[1].trips:
        return False
    outer, inner = loops[:2]
    indices = indices_in(inner.body)
    indices += [a.dividend for each in indices for a in each.atoms() if isinstance(a, Quotient)]
    return all(each.is_plain and each.start == ZERO for each in (outer, inner)) and all(
        each.factor_of(outer.variable) == each.factor_of(inner.variable) * inner.size
        for each in indices
    )


def merge(build: Expressions, loop: Loop) -> Loop:
    """One loop in place of this one and the one inside it."""
    require(can_merge(loop), "the two loops have to be contiguous")
    inner = band(loop)[1]
    both = build.variable(0, loop.size * inner.size)
    values: dict[Atom, Affine] = {loop.variable: ZERO, inner.variable: of(both)}
    return over(both, Substitution(build, values).body(inner.body), loop.trips)


def order(loop: Loop, variables: Sequence[Variable]) -> Loop:
    """This loop and those directly inside it, in another order."""
    old = band(loop)[: len(variables)]
    require({each.variable for each in old} == set(variables), "the loops have to be nested")
    new = sorted(old, key=lambda each: variables.index(each.variable))
    for outer, inner in combinations(old, 2):
        if new.index(outer) > new.index(inner):
            trips = {outer.trips, inner.trips}
            is_free = Trips.INDEPENDENT in trips or Trips.ORDERED not in trips
            require(is_free, "the trips have to stay in order")
            require(outer.variable not in variables_of(inner.start), "a tile is inside its loop")
    (result,) = nested(new, old[-1].body)
    assert isinstance(result, Loop)
    return result


def tiles_of(build: Expressions, variable: Variable, size: int) -> Variable:
    """The counter of a loop over tiles of this size."""
    return build.variable(0, -(-variable.extent // size))


def tile(
    build: Expressions, loop: Loop, counter: Variable, size: int, overlap: bool = False
) -> Loop:
    """A loop over tiles around a loop over one tile.

    The last tile is cut short. With `overlap` it is moved back instead, so all have one size.
    """
    require(loop.is_plain and counter.extent == -(-loop.size // size), "it is tiled already")
    size = min(size, loop.size)
    start = of(counter).scaled(size)
    if overlap and loop.size % size:
        start = _moved_back(build, loop, [start], loop.size - size)
    inner = replace(loop, start=start.shifted(loop.variable.low), size=size)
    return over(counter, (inner,), loop.trips)


def strip(build: Expressions, loop: Loop, size: int) -> list[Loop]:
    """Nested loops of which the last counts from 0 to `size`, so that it can be written out.

    The loop may be a tile itself. Where `size` does not divide it, the last strip is moved back.
    """
    variable, start, positions = loop.variable, loop.start, loop.positions
    shortest = min(loop.size, variable.high + 1 - start.high) if positions is None else loop.count
    starts_whole = positions is not None or start.low >= variable.low
    require(loop.kind is Kind.SERIAL and starts_whole and shortest >= size, "it is too short")
    counter, inner = build.variable(0, -(-loop.count // size)), build.variable(0, size)
    start = start.shifted(positions.start if positions else 0)
    first, loops = start.plus(of(counter), size), [over(counter, (), loop.trips)]
    if positions is None or loop.count % size:
        last = variable.high + 1 - size
        moved = _moved_back(build, loop, [first, start.shifted(loop.count - size)], last)
        loops.append(Loop(build.variable(0, last + 1), moved, 1, ()))
        first = of(loops[-1].variable)
    body = Substitution(build, {variable: first.plus(of(inner))}).body(loop.body)
    (whole,) = nested([*loops, over(inner, (), loop.trips)], body)
    assert isinstance(whole, Loop)
    return band(whole)[: len(loops) + 1]


def _moved_back(build: Expressions, loop: Loop, starts: Sequence[Affine], last: int) -> Affine:
    """The least of the starts, and at most `last`."""
    read = {expr.data for expr in expressions_in(loop.body) if expr.op == "load"}
    is_repeatable = read.isdisjoint(written_outside(loop))
    require(is_repeatable and loop.trips is Trips.INDEPENDENT, "a trip cannot run twice")
    least = build.integer(starts[0])
    for bound in dict.fromkeys([*starts[1:], fixed(last)]):
        least = build.op("minimum", S64, least, build.integer(bound))
    return build.computed(least, last)


def written_outside(loop: Loop) -> set[int | Tile]:
    """The buffers that the loop writes, but for its own tiles."""
    own = {t for each in walk(loop.body) if isinstance(each, Scratch) for t in each.tiles}
    return {each.buffer for each in writes_in(loop.body)} - own


def peel(build: Expressions, loop: Loop, cuts: Collection[int]) -> tuple[Loop, ...]:
    """One loop for each range between the cuts, without the choices that its range decides."""
    require(loop.kind is Kind.SERIAL, "only a serial loop is peeled")
    low, stop = loop.variable.low, loop.variable.high + 1
    pieces = []
    for first, end in pairwise([low, *sorted(c for c in set(cuts) if low < c < stop), stop]):
        variable = build.variable(first, end)
        body = Substitution(build, {loop.variable: of(variable)}).body(loop.body)
        piece = replace(loop, variable=variable, body=body)
        pieces.append(over(variable, body, loop.trips) if loop.is_plain else piece)
    return tuple(pieces)


def sink(build: Expressions, loop: Loop, outside: Collection[Variable | Tile] = ()) -> Body:
    """Move the loop inwards, as far as it goes or up to these loops and tiles.

    It is repeated for each statement that it passes, and each tile of scratch that it passes gets
    room for all of its trips. So its trips run side by side.
    """
    require(loop.trips is Trips.INDEPENDENT and loop.kind is Kind.SERIAL, "its trips depend")

    def passes(statement: Statement) -> bool:
        if isinstance(statement, Loop):
            is_its_tile = loop.variable in variables_of(statement.start)
            return not is_its_tile and statement.variable not in outside
        if isinstance(statement, When):
            return uses(statement.condition).isdisjoint({loop.variable, *written_outside(loop)})
        return isinstance(statement, Scratch) and not any(t in outside for t in statement.tiles)

    def into(statement: Statement) -> Statement:
        if isinstance(statement, Store) or not passes(statement):
            return replace(loop, body=(statement,))
        if isinstance(statement, Scratch):
            shift = loop.position.scaled(statement.size)
            moved = Substitution(build, moves={each: (each, shift) for each in statement.tiles})
            size = statement.size * loop.size
            statement = Scratch(statement.tiles, size, moved.body(statement.body))
        return replace(statement, body=tuple(map(into, statement.body)))

    return tuple(map(into, loop.body))


def compute_at(build: Expressions, loop: Loop, values: Sequence[Expr], name: str) -> Scratch:
    """Compute these values before the loop, into tiles as large as the loop needs.

    A value is computed once for all the trips that it does not depend on, and is then read in the
    order of the loops that it does depend on. One under a `When` has to be safe without it.
    """
    users = [
        around
        for store, around in stores((loop,))
        if not set(values).isdisjoint(evaluated_for(store, around))
    ]
    paths = {tuple(each for each in around if isinstance(each, Loop)) for around in users}
    require(len(paths) == 1, "the values have to be used in one place")
    needs = frozenset().union(*map(uses, values))
    require(needs.isdisjoint(w.buffer for w in writes_in(loop.body)), "the loop changes them")
    roots = (r for each in walk(loop.body) if isinstance(each, Store | When) for r in each.roots)
    require(always_evaluated(roots).issuperset(values), "a value is not evaluated on every trip")
    places = [each.start for each in loops_in((loop,))]
    places += [each.offset for each in writes_in(loop.body) if loop.trips is not Trips.ORDERED]
    deciding = closure(value for each in places for value in computed_in(each))
    require(set(values).isdisjoint(deciding), "a value decides where a trip starts or writes")
    loops: list[Loop] = []
    for each in reversed(paths.pop()):
        if each.variable in needs:
            needs |= variables_of(each.start)
            loops.insert(0, replace(each, trips=Trips.INDEPENDENT, kind=Kind.SERIAL, lanes=1))
    guards = (x for x in walk(loop.body) if isinstance(x, When) and {*values} & {*x.expressions})
    guarded = {each.variable for guard in guards for each in loops_in(guard.body)}
    require(needs.isdisjoint(guarded), "a condition needs a value outside the loops of the others")
    tiles = tuple(Tile(build.fresh(name), value.element) for value in values)
    place = position_in(loops)
    filling = nested(loops, (Store(tuple(map(Write, tiles, [place] * len(tiles), values))),))
    loads = {v: build.load(v.element, t, place) for v, t in zip(values, tiles, strict=True)}
    using = Substitution(build, exprs=loads).body((loop,))
    return Scratch(tiles, math.prod(each.size for each in loops), (*filling, *using))


def unroll(loop: Loop) -> Loop:
    require(loop.kind is Kind.SERIAL and loop.positions is not None, "its trips are not known")
    return replace(loop, kind=Kind.UNROLLED)


def vector_obstacle(loop: Loop) -> str | None:
    """Why the trips cannot run in step, one to a lane."""
    if loop.trips is not Trips.INDEPENDENT:
        return "its trips depend on each other"
    for inner in walk(loop.body):
        if isinstance(inner, Scratch):
            return "its trips would share a tile"
        if isinstance(inner, Loop) and inner.kind is Kind.VECTOR:
            return "it has vectors inside"
        if isinstance(inner, Loop) and loop.variable in variables_of(inner.start):
            return "a loop inside it differs from lane to lane"
    return None


def vectorize(loop: Loop, lanes: int) -> Loop:
    obstacle = vector_obstacle(loop)
    require(obstacle is None and loop.kind is Kind.SERIAL, obstacle or "it is not serial")
    return replace(loop, kind=Kind.VECTOR, lanes=lanes)


def in_vectors(build: Expressions, loop: Loop, lanes: int) -> tuple[Loop, ...]:
    """A loop whose every trip is one vector, and then those that are left.

    They are a shorter vector, or a plain loop if the loops around decide how many there are.
    """
    variable, start, positions = loop.variable, loop.start, loop.positions
    vector = vectorize(loop, lanes)
    if positions is not None:
        first, (trips, left) = start.shifted(positions.start), divmod(len(positions), lanes)
        if trips <= 1:
            return (vector,)
        counter = build.variable(0, trips)
        whole = over(counter, (replace(vector, start=first.plus(of(counter), lanes), size=lanes),))
        rest = replace(vector, start=first.shifted(trips * lanes), size=left)
        return (whole, rest) if left else (whole,)
    start, (trips, left) = start.shifted(-variable.low), divmod(variable.extent, lanes)
    factors = (loop.size, start.offset, *(k for _, k in start.terms))
    require(trips > 1 and not any(k % lanes for k in factors), "its tiles have to be whole vectors")
    counter = build.variable(0, trips)
    inner = replace(vector, start=of(counter).scaled(lanes, variable.low), size=lanes)
    start = Affine(tuple((atom, k // lanes) for atom, k in start.terms), start.offset // lanes)
    whole = Loop(counter, start, loop.size // lanes, (inner,))
    return whole, *peel(build, loop, [variable.low + trips * lanes])[1:]


def in_whole_vectors(loop: Loop) -> tuple[Loop, ...]:
    """A vector loop whose last, partial vector is cut into ever narrower ones that are full."""
    positions = loop.positions
    require(loop.kind is Kind.VECTOR and positions is not None, "it is no known row of vectors")
    assert positions is not None
    left = len(positions) % loop.lanes
    cuts = {positions.stop - left % (1 << bit) for bit in range(left.bit_length())}
    return tuple(
        replace(loop, start=loop.start.shifted(first), size=end - first)
        for first, end in pairwise(sorted({positions.start, *cuts, positions.stop}))
    )


def left_scalar(loop: Loop) -> Loop:
    """Keep LLVM's vectorizer away from it."""
    return replace(loop, hints=(SCALAR,))


def parallelize(loop: Loop, depth: int = 1) -> Loop:
    """Make each trip of the outermost `depth` loops a task. No loop may be around them."""
    loops = band(loop)[:depth]
    are_free = all(each.is_plain and each.trips is Trips.INDEPENDENT for each in loops)
    require(are_free and len(loops) == depth, "tasks have to be independent")
    (result,) = nested([replace(each, kind=Kind.PARALLEL) for each in loops], loops[-1].body)
    assert isinstance(result, Loop)
    return result
