"""A kernel over large arrays, as loop nests around scalar statements."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from slicewise.hlo.ir import Computation, Instruction
from slicewise.hlo.types import PRED, S64
from slicewise.passes.costs import OPCODE_COSTS, is_unrolled
from slicewise.passes.flat import outputs, simple_combiner
from slicewise.passes.kernels.affine import ZERO, Affine, Atom, Index, Variable, of
from slicewise.passes.kernels.elements import (
    Elements,
    apply_function,
    dot_operand_indices,
    index_vector_at,
    interleaved,
    offset_of,
    without,
)
from slicewise.passes.kernels.expressions import Expr, Expressions, closure, computed_in
from slicewise.passes.kernels.substitution import Substitution
from slicewise.passes.updates import scatter_window


@dataclass(frozen=True)
class Statement:
    """`buffer[offset] = value`. Buffers are numbered with the inputs first, then the outputs."""

    buffer: int
    offset: Affine
    value: Expr
    initial: Expr | None = None  # In a reduction, what `value`'s accumulator starts as.

    def needs(self) -> list[Expr]:
        return [self.value, *computed_in(self.offset)]


@dataclass(frozen=True)
class Nest:
    """In one trip, all values are evaluated before any is stored."""

    build: Expressions
    variables: tuple[Variable, ...]  # Outermost first.
    statements: tuple[Statement, ...]
    summed: tuple[Variable, ...] = ()  # Those of its `sum` expression, if it has one.
    guard: Expr | None = None  # A trip of a scatter is skipped unless this holds.
    keeps_order: bool = False  # Whether trips that touch one element have to stay in order.

    @cached_property
    def expressions(self) -> list[Expr]:
        needs = [expr for statement in self.statements for expr in statement.needs()]
        return closure([*needs, *([self.guard] if self.guard else [])])

    @cached_property
    def indices(self) -> list[Affine]:
        """Every index in the nest."""
        inside = [expr.index for expr in self.expressions if expr.index is not None]
        return [*inside, *(statement.offset for statement in self.statements)]

    @property
    def trips(self) -> int:
        return math.prod(variable.extent for variable in (*self.variables, *self.summed))

    @property
    def work(self) -> int:
        if self.summed:
            return self.trips
        costs = (OPCODE_COSTS.get(each.op, each.op == "load") for each in self.expressions)
        return self.trips * (sum(costs) + len(self.statements))

    def is_reduced(self, variable: Variable) -> bool:
        """Whether its trips add to the same elements."""
        return any(
            statement.initial is not None and variable not in statement.offset.atoms()
            for statement in self.statements
        )

    def substituted(self, values: Mapping[Atom, Affine]) -> Nest:
        new = Substitution(self.build, values)
        statements = tuple(
            Statement(each.buffer, new.affine(each.offset), new.expr(each.value), each.initial)
            for each in self.statements
        )
        return replace(self, statements=statements, guard=self.guard and new.expr(self.guard))


def nests_of(kernel: Computation) -> list[Nest]:
    """One nest for each iteration space among the kernel's results."""
    by_space: dict[object, list[tuple[int, Instruction]]] = {}
    for number, result in enumerate(outputs(kernel), start=len(kernel.parameters)):
        op = producer_of(result)
        if is_blank(result):
            continue
        key = op if op.opcode in ("scatter", "dynamic-update-slice") else iteration_space(op)
        by_space.setdefault(key, []).append((number, result))
    return [_NestBuilder(kernel).nest(results) for results in by_space.values()]


def is_blank(result: Instruction) -> bool:
    """Whether nothing reads this result before it is overwritten, so that no nest writes it."""
    return bool(producer_of(result).attrs.get("is_blank"))


def producer_of(result: Instruction) -> Instruction:
    return result.operands[0] if result.opcode == "get-tuple-element" else result


def iteration_space(op: Instruction) -> tuple[int, ...]:
    """The shape that a kernel runs over to store this op."""
    if op.opcode == "reduce":
        is_loop = not is_unrolled(op)
        shape, axes = op.operands[0].shape, op.attrs["dimensions"]
        return tuple(size for axis, size in enumerate(shape) if is_loop or axis not in axes)
    if op.opcode in ("dynamic-update-slice", "scatter"):
        return op.operands[1 if op.opcode == "dynamic-update-slice" else -1].shape
    return op.shape


class _NestBuilder:
    def __init__(self, kernel: Computation) -> None:
        self.kernel = kernel
        self.build = Expressions()
        self.elements = Elements(self.build, self._given)
        self.summed: list[Variable] = []
        self.guard: Expr | None = None
        self.keeps_order = False

    def nest(self, results: Sequence[tuple[int, Instruction]]) -> Nest:
        space = iteration_space(producer_of(results[0][1]))
        variables = [self.build.variable(0, size) for size in space]
        index = tuple(map(of, variables))
        by_producer: dict[Instruction, dict[int, int]] = {}
        for number, result in results:
            by_producer.setdefault(producer_of(result), {})[result.attrs.get("index", 0)] = number
        statements: list[Statement] = []
        for op, buffers in by_producer.items():
            if op.opcode == "reduce" and not is_unrolled(op):
                statements += self._reduce(op, buffers, index)
            elif op.opcode == "scatter":
                statements += self._scatter(op, buffers, index)
            elif op.opcode == "dynamic-update-slice":
                offset = self.elements.block_offset(op, index)
                statements.append(
                    Statement(buffers[0], offset, self.elements.at(op.operands[1], index))
                )
            else:
                statements += [
                    Statement(
                        number, offset_of(result.array, index), self.elements.at(result, index)
                    )
                    for number, result in results
                    if producer_of(result) is op
                ]
        loops, summed = (tuple(v for v in vs if v.extent != 1) for vs in (variables, self.summed))
        return Nest(self.build, loops, tuple(statements), summed, self.guard, self.keeps_order)

    def _given(self, op: Instruction, index: Index) -> Expr | None:
        if op.opcode == "parameter":
            return self.build.load(op.array.element, op.attrs["number"], offset_of(op.array, index))
        if op.opcode != "dot" or is_unrolled(op):
            return None
        assert not self.summed, "fusion puts one dot in a kernel, and reads it at one index"
        shape = op.operands[0].shape
        self.summed = [self.build.variable(0, shape[a]) for a in op.attrs["lhs_contracting_dims"]]
        indices = dot_operand_indices(op, index, tuple(map(of, self.summed)))
        return self.build.make(
            "sum", op.array.element, tuple(map(self.elements.at, op.operands, indices))
        )

    def _reduce(self, op: Instruction, buffers: dict[int, int], index: Index) -> list[Statement]:
        count, reducer = len(op.operands) // 2, op.attrs["to_apply"]
        arrays = [operand.array for operand in op.operands[:count]]
        totals = [
            self.build.make("accumulator", array.element, data=buffers[k])
            for k, array in enumerate(arrays)
        ]
        values = [self.elements.at(operand, index) for operand in op.operands[:count]]
        opcode = simple_combiner(reducer)
        if opcode == "add" and values[0].op == "multiply":
            combined = [self.build.add_product(totals[0], *values[0].args, reassociate=True)]
        elif opcode:
            element = arrays[0].element
            combined = [self.build.op(opcode, element, *totals, *values, reassociate=True)]
        else:
            combined = apply_function(self.build, reducer, [*totals, *values])
            self.keeps_order = True
        axes = op.attrs["dimensions"]
        kept = tuple(size for axis, size in enumerate(arrays[0].shape) if axis not in axes)
        offset = offset_of(replace(arrays[0], dims=kept), without(index, axes))
        return [
            Statement(buffers[k], offset, combined[k], self.elements.at(op.operands[count + k], ()))
            for k in range(count)
        ]

    def _scatter(self, op: Instruction, buffers: dict[int, int], index: Index) -> list[Statement]:
        build, attrs, count = self.build, op.attrs, len(op.operands) // 2
        target, indices = op.operands[0].array, op.operands[count]
        batch, vector_axis = without(index, attrs["update_window_dims"]), attrs["index_vector_dim"]
        paired = [batch[a - (a > vector_axis)] for a in attrs["scatter_indices_batching_dims"]]
        single = (*attrs["inserted_window_dims"], *attrs["input_batching_dims"])
        at_single = (*[ZERO] * len(attrs["inserted_window_dims"]), *paired)
        in_window = tuple(index[axis] for axis in attrs["update_window_dims"])
        inside = list(interleaved(target.rank, single, at_single, in_window))
        window = scatter_window(op)
        self.guard, self.keeps_order = build.constant(PRED, target.size > 0), True
        for position, axis in enumerate(attrs["scatter_dims_to_operand_dims"]):
            start = self.elements.at(*index_vector_at(indices, vector_axis, batch, position))
            start, last = build.widened(start), target.shape[axis] - window[axis]
            for direction, bound in (("GE", 0), ("LE", last)):
                holds = build.compare(direction, start, build.constant(S64, bound))
                self.guard = build.op("and", PRED, self.guard, holds)
            # The guard stands in for the clamp: nothing uses this offset unless it holds.
            place = build.clamped if start.op == "constant" else build.computed
            inside[axis] = inside[axis].plus(place(start, max(last, 0)))
        offset = offset_of(target, tuple(inside))
        old = [build.load(op.operands[k].array.element, buffers[k], offset) for k in range(count)]
        updates = [self.elements.at(operand, index) for operand in op.operands[count + 1 :]]
        combined = apply_function(build, attrs["to_apply"], [*old, *updates])
        return [Statement(buffers[k], offset, combined[k]) for k in range(count)]
