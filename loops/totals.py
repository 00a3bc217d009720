"""Rewrites that regroup a reduction. They change a float's rounding, and nothing else."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from slicewise.hlo.types import PRED, ElementType
from slicewise.loops.affine import ZERO, Affine, Variable, of
from slicewise.loops.expressions import Expr, Expressions, variables_of
from slicewise.loops.rewrites import require, written_outside
from slicewise.loops.substitution import Substitution
from slicewise.loops.tree import (
    Body,
    Loop,
    Scratch,
    Storage,
    Store,
    Tile,
    Trips,
    Write,
    accesses,
    band,
    loops_in,
    nested,
    over,
    stores,
    writes_in,
)

ADDS_A_PRODUCT = ("multiply-add", "word-product")  # That of the first two arguments, to the third.


class Total(NamedTuple):
    """An element that a loop combines its values into, in any order."""

    tile: Tile
    offset: Affine
    opcode: str

    @property
    def is_rounded(self) -> bool:
        """Whether it loses digits with the length of its chain of additions."""
        return self.opcode == "add" and self.tile.element.kind in ("float", "complex")


def totals_of(loop: Loop) -> list[Total]:
    outside = written_outside(loop)
    found = (
        Total(buffer, offset, "add" if value.op in ADDS_A_PRODUCT else value.op)
        for buffer, offset, value in writes_in(loop.body)
        if buffer in outside and isinstance(buffer, Tile) and value.is_reassociated
    )
    return list(dict.fromkeys(found))


def subtotal(build: Expressions, loop: Loop) -> Scratch:
    """Give the loop totals of its own, and add them to the old ones when it ends."""
    parts = _Parts(build, loop, "part", ZERO)
    return Scratch(parts.tiles, 1, (parts.start(ZERO), parts.loop, parts.finish(ZERO)))


def total_each_trip(build: Expressions, loop: Loop) -> Scratch:
    """Give every trip totals of its own, so that threads can share the loop."""
    require(loop.trips is Trips.COMBINED, "its trips have to be free to regroup")
    parts = _Parts(build, loop, "chunk", loop.position)
    each = replace(loop, body=(parts.start(loop.position), *parts.loop.body))
    finish = replace(loop, body=(parts.finish(loop.position),))
    return Scratch(parts.tiles, loop.size, (replace(each, trips=Trips.INDEPENDENT), finish))


def trips_apart(build: Expressions, scratch: Scratch, variable: Variable) -> Scratch:
    """Lay out the tiles of `total_each_trip` trip by trip, where `sink` has interleaved them."""
    trips = variable.extent

    class Transposition(Substitution):
        def moved(self, buffer: Storage, offset: Affine) -> tuple[Storage, Affine]:
            if buffer not in scratch.tiles:
                return buffer, offset
            trip = of(variable).shifted(-variable.low)
            rest = offset.plus(trip, -1)
            factors = (rest.offset, *(k for _, k in rest.terms))
            require(not any(k % trips for k in factors), "the trips have to be innermost")
            within = Affine(tuple((a, k // trips) for a, k in rest.terms), rest.offset // trips)
            return buffer, within.plus(trip, scratch.size // trips)

    return replace(scratch, body=Transposition(build).body(scratch.body))


def total_each_lane(build: Expressions, loop: Loop) -> Scratch:
    """Give each position of the innermost loop totals of its own, so that it can be a vector.

    They are added up by halves when the outer loop ends.
    """
    *outer, inner = band(loop)
    are_free = all(each.trips is Trips.COMBINED for each in (*outer, inner))
    require(are_free and isinstance(inner.body[0], Store), "its trips have to be free to regroup")
    require(len(inner.body) == 1, "the loops have to be nested")
    parts = _Parts(build, loop, "lanes", inner.position)
    lane = build.variable(0, inner.size)
    adding = nested([*outer, replace(inner, trips=Trips.INDEPENDENT)], band(parts.loop)[-1].body)
    body: Body = (over(lane, (parts.start(of(lane)),)), *adding)
    left = inner.size
    while left > 1:
        lane, left = build.variable(0, left // 2), left - left // 2
        body += (over(lane, (parts.fold(of(lane), of(lane).shifted(left)),)),)
    return Scratch(parts.tiles, inner.size, (*body, parts.finish(ZERO)))


class _Parts:
    """A new tile for each total of a loop, and the loop as it adds to those at `position`."""

    def __init__(self, build: Expressions, loop: Loop, name: str, position: Affine) -> None:
        self.build, self.totals = build, totals_of(loop)
        inside = {each.variable for each in loops_in((loop,))}
        are_fixed = all(inside.isdisjoint(variables_of(each.offset)) for each in self.totals)
        is_all = bool(self.totals) and all(_only_adds(loop, each) for each in self.totals)
        require(are_fixed and is_all, "the loop has to add to one element of each tile")
        self.tiles = tuple(Tile(build.fresh(name), each.tile.element) for each in self.totals)
        self.pairs = list(zip(self.totals, self.tiles, strict=True))
        moves: dict[Storage, tuple[Storage, Affine]] = {
            total.tile: (part, position.plus(total.offset, -1)) for total, part in self.pairs
        }
        self.loop = replace(loop, body=Substitution(build, moves=moves).body(loop.body))

    def start(self, at: Affine) -> Store:
        neutral = [_neutral(self.build, total.opcode, part.element) for total, part in self.pairs]
        return Store(tuple(map(Write, self.tiles, [at] * len(neutral), neutral)))

    def fold(self, to: Affine, at: Affine) -> Store:
        return Store(
            tuple(self._added(t._replace(tile=p, offset=to), p, at) for t, p in self.pairs)
        )

    def finish(self, at: Affine) -> Store:
        return Store(tuple(self._added(total, part, at) for total, part in self.pairs))

    def _added(self, total: Total, part: Tile, at: Affine) -> Write:
        build, element = self.build, part.element
        terms = build.load(element, total.tile, total.offset), build.load(element, part, at)
        value = build.op(total.opcode, element, *terms, reassociate=True)
        return Write(total.tile, total.offset, value)


def _only_adds(loop: Loop, total: Total) -> bool:
    offsets = {
        at for store, _ in stores(loop.body) for of_, at in accesses(store) if of_ is total.tile
    }
    updates = (each.value for each in writes_in(loop.body) if each.buffer is total.tile)
    return offsets == {total.offset} and all(value.is_reassociated for value in updates)


def _neutral(build: Expressions, opcode: str, element: ElementType) -> Expr:
    """The value that changes no other. For a sum of floats that is -0, as 0 + -0 is 0."""
    if element is PRED:
        return build.constant(PRED, opcode in ("and", "multiply", "minimum"))
    if element.is_integer:
        limits = np.iinfo(element.dtype)
        all_bits = -1 if limits.min else limits.max
        values = {"multiply": 1, "and": all_bits, "minimum": limits.max, "maximum": limits.min}
        return build.constant(element, values.get(opcode, 0))
    if element.kind == "complex":
        return build.constant(element, complex(-0.0, -0.0))
    floats = {"add": -0.0, "multiply": 1.0, "minimum": np.inf, "maximum": -np.inf}
    return build.constant(element, floats[opcode])
