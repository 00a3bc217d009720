"""The ensemble of a loop whose trips are independent, as `lax.map` makes it.

Trip `m` is member `m`. That is sound if all that changes from trip to trip is counters with known
values, and arrays of which each trip writes a row of its own and reads no other.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from slicewise.hlo.ir import Computation, Instruction
from slicewise.hlo.types import ArrayType
from slicewise.passes.ensembles.batches import read_values
from slicewise.passes.ensembles.ensemble import Border, Ensemble
from slicewise.passes.ensembles.independence import (
    Obstacle,
    is_filled,
    require_no_effects,
    value_of,
)
from slicewise.passes.ensembles.lanes import Tiled
from slicewise.passes.ensembles.ties import Axis
from slicewise.passes.ensembles.tile import Known, Meaning, Tile
from slicewise.passes.flat import STRUCTURE, inputs, outputs, passed
from slicewise.passes.graph import Graph
from slicewise.passes.overwritten_state import counters_of, on_every_trip
from slicewise.passes.simplify.literals import integer_of
from slicewise.passes.trip_counts import step_of
from slicewise.passes.tuning import tuning


def map_of(loop: Instruction, computation: Computation) -> Ensemble:
    """Raises an Obstacle unless the trips are independent."""
    trips = loop.attrs.get("trip_count")
    if trips is None or not tuning().fewest_members <= trips <= tuning().listed_rows:
        raise Obstacle(loop, "has no batch in its state, and is not a map over a long array")
    require_no_effects(loop)
    return _Map(loop, computation, trips).ensemble()


class _Map:
    def __init__(self, loop: Instruction, computation: Computation, trips: int) -> None:
        self.loop, self.computation, self.trips = loop, computation, trips
        self.body: Computation = loop.attrs["body"]
        self.slots = list(zip(passed(loop), inputs(self.body), outputs(self.body), strict=True))
        self.updates = {old: new for _, old, new in self.slots if old is not new}
        for old, new in self.updates.items():
            is_row = new.opcode == "dynamic-update-slice" and new.operands[0] is old
            if not is_row and (old.shape or step_of(old, new) is None):
                raise Obstacle(new, "makes a value that the next trip needs")
        self.counts = counters_of(loop, trips, lambda slot: integer_of(passed(loop)[slot]))
        self.counters = list(self.counts)
        self.updates = {old: new for old, new in self.updates.items() if old not in self.counts}
        self.order: np.ndarray | None = None  # The row of each trip.
        self.written = {old: self._row_axis(new) for old, new in self.updates.items()}
        self.read = {
            op: axis
            for op in self.body.instructions
            if op.opcode == "dynamic-slice" and op.operands[0] in inputs(self.body)
            if (axis := self._row_axis(op)) is not None
        }

    def _row_axis(self, op: Instruction) -> Axis | None:
        """The axis along which a dynamic slice or update takes just the row of its trip."""
        if op.opcode not in ("dynamic-slice", "dynamic-update-slice"):
            return None
        is_update = op.opcode == "dynamic-update-slice"
        whole, block = op.operands[0].shape, (op.operands[1] if is_update else op).shape
        cut = [axis for axis, size in enumerate(block) if size != whole[axis]]
        if len(cut) != 1 or (block[cut[0]], whole[cut[0]]) != (1, self.trips) or not all(block):
            return None
        start = op.operands[1 + is_update + cut[0]]
        rows = on_every_trip(start, self.counts, self.trips, tuning().deepest_index)
        forwards = np.arange(self.trips)
        for order in (forwards, forwards[::-1]) if self.order is None else (self.order,):
            if rows is not None and np.array_equal(rows, order):
                self.order = order
                return Axis(cut[0])
        return None

    def ensemble(self) -> Ensemble:
        body, users = self.body, self.body.users()
        for old, new in self.updates.items():
            axis = self.written[old]
            if axis is None or users[new] != [body.root] or outputs(body).count(new) > 1:
                raise Obstacle(new, "makes a value that the next trip needs")
            for user in users[old]:
                if user is not new and self.read.get(user) != axis:
                    raise Obstacle(user, "reads what other trips write")
        leaving = [op for op in self.computation.instructions if op.operands == (self.loop,)]
        stacked = [inputs(body)[op.attrs["index"]] for op in leaving]
        if not all(each in self.written for each in stacked):
            raise Obstacle(self.loop, "has a counter that is read afterwards")
        results = [Border(op, self.written[old]) for op, old in zip(leaving, stacked, strict=True)]
        given = {old: first for first, old, _ in self.slots}
        entering = [Border(given[op.operands[0]], axis) for op, axis in self.read.items()]
        entering += [Border(first, None) for first, old, new in self.slots if old is new]
        skipped = {*self.read, *self.updates.values()}
        ops = [op for op in body.instructions if op.opcode not in STRUCTURE and op not in skipped]
        instructions = self.computation.instructions
        earlier = instructions[: instructions.index(self.loop)]
        meaning = Meaning(self.trips, read_values(body))
        prepare = partial(self._prepare, ops, [self.updates[old].operands[1] for old in stacked])
        return Ensemble(
            self.loop, meaning, [self.loop], earlier, ops, True, entering, results, prepare
        )

    def _prepare(
        self, ops: Sequence[Instruction], blocks: Sequence[Instruction], graph: Graph
    ) -> Callable[[Tile], Sequence[Tiled]]:
        given = {old: first for first, old, _ in self.slots}

        def write_tile(tile: Tile) -> Sequence[Tiled]:
            known: Known = {value_of(old): Tiled(first) for old, first in given.items()}
            for old in self.counters:
                row = tile.take(self._by_row(graph, old), Axis(0))
                known[value_of(old)] = Tiled(
                    graph.reshape(row.value, row.value.shape[1:]), row.varies
                )
            for op, axis in self.read.items():
                known[op, 0] = tile.take(given[op.operands[0]], axis)
            tile.write((op for op in ops if not is_filled(op)), known)
            return [tile.value(known, None, block, None) for block in blocks]

        return write_tile

    def _by_row(self, graph: Graph, counter: Instruction) -> Instruction:
        """The counter on the trip that has each row."""
        counts = self.counts[counter]
        assert counts is not None
        first, second = counts[[0, 1] if self.order is None else self.order[:2]][:, None]
        rows = graph.op(
            "iota", type_=ArrayType(counter.array.element, (self.trips,)), iota_dimension=0
        )
        start, step = (
            graph.broadcast(graph.constant(each.reshape(())), rows.shape)
            for each in (first, second - first)
        )
        return graph.op("add", start, graph.op("multiply", rows, step))
