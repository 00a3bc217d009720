"""A kernel over large arrays as plain loops: those over its results, around those of any sum."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from slicewise.hlo.ir import Computation, Instruction
from slicewise.hlo.types import PRED, S64
from slicewise.loops.affine import ZERO, Index, Variable, of
from slicewise.loops.elements import (
    Elements,
    apply_function,
    dot_operand_indices,
    index_vector_at,
    interleaved,
    offset_of,
    without,
)
from slicewise.loops.expressions import Expr, Expressions, uses
from slicewise.loops.tree import Body, Scratch, Store, Tile, Trips, When, Write, nested, over
from slicewise.passes.costs import is_looped, is_unrolled, iteration_space
from slicewise.passes.flat import outputs, producer_of, simple_combiner
from slicewise.passes.updates import scatter_window

Results = Sequence[tuple[int, Instruction]]  # Each with the number of its buffer.


def nests_of(build: Expressions, kernel: Computation) -> Body:
    """One nest for each iteration space among the kernel's results."""
    by_space: dict[object, list[tuple[int, Instruction]]] = {}
    for number, result in enumerate(outputs(kernel), start=len(kernel.parameters)):
        op = producer_of(result)
        if is_blank(result):
            continue
        key = op if op.opcode in ("scatter", "dynamic-update-slice") else iteration_space(op)
        by_space.setdefault(key, []).append((number, result))
    return tuple(each for results in by_space.values() for each in _Nest(build).of(results))


def is_blank(result: Instruction) -> bool:
    """Whether nothing reads this result before it is overwritten, so that no nest writes it."""
    return bool(producer_of(result).attrs.get("is_blank"))


def _loops(variables: Sequence[Variable], body: Body, trips: Trips = Trips.INDEPENDENT) -> Body:
    return nested([over(each, (), trips) for each in variables if each.extent != 1], body)


class _Nest:
    def __init__(self, build: Expressions) -> None:
        self.build, self.elements = build, Elements(build, self._given)
        self.summed: list[Variable] = []
        self.trips = Trips.COMBINED  # Of the summed loops.
        self.tiles: list[Tile] = []
        # The writes before the summed loops, inside them, and after them.
        self.starts: list[Write] = []
        self.terms: list[Write] = []
        self.results: list[Write] = []

    def of(self, results: Results) -> Body:
        space = iteration_space(producer_of(results[0][1]))
        variables = [self.build.variable(0, size) for size in space]
        index = tuple(map(of, variables))
        by_producer: dict[Instruction, dict[int, int]] = {}
        for number, result in results:
            by_producer.setdefault(producer_of(result), {})[result.attrs.get("index", 0)] = number
        plain: list[Write] = []
        for op, buffers in by_producer.items():
            if op.opcode == "scatter":
                return self._scatter(op, buffers, variables) if all(space) else ()
            if is_looped(op, "reduce"):
                self._reduce(op, buffers, variables)
            elif op.opcode == "dynamic-update-slice":
                offset = self.elements.block_offset(op, index)
                plain.append(Write(buffers[0], offset, self.elements.at(op.operands[1], index)))
            else:
                plain += [
                    Write(number, offset_of(result.array, index), self.elements.at(result, index))
                    for number, result in results
                    if producer_of(result) is op
                ]
        if not all(space):
            return ()
        # Other results over the space of a reduce are stored with its terms, and after a dot's.
        (self.terms if self.results else self.results).extend(plain)
        body: Body = (Store(tuple(self.results)),)
        # A select may never take the dot.
        if any(not uses(each.value).isdisjoint(self.tiles) for each in self.results):
            summing = _loops(self.summed, (Store(tuple(self.terms)),), self.trips)
            body = (Scratch(tuple(self.tiles), 1, (Store(tuple(self.starts)), *summing, *body)),)
        return _loops([each for each in variables if each not in self.summed], body)

    def _total(self, initial: Expr) -> Expr:
        """A new total, as it is read."""
        self.tiles.append(Tile(self.build.fresh("total"), initial.element))
        self.starts.append(Write(self.tiles[-1], ZERO, initial))
        return self.build.load(initial.element, self.tiles[-1], ZERO)

    def _given(self, op: Instruction, index: Index) -> Expr | None:
        if op.opcode == "parameter":
            return self.build.load(op.array.element, op.attrs["number"], offset_of(op.array, index))
        if op.opcode != "dot" or is_unrolled(op):
            return None
        assert not self.summed, "fusion puts one dot in a kernel, and reads it at one index"
        shape = op.operands[0].shape
        self.summed = [self.build.variable(0, shape[a]) for a in op.attrs["lhs_contracting_dims"]]
        indices = dot_operand_indices(op, index, tuple(map(of, self.summed)))
        total = self._total(self.build.constant(op.array.element, 0))
        factors = map(self.elements.at, op.operands, indices)
        if packs := op.attrs.get("packs"):
            added = self.build.op(
                "word-product", total.element, *factors, total, packs=packs, reassociate=True
            )
        else:
            added = self.build.add_product(total, *factors, reassociate=True)
        self.terms.append(Write(total.data, ZERO, added))
        return total

    def _reduce(self, op: Instruction, buffers: dict[int, int], variables: list[Variable]) -> None:
        count, reducer, axes = len(op.operands) // 2, op.attrs["to_apply"], op.attrs["dimensions"]
        index, array = tuple(map(of, variables)), op.operands[0].array
        self.summed = [variables[axis] for axis in sorted(axes)]
        totals = [self._total(self.elements.at(initial, ())) for initial in op.operands[count:]]
        values = [self.elements.at(operand, index) for operand in op.operands[:count]]
        opcode = simple_combiner(reducer)
        if opcode == "add" and values[0].op == "multiply":
            combined = [self.build.add_product(totals[0], *values[0].args, reassociate=True)]
        # No complex number leaves every product, or every maximum, as it is.
        elif opcode == "add" or (opcode and array.element.kind != "complex"):
            combined = [self.build.op(opcode, array.element, *totals, *values, reassociate=True)]
        else:
            combined = apply_function(self.build, reducer, [*totals, *values])
            self.trips = Trips.ORDERED
        kept = tuple(size for axis, size in enumerate(array.shape) if axis not in axes)
        offset = offset_of(replace(array, dims=kept), without(index, axes))
        for k, total in enumerate(totals):
            self.terms.append(Write(total.data, ZERO, combined[k]))
            self.results.append(Write(buffers[k], offset, total))

    def _scatter(self, op: Instruction, buffers: dict[int, int], variables: list[Variable]) -> Body:
        build, attrs, count = self.build, op.attrs, len(op.operands) // 2
        target, indices, index = op.operands[0].array, op.operands[count], tuple(map(of, variables))
        batch, vector_axis = without(index, attrs["update_window_dims"]), attrs["index_vector_dim"]
        paired = [batch[a - (a > vector_axis)] for a in attrs["scatter_indices_batching_dims"]]
        single = (*attrs["inserted_window_dims"], *attrs["input_batching_dims"])
        at_single = (*[ZERO] * len(attrs["inserted_window_dims"]), *paired)
        in_window = tuple(index[axis] for axis in attrs["update_window_dims"])
        inside = list(interleaved(target.rank, single, at_single, in_window))
        # Updates that differ along an axis that no index moves can never meet.
        unmoved = without(tuple(inside), attrs["scatter_dims_to_operand_dims"])
        apart = {atom for each in unmoved for atom in each.atoms()}
        loops = [over(v, (), Trips.INDEPENDENT if v in apart else Trips.ORDERED) for v in variables]
        window, guard = scatter_window(op), build.constant(PRED, target.size > 0)
        for position, axis in enumerate(attrs["scatter_dims_to_operand_dims"]):
            start = self.elements.at(*index_vector_at(indices, vector_axis, batch, position))
            start, last = build.widened(start), target.shape[axis] - window[axis]
            for direction, bound in (("GE", 0), ("LE", last)):
                holds = build.compare(direction, start, build.constant(S64, bound))
                guard = build.op("and", PRED, guard, holds)
            # The guard stands in for the clamp: nothing uses this offset unless it holds.
            place = build.clamped if start.op == "constant" else build.computed
            inside[axis] = inside[axis].plus(place(start, max(last, 0)))
        offset = offset_of(target, tuple(inside))
        old = [build.load(op.operands[k].array.element, buffers[k], offset) for k in range(count)]
        updates = [self.elements.at(operand, index) for operand in op.operands[count + 1 :]]
        combined = apply_function(build, attrs["to_apply"], [*old, *updates])
        store = Store(tuple(Write(buffers[k], offset, combined[k]) for k in range(count)))
        loops = [each for each in loops if each.size != 1]
        depth = max((k + 1 for k, x in enumerate(loops) if x.variable in uses(guard)), default=0)
        return nested(loops[:depth], (When(guard, nested(loops[depth:], (store,))),))
