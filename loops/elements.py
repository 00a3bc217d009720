"""One element of any core op, as an expression of elements of its operands."""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from functools import partial
from itertools import accumulate, product

from slicewise.hlo.errors import UnsupportedError
from slicewise.hlo.ir import Computation, Instruction
from slicewise.hlo.ops import ELEMENTWISE
from slicewise.hlo.types import S64, ArrayType
from slicewise.loops.affine import ZERO, Affine, Index, fixed, weighted_sum
from slicewise.loops.expressions import Expr, Expressions, Steps, resolve
from slicewise.passes.flat import outputs, simple_combiner

Element = tuple[Instruction, Index]
Arm = Callable[[], Steps[Element]]
Given = Callable[[Instruction, Index], Expr | None]


def offset_of(array: ArrayType, index: Index) -> Affine:
    return weighted_sum(index, array.strides)


def attributes_of(op: Instruction) -> tuple[tuple[str, object], ...]:
    return tuple(item for item in op.attrs.items() if item[0] != "device")


def apply_function(build: Expressions, function: Computation, args: Sequence[Expr]) -> list[Expr]:
    """The results of a reducer or comparator."""
    if opcode := simple_combiner(function):
        return [build.op(opcode, args[0].element, *args)]
    arguments = dict(zip(function.parameters, args, strict=True))
    elements = Elements(build, lambda op, _: arguments.get(op))
    return [elements.at(result, ()) for result in outputs(function)]


def interleaved(rank: int, axes: Sequence[int], at_axes: Index, elsewhere: Index) -> Index:
    """An index with `at_axes` along `axes`, and `elsewhere` in order along the others."""
    placed, rest = dict(zip(axes, at_axes, strict=True)), iter(elsewhere)
    return tuple(placed[axis] if axis in placed else next(rest) for axis in range(rank))


def without(index: Index, axes: Sequence[int]) -> Index:
    return tuple(part for axis, part in enumerate(index) if axis not in axes)


def dot_operand_indices(op: Instruction, index: Index, summed: Index) -> list[Index]:
    batch = index[: len(op.attrs["lhs_batch_dims"])]
    free, found = index[len(batch) :], []
    for side, operand in zip(("lhs", "rhs"), op.operands, strict=True):
        axes = (*op.attrs[f"{side}_batch_dims"], *op.attrs[f"{side}_contracting_dims"])
        own = len(operand.shape) - len(axes)
        found.append(interleaved(len(operand.shape), axes, (*batch, *summed), free[:own]))
        free = free[own:]
    return found


def index_vector_at(indices: Instruction, vector_axis: int, batch: Index, position: int) -> Element:
    """Where one component of a gather's or scatter's start is stored."""
    if vector_axis == len(indices.shape):
        return indices, batch
    return indices, (*batch[:vector_axis], fixed(position), *batch[vector_axis:])


class Elements:
    """`given` supplies the values that are not computed here, such as the kernel's inputs."""

    def __init__(self, build: Expressions, given: Given) -> None:
        self.build, self.given = build, given
        self._known: dict[Element, Expr] = {}

    def at(self, op: Instruction, index: Index) -> Expr:
        return resolve((op, index), self._steps, self._known)

    def _steps(self, element: Element) -> Steps[Element]:
        op, index = element
        if (known := self.given(op, index)) is not None:
            return known
        if op.opcode in ELEMENTWISE:
            args = []
            for operand in op.operands:
                args.append((yield operand, index))
            if op.opcode == "convert" and args[0].element is op.array.element:
                return args[0]
            return self.build.make(op.opcode, op.array.element, tuple(args), attributes_of(op))
        if view := _VIEWS.get(op.opcode):
            return (yield op.operands[0], view(self.build, op, index))
        if op.opcode == "constant":
            literal, kind = op.attrs["literal"], op.array.element
            offset = offset_of(op.array, index)
            return self.pick(
                offset, literal.size, lambda k: self.build.constant(kind, literal.flat[k])
            )
        if op.opcode == "iota":
            position = self.build.integer(index[op.attrs["iota_dimension"]])
            kind = op.array.element
            return position if kind is S64 else self.build.op("convert", kind, position)
        if op.opcode not in _RULES:
            raise UnsupportedError(f"{op.name}: {op.opcode} in a reducer or comparator")
        return (yield from _RULES[op.opcode](self, op, index))

    def pick(self, offset: Affine, size: int, option: Callable[[int], Expr]) -> Expr:
        """`option(offset)`, by a search among the values that the offset can have."""

        def search(low: int, high: int) -> Expr:
            if low >= high:
                return option(min(max(low, 0), size - 1))
            middle = (low + high + 1) // 2
            upper, lower = search(middle, high), search(low, middle - 1)
            return self.build.choose(offset.shifted(-middle), upper, lower)

        return search(max(offset.low, 0), min(offset.high, size - 1))

    def _where(self, tests: Sequence[Affine], then: Arm, otherwise: Arm) -> Steps[Element]:
        """`then` where no test is negative. An arm that cannot be taken is not looked at."""
        if any(test.high < 0 for test in tests):
            return (yield from otherwise())
        value = yield from then()
        for test in reversed(tests):
            if test.low < 0:
                value = self.build.choose(test, value, (yield from otherwise()))
        return value

    def concatenate(self, op: Instruction, index: Index) -> Steps[Element]:
        (axis,) = op.attrs["dimensions"]
        starts = [0, *accumulate(part.shape[axis] for part in op.operands)]

        def among(first: int, end: int) -> Steps[Element]:
            if end - first == 1:
                inside = (*index[:axis], index[axis].shifted(-starts[first]), *index[axis + 1 :])
                return (yield op.operands[first], inside)
            middle = (first + end) // 2
            test = index[axis].shifted(-starts[middle])
            upper, lower = partial(among, middle, end), partial(among, first, middle)
            return (yield from self._where([test], upper, lower))

        return among(0, len(op.operands))

    def pad(self, op: Instruction, index: Index) -> Steps[Element]:
        source, filler = op.operands
        tests, inside = [], []
        for at, (low, high, gap), size in zip(
            index, op.attrs["padding"], source.shape, strict=True
        ):
            at = at.shifted(-low)
            inside.append(self.build.quotient(at, gap + 1))
            tests += [at] * (low > 0) + [at.scaled(-1, (size - 1) * (gap + 1))] * (high > 0)
            if gap:
                tests.append(inside[-1].scaled(gap + 1).plus(at, -1))
        return self._where(tests, _arm(source, tuple(inside)), _arm(filler, ()))

    def starts(
        self, starts: Sequence[Instruction], whole: Sequence[int], block: Sequence[int]
    ) -> Generator[Element, Expr, Index]:
        clamped = []
        for start, outer, inner in zip(starts, whole, block, strict=True):
            clamped.append(self.build.clamped((yield start, ()), outer - inner))
        return tuple(clamped)

    def block_offset(self, op: Instruction, index: Index) -> Affine:
        """Where an element of a dynamic slice's or update's block lies in the whole array."""
        whole, updates = op.operands[0].array, op.opcode == "dynamic-update-slice"
        block = op.operands[1].shape if updates else op.shape
        starts = [
            self.build.clamped(self.at(start, ()), outer - inner)
            for start, outer, inner in zip(
                op.operands[1 + updates :], whole.shape, block, strict=True
            )
        ]
        return offset_of(whole, tuple(starts)).plus(offset_of(whole, index))

    def dynamic_slice(self, op: Instruction, index: Index) -> Steps[Element]:
        source = op.operands[0]
        starts = yield from self.starts(op.operands[1:], source.shape, op.shape)
        return (yield source, tuple(map(Affine.plus, starts, index)))

    def dynamic_update_slice(self, op: Instruction, index: Index) -> Steps[Element]:
        target, block = op.operands[:2]
        starts = yield from self.starts(op.operands[2:], op.shape, block.shape)
        inside = tuple(at.plus(start, -1) for at, start in zip(index, starts, strict=True))
        ends = [at.scaled(-1, size - 1) for at, size in zip(inside, block.shape, strict=True)]
        return (yield from self._where([*inside, *ends], _arm(block, inside), _arm(target, index)))

    def gather(self, op: Instruction, index: Index) -> Steps[Element]:
        (source, indices), attrs = op.operands, op.attrs
        batch, vector_axis = without(index, attrs["offset_dims"]), attrs["index_vector_dim"]
        batching = attrs["operand_batching_dims"]
        paired = [batch[a - (a > vector_axis)] for a in attrs["start_indices_batching_dims"]]
        single = (*attrs["collapsed_slice_dims"], *batching)
        at_single = (*[ZERO] * len(attrs["collapsed_slice_dims"]), *paired)
        offsets = tuple(index[axis] for axis in attrs["offset_dims"])
        inside = list(interleaved(len(source.shape), single, at_single, offsets))
        for position, axis in enumerate(attrs["start_index_map"]):
            start = yield index_vector_at(indices, vector_axis, batch, position)
            last = source.shape[axis] - max(attrs["slice_sizes"][axis], 1)
            inside[axis] = inside[axis].plus(self.build.clamped(start, last))
        return (yield source, tuple(inside))

    def reduce(self, op: Instruction, index: Index, result: int = 0) -> Steps[Element]:
        count, axes = len(op.operands) // 2, sorted(op.attrs["dimensions"])
        shape, totals = op.operands[0].shape, []
        for initial in op.operands[count:]:
            totals.append((yield initial, ()))
        for point in _points([shape[axis] for axis in axes]):
            values = []
            for operand in op.operands[:count]:
                values.append((yield operand, interleaved(len(shape), axes, point, index)))
            totals = apply_function(self.build, op.attrs["to_apply"], [*totals, *values])
        return totals[result]

    def tuple_element(self, op: Instruction, index: Index) -> Steps[Element]:
        whole = op.operands[0]
        if whole.opcode != "reduce":
            raise UnsupportedError(f"{whole.name}: {whole.opcode} in a reducer or comparator")
        return self.reduce(whole, index, op.attrs["index"])

    def dot(self, op: Instruction, index: Index) -> Steps[Element]:
        kind, (left, right) = op.array.element, op.operands
        total = self.build.constant(kind, 0)
        for point in _points([left.shape[axis] for axis in op.attrs["lhs_contracting_dims"]]):
            at_left, at_right = dot_operand_indices(op, index, point)
            total = self.build.add_product(total, (yield left, at_left), (yield right, at_right))
        return total


def _arm(op: Instruction, index: Index) -> Arm:
    def steps() -> Steps[Element]:
        return (yield op, index)

    return steps


def _points(shape: Sequence[int]) -> list[Index]:
    return [tuple(map(fixed, point)) for point in product(*map(range, shape))]


def _reshape(build: Expressions, op: Instruction, index: Index) -> Index:
    """Each run of axes that holds the same elements on both sides is converted on its own."""
    source, found = op.operands[0].array, []
    axes = iter(range(len(index)))
    sizes: list[int] = []
    offset, have, need = ZERO, 1, 1
    for size in source.shape:
        sizes.append(size)
        need *= size
        while have < need:
            axis = next(axes)
            offset, have = offset.scaled(op.shape[axis]).plus(index[axis]), have * op.shape[axis]
        if have == need:
            above = ZERO
            for each in sizes:
                need //= each
                quotient = build.quotient(offset, need)
                found.append(quotient.plus(above, -each) if each > 1 else ZERO)
                above = quotient if each > 1 else above
            sizes, offset, have, need = [], ZERO, 1, 1
    return tuple(found)


def _broadcast(_: Expressions, op: Instruction, index: Index) -> Index:
    sizes = zip(op.attrs["dimensions"], op.operands[0].shape, strict=True)
    return tuple(index[axis] if size > 1 else ZERO for axis, size in sizes)


def _transpose(_: Expressions, op: Instruction, index: Index) -> Index:
    return interleaved(len(index), op.attrs["dimensions"], index, ())


def _slice(_: Expressions, op: Instruction, index: Index) -> Index:
    ranges = zip(index, op.attrs["slice"], strict=True)
    return tuple(at.scaled(stride, start) for at, (start, _, stride) in ranges)


def _reverse(_: Expressions, op: Instruction, index: Index) -> Index:
    axes = op.attrs["dimensions"]
    return tuple(at.scaled(-1, op.shape[a] - 1) if a in axes else at for a, at in enumerate(index))


def _windows(_: Expressions, op: Instruction, index: Index) -> Index:
    window = op.attrs["window"]
    return tuple(
        weighted_sum([index[axis], index[len(window) + axis]], [dim.stride, dim.window_dilation])
        for axis, dim in enumerate(window)
    )


_VIEWS = {
    "reshape": _reshape,
    "broadcast": _broadcast,
    "transpose": _transpose,
    "slice": _slice,
    "reverse": _reverse,
    "windows": _windows,
}

_RULES: dict[str, Callable[[Elements, Instruction, Index], Steps[Element]]] = {
    "concatenate": Elements.concatenate,
    "pad": Elements.pad,
    "dynamic-slice": Elements.dynamic_slice,
    "dynamic-update-slice": Elements.dynamic_update_slice,
    "gather": Elements.gather,
    "reduce": Elements.reduce,
    "get-tuple-element": Elements.tuple_element,
    "dot": Elements.dot,
}
