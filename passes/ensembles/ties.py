"""For each op, the axes along which it treats every position alone and alike.

An op's ports are its operands and then its results. A tie names one axis of some of the ports. It
says that position `m` of the results needs only position `m` of the operands in the tie, and any of
those outside it. An axis that is in no tie mixes its positions, and so does an op without a rule.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from slicewise.hlo.ir import Instruction, WindowDim
from slicewise.hlo.ops import ELEMENTWISE
from slicewise.hlo.types import ArrayType
from slicewise.passes.flat import result_arrays

Tie = dict[int, int]  # An axis for each of its ports.


class Axis(NamedTuple):
    """Where the members are in an array. A reshape may have merged their axis with others."""

    dimension: int
    run: int = 1  # So many neighbours along the dimension belong to one member.


View = dict[int, Axis]  # Where the members are in the ports of one op.


def ports_of(op: Instruction) -> list[ArrayType]:
    return [*(operand.array for operand in op.operands), *result_arrays(op)]


def view_of(op: Instruction, port: int, axis: Axis, members: int) -> View | None:
    """Where the members are in all ports, given one of them. None if the op mixes them."""
    ports = ports_of(op)
    if not all(each.size for each in ports):
        return None
    if op.opcode == "reshape":
        other = _reshaped(axis, ports[port], ports[1 - port], members)
        return None if other is None else {port: axis, 1 - port: other}
    rule = _elementwise if op.opcode in ELEMENTWISE else _RULES.get(op.opcode)
    for tie in rule(op) if rule else ():
        if tie.get(port) == axis.dimension:
            if len({ports[each].shape[dimension] for each, dimension in tie.items()}) > 1:
                return None  # A part of the axis, such as a slice of it.
            return {each: Axis(dimension, axis.run) for each, dimension in tie.items()}
    return None


def _reshaped(axis: Axis, old: ArrayType, new: ArrayType, members: int) -> Axis | None:
    step = axis.run * math.prod(old.shape[axis.dimension + 1 :])
    for dimension, size in enumerate(new.shape):
        stride = math.prod(new.shape[dimension + 1 :])
        if step % stride == 0 and size * stride % (step * members) == 0:
            return Axis(dimension, step // stride)
    return None


def _same(ports: Iterable[int], axes: Iterable[int]) -> list[Tie]:
    ports = list(ports)
    return [dict.fromkeys(ports, axis) for axis in axes]


def _others(value: Instruction, *axes: Sequence[int]) -> list[int]:
    return [axis for axis in range(len(value.shape)) if not any(axis in each for each in axes)]


def _elementwise(op: Instruction) -> list[Tie]:
    """Also for a reversal or a concatenation, along the axes that it leaves alone."""
    return _same(range(len(op.operands) + 1), _others(op, op.attrs.get("dimensions", ())))


def _made(op: Instruction) -> list[Tie]:
    return _same([0], _others(op))


def _broadcast(op: Instruction) -> list[Tie]:
    sizes = enumerate(zip(op.attrs["dimensions"], op.operands[0].shape, strict=True))
    kept = {new: old for old, (new, size) in sizes if size == op.shape[new]}
    return [{0: kept[axis], 1: axis} if axis in kept else {1: axis} for axis in _others(op)]


def _transpose(op: Instruction) -> list[Tie]:
    return [{0: old, 1: new} for new, old in enumerate(op.attrs["dimensions"])]


def _slice(op: Instruction) -> list[Tie]:
    """A slice as long as its axis starts at zero, whatever its index says."""
    return _same([0, len(op.operands)], _others(op))


def _update(op: Instruction) -> list[Tie]:
    return _same([0, 1, len(op.operands)], _others(op))


def _pad(op: Instruction) -> list[Tie]:
    return _same([0, 2], [k for k, amounts in enumerate(op.attrs["padding"]) if not any(amounts)])


def _windows(op: Instruction) -> list[Tie]:
    return _same([0, 1], [k for k, each in enumerate(op.attrs["window"]) if each == WindowDim(1)])


def _reduce(op: Instruction) -> Iterator[Tie]:
    count = len(op.operands) // 2
    for new, old in enumerate(_others(op.operands[0], op.attrs["dimensions"])):
        yield dict.fromkeys(range(count), old) | dict.fromkeys(range(2 * count, 3 * count), new)


def _dot(op: Instruction) -> list[Tie]:
    batch = op.attrs["lhs_batch_dims"], op.attrs["rhs_batch_dims"]
    ties = [{0: left, 1: right} for left, right in zip(*batch, strict=True)]
    for port, side in enumerate(("lhs", "rhs")):
        free = _others(op.operands[port], batch[port], op.attrs[f"{side}_contracting_dims"])
        ties += [{port: axis} for axis in free]
    return [tie | {2: axis} for axis, tie in enumerate(ties)]


def _gather(op: Instruction) -> Iterator[Tie]:
    (source, indices), attrs = op.operands, op.attrs
    batching = attrs["operand_batching_dims"]
    paired = dict(zip(attrs["start_indices_batching_dims"], batching, strict=True))
    points = _others(indices, [attrs["index_vector_dim"]])
    for old, new in zip(points, _others(op, attrs["offset_dims"]), strict=True):
        yield {1: old, 2: new} | ({0: paired[old]} if old in paired else {})
    window = _others(source, attrs["collapsed_slice_dims"], batching)
    yield from ({0: old, 2: new} for old, new in zip(window, attrs["offset_dims"], strict=True))


def _scatter(op: Instruction) -> Iterator[Tie]:
    """An axis of the indices alone is in no tie, as its positions all write into one array."""
    count, attrs = len(op.operands) // 2, op.attrs
    targets = [*range(count), *range(2 * count + 1, 3 * count + 1)]
    updates, batching = range(count + 1, 2 * count + 1), attrs["input_batching_dims"]
    paired = dict(zip(attrs["scatter_indices_batching_dims"], batching, strict=True))
    points = _others(op.operands[count], [attrs["index_vector_dim"]])
    for old, new in zip(points, _others(op.operands[-1], attrs["update_window_dims"]), strict=True):
        if old in paired:
            written: int = paired[old]
            yield dict.fromkeys(targets, written) | {count: old} | dict.fromkeys(updates, new)
    window = _others(op.operands[0], attrs["inserted_window_dims"], batching)
    for old, new in zip(window, attrs["update_window_dims"], strict=True):
        if old not in attrs["scatter_dims_to_operand_dims"]:
            yield dict.fromkeys(targets, old) | dict.fromkeys(updates, new)


def _routine(op: Instruction) -> list[Tie]:
    """These work row by row, along the first axis. Their further results are scratch."""
    count = len(op.operands)
    results = {"cholesky": 2, "lu": 3, "triangular-solve": 1, "topk": 2, "running-sum": 1}
    results |= {"sort": count, "vector-sort": 1, "vector-order": 1}
    results |= {"scan": len(result_arrays(op))}
    if op.attrs["name"] not in results:
        return []
    arrays = [port for port, operand in enumerate(op.operands) if operand.shape]
    return _same([*arrays, *range(count, count + results[op.attrs["name"]])], [0])


_RULES: dict[str, Callable[[Instruction], Iterable[Tie]]] = {
    "constant": _made,
    "iota": _made,
    "broadcast": _broadcast,
    "transpose": _transpose,
    "reverse": _elementwise,
    "concatenate": _elementwise,
    "slice": _slice,
    "dynamic-slice": _slice,
    "dynamic-update-slice": _update,
    "pad": _pad,
    "windows": _windows,
    "reduce": _reduce,
    "dot": _dot,
    "gather": _gather,
    "scatter": _scatter,
    "routine": _routine,
}
