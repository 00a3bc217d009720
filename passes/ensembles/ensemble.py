"""Part of a computation whose members are independent, and the loop over tiles that replaces it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from slicewise.hlo.ir import Computation, Instruction
from slicewise.hlo.types import ArrayType
from slicewise.passes.ensembles.independence import value_of
from slicewise.passes.ensembles.lanes import Tiled
from slicewise.passes.ensembles.ties import Axis
from slicewise.passes.ensembles.tile import Meaning, Tile, around_members
from slicewise.passes.flat import CONTROL_FLOW
from slicewise.passes.graph import Graph, Values
from slicewise.passes.names import Names


class Border(NamedTuple):
    """An array that enters or leaves the ensemble. Without an axis, all members share it."""

    value: Instruction
    axis: Axis | None


@dataclass
class Ensemble:
    loop: Instruction  # The one that it was found from.
    meaning: Meaning
    replaced: Sequence[Instruction]  # The ops of the computation whose place it takes.
    earlier: Sequence[Instruction]  # Those that run before it. All others run after it.
    ops: Sequence[Instruction]  # What each tile runs.
    is_map: bool  # Whether those ops work on one member as they stand, and not on all.
    inputs: Sequence[Border]
    results: Sequence[Border]
    # Adds what has to run before the tiles. Returns the function that writes one tile's results.
    prepare: Callable[[Graph], Callable[[Tile], Sequence[Tiled]]]
    holds_batches: bool = False  # Whether each member is a batch of its own.


def replace_by_tiles(
    computation: Computation, ensemble: Ensemble, names: Names, size: int, is_parallel: bool
) -> None:
    """Changes the computation in place, unless it raises an Obstacle."""
    graph = Graph(names)
    graph.home |= dict.fromkeys(computation.instructions, graph.outermost)
    results = _run_in_tiles(graph, ensemble, size, is_parallel)
    new = {old.value: value for old, value in zip(ensemble.results, results, strict=True)}
    for old, value in new.items():
        names.became(old.name, value.name)
    gone = _with_their_tuples(ensemble.replaced)
    first = _with_their_tuples([*computation.parameters, *ensemble.earlier])
    kept = [op for op in computation.instructions if value_of(op)[0] not in gone]
    before = [op for op in kept if value_of(op)[0] in first]
    after = [op for op in kept if value_of(op)[0] not in first]
    for op in after:
        op.operands = tuple(new.get(operand, operand) for operand in op.operands)
    computation.instructions = [*before, *graph.outermost.instructions, *after]
    computation.root = new.get(computation.root, computation.root)


def _with_their_tuples(ops: Sequence[Instruction]) -> set[Instruction]:
    return {*ops, *(op.operands[-1] for op in ops if op.opcode in CONTROL_FLOW)}


def _run_in_tiles(graph: Graph, ensemble: Ensemble, size: int, is_parallel: bool) -> Values:
    """Returns the results. The last tile moves back to be full, and does some members again."""
    graph.source, members = ensemble.loop, ensemble.meaning.members
    write_tile, count = ensemble.prepare(graph), -(-members // size)

    def number(value: int) -> Instruction:
        return graph.constant(np.asarray(value, np.int64))

    def blank(result: Border) -> Instruction:
        array, shape = result.value.array, (count, *result.value.shape)
        if result.axis is not None:
            outer, inner = around_members(array, result.axis, members)
            shape = (*outer, members, *inner)
        return graph.blank(Instruction("", "parameter", ArrayType(array.element, shape)))

    def step(state: Values) -> Values:
        counter, *arrays = state
        tile = Tile(graph, ensemble.meaning, size, graph.op("multiply", counter, number(size)))
        after = [graph.op("add", counter, number(1))]
        for rows, (value, axis), made in zip(
            arrays, ensemble.results, write_tile(tile), strict=True
        ):
            graph.source = value
            if (
                axis is None
            ):  # Each tile has a row for its own copy, so that none waits for another.
                row, zeros = (
                    graph.reshape(made.value, (1, *value.shape)),
                    [number(0)] * len(value.shape),
                )
                after.append(graph.op("dynamic-update-slice", rows, row, counter, *zeros))
            else:
                after.append(tile.put(rows, value.array, axis, made))
        return after

    def goes_on(state: Values) -> Instruction:
        return graph.op("compare", state[0], number(count), direction="LT")

    graph.source = ensemble.loop
    notes = {"lanes": size} | ({"tasks": members // size} if is_parallel else {})
    _, *arrays = graph.loop([number(0), *map(blank, ensemble.results)], goes_on, step, count, notes)
    found = []
    for rows, (value, axis) in zip(arrays, ensemble.results, strict=True):
        graph.source = value
        first = rows if axis else graph.slice(rows, [0] * len(rows.shape), (1, *value.shape))
        found.append(graph.reshape(first, value.shape))
    return found
