"""Writes the ops of an ensemble again, for the members of one tile.

Each array first shrinks to one member's part, and keeps its rank. `lanes` then adds the axis along
which the tile's members lie. A tile of one member needs none.

Where members disagree on a branch or on the end of a loop, all go both ways and a mask picks each
one's results. No op fails on unexpected values, but a loop might never end on them. So a loop
inside goes on only for the members in the mask.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from slicewise.hlo.ir import Computation, Instruction
from slicewise.hlo.types import PRED, ArrayType, TupleType
from slicewise.passes.ensembles.independence import Value, given_to, is_filled, value_of
from slicewise.passes.ensembles.lanes import Lanes, Operands, Tiled
from slicewise.passes.ensembles.ties import Axis, View
from slicewise.passes.ensembles.work import work_of
from slicewise.passes.flat import CONTROL_FLOW, STRUCTURE, inputs, outputs, result_arrays
from slicewise.passes.graph import Graph, Values
from slicewise.passes.tuning import tuning

Mask = Instruction | None  # The members for which the code is meant to run, unless that is all.
Known = dict[Value, Tiled]


@dataclass
class Meaning:
    """What the analysis has found out about the ops that are written again."""

    members: int
    read: Collection[Value]  # All that some op uses.
    views: Mapping[Instruction, View] = field(default_factory=dict)
    ragged: Collection[Instruction] = ()  # Loops that leave their finished members alone.
    dead_votes: Collection[Instruction] = ()


def shrunk(array: ArrayType, axis: Axis | None, members: int) -> ArrayType:
    """One member's part."""
    if axis is None:
        return array
    sizes = (n // members if k == axis.dimension else n for k, n in enumerate(array.shape))
    return ArrayType(array.element, tuple(sizes))


def around_members(array: ArrayType, axis: Axis, members: int) -> tuple[list[int], list[int]]:
    """The array as three axes, the members in the middle: the other two, unless their size is 1."""
    inner = axis.run * math.prod(array.shape[axis.dimension + 1 :])
    outer = array.size // (inner * members)
    return [outer] * (outer > 1), [inner] * (inner > 1)


class Tile:
    """`size` members from `start` on, or the last so many."""

    def __init__(self, graph: Graph, meaning: Meaning, size: int, start: Instruction) -> None:
        self.graph, self.meaning, self.size, self.start = graph, meaning, size, start
        self.lanes = Lanes(graph, size)

    def take(self, whole: Instruction, axis: Axis) -> Tiled:
        graph, members = self.graph, self.meaning.members
        outer, inner = around_members(whole.array, axis, members)
        rows = graph.reshape(whole, (*outer, members, *inner))
        starts, sizes = self._starts(outer, inner), (*outer, self.size, *inner)
        part = graph.op("dynamic-slice", rows, *starts, dynamic_slice_sizes=sizes)
        shape = shrunk(whole.array, axis, members).shape
        if self.size == 1:
            return Tiled(graph.reshape(part, shape))
        part = self._swapped(part) if inner else part
        return Tiled(graph.reshape(part, (*shape, self.size)), True)

    def put(self, rows: Instruction, like: ArrayType, axis: Axis, tiled: Tiled) -> Instruction:
        """`rows` is an array like this one, in the shape that `around_members` gives."""
        graph, (outer, inner) = self.graph, around_members(like, axis, self.meaning.members)
        if self.size == 1:
            part = graph.reshape(tiled.value, (*outer, 1, *inner))
        else:
            part = graph.reshape(self.lanes.spread(tiled), (*outer, *inner, self.size))
            part = self._swapped(part) if inner else part
        return graph.op("dynamic-update-slice", rows, part, *self._starts(outer, inner))

    def _starts(self, outer: Sequence[int], inner: Sequence[int]) -> list[Instruction]:
        zero = self.graph.scalar(0, self.start)
        return [*[zero] * len(outer), self.start, *[zero] * len(inner)]

    def _swapped(self, array: Instruction) -> Instruction:
        *others, before_last, last = range(len(array.shape))
        return self.graph.op("transpose", array, dimensions=(*others, last, before_last))

    def write(
        self,
        ops: Iterable[Instruction],
        known: Known,
        outside: Callable[..., Tiled] | None = None,
        mask: Mask = None,
    ) -> None:
        """Adds the ops' results to `known`. `outside(value, axis)` gives those that it lacks."""
        for op in ops:
            if op.opcode in STRUCTURE or (op, 0) in known:
                if op.opcode == "get-tuple-element" and value_of(op) in known:
                    self.graph.names.became(op.name, known[value_of(op)].value.name)
                continue
            view = self.meaning.views.get(op, {})
            get = partial(self.value, known, outside)
            operands = [get(each, view.get(port)) for port, each in enumerate(given_to(op))]
            self.graph.source = op
            if op.opcode == "while":
                results = self.loop(op, operands, mask, op.attrs.get("trip_count"))
            elif op.opcode == "conditional":
                results = self._branch(op, get(op.operands[0], None), operands, mask)
            else:
                results = self._plain(op, view, operands)
            known |= {(op, k): each for k, each in enumerate(results)}
            if not isinstance(op.type, TupleType):
                self.graph.names.became(op.name, results[0].value.name)

    def value(
        self,
        known: Known,
        outside: Callable[..., Tiled] | None,
        value: Instruction,
        axis: Axis | None,
    ) -> Tiled:
        if is_filled(value):
            scalar = self.value(known, outside, value.operands[0], None)
            type_ = shrunk(value.array, axis, self.meaning.members)
            fill = Instruction(value.name, "broadcast", type_, (), value.attrs)
            return self.lanes.apply(fill, [scalar])[0]
        if outside is None or value_of(value) in known:
            return known[value_of(value)]
        return outside(value, axis)

    def _plain(self, op: Instruction, view: View, operands: Operands) -> Operands:
        graph, members = self.graph, self.meaning.members
        if op in self.meaning.dead_votes:
            return [Tiled(graph.scalar(False, op))]
        if self._is_made_whole(op):
            return [self.take(graph.add(op.opcode, (), op.type, op.attrs), view[0])]
        arrays = enumerate(result_arrays(op), len(operands))
        types = [shrunk(array, view.get(port), members) for port, array in arrays]
        type_ = TupleType(tuple(types)) if isinstance(op.type, TupleType) else types[0]
        stand_ins = tuple(
            Instruction("", "parameter", ArrayType(each.value.array.element, each.shape))
            for each in operands
        )
        attrs = op.attrs
        if operands and 0 in view:
            attrs = attrs | self._sizes(op, view[0].dimension, operands[0])
        return self.lanes.apply(Instruction(op.name, op.opcode, type_, stand_ins, attrs), operands)

    def _is_made_whole(self, op: Instruction) -> bool:
        """Whether it is a constant or an iota that differs between members."""
        axis = None if op.operands else self.meaning.views.get(op, {}).get(0)
        return axis is not None and op.attrs.get("iota_dimension", axis.dimension) == axis.dimension

    def _sizes(self, op: Instruction, dimension: int, source: Tiled) -> dict[str, tuple]:
        """The attributes that repeat the size of the first operand along the members' axis."""
        size = source.shape[dimension]
        new = {"slice": (0, size, 1), "dynamic_slice_sizes": size}
        if op.opcode == "gather" and dimension not in op.attrs["operand_batching_dims"]:
            new["slice_sizes"] = size
        return {
            key: (*op.attrs[key][:dimension], value, *op.attrs[key][dimension + 1 :])
            for key, value in new.items()
            if key in op.attrs
        }

    def call(
        self, op: Instruction, callee: Computation, given: Operands, mask: Mask
    ) -> list[Tiled]:
        known = dict(zip(map(value_of, inputs(callee)), given, strict=True))
        self.write((each for each in callee.instructions if not is_filled(each)), known, None, mask)
        view = self.meaning.views.get(op, {}) if callee.root.opcode == "tuple" else {}
        results = enumerate(outputs(callee), len(given))
        return [self.value(known, None, each, view.get(port)) for port, each in results]

    def _as(self, values: Operands, varying: Sequence[bool]) -> list[Instruction]:
        pairs = zip(values, varying, strict=True)
        return [self.lanes.spread(each) if varies else each.value for each, varies in pairs]

    def loop(self, op: Instruction, given: Operands, mask: Mask, trips: int | None) -> Operands:
        graph, body, condition = self.graph, op.attrs["body"], op.attrs["condition"]
        varying, disagrees = self._varying_state(op, [each.varies for each in given])
        changing = [k for k, each in enumerate(inputs(body)) if each is not outputs(body)[k]]
        flags = [varying[k] for k in changing]
        initial = self._as([given[k] for k in changing], flags)

        def whole(state: Values) -> list[Tiled]:
            changed = dict(zip(changing, map(Tiled, state, flags), strict=False))
            return [changed.get(k, each) for k, each in enumerate(given)]

        def step(state: Values, mask: Mask = mask) -> Values:
            after = self.call(op, body, whole(state), mask)
            return self._as([after[k] for k in changing], flags)

        def goes_on(state: Values, mask: Mask = mask) -> Instruction:
            (verdict,) = self.call(op, condition, whole(state), mask)
            if mask is None or not verdict.varies:
                return verdict.value
            return graph.op("and", verdict.value, mask)

        def masked_step(state: Values) -> Values:
            *before, running = state
            pairs = zip(step(before, running), before, flags, strict=True)
            after = [
                self.lanes.where(running, new, old) if varies else new for new, old, varies in pairs
            ]
            return [*after, goes_on(after, running)]

        if not disagrees:
            return whole(graph.loop(initial, goes_on, step, trips))
        if op in self.meaning.ragged:
            return whole(graph.loop(initial, lambda state: self.lanes.any(goes_on(state)), step))
        initial.append(goes_on(initial))
        graph.source = op
        return whole(graph.loop(initial, lambda state: self.lanes.any(state[-1]), masked_step))

    def _branch(self, op: Instruction, selector: Tiled, given: Operands, mask: Mask) -> Operands:
        graph, lanes = self.graph, self.lanes
        varying = self._varying_results(op, [each.varies for each in given], selector.varies)

        def run(arm: Computation, mask: Mask) -> Values:
            return self._as(self.call(op, arm, given, mask), varying)

        if not selector.varies:
            results = graph.branch(selector.value, [partial(run, arm, mask) for arm in op.called])
            return list(map(Tiled, results, varying))

        def chosen(arm: Computation, taken: Instruction, earlier: Values) -> Values:
            pairs = zip(run(arm, taken), earlier, strict=True)
            return [lanes.where(taken, *pair) for pair in pairs]

        def zeros(array: ArrayType) -> Instruction:
            zero = graph.constant(np.zeros((), array.element.dtype))
            return graph.broadcast(zero, (*array.shape, self.size))

        left = mask or lanes.spread(Tiled(graph.constant(np.asarray(True))))
        results = [zeros(each) for each in result_arrays(op)]
        for number, arm in enumerate(op.called):
            graph.source, taken = op, left
            if number < len(op.called) - 1:
                test = selector.value
                if test.array.element is not PRED:
                    wanted = lanes.spread(Tiled(graph.scalar(number, test)))
                    test = graph.op("compare", test, wanted, direction="EQ")
                taken = graph.op("and", left, test)
                left = graph.op("and", left, graph.op("not", test))
            is_plain = not any(each.opcode in CONTROL_FLOW for each in arm.instructions)
            if is_plain and sum(map(work_of, arm.instructions)) <= tuning().speculated_cost:
                results = chosen(arm, taken, results)
            else:
                anyone, nobody = partial(chosen, arm, taken, results), list(results).copy
                results = graph.branch(lanes.any(taken), [anyone, nobody])
        return [Tiled(each, True) for each in results]

    def _varying_outputs(self, computation: Computation, given: Sequence[bool]) -> list[bool]:
        """Which outputs may differ between members, if these inputs do. It follows `write`."""
        varying = {
            value_of(each)
            for each, varies in zip(inputs(computation), given, strict=True)
            if varies
        }
        for op in computation.instructions:
            if op.opcode in STRUCTURE or op in self.meaning.dead_votes:
                continue
            operands = [value_of(each) in varying for each in given_to(op)]
            if op.opcode == "while":
                results = self._varying_state(op, operands)[0]
            elif op.opcode == "conditional":
                results = self._varying_results(op, operands, value_of(op.operands[0]) in varying)
            else:
                is_taken = self.size > 1 and self._is_made_whole(op)
                results = [is_taken or any(operands)] * len(result_arrays(op))
            varying |= {(op, k) for k, varies in enumerate(results) if varies}
        return [value_of(each) in varying for each in outputs(computation)]

    def _varying_state(self, op: Instruction, given: Sequence[bool]) -> tuple[list[bool], bool]:
        """Also whether members may disagree on when the loop ends."""
        body, state = op.attrs["body"], list(given)
        while self.size > 1:
            (disagrees,) = self._varying_outputs(op.attrs["condition"], state)
            after = self._varying_outputs(body, state)
            stops = disagrees and op not in self.meaning.ragged
            wider = [
                state[k] or after[k] or (stops and new is not old and (op, k) in self.meaning.read)
                for k, (old, new) in enumerate(zip(inputs(body), outputs(body), strict=True))
            ]
            if wider == state:
                return state, disagrees
            state = wider
        return state, False

    def _varying_results(
        self, op: Instruction, given: Sequence[bool], selector: bool
    ) -> list[bool]:
        arms = [self._varying_outputs(arm, given) for arm in op.called]
        return [selector or any(each) for each in zip(*arms, strict=True)]
