"""The statements of a loop program. They never change: a rewrite makes new ones."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple, TypeAlias

from slicewise.hlo.types import ElementType
from slicewise.loops.affine import Affine, Variable, fixed, of, weighted_sum
from slicewise.loops.expressions import Expr, closure, computed_in, uses
from slicewise.passes.costs import OPCODE_COSTS


@dataclass(frozen=True, eq=False)
class Tile:
    """A small array that lives for one run of a `Scratch`."""

    name: str
    element: ElementType


Storage: TypeAlias = int | Tile  # A kernel's arrays are numbered: the inputs, then the outputs.


class Write(NamedTuple):
    buffer: Storage
    offset: Affine
    value: Expr


@dataclass(frozen=True, eq=False)
class Store:
    """Evaluates every value, and then writes them all."""

    writes: tuple[Write, ...]
    body = ()

    @property
    def roots(self) -> list[Expr]:
        return [root for each in self.writes for root in (each.value, *computed_in(each.offset))]

    @cached_property
    def expressions(self) -> list[Expr]:
        return closure(self.roots)

    @cached_property
    def work(self) -> int:
        return len(self.writes) + _cost(self.expressions)


SCALAR = ("vectorize_width", 1)  # The hint that keeps LLVM's vectorizer away.


class Kind(StrEnum):
    SERIAL = "serial"  # LLVM may still vectorize it, with the help of the alias metadata.
    UNROLLED = "unrolled"
    VECTOR = "vector"  # All trips run in step, in as many vectors as that takes.
    PARALLEL = "parallel"


class Trips(StrEnum):
    """How the trips of a loop depend on each other."""

    INDEPENDENT = "independent"
    COMBINED = "combined"  # Only through totals that may be combined in any order.
    ORDERED = "ordered"


@dataclass(frozen=True, eq=False)
class Loop:
    """Runs `variable` over `size` values from `start`, without those outside its own range.

    So a tile at the end of an array is cut short, and in a vector loop that is a mask.
    """

    variable: Variable
    start: Affine
    size: int
    body: Body
    trips: Trips = Trips.INDEPENDENT
    kind: Kind = Kind.SERIAL
    lanes: int = 1  # Of each vector.
    hints: tuple[tuple[str, int], ...] = ()  # To LLVM, such as ("interleave_count", 2).

    @property
    def position(self) -> Affine:
        """From 0 up to `size`."""
        return of(self.variable).plus(self.start, -1)

    @cached_property
    def positions(self) -> range | None:
        """The positions that run, unless they depend on the loops around."""
        start, variable = self.start, self.variable
        if not start.terms:
            first, last = variable.low - start.offset, variable.high - start.offset
            return range(max(first, 0), min(last + 1, self.size))
        is_whole = variable.low <= start.low and start.high + self.size - 1 <= variable.high
        return range(self.size) if is_whole else None

    @property
    def count(self) -> int:
        """The most trips of one run."""
        positions = self.positions
        return min(self.size, self.variable.extent) if positions is None else len(positions)

    @cached_property
    def work(self) -> int:
        return work(self.body) * self.count

    @property
    def is_plain(self) -> bool:
        """Whether it is a serial loop over all of its variable's range."""
        is_whole = self.start == fixed(self.variable.low) and self.size == self.variable.extent
        return is_whole and self.kind is Kind.SERIAL

    @property
    def is_written_out(self) -> bool:
        """Whether it becomes code without a branch or a mask that is computed at run time."""
        has_no_counter = self.kind in (Kind.UNROLLED, Kind.VECTOR) or self.count <= 1
        return has_no_counter and self.positions is not None


@dataclass(frozen=True, eq=False)
class When:
    """Runs its body if the condition holds. In a vector loop, the condition is a mask."""

    condition: Expr
    body: Body

    @property
    def roots(self) -> list[Expr]:
        return [self.condition]

    @cached_property
    def expressions(self) -> list[Expr]:
        return closure(self.roots)

    @property
    def work(self) -> int:
        return _cost(self.expressions) + work(self.body)


@dataclass(frozen=True, eq=False)
class Scratch:
    """Gives its body tiles of `size` elements, which hold nothing at first."""

    tiles: tuple[Tile, ...]
    size: int
    body: Body

    @property
    def work(self) -> int:
        return work(self.body)

    @cached_property
    def is_in_registers(self) -> bool:
        """Whether every access is to a known element, so that the tiles need no memory."""
        unset = set(self.tiles)
        for store, around in stores(self.body):
            loops = [each for each in around if isinstance(each, Loop)]
            for buffer, offset in accesses(store):
                if buffer in self.tiles:
                    for loop in reversed(loops):
                        if loop.is_written_out and (factor := offset.factor_of(loop.variable)):
                            offset = offset.plus(loop.position, -factor)
                    if offset.terms or not _holds_registers(around, buffer in unset):
                        return False
            unset -= {each.buffer for each in store.writes}
        return not any(
            isinstance(each, When) and not uses(each.condition).isdisjoint(self.tiles)
            for each in walk(self.body)
        )


Statement: TypeAlias = Store | Loop | When | Scratch
Body: TypeAlias = tuple[Statement, ...]
Around: TypeAlias = tuple[Loop | When | Scratch, ...]


def _holds_registers(around: Around, is_first: bool) -> bool:
    """Registers are set before any branch, and only a serial loop carries them."""
    return all(
        isinstance(each, Scratch)
        or (
            isinstance(each, Loop)
            and (each.is_written_out or (each.kind is Kind.SERIAL and not is_first))
        )
        for each in around
    )


def over(variable: Variable, body: Body, trips: Trips = Trips.INDEPENDENT) -> Loop:
    """A loop over the variable's whole range."""
    return Loop(variable, fixed(variable.low), variable.extent, body, trips)


def nested(loops: Sequence[Loop], body: Body) -> Body:
    """These loops, outermost first, around another body."""
    for loop in reversed(loops):
        body = (replace(loop, body=body),)
    return body


def position_in(loops: Sequence[Loop]) -> Affine:
    """A number for each trip of nested loops, counting as they run."""
    strides = [math.prod(each.size for each in loops[k + 1 :]) for k in range(len(loops))]
    return weighted_sum([loop.position for loop in loops], strides)


def band(loop: Loop) -> list[Loop]:
    """The loop, and those that are the only statement in the one before."""
    found = [loop]
    while len(body := found[-1].body) == 1 and isinstance(body[0], Loop):
        found.append(body[0])
    return found


def walk(body: Body) -> list[Statement]:
    """Each statement, before those inside it."""
    found, pending = [], list(body[::-1])
    while pending:
        found.append(statement := pending.pop())
        pending += statement.body[::-1]
    return found


def loops_in(body: Body) -> list[Loop]:
    return [each for each in walk(body) if isinstance(each, Loop)]


def stores(body: Body, around: Around = ()) -> Iterator[tuple[Store, Around]]:
    """Each store in order, with the statements around it, outermost first."""
    for statement in body:
        if isinstance(statement, Store):
            yield statement, around
        else:
            yield from stores(statement.body, (*around, statement))


def may_repeat(store: Store, around: Around) -> bool:
    """Whether it may write an element twice, as a last tile that is moved back does."""
    places = [each.start for each in around if isinstance(each, Loop)]
    places += [each.offset for each in store.writes]
    moves = (uses(value) for place in places for value in computed_in(place))
    # Only an index that comes from the inputs alone is the same on every trip.
    is_moved = not all(used and all(isinstance(each, int) for each in used) for used in moves)
    return is_moved or any(isinstance(each, When) for each in around)


def evaluated_for(store: Store, around: Around) -> list[Expr]:
    """The store's expressions, and those of the conditions around it."""
    conditions = (each for each in around if isinstance(each, When))
    return [*store.expressions, *(expr for each in conditions for expr in each.expressions)]


def expressions_in(body: Body) -> list[Expr]:
    holders = (each for each in walk(body) if isinstance(each, Store | When))
    return [expr for each in holders for expr in each.expressions]


def writes_in(body: Body) -> list[Write]:
    return [write for store, _ in stores(body) for write in store.writes]


def accesses(store: Store) -> list[tuple[Storage, Affine]]:
    """The loads, then the writes."""
    loads = [(e.data, e.index) for e in store.expressions if e.op == "load" and e.index is not None]
    return loads + [(each.buffer, each.offset) for each in store.writes]


def indices_in(body: Body) -> list[Affine]:
    """Those of its values, its writes, and the starts of its loops."""
    starts = [each.start for each in loops_in(body)]
    values = [*expressions_in(body), *closure(v for each in starts for v in computed_in(each))]
    inside = [expr.index for expr in values if expr.index is not None]
    return inside + [each.offset for each in writes_in(body)] + starts


def replaced(body: Body, change: Callable[[Statement], Body | None]) -> Body:
    """The body with the outermost statements that `change` has a replacement for replaced."""
    found: list[Statement] = []
    for statement in body:
        new = change(statement)
        if new is None and not isinstance(statement, Store):
            inner = replaced(statement.body, change)
            new = None if inner == statement.body else (replace(statement, body=inner),)
        found += (statement,) if new is None else new
    return tuple(found)


def work(body: Body) -> int:
    """Roughly its arithmetic operations and accesses."""
    return sum([statement.work for statement in body])


def _cost(expressions: Sequence[Expr]) -> int:
    return sum([OPCODE_COSTS.get(each.op, each.op == "load") for each in expressions])
