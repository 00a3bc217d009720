"""Batch normalization as sums and elementwise ops, in f32 at least."""

from __future__ import annotations

import math

from slicewise.hlo.types import F32, F64
from slicewise.passes.expand.arrays import Array, Expansion, Results


class _Batch:
    """Moves between arrays of a batch's shape and vectors with a value for each feature."""

    def __init__(self, graph: Expansion, operands: tuple[Array, ...]) -> None:
        self.graph, self.axis = graph, graph.attrs["feature_index"]
        self.type = operands[0].type
        self.others = tuple(axis for axis in range(self.type.rank) if axis != self.axis)
        self.count = math.prod(self.type.shape[axis] for axis in self.others)
        element = F64 if any(each.element is F64 for each in operands) else F32
        self.operands = [each.convert(element) for each in operands]

    def spread(self, vector: Array) -> Array:
        return vector.broadcast(self.type.shape, [self.axis])

    def sum(self, array: Array) -> Array:
        zero, add = self.graph.full((), 0, array.element), self.graph.adder(array.element)
        return self.graph.add("reduce", [array, zero], dimensions=self.others, to_apply=add)

    def inverse_deviation(self, variance: Array) -> Array:
        return (variance + self.graph.attrs["epsilon"]).apply("rsqrt")

    def normalize(self, centred: Array, variance: Array, scale: Array, offset: Array) -> Array:
        return centred * self.spread(scale * self.inverse_deviation(variance)) + self.spread(offset)

    def results(self, *arrays: Array) -> Results:
        return [each.convert(self.type.element) for each in arrays]


def inference(graph: Expansion, *operands: Array) -> Results:
    batch = _Batch(graph, operands)
    x, scale, offset, mean, variance = batch.operands
    return batch.results(batch.normalize(x - batch.spread(mean), variance, scale, offset))


def training(graph: Expansion, *operands: Array) -> Results:
    batch = _Batch(graph, operands)
    x, scale, offset = batch.operands
    mean = batch.sum(x) / batch.count
    centred = x - batch.spread(mean)
    variance = batch.sum(centred * centred) / batch.count  # E[x^2] - E[x]^2 would cancel.
    return batch.results(batch.normalize(centred, variance, scale, offset), mean, variance)


def gradient(graph: Expansion, *operands: Array) -> Results:
    batch = _Batch(graph, operands)
    x, scale, mean, variance, cotangent = batch.operands
    inverse = batch.inverse_deviation(variance)
    normalized = (x - batch.spread(mean)) * batch.spread(inverse)
    of_scale, of_offset = batch.sum(cotangent * normalized), batch.sum(cotangent)
    through_mean = batch.spread(of_offset / batch.count)
    through_variance = normalized * batch.spread(of_scale / batch.count)
    of_x = (cotangent - through_mean - through_variance) * batch.spread(scale * inverse)
    return batch.results(of_x, of_scale, of_offset)
