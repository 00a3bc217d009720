"""sort and topk."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence

from slicewise.hlo.ir import Computation, Instruction
from slicewise.hlo.types import ELEMENT_TYPES, PRED, S32, S64, U8, ArrayType, ElementType
from slicewise.passes.costs import routine_tasks
from slicewise.passes.expand.arrays import Array, Expansion, Results
from slicewise.passes.flat import is_scalar_arithmetic
from slicewise.passes.tuning import tuning


def sort(graph: Expansion, *operands: Array) -> Results:
    (axis,) = graph.attrs["dimensions"]
    if operands[0].shape[axis] == 1:
        return operands
    moved = [each.move_axis(axis, -1) for each in operands]
    shape = moved[0].shape
    rows = [each.reshape(math.prod(shape[:-1]), shape[-1]) for each in moved]
    comparator = graph.attrs["to_apply"]
    keys, sources = rows, dict[Array, Array]()
    if is_scalar_arithmetic(comparator):
        keys, comparator, sources = _split_comparator(graph, comparator, rows)
    results = _sort_by(keys, comparator, rows, sources.get(keys[0]) if keys else None)
    return [each.reshape(*shape).move_axis(-1, axis) for each in results]


def _sort_by(
    keys: Sequence[Array],
    comparator: Computation,
    rows: Sequence[Array],
    source: Array | None = None,
) -> list[Array]:
    """The `rows` in the order that sorts the `keys`. The first key may be `source` as integers."""
    descends, length = _descends(comparator), rows[0].shape[1]
    if (
        descends is None
        or not tuning().shortest_vector_sort <= length <= tuning().longest_vector_sort
    ):
        return _merge_sort(keys, comparator, rows)

    def signed(integers: Array) -> Array:
        return _to_signed(~integers if descends else integers)

    stand_ins = _stand_ins(source or keys[0], rows[0])
    if len(rows) > 1 or stand_ins is None:
        positions = _stable_order(signed(keys[0]), keys[0].element.bytes)
        return [_take(each, positions) for each in rows]
    own = ordered_integers(rows[0])
    merged = [signed(ordered_integers(each)) for each in stand_ins]
    found = _vector_sort(signed(keys[0]), *([signed(own), *merged] if merged else []))
    found = _from_signed(found, own.element)
    return [_from_ordered_integers(~found if descends else found, rows[0].element)]


def _descends(comparator: Computation) -> bool | None:
    """For a comparator that is only < or > between the integers of one key, which it is."""
    root, pair = comparator.root, list(comparator.parameters)
    if root.opcode != "compare" or len(pair) != 2 or set(root.operands) != set(pair):
        return None
    if root.attrs["direction"] not in ("LT", "GT") or not pair[0].array.element.is_integer:
        return None
    return (root.attrs["direction"] == "GT") == (root.operands[0] is pair[0])


def _stand_ins(key: Array, values: Array) -> list[Array] | None:
    """If the key is the values with constants in place of some, those constants.

    JAX sorts floats so, with one zero for both zeros and one NaN for all.
    """
    op, constants = key.instruction, []
    while op is not values.instruction:
        if op.opcode != "select" or op.operands[1].opcode != "broadcast":
            return None
        (constant,) = op.operands[1].operands
        if constant.array.rank:
            return None
        constants.append(Array(key.graph, constant))
        op = op.operands[2]
    return constants


def _to_signed(integers: Array) -> Array:
    """As s32 or s64, in the same order."""
    element = integers.element
    if element.kind == "unsigned":
        integers = integers ^ (1 << 8 * element.bytes - 1)
    return integers.bitcast(_signed_like(element)).convert(S64 if element.bytes == 8 else S32)


def _from_signed(keys: Array, element: ElementType) -> Array:
    integers = keys.convert(_signed_like(element)).bitcast(element)
    return integers ^ (1 << 8 * element.bytes - 1) if element.kind == "unsigned" else integers


def _signed_like(element: ElementType) -> ElementType:
    return ELEMENT_TYPES[f"s{8 * element.bytes}"]


def _vector_sort(keys: Array, *others: Array) -> Array:
    work = _sort_work(keys.shape[1]) // 4
    return keys.graph.routine("vector-sort", [keys, *others], [keys.type], work=work)[0]


def _stable_order(keys: Array, key_bytes: int) -> Array:
    """The positions in sorted order."""
    bits, work = (keys.shape[1] - 1).bit_length(), _sort_work(keys.shape[1]) // 4
    packed = ArrayType(S32 if 8 * key_bytes + bits <= 32 else S64, keys.shape)
    (found,) = keys.graph.routine("vector-order", [keys], [packed], work=work, bits=bits)
    return (found & (1 << bits) - 1).convert(S32)


def _sort_work(length: int) -> int:
    return 8 * length * length.bit_length()


def _merge_sort(
    keys: Sequence[Array], comparator: Computation, rows: Sequence[Array]
) -> list[Array]:
    graph, shape = rows[0].graph, rows[0].shape
    others = [each for each in rows if each not in keys]
    # Every pass moves all that is carried, so several arrays travel as one array of positions.
    by_position = len(others) > 1
    positions = [graph.iota(shape, 1, S32 if shape[1] < 2**31 else S64)] if by_position else others
    carried, work = [*keys, *positions], _sort_work(shape[1])
    types = [each.type for each in carried]
    halves = routine_tasks(shape[0], work), 2, shape[1]
    scratch = [ArrayType(each.element, halves) for each in carried]
    results = graph.routine("sort", carried, types + scratch, to_apply=comparator, work=work)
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
) -> tuple[list[Array], Computation, dict[Array, Array]]:
    """Keys that are computed once for each element, their comparator, and what each stands for.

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
        kinds = ("pred", "float") if attrs.get("total_order") else ("pred",)
        as_integer = each.opcode == "compare" and all(
            len(sides[operand]) == 1 and operand.array.element.kind in kinds
            for operand in each.operands
        )
        if as_integer:
            attrs = attrs | {"total_order": False}
        arguments = [argument(operand, as_integer) for operand in each.operands]
        values[each] = inner.add(each.opcode, arguments, each.type, **attrs)
    root = argument(comparator.root)
    sources = {integers: source for source, integers in ordered.items()}
    return list(pairs), inner.computation(f"{comparator.name}.keys", root), sources


def ordered_integers(values: Array) -> Array:
    """Integers that compare as the values do in the total order."""
    if values.element.kind != "float":
        return values.convert(U8) if values.element is PRED else values
    return _flip_negatives(values.bitcast(_signed_like(values.element)))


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
        rows = _sort_by([keys], descending, [keys, graph.iota(keys.shape, 1, S32)])
        best, positions = (each[:, :count] for each in rows)
    values = _from_ordered_integers(best if largest else ~best, operand.element)
    return [values.reshape(*batch, count), positions.reshape(*batch, count)]
