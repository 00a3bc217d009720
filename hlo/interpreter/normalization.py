"""Batch normalization, in double precision with the features on the last axis."""

from __future__ import annotations

import math

import numpy as np

from slicewise.hlo.interpreter.conversion import as_double, convert
from slicewise.hlo.interpreter.step import Array, Rule, Step
from slicewise.hlo.interpreter.sums import sum_of_rows


def _features_last(step: Step, batch: Array, *vectors: Array) -> list[Array]:
    batch = np.moveaxis(batch, step["feature_index"], -1)
    if any(vector.shape != batch.shape[-1:] for vector in vectors):
        raise ValueError("expected one value for each feature")
    return [as_double(x) for x in (batch, *vectors)]


def _sum(x: Array) -> Array:
    return sum_of_rows(x.reshape(math.prod(x.shape[:-1]), x.shape[-1])) + 0.0


def _mean(x: Array) -> Array:
    return _sum(x) / math.prod(x.shape[:-1])


def _results(step: Step, batch: Array, *vectors: Array) -> tuple[Array, ...]:
    element = step.instruction.operands[0].array.element
    batch = np.moveaxis(batch, -1, step["feature_index"])
    return tuple(convert(x, element) for x in (batch, *vectors))


def _inference(step: Step, *operands: Array) -> Array:
    x, scale, offset, mean, variance = _features_last(step, *operands)
    return _results(step, (x - mean) / np.sqrt(variance + step["epsilon"]) * scale + offset)[0]


def _training(step: Step, *operands: Array) -> tuple[Array, ...]:
    x, scale, offset = _features_last(step, *operands)
    mean = _mean(x)
    variance = _mean((x - mean) ** 2)
    normalized = (x - mean) / np.sqrt(variance + step["epsilon"])
    return _results(step, normalized * scale + offset, mean, variance)


def _gradient(step: Step, *operands: Array) -> tuple[Array, ...]:
    x, scale, mean, variance = _features_last(step, *operands[:4])
    (cotangent,) = _features_last(step, operands[4])
    if cotangent.shape != x.shape:
        raise ValueError("the operand and the gradient must have one shape")
    deviation = np.sqrt(variance + step["epsilon"])
    normalized = (x - mean) / deviation
    projected = cotangent - _mean(cotangent) - normalized * _mean(cotangent * normalized)
    of_x = scale / deviation * projected
    return _results(step, of_x, _sum(cotangent * normalized), _sum(cotangent))


RULES: dict[str, Rule] = {
    "batch-norm-grad": _gradient,
    "batch-norm-inference": _inference,
    "batch-norm-training": _training,
}
