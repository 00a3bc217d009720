"""sort and topk."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence

from slicewise.hlo.ir import Computation, Instruction
from slicewise.hlo.types import ELEMENT_TYPES, PRED, S32, S64, U8, ArrayType, ElementType
from slicewise.passes.expand.arrays import Array, Expansion, Results
from slicewise.passes.flat import is_scalar_arithmetic


def sort(graph: Expansion, *operands: Array) -> Results:
    (axis,) = graph.attrs["dimensions"]
    if operands[0].shape[axis] == 1:
        return operands
    moved = [each.move_axis(axis, -1) for each in operands]
    shape = moved[0].shape
    rows = [each.reshape(math.prod(shape[:-1]), shape[-1]) for each in moved]
    comparator = graph.attrs["to_apply"]
    keys = rows
    if is_scalar_arithmetic(comparator):
        keys, comparator = _split_comparator(graph, comparator, rows)
    results = _sort_by(graph, keys, comparator, rows)
    return [each.reshape(*shape).move_axis(-1, axis) for each in results]


def _sort_by(
    graph: Expansion, keys: Sequence[Array], comparator: Computation, rows: Sequence[Array]
) -> list[Array]:
    """The `rows` in the order that sorts the `keys`."""
    shape = rows[0].shape
    others = [each for each in rows if each not in keys]
    # Every pass moves all that is carried, so several arrays travel as one array of positions.
    by_position = len(others) > 1
    positions = [graph.iota(shape, 1, S32 if shape[1] < 2**31 else S64)] if by_position else others
    carried = [*keys, *positions]
    types = [each.type for each in carried]
    scratch = [ArrayType(each.element, (2, shape[1])) for each in carried]
    results = graph.routine("sort", carried, types + scratch, to_apply=comparator)
    found = dict(zip(carried, results, strict=False))
    return [found.get(each) or _take(each, found[carried[-1]]) for each in rows]


def _take(rows: Array, positions: Array) -> Array:
    return rows.graph.add(
        "gather",
        [rows, positions],
        offset_dims=(),
        collapsed_slice_dims=(1,),
        start_index_map=(1,),
        operand_batching_dims=(0,),
        start_indices_batching_dims=(0,),
        index_vector_dim=2,
        slice_sizes=(1, 1),
    )


def _split_comparator(
    graph: Expansion, comparator: Computation, rows: Sequence[Array]
) -> tuple[list[Array], Computation]:
    """Keys that are computed once for each element, and a comparator of those keys.

    A key is a largest part of the comparator that looks at only one of the two elements.
    """
    sides: dict[Instruction, frozenset[int]] = {}
    on_arrays: dict[Instruction, Array] = {}
    formulas: dict[Hashable, Array] = {}  # The same formula on either side is the same key.
    for each in comparator.instructions:
        if each.opcode == "parameter":
            operand, side = divmod(each.attrs["number"], 2)
            sides[each], on_arrays[each] = frozenset([side]), rows[operand]
            continue
        sides[each] = frozenset().union(*(sides[operand] for operand in each.operands))
        if each.opcode == "constant":
            on_arrays[each] = graph.full(rows[0].shape, each.attrs["literal"], each.array.element)
        elif len(sides[each]) < 2:
            operands = tuple(on_arrays[operand] for operand in each.operands)
            formula = each.opcode, each.type, operands, tuple(each.attrs.items())
            if formula not in formulas:
                type_ = ArrayType(each.array.element, rows[0].shape)
                formulas[formula] = graph.add(each.opcode, operands, type_, **each.attrs)
            on_arrays[each] = formulas[formula]

    inner = Expansion(graph.original)
    pairs: dict[Array, list[Array]] = {}
    ordered: dict[Array, Array] = {}
    values: dict[Instruction, Array] = {}

    def argument(of: Instruction, as_integer: bool = False) -> Array:
        if len(sides[of]) != 1:
            return values[of]
        key = on_arrays[of]
        if as_integer:
            if key not in ordered:
                ordered[key] = ordered_integers(key)
            key = ordered[key]
        if key not in pairs:
            pairs[key] = [
                inner.add("parameter", (), ArrayType(key.element), number=2 * len(pairs) + side)
                for side in range(2)
            ]
        return pairs[key][min(sides[of])]

    for each in comparator.instructions:
        if len(sides[each]) == 1:
            continue
        attrs = each.attrs
        as_integer = attrs.get("total_order", False) and all(
            len(sides[operand]) == 1 and operand.array.element.kind == "float"
            for operand in each.operands
        )
        if as_integer:
            attrs = attrs | {"total_order": False}
        arguments = [argument(operand, as_integer) for operand in each.operands]
        values[each] = inner.add(each.opcode, arguments, each.type, **attrs)
    root = argument(comparator.root)
    return list(pairs), inner.computation(f"{comparator.name}.keys", root)


def ordered_integers(values: Array) -> Array:
    """Integers that compare as the values do in the total order."""
    if values.element.kind != "float":
        return values.convert(U8) if values.element is PRED else values
    return _flip_negatives(values.bitcast(ELEMENT_TYPES[f"s{8 * values.element.bytes}"]))


def _from_ordered_integers(keys: Array, element: ElementType) -> Array:
    if element.kind != "float":
        return keys.convert(element)
    return _flip_negatives(keys).bitcast(element)


def _flip_negatives(bits: Array) -> Array:
    """Between sign and magnitude and two's complement, in either direction."""
    sign = 8 * bits.element.bytes - 1
    return bits ^ ((bits >> sign) & (2**sign - 1))


def topk(graph: Expansion, operand: Array) -> Results:
    return top(operand, graph.attrs["k"], graph.attrs["largest"])


def top(operand: Array, count: int, largest: bool) -> list[Array]:
    """The first values of each row in the total order, and their places. Ties keep their order."""
    graph = operand.graph
    *batch, length = operand.shape
    keys = ordered_integers(operand).reshape(math.prod(batch), length)
    keys = keys if largest else ~keys
    if 8 * count <= length:
        types = [ArrayType(element, (keys.shape[0], count)) for element in (keys.element, S32)]
        best, positions = graph.routine("topk", [keys], types)
    else:
        inner = Expansion(graph.original)
        first, second = inner.parameters([keys.element] * 2)
        descending = inner.computation("descending", first > second)
        rows = _sort_by(graph, [keys], descending, [keys, graph.iota(keys.shape, 1, S32)])
        best, positions = (each[:, :count] for each in rows)
    values = _from_ordered_integers(best if largest else ~best, operand.element)
    return [values.reshape(*batch, count), positions.reshape(*batch, count)]
