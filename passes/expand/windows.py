"""Ops that slide a window: reduce-window and select-and-scatter."""

from __future__ import annotations

from collections.abc import Sequence

from slicewise.hlo.ir import Computation, Instruction, WindowDim
from slicewise.hlo.reducers import combiners, float_sums
from slicewise.hlo.types import PRED, S32, S64, ArrayType, ElementType
from slicewise.passes.expand.arrays import Array, Expansion, Results, where
from slicewise.passes.tuning import tuning

PLAIN_SCAN_LENGTH = 16  # So few additions in a row lose at most 8 epsilons.


def reduce_window(graph: Expansion, *operands: Array) -> Results:
    """Each window takes in the initial values once, and skips padding and holes, as in XLA."""
    count, window = len(operands) // 2, graph.attrs["window"]
    arrays, initial = operands[:count], operands[count:]
    axis = _cumulative_axis(window, arrays[0].shape)
    if axis is not None and _repays_a_scan(arrays[0], axis):
        return _by_scan(graph, arrays, initial, axis)
    reducer = graph.attrs["to_apply"]
    fillers = list(map(_neutral_filler, combiners(reducer), initial))
    has_gaps = any(each.low > 0 or each.high > 0 or each.base_dilation > 1 for each in window)
    if has_gaps and None in fillers:
        is_element = graph.full(arrays[0].shape, True, PRED)
        arrays, initial = (*arrays, is_element), (*initial, graph.full((), True, PRED))
        fillers, reducer = [*fillers, None], _skipping_gaps(graph.original)
    views = [x.windows(window, filler or 0) for x, filler in zip(arrays, fillers, strict=True)]
    inside = tuple(range(len(window), 2 * len(window)))
    totals = graph.add("reduce", [*views, *initial], dimensions=inside, to_apply=reducer)
    return totals.parts()[:count]


def _neutral_filler(combiner: str | None, initial: Array) -> Array | None:
    """A value that changes no total which has taken in `initial`, if one is known."""
    graph, element = initial.graph, initial.element
    if element.kind == "complex":  # Even multiplying by 1 turns an infinity's other part to NaN.
        return graph.constant(complex(-0.0, -0.0), element) if combiner == "add" else None
    if combiner in ("maximum", "minimum", "and", "or"):
        return initial
    neutral = {"add": -0.0, "multiply": 1, "xor": 0}.get(combiner or "")
    return None if neutral is None else graph.constant(neutral, element)


def _skipping_gaps(op: Instruction) -> Computation:
    """The op's reducer, with one more value on each side that is false for padding and holes."""
    graph, count = Expansion(op), len(op.operands) // 2
    elements = [*(operand.array.element for operand in op.operands[:count]), PRED]
    parameters = graph.parameters(elements * 2)
    (*left, has_left), (*right, has_right) = parameters[: count + 1], parameters[count + 1 :]
    combined = graph.add("call", [*left, *right], to_apply=op.attrs["to_apply"]).parts()
    results = [
        where(has_right, where(has_left, both, second), first)
        for both, first, second in zip(combined, left, right, strict=True)
    ]
    return graph.computation("skipping_gaps", graph.add("tuple", [*results, has_left | has_right]))


def _by_scan(
    graph: Expansion, arrays: Sequence[Array], initial: Sequence[Array], axis: int
) -> list[Array]:
    reducer, reverse = graph.attrs["to_apply"], graph.attrs["window"][axis].low == 0
    rows = [each.around(axis) for each in arrays]
    types = [each.type for each in rows]
    _, length, columns = rows[0].shape
    if float_sums(graph.original) and length > PLAIN_SCAN_LENGTH:
        types.append(ArrayType(rows[0].element, (columns,)))
        totals = graph.routine("running-sum", [*rows, *initial], types, reverse=reverse)[:1]
    elif reverse and None in combiners(reducer):
        # The initial values belong on the left, which a scan from the right reaches last.
        totals = graph.routine("scan", rows, types, to_apply=reducer, reverse=True)
        totals = graph.add("reduce", [*totals, *initial], dimensions=(), to_apply=reducer).parts()
    else:
        totals = graph.routine("scan", [*rows, *initial], types, to_apply=reducer, reverse=reverse)
    return [each.reshape(*arrays[0].shape) for each in totals]


def _cumulative_axis(window: Sequence[WindowDim], shape: Sequence[int]) -> int | None:
    """The one axis along which each window covers all that is before, or after, its position."""
    axes = [axis for axis, each in enumerate(window) if each != WindowDim(1)]
    if len(axes) != 1:
        return None
    found, reach = window[axes[0]], window[axes[0]].size - 1
    one_sided = found in (WindowDim(found.size, low=reach), WindowDim(found.size, high=reach))
    return axes[0] if one_sided and found.size >= shape[axes[0]] else None


def _repays_a_scan(array: Array, axis: int) -> bool:
    return (
        array.shape[axis] > 2 and array.type.size * array.shape[axis] > tuning().literal_scan_steps
    )


def select_and_scatter(graph: Expansion, operand: Array, source: Array, initial: Array) -> Results:
    """Find the flat position that each window selects, and scatter to those."""
    size, rank, window = operand.type.size, operand.rank, graph.attrs["window"]
    if source.type.size == 0:
        return operand.like(initial)
    position = S32 if size < 2**31 else S64
    # Padding has the position -1, which loses to any element, and which a scatter skips.
    nothing = graph.full((), 0, operand.element), graph.full((), -1, position)
    positions = graph.iota([size], 0, position).reshape(*operand.shape)
    views = operand.windows(window, nothing[0]), positions.windows(window, nothing[1])
    _, selected = graph.add(
        "reduce",
        [*views, *nothing],
        dimensions=tuple(range(rank, 2 * rank)),
        to_apply=_selection(Expansion(graph.original), operand.element, position),
    ).parts()
    count = source.type.size
    return graph.add(
        "scatter",
        [initial.broadcast([size], ()), selected.reshape(count, 1), source.reshape(count)],
        update_window_dims=(),
        inserted_window_dims=(0,),
        scatter_dims_to_operand_dims=(0,),
        index_vector_dim=1,
        to_apply=graph.attrs["scatter"],
    ).reshape(*operand.shape)


def _selection(graph: Expansion, element: ElementType, position: ElementType) -> Computation:
    """A reducer of (value, position) pairs that always shows `select` the earlier value first."""
    a, at_a, b, at_b = graph.parameters([element, position] * 2)
    in_order = at_a < at_b
    pair = where(in_order, a, b), where(in_order, b, a)
    keeps_earlier = graph.add("call", pair, to_apply=graph.attrs["select"])
    keeps_a = (at_b < 0) | ((at_a >= 0) & keeps_earlier.equals(in_order))
    root = graph.add("tuple", [where(keeps_a, a, b), where(keeps_a, at_a, at_b)])
    return graph.computation("selection", root)
