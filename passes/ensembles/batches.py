"""The ensemble around a loop over whole batches, as `vmap` makes it.

It takes in the neighbours of the loop that keep the same members apart, other loops among them. So
a gradient's two loops run in one tile, and what passes between them is never stored for the batch.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial, reduce

from slicewise.hlo.effects import has_effects
from slicewise.hlo.ir import Computation, Instruction
from slicewise.passes.ensembles.ensemble import Border, Ensemble
from slicewise.passes.ensembles.independence import (
    Obstacle,
    Search,
    Separation,
    Value,
    given_to,
    is_filled,
    value_of,
)
from slicewise.passes.ensembles.lanes import Tiled
from slicewise.passes.ensembles.sizes import require_small
from slicewise.passes.ensembles.stopping import check_votes
from slicewise.passes.ensembles.ties import Axis
from slicewise.passes.ensembles.tile import Known, Meaning, Tile
from slicewise.passes.ensembles.work import work_of
from slicewise.passes.flat import CONTROL_FLOW, STRUCTURE, inputs, outputs, passed
from slicewise.passes.graph import Graph, Values
from slicewise.passes.target import Target
from slicewise.passes.tuning import tuning


def batches_around(
    loop: Instruction, computation: Computation, target: Target, obstacles: list[Obstacle]
) -> Iterator[Ensemble]:
    """Along each axis that nothing mixes, the longest first. What rules out others is noted."""
    search, found = Search(loop), list[Separation]()
    axes = [(k, Axis(d), n) for k in _changing(loop) for d, n in enumerate(passed(loop)[k].shape)]
    for slot, axis, members in sorted(axes, key=lambda each: -each[2])[: tuning().axes_tried]:
        is_known = any(each.views[loop].get(slot) == axis for each in found)
        if members >= tuning().fewest_members and not is_known:
            try:
                found.append(search.separate(slot, axis, members))
            except Obstacle as obstacle:
                obstacles.append(obstacle)
    holding = [[k for k in _changing(loop) if k in each.views[loop]] for each in found]
    for separation, slots in zip(found, holding, strict=True):
        # Of two axes of the same arrays, the outer one is cut first, and the inner one fills lanes.
        others = [
            other.views[loop][slots[0]]
            for other, its_slots in zip(found, holding, strict=True)
            if other is not separation
            and its_slots == slots
            and other.members >= tuning().inner_members
        ]
        if all(separation.views[loop][slots[0]] < other for other in others):
            try:
                ensemble = _Batch(loop, computation, separation, target).ensemble()
            except Obstacle as obstacle:
                obstacles.insert(0, obstacle)
            else:
                yield replace(ensemble, holds_batches=bool(others))


def _changing(loop: Instruction) -> list[int]:
    pairs = zip(inputs(loop.attrs["body"]), outputs(loop.attrs["body"]), strict=True)
    return [slot for slot, (old, new) in enumerate(pairs) if old is not new]


def read_values(computation: Computation) -> set[Value]:
    ops = (op for each in computation.reachable() for op in each.instructions)
    return {value_of(operand) for op in ops for operand in op.operands}


class _Batch:
    def __init__(
        self, loop: Instruction, computation: Computation, separation: Separation, target: Target
    ) -> None:
        self.loop, self.computation, self.target = loop, computation, target
        stopping = check_votes(loop, computation, separation)
        require_small([loop], separation.views, separation.members, target)
        self.members, self.dying = separation.members, stopping.dying
        self.views, self.ragged = dict(separation.views), set(stopping.ragged)
        self.steps = [op for op in computation.instructions if op.opcode not in STRUCTURE]
        self.accepted, self.budget = {loop}, work_of(loop) * tuning().neighbours_share
        self._grow()

    def _axis_of(self, value: Value) -> Axis | None:
        op, k = value
        return self.views[op].get(len(given_to(op)) + k)

    def _grow(self) -> None:
        uses: dict[Value, list[tuple[Instruction, int]]] = defaultdict(list)
        for op in self.steps:
            for port, operand in enumerate(given_to(op)):
                uses[value_of(operand)].append((op, port))
        pending, tried = [self.loop], {self.loop}
        for op in pending:  # It grows, so the nearest come first.
            given = given_to(op)
            for port, axis in self.views[op].items():
                if port >= len(given):
                    neighbours = uses[op, port - len(given)]
                else:
                    maker, k = value_of(given[port])
                    is_made = maker.opcode not in STRUCTURE and not is_filled(maker)
                    neighbours = [(maker, len(given_to(maker)) + k)] if is_made else []
                for neighbour, its_port in neighbours:
                    if neighbour not in tried:
                        tried.add(neighbour)
                        with suppress(Obstacle):
                            pending += self._accept(neighbour, its_port, axis)

    def _accept(self, op: Instruction, port: int, axis: Axis) -> list[Instruction]:
        """Neighbours come along to spare a trip through memory, so only light ones do."""
        work, is_loop = work_of(op), op.opcode == "while"
        if "lanes" in op.attrs or (work > self.budget and not is_loop):
            return []
        separation = Search(op).separate(port, axis, self.members)
        stopping = check_votes(op, self.computation, separation)
        require_small([op], separation.views, self.members, self.target)
        if stopping.dying:
            return []
        self.budget += work * (tuning().neighbours_share if is_loop else -1)
        self.views |= separation.views
        self.ragged |= stopping.ragged
        self.accepted.add(op)
        return [op]

    def _rounds(self) -> dict[Instruction, int]:
        """How many loops over tiles would have to end before each op.

        The ops of one round can share their tiles: no path between them leads through another op.
        """
        rounds: dict[Instruction, int] = defaultdict(int)
        last_effect = None
        for op in self.steps:
            joins = op in self.accepted and not (op is self.loop and self.dying)
            uses = [
                (each, self.views[op].get(k) if joins else None)
                for k, each in enumerate(given_to(op))
            ]
            if op.opcode == "conditional":
                uses.append((op.operands[0], None))
            for operand, axis in uses:
                value = value_of(operand)
                waits = value[0] in self.accepted and not (joins and self._axis_of(value) == axis)
                rounds[op] = max(rounds[op], rounds[value[0]] + waits)
            # An effect may raise an error, which has to come before a loop that would never end.
            is_effect = has_effects(op)
            if last_effect and (is_effect or op.opcode in CONTROL_FLOW):
                rounds[op] = max(rounds[op], rounds[last_effect])
            last_effect = op if is_effect else last_effect
        return rounds

    def ensemble(self) -> Ensemble:
        rounds = self._rounds()
        own = rounds[self.loop]
        ops = [op for op in self.steps if op in self.accepted and rounds[op] == own]
        inside = set(ops)
        earlier = [op for op in self.steps if op not in inside and rounds[op] <= own]
        others = [op for op in self.steps if op not in inside]
        wanted = [
            *(v for op in others for v in (*given_to(op), *op.operands)),
            *outputs(self.computation),
        ]
        leaving = dict.fromkeys(v for v in wanted if value_of(v)[0] in inside)
        results = [Border(value, self._axis_of(value_of(value))) for value in leaving]
        entering = dict.fromkeys(
            Border(value, self.views[op].get(port))
            for op in ops
            for port, value in enumerate(given_to(op))
            if value_of(value)[0] not in inside and not is_filled(value)
        )
        meaning = Meaning(
            self.members, read_values(self.computation), self.views, self.ragged, self.dying
        )
        prepare = partial(self._prepare, ops, results)
        return Ensemble(
            self.loop, meaning, ops, earlier, ops, False, list(entering), results, prepare
        )

    def _prepare(
        self, ops: Sequence[Instruction], results: Sequence[Border], graph: Graph
    ) -> Callable[[Tile], Sequence[Tiled]]:
        state = self._until_the_votes_die(graph) if self.dying else None

        def write_tile(tile: Tile) -> Sequence[Tiled]:
            @cache
            def outside(value: Instruction, axis: Axis | None) -> Tiled:
                return tile.take(value, axis) if axis else Tiled(value)

            known: Known = {}
            for op in ops:
                if op is self.loop and state:
                    given = [outside(each, self.views[op].get(k)) for k, each in enumerate(state)]
                    # Its first trips are over, so it no longer makes as many as it says.
                    final = tile.loop(op, given, mask=None, trips=None)
                    known |= {(op, k): each for k, each in enumerate(final)}
                else:
                    tile.write([op], known, outside)
            return [known[value_of(each.value)] for each in results]

        return write_tile

    def _until_the_votes_die(self, graph: Graph) -> Values:
        """The loop's first trips, for the whole batch."""
        loop = self.loop
        whole = Tile(graph, Meaning(1, ()), 1, loop)

        def run(callee: Computation, state: Values) -> Values:
            return [each.value for each in whole.call(loop, callee, list(map(Tiled, state)), None)]

        def answer(vote: Instruction, state: Values) -> Instruction:
            flags = state[vote.operands[0].attrs["index"]]
            return graph.add("reduce", [flags, graph.scalar(False, vote)], vote.type, vote.attrs)

        def goes_on(state: Values) -> Instruction:
            is_alive = reduce(partial(graph.op, "or"), (answer(v, state) for v in self.dying))
            return graph.op("and", run(loop.attrs["condition"], state)[0], is_alive)

        return graph.loop(passed(loop), goes_on, partial(run, loop.attrs["body"]))
