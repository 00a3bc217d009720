"""Chooses which scalar expressions of straight-line code are computed together, as one vector.

A pack holds expressions of one step, so packs can be emitted in the order of the steps. Going
backwards from the stores, each step takes the packs that its users ask for, or else is cut into
rows. Packs that cost more in shuffles than they save are then taken apart again.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from slicewise.hlo.types import PRED, ElementType
from slicewise.loops.expressions import Expr
from slicewise.loops.scalars import Array, packed_bytes
from slicewise.passes.costs import OPCODE_COSTS
from slicewise.passes.target import Target
from slicewise.passes.tuning import tuning

Lanes = tuple[Expr, ...]


@dataclass(eq=False, slots=True)
class Pack:
    lanes: Lanes
    operands: list[Lanes]


def lanes_for(target: Target, *elements: ElementType) -> int:
    """Narrow numbers stay scalar: LLVM 22 aborts on some chains of shuffles of them, on x86."""
    if any(e.kind == "complex" or (e.bytes < 4 and e is not PRED) for e in elements):
        return 1
    return packed_bytes(target) // max(4, *(element.bytes for element in elements))


@cache
def runs(shape: tuple[int, ...], lanes: int) -> list[tuple[int, int]]:
    """The start and length of each vector of an array: its rows, unless they are very short."""
    sizes = [size for size in shape if size != 1]
    total = math.prod(sizes)
    row = sizes[-1] if sizes and sizes[-1] > 2 else total
    if total <= 2:
        lanes = 1
    return [
        (start + at, min(lanes, row - at))
        for start in range(0, total, max(row, 1))
        for at in range(0, row, lanes)
    ]


class Packing:
    """`stored` and `loaded` are the vectors that memory dictates."""

    def __init__(
        self,
        live: Sequence[Expr],
        steps: Sequence[Array],
        stored: Sequence[Lanes],
        loaded: Sequence[Lanes],
        target: Target,
    ) -> None:
        self.live, self.target = set(live), target
        self.place: dict[Expr, tuple[Pack, int]] = {}
        self.packs: dict[Pack, None] = {}
        self.stored = stored
        for lanes in loaded:
            self._add(lanes)
        self._choose(steps)
        if self.packs:
            _Review(self, live).run()

    def _add(self, lanes: Lanes) -> Pack:
        pack = Pack(lanes, list(zip(*[expr.args for expr in lanes], strict=True)))
        for lane, expr in enumerate(lanes):
            self.place[expr] = pack, lane
        return pack

    def _choose(self, steps: Sequence[Array]) -> None:
        self.step_of = step_of = {
            expr: k for k, step in enumerate(steps) for expr in step.flat if expr in self.live
        }
        asked: dict[int, dict[Lanes, None]] = defaultdict(dict)

        def ask(lanes: Lanes) -> None:
            number = step_of.get(lanes[0])
            are_distinct = number is not None and len(set(lanes)) == len(lanes) > 1
            if are_distinct and all(step_of.get(expr) == number for expr in lanes):
                asked[step_of[lanes[0]]][lanes] = None

        for lanes in self.stored:
            ask(lanes)
        for number in reversed(range(len(steps))):
            for lanes in self._cut(steps[number], list(asked[number])):
                pack = self._add(lanes)
                self.packs[pack] = None
                for operand in pack.operands:
                    ask(operand)

    def _cut(self, step: Array, asked: list[Lanes]) -> list[Lanes]:
        flat = step.ravel().tolist()
        members = [expr for expr in dict.fromkeys(flat) if expr in self.live]
        if len(members) < 2:
            return []
        example = members[0]
        width = lanes_for(self.target, example.element, *(arg.element for arg in example.args))
        if width == 1:
            return []
        is_expensive = OPCODE_COSTS[example.op] >= tuning().densely_packed_cost
        rows = [flat[start : start + length] for start, length in runs(step.shape, width)]
        by_rows = _pooled([], rows, members, width, is_expensive)
        as_asked = _pooled(sorted(asked, key=len, reverse=True), rows, members, width, is_expensive)
        slack = 1.0 if is_expensive else 1.5
        best = as_asked if len(as_asked) <= slack * len(by_rows) else by_rows
        return [lanes for lanes in best if len(lanes) > 1]


def _pooled(
    asked: Sequence[Lanes], rows: Sequence[list[Expr]], members: list[Expr], width: int, dense: bool
) -> list[Lanes]:
    """The packs asked for, then the rows that are nearly full, then all the rest in a row."""
    left, found = dict.fromkeys(members), []
    least = width if dense else 3
    for lanes in asked:
        if len(lanes) <= width and all(expr in left for expr in lanes):
            found.append(lanes)
            for expr in lanes:
                del left[expr]
    for row in rows if left else ():
        lanes = tuple(expr for expr in dict.fromkeys(row) if expr in left)
        if len(lanes) >= least:
            found.append(lanes)
            for expr in lanes:
                del left[expr]
    rest = list(left)
    return found + [tuple(rest[start : start + width]) for start in range(0, len(rest), width)]


def is_run(lanes: Lanes) -> bool:
    """Whether these are loads of neighbouring elements."""
    first = lanes[0]
    return first.index is not None and all(
        expr.op == "load" and expr.data == first.data and expr.index == first.index.shifted(k)
        for k, expr in enumerate(lanes)
    )


class _Review:
    """Takes packs apart, one at a time, while that lowers the count of instructions."""

    def __init__(self, packing: Packing, live: Sequence[Expr]) -> None:
        self.place, self.packs = packing.place, packing.packs
        self.vector_uses: Counter[Lanes] = Counter(
            lanes for lanes in packing.stored if len(lanes) > 1
        )
        self.scalar_uses: Counter[Expr] = Counter(
            lanes[0] for lanes in packing.stored if len(lanes) == 1
        )
        for pack in self.packs:
            self.vector_uses.update(pack.operands)
        for expr in live:
            if expr not in self.place:
                self.scalar_uses.update(expr.needs())
        self.gathered_in: dict[Expr, list[Lanes]] = defaultdict(list)
        self.users: dict[Lanes, list[Pack]] = defaultdict(list)
        for lanes in self.vector_uses:
            for expr in dict.fromkeys(lanes):
                self.gathered_in[expr].append(lanes)
        for pack in self.packs:
            for lanes in pack.operands:
                self.users[lanes].append(pack)

    def run(self) -> None:
        pending = dict.fromkeys(self.packs)
        while pending:
            pack, _ = pending.popitem()
            if pack in self.packs and self._saving(pack) <= 0:
                pending |= dict.fromkeys(self._take_apart(pack))

    def _gather_cost(self, lanes: Lanes, without: Pack | None = None) -> float:
        sources, loose, is_in_place = set(), set(), True
        for position, expr in enumerate(lanes):
            place = self.place.get(expr)
            if place is None or place[0] is without:
                loose.add(expr)
            else:
                sources.add(place[0])
                is_in_place &= place[1] == position
        if not loose:
            return 1.5 * len(sources) - 1 if len(sources) > 1 else not is_in_place
        if not sources and lanes[0].op == "load" and (len(loose) == 1 or is_run(lanes)):
            return 0.5
        return max(1.5 * len(sources) - 1, 0) + sum([expr.op != "constant" for expr in loose])

    def _saving(self, pack: Pack) -> float:
        cost = OPCODE_COSTS[pack.lanes[0].op]
        saving: float = cost * (len(pack.lanes) - 1)
        saving -= sum(self.scalar_uses[expr] > 0 for expr in pack.lanes[1:])
        for lanes in dict.fromkeys(pack.operands):
            saving -= self._gather_cost(lanes) / self.vector_uses[lanes]
            for expr in set(lanes):
                place = self.place.get(expr)
                if place and place[1] and not self.scalar_uses[expr]:
                    saving += 1 / len(self.gathered_in[expr])
                elif not place and expr.op == "load":
                    saving += 0.25
        for lanes in {lanes for expr in pack.lanes for lanes in self.gathered_in[expr]}:
            if self.vector_uses[lanes]:
                saving += self._gather_cost(lanes, pack) - self._gather_cost(lanes)
        return saving

    def _take_apart(self, pack: Pack) -> list[Pack]:
        """Returns the packs whose saving this may change."""
        del self.packs[pack]
        affected = []
        for expr in pack.lanes:
            del self.place[expr]
            self.scalar_uses.update(expr.args)
            affected += [self.place[arg][0] for arg in expr.args if arg in self.place]
            affected += [user for lanes in self.gathered_in[expr] for user in self.users[lanes]]
        self.vector_uses.subtract(pack.operands)
        return affected
