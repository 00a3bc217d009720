"""Identities of the ops that only rearrange elements."""

from __future__ import annotations

from slicewise.hlo.ir import Instruction
from slicewise.passes.graph import Graph
from slicewise.passes.simplify.elementwise import Rule
from slicewise.passes.tuning import tuning


def _of_one_value(graph: Graph, op: Instruction) -> Instruction | None:
    """Rearranging equal elements changes nothing."""
    source = op.operands[0]
    if source.opcode == "broadcast" and not source.operands[0].shape:
        return graph.broadcast(source.operands[0], op.shape)
    return None


def _broadcast(graph: Graph, op: Instruction) -> Instruction | None:
    source, axes = op.operands[0], op.attrs["dimensions"]
    if source.shape == op.shape and list(axes) == sorted(axes):
        return source
    if 1 in source.shape:
        kept = [k for k, size in enumerate(source.shape) if size != 1]
        squeezed = graph.reshape(source, [source.shape[k] for k in kept])
        return graph.broadcast(squeezed, op.shape, [axes[k] for k in kept])
    if source.opcode == "broadcast":
        inner = source.attrs["dimensions"]
        return graph.broadcast(source.operands[0], op.shape, [axes[axis] for axis in inner])
    if source.shape and source.array.size == op.array.size and list(axes) == sorted(axes):
        return graph.reshape(source, op.shape)
    return None


def _reshape(graph: Graph, op: Instruction) -> Instruction | None:
    source = op.operands[0]
    if source.shape == op.shape:
        return source
    if source.opcode == "reshape":
        return graph.reshape(source.operands[0], op.shape)
    before = [axis for axis, size in enumerate(source.shape) if size != 1]
    after = [axis for axis, size in enumerate(op.shape) if size != 1]
    only_units = [source.shape[a] for a in before] == [op.shape[a] for a in after]
    if source.opcode == "broadcast" and only_units:
        axes = [after[before.index(axis)] for axis in source.attrs["dimensions"]]
        return graph.broadcast(source.operands[0], op.shape, axes)
    return _of_one_value(graph, op)


def _transpose(graph: Graph, op: Instruction) -> Instruction | None:
    source, order = op.operands[0], op.attrs["dimensions"]
    moved = [axis for axis in order if source.shape[axis] != 1]
    if moved == sorted(moved):
        return graph.reshape(source, op.shape)
    if source.opcode == "transpose":
        inner = source.attrs["dimensions"]
        return graph.op("transpose", source.operands[0], dimensions=tuple(inner[a] for a in order))
    if source.opcode == "broadcast":
        axes = [order.index(axis) for axis in source.attrs["dimensions"]]
        return graph.broadcast(source.operands[0], op.shape, axes)
    return None


def _slice(graph: Graph, op: Instruction) -> Instruction | None:
    source = op.operands[0]
    starts = [start for start, _, _ in op.attrs["slice"]]
    # The stride of a single element means nothing, and may be large enough to overflow an offset.
    strides = [r[2] if size > 1 else 1 for r, size in zip(op.attrs["slice"], op.shape, strict=True)]
    # A loop, as an array that is built a piece at a time is a chain as long as the program.
    while source.shape != op.shape:
        if source.opcode == "slice":
            for axis, (base, _, step) in enumerate(source.attrs["slice"]):
                starts[axis] = base + starts[axis] * step
                strides[axis] *= step if op.shape[axis] > 1 else 1
            source = source.operands[0]
        elif source.opcode == "concatenate":
            (axis,) = source.attrs["dimensions"]
            part, start = _part_at(source, starts[axis])
            if start + (op.shape[axis] - 1) * strides[axis] >= part.shape[axis]:
                break
            source, starts[axis] = part, start
        else:
            break
    if source.shape == op.shape:
        return source
    ranges = tuple(
        (start, start + (size - 1) * stride + 1, stride)
        for start, size, stride in zip(starts, op.shape, strides, strict=True)
    )
    if source.opcode == "broadcast":
        axes = source.attrs["dimensions"]
        part = graph.op("slice", source.operands[0], slice=tuple(ranges[axis] for axis in axes))
        return graph.broadcast(part, op.shape, axes)
    if source is op.operands[0] and ranges == op.attrs["slice"]:
        return None
    return graph.add("slice", [source], op.type, op.attrs | {"slice": ranges})


def _part_at(concatenation: Instruction, position: int) -> tuple[Instruction, int]:
    """The operand that holds a position along the joined axis, and the position in it."""
    (axis,) = concatenation.attrs["dimensions"]
    for part in concatenation.operands:
        if position < part.shape[axis]:
            break
        position -= part.shape[axis]
    return part, position


def _reverse(graph: Graph, op: Instruction) -> Instruction | None:
    source, axes = op.operands[0], op.attrs["dimensions"]
    if all(source.shape[axis] == 1 for axis in axes):
        return source
    if source.opcode == "reverse" and source.attrs["dimensions"] == axes:
        return source.operands[0]
    return _of_one_value(graph, op)


def _concatenate(graph: Graph, op: Instruction) -> Instruction | None:
    parts = [part for part in op.operands if part.array.size]
    if len(parts) == 1:
        return parts[0]
    if len(parts) > tuning().joined_parts:
        groups = [
            parts[k : k + tuning().joined_parts]
            for k in range(0, len(parts), tuning().joined_parts)
        ]
        joined = [graph.op("concatenate", *group, **op.attrs) for group in groups]
        return graph.add(op.opcode, joined, op.type, op.attrs)
    return graph.add(op.opcode, parts, op.type, op.attrs) if len(parts) < len(op.operands) else None


def _pad(graph: Graph, op: Instruction) -> Instruction | None:
    source, filler = op.operands
    if source.array.size == 0:
        return graph.broadcast(filler, op.shape)
    padding = op.attrs["padding"]
    if all(low <= 0 and high <= 0 and not interior for low, high, interior in padding):
        return graph.slice(source, [-low for low, _, _ in padding], op.shape)
    return None


RULES: dict[str, Rule] = {
    "broadcast": _broadcast,
    "reshape": _reshape,
    "transpose": _transpose,
    "slice": _slice,
    "reverse": _reverse,
    "concatenate": _concatenate,
    "pad": _pad,
    "windows": _of_one_value,
}
