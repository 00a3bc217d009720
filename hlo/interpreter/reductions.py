"""Ops that apply a scalar computation: maps, reductions and sorts."""

from __future__ import annotations

import math

import numpy as np

from slicewise.hlo.interpreter.conversion import as_double, convert, element_of, total_order_key
from slicewise.hlo.interpreter.indexing import combine_at
from slicewise.hlo.interpreter.movement import padded_windows
from slicewise.hlo.interpreter.step import Array, Rule, Step, one_or_tuple, other_axes
from slicewise.hlo.interpreter.sums import sum_of_rows, window_sums
from slicewise.hlo.reducers import float_sums

# HLO leaves a reduction's tree open. Up to this length, all but sums of floats are left folds.
_LONGEST_FOLD = 128


def _map(step: Step, *operands: Array) -> Array:
    return step.apply(step["to_apply"], list(operands))[0]


def _combine_neighbours(step: Step, rows: list[Array]) -> list[Array]:
    """Halves the first axis, keeping the order of the elements."""
    paired = len(rows[0]) // 2 * 2
    lefts, rights = [row[0:paired:2] for row in rows], [row[1:paired:2] for row in rows]
    combined = step.apply(step["to_apply"], lefts + rights)
    return [
        np.concatenate([pairs, row[paired:]]) for pairs, row in zip(combined, rows, strict=True)
    ]


def _reduce(step: Step, *operands: Array) -> Array | tuple[Array, ...]:
    inputs, inits = operands[: len(operands) // 2], operands[len(operands) // 2 :]
    shape, reduced = inputs[0].shape, sorted(step["dimensions"])
    kept = other_axes(len(shape), step["dimensions"])
    length, result_shape = math.prod(shape[axis] for axis in reduced), [shape[i] for i in kept]
    rows = [x.transpose(reduced + kept).reshape(length, *result_shape) for x in inputs]
    sums = {k: sum_of_rows(as_double(rows[k])) for k in float_sums(step.instruction)}
    totals = [np.broadcast_to(init, result_shape) for init in inits]
    if len(sums) < len(inputs):
        while len(rows[0]) > _LONGEST_FOLD:
            rows = _combine_neighbours(step, rows)
        for position in range(len(rows[0])):
            totals = step.apply(step["to_apply"], totals + [row[position, ...] for row in rows])
    return _with_sums(totals, inits, sums)


def _reduce_window(step: Step, *operands: Array) -> Array | tuple[Array, ...]:
    """Each window takes in the initial values once, and skips padding and holes."""
    inputs, inits = operands[: len(operands) // 2], operands[len(operands) // 2 :]
    rank, window = inputs[0].ndim, step["window"]
    sums = {k: window_sums(as_double(inputs[k]), window) for k in float_sums(step.instruction)}
    is_element = padded_windows(np.ones(inputs[0].shape, bool), False, window)
    totals = [np.broadcast_to(init, is_element.shape[:rank]) for init in inits]
    if len(sums) < len(inputs):
        views = [padded_windows(x, init, window) for x, init in zip(inputs, inits, strict=True)]
        for offset in np.ndindex(is_element.shape[rank:]):
            more = step.apply(step["to_apply"], totals + [view[..., *offset] for view in views])
            pairs = zip(more, totals, strict=True)
            totals = [np.where(is_element[..., *offset], *pair) for pair in pairs]
    return _with_sums(totals, inits, sums)


def _with_sums(
    totals: list[Array], inits: tuple[Array, ...], sums: dict[int, Array]
) -> Array | tuple[Array, ...]:
    """The op's value, in which sums of floats, taken in double precision, are rounded once."""
    for k, total in sums.items():
        totals[k] = convert(as_double(inits[k]) + total, element_of(inits[k]))
    return one_or_tuple(totals)


def _select_and_scatter(step: Step, x: Array, source: Array, init: Array) -> Array:
    """Padding, which has the place -1 here, is never selected."""
    places = padded_windows(np.arange(x.size).reshape(x.shape), -1, step["window"])
    flat = x.ravel()
    selected = np.full(source.size, -1)
    for offset in np.ndindex(places.shape[x.ndim :]):
        candidate = places[..., *offset].ravel()
        selected = np.where(selected < 0, candidate, selected)
        rivals = np.flatnonzero((candidate >= 0) & (candidate != selected))
        [stays] = step.apply(step["select"], [flat[selected[rivals]], flat[candidate[rivals]]])
        selected[rivals] = np.where(stays, selected[rivals], candidate[rivals])
    found = selected >= 0
    target = np.broadcast_to(init, x.shape)
    return combine_at(step, "scatter", [target], selected[found], [source.ravel()[found]])[0]


def _merge_order(step: Step, rows: list[Array], run: int) -> Array:
    """The permutation of the last axis that merges each pair of sorted runs of this length.

    An element's place is the number of elements before it in its own run, plus the number of
    the other run's that precede it, which a binary search finds. Ties go to the left run.
    """
    length = rows[0].shape[-1]
    position = np.arange(length)
    pair_start = position - position % (2 * run)
    on_left = position - pair_start < run
    other_start = np.where(on_left, pair_start + run, pair_start)
    other_length = np.clip(length - other_start, 0, run)
    preceding = np.zeros(rows[0].shape, np.intp)
    for bit in reversed(range(run.bit_length())):
        more = preceding + (1 << bit)
        probe = np.minimum(other_start + more - 1, length - 1)
        arguments = []
        for row in rows:
            other = np.take_along_axis(row, probe, -1)
            arguments += [np.where(on_left, other, row), np.where(on_left, row, other)]
        [right_is_less] = step.apply(step["to_apply"], arguments)
        preceding = np.where((more <= other_length) & (right_is_less == on_left), more, preceding)
    # Sorting the places gives a permutation even if the comparator is not an order.
    return np.argsort(pair_start + position % run + preceding, axis=-1, kind="stable")


def _sort(step: Step, *operands: Array) -> Array | tuple[Array, ...]:
    [axis] = step["dimensions"]
    rows = [np.moveaxis(x, axis, -1) for x in operands]
    run = 1
    while run < rows[0].shape[-1]:
        order = _merge_order(step, rows, run)
        rows = [np.take_along_axis(row, order, -1) for row in rows]
        run *= 2
    return one_or_tuple([np.moveaxis(row, -1, axis) for row in rows])


def top_k(x: Array, k: int, largest: bool) -> tuple[Array, Array]:
    """Floats are in total order, and the lower index wins a tie."""
    if k > x.shape[-1]:
        raise ValueError(f"there are fewer than {k} elements to choose from")
    key = total_order_key(x)
    order = np.argsort(~key if largest else key, axis=-1, kind="stable")[..., :k]
    return np.take_along_axis(x, order, -1), order.astype(np.int32)


def _top_k(step: Step, x: Array) -> tuple[Array, Array]:
    return top_k(x, step["k"], step["largest"])


RULES: dict[str, Rule] = {
    "map": _map,
    "reduce": _reduce,
    "reduce-window": _reduce_window,
    "select-and-scatter": _select_and_scatter,
    "sort": _sort,
    "topk": _top_k,
}
