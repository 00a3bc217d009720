"""Copies an operand of a dot into the order that vectors want, where its reuse repays that."""

from __future__ import annotations

from collections.abc import Sequence

from slicewise.hlo.ir import Instruction
from slicewise.passes.costs import is_unrolled
from slicewise.passes.dots.sides import Side, dot_of
from slicewise.passes.graph import Graph
from slicewise.passes.tuning import tuning


def with_copies(
    graph: Graph, op: Instruction, sides: Sequence[Side], copies: set[Instruction]
) -> Instruction | None:
    """No operand among `copies` is copied again. One that was folded has no mark of its own."""
    for position, (side, other) in enumerate(zip(sides, sides[::-1], strict=True)):
        if side.repeats or side.value in copies:
            continue
        is_smaller = (side.stored_size, 1 - position) < (other.stored_size, position)
        order = _planes(side, position) if is_unrolled(op) else _order(side, other, is_smaller)
        if order is not None and not (order == sorted(order) and side.value.attrs.get("is_stored")):
            moved = graph.op("transpose", side.value, dimensions=tuple(order))
            copy = side.moved(stored(graph, moved), order)
            copies.add(copy.value)
            return dot_of(graph, op, [other, copy] if position else [copy, other])
    return None


def stored(graph: Graph, value: Instruction) -> Instruction:
    return graph.add("convert", [value], value.type, {"is_stored": True})


def _planes(side: Side, position: int) -> list[int] | None:
    """A short dot is written out, and runs in vectors along its result."""
    is_along_the_result = position == 1 or side.size(side.batch) > 1
    is_long = side.size([*side.batch, *side.free]) >= 2 * tuning().short_loop
    pays = is_along_the_result and is_long and side.reuse >= tuning().short_loop
    # A view of a small array is worked out in registers, and stored in its own order.
    shape, is_small = side.value.shape, side.value.array.size <= tuning().register_elements
    last = max((axis for axis, size in enumerate(shape) if size > 1), default=None)
    inner = last if is_small else side.inner
    if pays and inner in side.summed:
        return [*side.summed, *sorted([*side.batch, *side.free])]
    has_the_last_axis = position == 1 and side.size(side.free) >= 2 * tuning().short_loop
    if has_the_last_axis and inner in side.batch and side.reuse >= 4 * tuning().short_loop:
        return [*side.summed, *side.batch, *side.free]
    return None


def _order(side: Side, other: Side, is_smaller: bool) -> list[int] | None:
    short = tuning().short_loop
    partners = dict(zip((*side.batch, *side.summed), (*other.batch, *other.summed), strict=True))

    def as_in_the_other(axes: Sequence[int]) -> list[int]:
        return sorted(axes, key=lambda axis: -other.strides[partners[axis]])

    if side.size(side.free) < short:
        # The other is read once, in the order that it has.
        wanted = next((axis for axis, theirs in partners.items() if theirs == other.inner), None)
        pays = is_smaller and wanted is not None
        return (
            [*side.free, *as_in_the_other([*partners])] if pays and wanted != side.inner else None
        )
    if side.inner in side.free and side.size([side.inner]) >= short:
        return None
    # A panel is packed anew for each group of rows, and only from rows or columns that are whole.
    fits_a_panel = side.inner in side.summed and side.size([side.inner]) >= short
    gives_vectors = other.inner in other.free and other.size([other.inner]) >= 4 * short
    if fits_a_panel and gives_vectors and not other.repeats:
        return None
    least = tuning().copied_from_reuse if fits_a_panel else 2 * short
    if side.reuse < least or not (is_smaller or side.inner in side.batch):
        return None
    return [*side.batch, *as_in_the_other(side.summed), *side.free]
