"""Writes a chain again as a loop over tiles of rows. The last tile moves back to be full."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from slicewise.hlo.ir import Computation, Instruction
from slicewise.hlo.types import ArrayType
from slicewise.passes.chains.growth import Chain
from slicewise.passes.graph import Graph, Values
from slicewise.passes.names import Names


def replace_by_rows(
    computation: Computation, chain: Chain, rows: int, is_parallel: bool, names: Names
) -> Computation:
    """Changes the computation in place, and returns the body of the new loop."""
    graph, count = Graph(names), -(-chain.length // rows)
    graph.home |= dict.fromkeys(computation.instructions, graph.outermost)

    def step(state: Values) -> Values:
        counter, *arrays = state
        tile = _Tile(graph, chain, rows, counter)
        for op in chain.views:
            tile.write(op)
        return [graph.op("add", counter, tile.number(1)), *map(tile.put, arrays, chain.results)]

    def goes_on(state: Values) -> Instruction:
        return graph.op("compare", state[0], graph.scalar(count, state[0]), direction="LT")

    graph.source = chain.seed
    initial = [graph.constant(np.asarray(0, np.int64)), *map(graph.blank, chain.results)]
    notes = {"lanes": 1} | ({"tasks": chain.length // rows} if is_parallel else {})
    _, *arrays = graph.loop(initial, goes_on, step, count, notes)
    new = dict(zip(chain.results, arrays, strict=True))
    for old, value in new.items():
        names.became(old.name, value.name)
    others = [op for op in computation.instructions if op not in chain.views]
    before, after = ([op for op in others if (op in chain.later) is each] for each in (False, True))
    for op in after:
        op.operands = tuple(new.get(operand, operand) for operand in op.operands)
    computation.instructions = [*before, *graph.outermost.instructions, *after]
    computation.root = new.get(computation.root, computation.root)
    return arrays[0].operands[0].attrs["body"]


def _with(items: Sequence[Any], position: int, item: Any) -> tuple[Any, ...]:
    return (*items[:position], item, *items[position + 1 :])


class _Tile:
    def __init__(self, graph: Graph, chain: Chain, rows: int, counter: Instruction) -> None:
        self.graph, self.chain, self.rows = graph, chain, rows
        self.made: dict[Instruction, Instruction] = {}
        self.taken: dict[tuple[Instruction, int, int, int], Instruction] = {}
        self.zero = self.number(0)
        self.start = graph.op("multiply", counter, self.number(rows))  # Each use clamps it.

    def number(self, value: int) -> Instruction:
        return self.graph.constant(np.asarray(value, np.int64))

    def write(self, op: Instruction) -> None:
        chain, graph, view = self.chain, self.graph, self.chain.views[op]
        (low, high), graph.source = chain.reach[op], op
        count, attrs = self.rows + high - low, dict(op.attrs)
        operands = [
            self._part(each, view[k], low + chain.shift(op), count) if k in view else each
            for k, each in enumerate(op.operands)
        ]
        sizes = {"slice": (0, count, 1), "dynamic_slice_sizes": count, "slice_sizes": count}
        if 0 in view and view[0] not in attrs.get("operand_batching_dims", ()):
            attrs |= {k: _with(attrs[k], view[0], each) for k, each in sizes.items() if k in attrs}
        type_ = ArrayType(op.array.element, _with(op.shape, chain.axis(op), count))
        self.made[op] = graph.add(op.opcode, operands, type_, attrs)
        graph.names.became(op.name, self.made[op].name)

    def _part(self, value: Instruction, axis: int, low: int, count: int) -> Instruction:
        """So many rows, from `low` after the tile's first."""
        graph, sizes, key = self.graph, _with(value.shape, axis, count), (value, axis, low, count)
        if value in self.made:
            starts = _with([0] * len(sizes), axis, low - self.chain.reach[value][0])
            whole = self.made[value]
            return whole if whole.shape == sizes else graph.slice(whole, starts, sizes)
        if key not in self.taken:
            # The shift is a slice of its own, so that every part clamps the start alike.
            rest = _with(value.shape, axis, self.chain.length - self.rows + count)
            shifted = value
            if rest != value.shape:
                shifted = graph.slice(value, _with([0] * len(sizes), axis, low), rest)
            at = _with([self.zero] * len(sizes), axis, self.start)
            self.taken[key] = graph.op("dynamic-slice", shifted, *at, dynamic_slice_sizes=sizes)
        return self.taken[key]

    def put(self, array: Instruction, result: Instruction) -> Instruction:
        axis, self.graph.source = self.chain.axis(result), result
        starts = _with([self.zero] * len(result.shape), axis, self.start)
        return self.graph.op(
            "dynamic-update-slice", array, self._part(result, axis, 0, self.rows), *starts
        )
