"""Turns a small array of points into one plane for each coordinate, where all pairs are compared.

A short sum over the coordinates is written out, and vectors then run along the points. From an
array of points each vector would have to be picked apart, again for every partner.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from slicewise.hlo.ir import Computation, Instruction, Module
from slicewise.hlo.ops import ELEMENTWISE, GENERATORS, make
from slicewise.hlo.types import ArrayType
from slicewise.passes.costs import is_unrolled
from slicewise.passes.flat import CONTROL_FLOW
from slicewise.passes.names import Names
from slicewise.passes.tuning import tuning


def store_in_planes(module: Module, names: Names) -> Module:
    """Changes the module in place."""
    pending = [module.entry]
    while pending:
        computation = pending.pop()
        ops = computation.instructions
        nested = (op for op in ops if op.opcode in CONTROL_FLOW and op.attrs.get("lanes", 1) == 1)
        pending += [callee for op in nested for callee in op.called]
        copies = {op: _read_from_planes(op, names) for op in _repeated_points(computation)}
        computation.instructions = [each for op in ops for each in (*copies.get(op, ()), op)]
    return module


def _repeated_points(computation: Computation) -> Iterator[Instruction]:
    """The broadcasts of an array of points that a sum over the coordinates needs."""
    needed: set[Instruction] = set()
    for op in reversed(computation.instructions):
        if _sums_coordinates(op):
            needed.add(op.operands[0])
        elif op in needed and op.opcode in ELEMENTWISE:
            needed.update(op.operands)
        elif op in needed and op.opcode == "broadcast":
            points, rank = op.operands[0], len(op.shape)
            is_repeated = op.array.size >= tuning().planes_from_reuse * points.array.size
            is_given = points.opcode not in GENERATORS
            if is_repeated and is_given and op.attrs["dimensions"][-2:] == (rank - 2, rank - 1):
                yield op


def _sums_coordinates(op: Instruction) -> bool:
    if op.opcode != "reduce" or not isinstance(op.type, ArrayType) or not op.shape:
        return False
    is_long = (
        op.shape[-1] >= tuning().points_in_a_plane and op.array.size >= tuning().transposed_from
    )
    return is_long and op.attrs["dimensions"] == (len(op.shape),) and is_unrolled(op)


def _read_from_planes(broadcast: Instruction, names: Names) -> list[Instruction]:
    """Returns the ops that make them."""
    (points,), (*others, along, coordinate) = broadcast.operands, broadcast.attrs["dimensions"]
    order = *range(len(others)), len(others) + 1, len(others)
    name, metadata = partial(names.fresh, broadcast.name), broadcast.metadata
    moved = make("transpose", [points], name=name(), metadata=metadata, dimensions=order)
    planes = Instruction(name(), "convert", moved.type, (moved,), {"is_stored": True}, metadata)
    broadcast.operands = (planes,)
    broadcast.attrs = broadcast.attrs | {"dimensions": (*others, coordinate, along)}
    return [moved, planes]
