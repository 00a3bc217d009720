"""A convolution is a dot of the image's windows with the kernel. The windows are only a view."""

from __future__ import annotations

from collections.abc import Sequence

from slicewise.hlo.ir import WindowDim
from slicewise.hlo.types import ArrayType
from slicewise.passes.expand.arrays import Array, Expansion, Results, concatenate, inverse


def convolution(graph: Expansion, image: Array, kernel: Array) -> Results:
    result, labels, window = graph.original.array, graph.attrs["dim_labels"], graph.attrs["window"]
    if 0 in (kernel.type.size, image.type.size, result.size):
        return graph.zeros(result)
    flipped = [axis for axis, each in zip(labels.kernel[2:], window, strict=True) if each.reversed]
    kernel = kernel.reverse(*flipped).transpose(labels.kernel)
    groups = graph.attrs["feature_group_count"] * graph.attrs["batch_group_count"]
    kernel = kernel.reshape(groups, kernel.shape[0] // groups, *kernel.shape[1:])
    product = _without_holes(graph, image, kernel, window)
    product = product.reshape(groups * kernel.shape[1], *product.shape[2:]).move_axis(0, 1)
    return product.transpose(inverse(labels.output))


def _without_holes(
    graph: Expansion, image: Array, kernel: Array, window: Sequence[WindowDim]
) -> Array:
    """As `_correlated`, but the zeros between the elements of a dilated image are left out.

    With a dilation of `s`, every `s`-th result uses every `s`-th tap. So each such phase is a plain
    convolution, and the phases that have equally many taps are the features of one.
    """
    dilated = (
        k for k, w in enumerate(window) if w.base_dilation > 1 == w.stride * w.window_dilation
    )
    if (at := next(dilated, None)) is None:
        return _correlated(graph, image, kernel, window)
    labels, axis, old = graph.attrs["dim_labels"], 3 + at, window[at]
    period, length = old.base_dilation, graph.original.shape[labels.output[2 + at]]
    first, skipped = divmod(period - 1 - old.low, period)
    positions = -(-(skipped + length) // period)
    fewest, with_more = divmod(old.size, period)
    kernel = _split(
        kernel.pad({axis: (0, period - with_more if with_more else 0, 0)}), axis, period
    )
    parts = []
    for taps, phases in ((fewest, slice(with_more, period)), (fewest + 1, slice(with_more))):
        if count := len(range(period)[phases]):
            some = kernel[(*[slice(None)] * axis, slice(max(taps, 1)), phases)]
            some = some.reverse(axis + 1).move_axis(axis + 1, 1)
            some = some.reshape(some.shape[0], count * some.shape[2], *some.shape[3:])
            high = first + positions + max(taps, 1) - 1 - image.shape[labels.input[2 + at]]
            plain = [
                *window[:at],
                WindowDim(max(taps, 1), low=-first, high=high),
                *window[at + 1 :],
            ]
            product = _without_holes(graph, image, some, plain)
            product = product if taps else graph.zeros(product.type)
            parts.append(_split(product, 1, kernel.shape[1]).move_axis(1, axis + 1))
    every = concatenate(parts, axis + 1)
    every = every.reshape(*every.shape[:axis], positions * period, *every.shape[axis + 2 :])
    return every[(*[slice(None)] * axis, slice(skipped, skipped + length))]


def _split(array: Array, axis: int, inner: int) -> Array:
    shape = array.shape
    return array.reshape(*shape[:axis], shape[axis] // inner, inner, *shape[axis + 1 :])


def _correlated(
    graph: Expansion, image: Array, kernel: Array, window: Sequence[WindowDim]
) -> Array:
    """A kernel of [group, output, input, taps...] gives [group, output, batch, positions...]."""
    labels, groups, batch_groups = (
        graph.attrs["dim_labels"],
        kernel.shape[0],
        graph.attrs["batch_group_count"],
    )
    by_axis = [WindowDim(1)] * image.rank
    for axis, each in zip(labels.input[2:], window, strict=True):
        by_axis[axis] = each
    order = [*labels.input, *(image.rank + axis for axis in labels.input[2:])]
    units = [image.rank + axis for axis in labels.input[:2]]
    patches = image.windows(by_axis, 0).transpose(order + units)
    batch, features, *spatial = patches.shape[:-2]
    if batch_groups > 1:
        patches = patches.reshape(groups, batch // groups, features, *spatial)
    else:
        patches = patches.reshape(batch, groups, features // groups, *spatial)

    rank = len(window)
    group_axis = 0 if batch_groups > 1 else 1
    pixels = (batch // batch_groups, *spatial[:rank])
    sides = [
        (patches, group_axis, (2, *range(3 + rank, 3 + 2 * rank)), pixels),
        (kernel, 0, tuple(range(2, 3 + rank)), kernel.shape[1:2]),
    ]
    # The side that supplies the result's last axis goes second, so that it has unit stride.
    features_last = labels.output[1] == image.rank - 1
    product = _grouped_dot(graph, *(sides if features_last else sides[::-1]))
    return product.move_axis(-1, 1) if features_last else product


# An operand, its group axis, its contracted axes, and the sizes of its other axes.
_Side = tuple[Array, int, tuple[int, ...], tuple[int, ...]]


def _grouped_dot(graph: Expansion, left: _Side, right: _Side) -> Array:
    groups = left[0].shape[left[1]]
    return graph.add(
        "dot",
        [left[0], right[0]],
        ArrayType(graph.original.array.element, (groups, *left[3], *right[3])),
        lhs_batch_dims=(left[1],),
        rhs_batch_dims=(right[1],),
        lhs_contracting_dims=left[2],
        rhs_contracting_dims=right[2],
    )
