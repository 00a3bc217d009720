"""A kernel over small arrays in a tile of an ensemble, as straight-line code for all lanes at once.

An array whose last axis is as long as the tile has one expression for each position of its other
axes, in terms of a variable for the lane. That is right whatever the axis stands for.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from slicewise.hlo.ir import Computation, Instruction
from slicewise.hlo.types import PRED
from slicewise.loops.affine import ZERO, Affine, Computed, Index, fixed, of
from slicewise.loops.elements import Elements, interleaved, offset_of
from slicewise.loops.expressions import Expr, Expressions, closure, uses
from slicewise.loops.scalars import Array, Patch, StraightLine, array_of, offsets_in
from slicewise.passes.costs import has_lanes, is_vote, updates_memory
from slicewise.passes.flat import outputs, simple_combiner
from slicewise.passes.tuning import tuning

_CHAIN = 8  # Terms of a sum that are added one after the other. Such chains are added in pairs.


def across_lanes(kernel: Computation, lanes: int) -> StraightLine:
    builder, users, patches = _Builder(lanes), kernel.users(), []
    for number, result in enumerate(outputs(kernel), start=len(kernel.parameters)):
        stored, start, target = result, ZERO, None
        is_stored_alone = updates_memory(result) and users[result] == [kernel.root]
        if is_stored_alone and result.operands[0].opcode == "parameter":
            stored, target = result.operands[1], result.operands[0].attrs["number"]
            start = builder.elements.block_offset(result, (ZERO,) * len(result.shape))
        shape, strides = stored.shape, result.array.strides
        if has_lanes(stored, lanes):
            shape, strides, start = shape[:-1], strides[:-1], start.plus(of(builder.lane))
        values = builder.array(stored, shape)
        patches.append(Patch(number, start, offsets_in(shape, strides), values, target))
    live = closure(value for patch in patches for value in patch.values.flat)
    return StraightLine(builder.build, patches, [array_of(live, [len(live)])], builder.lane)


class _Builder:
    def __init__(self, lanes: int) -> None:
        self.build = Expressions(speculate=True)
        self.lane = self.build.variable(0, lanes)
        self.elements = Elements(self.build, self._given)

    def array(self, op: Instruction, shape: tuple[int, ...]) -> Array:
        lane = (of(self.lane),) * (len(op.shape) - len(shape))
        points = (tuple(map(fixed, point)) + lane for point in np.ndindex(shape))
        return array_of([self.elements.at(op, point) for point in points], shape)

    def _given(self, op: Instruction, index: Index) -> Expr | None:
        if op.opcode == "parameter":
            return self._load(op, index)
        if is_vote(op, self.lane.extent):
            some = self.build.op("any", PRED, self.elements.at(op.operands[0], (of(self.lane),)))
            return self.build.op("or", PRED, some, self.elements.at(op.operands[1], ()))
        if op.opcode == "reduce" and simple_combiner(op.attrs["to_apply"]) == "add":
            return self._sum(op, index)
        return None

    def _load(self, op: Instruction, index: Index) -> Expr:
        """Every load is executed, so an index that might stray is clamped."""
        build = self.build
        safe = tuple(
            at if at.low >= 0 and at.high < size else build.clamped(build.integer(at), size - 1)
            for at, size in zip(index, op.shape, strict=True)
        )
        return self._picked(op, offset_of(op.array, safe), tuning().selected_options)

    def _picked(self, op: Instruction, offset: Affine, most: int) -> Expr:
        """Where each lane has its own index among a few, they choose among whole vectors."""
        for atom, factor in offset.terms:
            if isinstance(atom, Computed) and self.lane in uses(atom.value) and atom.extent <= most:
                rest, fewer = offset.plus(of(atom), -factor), most // atom.extent
                options = [
                    self._picked(op, rest.shifted(k * factor), fewer) for k in range(atom.extent)
                ]
                return self.elements.pick(of(atom), atom.extent, options.__getitem__)
        return self.build.load(op.array.element, op.attrs["number"], offset)

    def _sum(self, op: Instruction, index: Index) -> Expr:
        (source, initial), axes = op.operands, sorted(op.attrs["dimensions"])
        points = np.ndindex(*(source.shape[axis] for axis in axes))
        places = [interleaved(len(source.shape), axes, tuple(map(fixed, p)), index) for p in points]
        chains = [
            self._chain(source, places[k : k + _CHAIN]) for k in range(0, len(places), _CHAIN)
        ]
        return self.build.op(
            "add", op.array.element, self._in_pairs(chains), self.elements.at(initial, ())
        )

    def _chain(self, source: Instruction, places: Sequence[Index]) -> Expr:
        total = self.elements.at(source, places[0])
        for place in places[1:]:
            term = self.elements.at(source, place)
            if source.opcode == "multiply":
                total = self.build.add_product(total, *term.args)
            else:
                total = self.build.op("add", total.element, total, term)
        return total

    def _in_pairs(self, terms: Sequence[Expr]) -> Expr:
        if len(terms) == 1:
            return terms[0]
        halves = terms[: len(terms) // 2], terms[len(terms) // 2 :]
        return self.build.op("add", terms[0].element, *map(self._in_pairs, halves))
