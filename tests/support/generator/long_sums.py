"""Long sums of fractions, each with its exact value. They feed nothing but the program's outputs."""

import math

import numpy as np
from support.generator.reductions import binary, window_text
from support.generator.scope import UNBOUNDED, Value
from support.sums import exactly, terms, wide

from slicewise.hlo.types import BF16, C64, C128, F16, F32, F64

_LENGTHS = (17, 129, 1000, 1021, 4096, 4099, 10_007, 32_768, 65_537, 100_000)
_MOST_TERMS = 400_000  # Their sum still fits in f16.


def _parameter(scope, element, array):
    scope.draft.arguments.append(array)
    return scope.parameter(Value("", element, array.shape, UNBOUNDED))


def _terms(scope, most=_MOST_TERMS):
    """A new parameter, its contents, and its long axis."""
    choose = scope.choose
    element = choose.one_of((F32, F32, F32, F64, C64, C128, BF16, F16))
    shape = [choose.one_of((1, 2, 3, 8, 16, 19)) for _ in range(choose.integer(0, 2))]
    length = choose.one_of([n for n in _LENGTHS if n * math.prod(shape) <= most])
    axis = choose.integer(0, len(shape))
    shape.insert(axis, length)
    array = terms(element, *shape, seed=choose.integer(0, 2**32 - 1))
    return _parameter(scope, element, array), array, axis


def _summed(scope, opcode, x, exact, **attributes):
    zero, add = scope.full(0, x.element), binary(scope, "add", x.element)
    return scope.op(opcode, x, zero, shape=exact.shape, to_apply=add, **attributes), exact


def _along(x, axis, dim):
    return window_text([dim if each == axis else (1, 1, "0_0") for each in range(x.rank)])


def _sliding_sums(array, axis, size, stride):
    def total(each):
        running = np.moveaxis(np.insert(each, 0, 0, axis).cumsum(axis), axis, 0)
        return np.moveaxis((running[size:] - running[:-size])[::stride], 0, axis)

    return exactly(total, array)


def total(scope):
    x, array, axis = _terms(scope)
    axes = sorted({axis, *scope.choose.subset(range(x.rank), 30)})
    exact = exactly(lambda each: each.sum(tuple(axes)), array)
    return _summed(scope, "reduce", x, exact, dimensions=axes)


def running_total(scope):
    x, array, axis = _terms(scope)
    length, flipped = x.shape[axis], (axis,) * scope.choose.integer(0, 1)
    exact = exactly(lambda each: np.flip(np.flip(each, flipped).cumsum(axis), flipped), array)
    padding = f"0_{length - 1}" if flipped else f"{length - 1}_0"
    return _summed(scope, "reduce-window", x, exact, window=_along(x, axis, (length, 1, padding)))


def window(scope):
    x, array, axis = _terms(scope)
    size, stride = x.shape[axis] - scope.choose.integer(1, 12), scope.choose.integer(1, 3)
    exact = _sliding_sums(array, axis, size, stride)
    return _summed(scope, "reduce-window", x, exact, window=_along(x, axis, (size, stride, "0_0")))


def _weights(scope, x, *shape):
    """Powers of two, so that the products are exact."""
    random = np.random.default_rng(scope.choose.integer(0, 2**32 - 1))
    array = random.choice([0.5, 1, 1, 1], shape).astype(x.element.dtype)
    return _parameter(scope, x.element, array), wide(array)


def dot(scope):
    x, array, axis = _terms(scope)
    columns = scope.choose.one_of(((), (1,), (5,), (17,)))
    other_axis = scope.choose.integer(0, len(columns))
    y, weights = _weights(scope, x, *columns[:other_axis], x.shape[axis], *columns[other_axis:])
    exact = exactly(lambda each: np.tensordot(each, weights, (axis, other_axis)), array)
    axes = {"lhs_contracting_dims": [axis], "rhs_contracting_dims": [other_axis]}
    return scope.op("dot", x, y, shape=exact.shape, **axes), exact


def convolution(scope):
    x, array, axis = _terms(scope, most=40_000)
    size = x.shape[axis] - scope.choose.integer(0, 9)
    shape = (math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :]))
    kernel, weights = _weights(scope, x, size, shape[2], scope.choose.one_of((1, 4)))

    def correlated(each):
        patches = np.lib.stride_tricks.sliding_window_view(each.reshape(shape), size, 1)
        return np.einsum("bpis,sio->bpo", patches, weights)

    exact, image = exactly(correlated, array), scope.op("reshape", x, shape=shape)
    attributes = {"window": f"{{size={size}}}", "dim_labels": "b0f_0io->b0f"}
    return scope.op("convolution", image, kernel, shape=exact.shape, **attributes), exact


MOVES = {running_total: 2}
