"""Indexed reads and updates in their plainest form. Every rule keeps the clamping of its op."""

from __future__ import annotations

from functools import reduce

import numpy as np

from slicewise.hlo.ir import Instruction
from slicewise.passes.flat import is_scalar_arithmetic
from slicewise.passes.graph import Graph
from slicewise.passes.simplify.elementwise import Rule
from slicewise.passes.tuning import tuning
from slicewise.passes.updates import reads_its_target_elsewhere, scatter_window, static_starts


def _dynamic_slice(graph: Graph, op: Instruction) -> Instruction | None:
    source, *starts = op.operands
    if (known := static_starts(starts, source.shape, op.shape)) is not None:
        return graph.slice(source, known, op.shape)
    if source.opcode == "dynamic-update-slice":
        _, block, *written_at = source.operands
        if block.shape == op.shape and written_at == starts:
            return block
    if source.opcode == "broadcast" and not source.operands[0].shape:
        return graph.broadcast(source.operands[0], op.shape)
    return None


def _dynamic_update_slice(graph: Graph, op: Instruction) -> Instruction | None:
    target, block, *starts = op.operands
    if block.shape == target.shape:
        return block
    if block.array.size == 0:
        return target
    if block.opcode == "dynamic-slice" and block.operands == (target, *starts):
        return target
    if op.array.size > tuning().register_elements and 2 * block.array.size >= op.array.size:
        known = static_starts(starts, op.shape, block.shape)
        if known is not None and reads_its_target_elsewhere(op):
            return _framed(graph, target, block, known)
    return None


def _framed(
    graph: Graph, target: Instruction, block: Instruction, starts: list[int]
) -> Instruction:
    """A stencil cannot work in place, so it writes a new array: its block amid the old border."""
    for axis in reversed(range(len(starts))):
        end, size = starts[axis] + block.shape[axis], target.shape[axis]
        before, after = (
            graph.slice(
                target,
                [*starts[:axis], start, *[0] * (len(starts) - axis - 1)],
                [*block.shape[:axis], stop - start, *target.shape[axis + 1 :]],
            )
            for start, stop in ((0, starts[axis]), (end, size))
        )
        block = graph.op("concatenate", before, block, after, dimensions=(axis,))
    return block


def _single_start(
    graph: Graph, indices: Instruction, axes: tuple[int, ...], rank: int
) -> list[Instruction] | None:
    """One scalar for each axis, if `indices` is a single index vector."""
    if not axes or indices.array.size != len(axes):
        return None
    vector = graph.reshape(indices, [len(axes)])
    starts = [graph.scalar(0, indices)] * rank
    for position, axis in enumerate(axes):
        starts[axis] = graph.reshape(graph.slice(vector, [position], [1]), ())
    return starts


def _gather(graph: Graph, op: Instruction) -> Instruction | None:
    source, indices = op.operands
    if source.array.size == 0:
        return graph.broadcast(graph.scalar(0, op), op.shape)
    starts = _single_start(graph, indices, op.attrs["start_index_map"], len(source.shape))
    if starts is None:
        return None
    block = graph.op("dynamic-slice", source, *starts, dynamic_slice_sizes=op.attrs["slice_sizes"])
    return graph.reshape(block, op.shape)


def _scatter(graph: Graph, op: Instruction) -> Instruction | None:
    """With one index it is a dynamic update, which does nothing if the index is out of range."""
    if len(op.operands) != 3:
        return None
    target, indices, updates = op.operands
    if updates.array.size == 0:
        return target
    combiner, rank = op.attrs["to_apply"], len(target.shape)
    if not is_scalar_arithmetic(combiner):
        return None
    starts = _single_start(graph, indices, op.attrs["scatter_dims_to_operand_dims"], rank)
    if starts is None:
        return None
    window = tuple(scatter_window(op))
    old = graph.op("dynamic-slice", target, *starts, dynamic_slice_sizes=window)
    new = graph.apply_to_arrays(combiner, [old, graph.reshape(updates, window)])
    largest = np.iinfo(indices.array.element.dtype).max
    tests = []
    for start, outer, inner in zip(starts, target.shape, window, strict=True):
        last = graph.scalar(min(outer - inner, largest), start)
        tests.append(graph.op("compare", start, graph.scalar(0, start), direction="GE"))
        tests.append(graph.op("compare", start, last, direction="LE"))
    inside = reduce(lambda left, right: graph.op("and", left, right), tests)
    block = graph.op("select", graph.broadcast(inside, window), new, old)
    return graph.op("dynamic-update-slice", target, block, *starts)


RULES: dict[str, Rule] = {
    "dynamic-slice": _dynamic_slice,
    "dynamic-update-slice": _dynamic_update_slice,
    "gather": _gather,
    "scatter": _scatter,
}
