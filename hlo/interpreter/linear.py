"""Products, transforms and the factorizations that are opcodes."""

from __future__ import annotations

import math

import numpy as np

from slicewise.hlo.interpreter.conversion import as_double, at_least_single, convert
from slicewise.hlo.interpreter.movement import padded_windows
from slicewise.hlo.interpreter.step import Array, Rule, Step, other_axes
from slicewise.hlo.interpreter.sums import matrix_product, sum_of_terms
from slicewise.hlo.ir import WindowDim


def _in_accumulator_type(step: Step, lhs: Array, rhs: Array) -> tuple[Array, Array]:
    """Double precision if an operand or the result is a float, and otherwise the result's type."""
    result = np.empty(0, step.element.dtype)
    dtypes = [at_least_single(x).dtype for x in (lhs, rhs, result)]
    inexact = [dtype for dtype in dtypes if dtype.kind in "fc"]
    accumulator = np.result_type(*inexact) if inexact else result.dtype
    lhs, rhs = lhs.astype(accumulator, copy=False), rhs.astype(accumulator, copy=False)
    return (as_double(lhs), as_double(rhs)) if inexact else (lhs, rhs)


def _grouped(x: Array, *groups: list[int]) -> Array:
    """x with one axis for each group of its axes."""
    sizes = [math.prod(x.shape[axis] for axis in group) for group in groups]
    return x.transpose([axis for group in groups for axis in group]).reshape(sizes)


def _dot(step: Step, lhs: Array, rhs: Array) -> Array:
    lhs, rhs = _in_accumulator_type(step, lhs, rhs)
    lhs_batch, lhs_summed = step["lhs_batch_dims"], step["lhs_contracting_dims"]
    rhs_batch, rhs_summed = step["rhs_batch_dims"], step["rhs_contracting_dims"]
    paired = zip(lhs_batch + lhs_summed, rhs_batch + rhs_summed, strict=True)
    if any(lhs.shape[left] != rhs.shape[right] for left, right in paired):
        raise ValueError("the batch or contracting dimensions differ")
    rows = other_axes(lhs.ndim, lhs_batch, lhs_summed)
    columns = other_axes(rhs.ndim, rhs_batch, rhs_summed)
    left = _grouped(lhs, lhs_batch, rows, lhs_summed)
    right = _grouped(rhs, rhs_batch, rhs_summed, columns)
    shape = [lhs.shape[axis] for axis in (*lhs_batch, *rows)] + [rhs.shape[i] for i in columns]
    return convert(matrix_product(left, right).reshape(shape), step.element)


def _convolution(step: Step, lhs: Array, rhs: Array) -> Array:
    lhs, rhs = _in_accumulator_type(step, lhs, rhs)
    labels, window = step["dim_labels"], step["window"]
    image, kernel = lhs.transpose(labels.input), rhs.transpose(labels.kernel)
    kernel = np.flip(kernel, tuple(2 + axis for axis, dim in enumerate(window) if dim.reversed))
    if step["batch_group_count"] > 1:
        images = np.split(image, step["batch_group_count"], axis=0)
    else:
        images = np.split(image, step["feature_group_count"], axis=1)
    groups = zip(images, np.split(kernel, len(images), axis=0), strict=True)
    result = np.concatenate([_correlate(*group, window) for group in groups], axis=-1)
    return convert(np.moveaxis(result, -1, 1).transpose(np.argsort(labels.output)), step.element)


def _correlate(image: Array, kernel: Array, window: tuple[WindowDim, ...]) -> Array:
    """[batch, input, space...] and [output, input, space...] give [batch, space..., output]."""
    view = padded_windows(image, 0, (WindowDim(1), WindowDim(1), *window))
    view = view.squeeze((image.ndim, image.ndim + 1))
    patches = np.moveaxis(view, 1, image.ndim - 1)
    offsets = list(np.ndindex(kernel.shape[2:]))
    if not offsets:
        return np.zeros((*patches.shape[: image.ndim - 1], len(kernel)), image.dtype)

    def term(k: int) -> Array:
        return matrix_product(patches[..., *offsets[k]], kernel[:, :, *offsets[k]].T)

    return sum_of_terms(term, 0, len(offsets))


def _fft(step: Step, x: Array) -> Array:
    kind, lengths = step["fft_type"], step["fft_length"]
    if x.size == 0 or 0 in lengths:
        last = lengths[-1] // 2 + 1 if kind == "RFFT" and lengths[-1] else lengths[-1]
        return np.zeros((*x.shape[:-1], last), step.element.dtype)
    transform = getattr(np.fft, f"{kind.lower()}n")
    return convert(transform(as_double(x), lengths, range(-len(lengths), 0)), step.element)


def _cholesky(step: Step, a: Array) -> Array:
    """Reads one triangle. A matrix that is not positive definite gives NaN throughout."""
    lower = as_double(a if step["lower"] else a.mT)
    factor = np.zeros(a.shape, lower.dtype)
    failed = np.zeros(a.shape[:-2], bool)
    for j in range(a.shape[-1]):
        known = factor[..., j:, :j] * factor[..., j : j + 1, :j].conj()
        column = lower[..., j:, j] - known.sum(axis=-1)
        pivot = column[..., :1].real
        failed |= ~(pivot[..., 0] > 0)
        factor[..., j:, j] = column / np.sqrt(pivot)
        factor[..., j, j] = np.sqrt(pivot[..., 0])
    factor[failed] = np.nan
    return convert(factor if step["lower"] else factor.mT, step.element)


def _triangular_solve(step: Step, a: Array, b: Array) -> Array:
    a, x, lower = as_double(a), as_double(b).copy(), step["lower"]
    if step["transpose_a"] != "NO_TRANSPOSE":
        a, lower = a.mT.conj() if step["transpose_a"] == "ADJOINT" else a.mT, not lower
    if not step["left_side"]:  # x a = b is a' x' = b'.
        a, x, lower = a.mT, x.mT, not lower
    order = range(a.shape[-1])
    for i in order if lower else reversed(order):
        solved = slice(0, i) if lower else slice(i + 1, None)
        x[..., i, :] -= (a[..., i, solved, np.newaxis] * x[..., solved, :]).sum(axis=-2)
        if not step["unit_diagonal"]:
            x[..., i, :] /= a[..., i, i, np.newaxis]
    return convert(x if step["left_side"] else x.mT, step.element)


RULES: dict[str, Rule] = {
    "cholesky": _cholesky,
    "convolution": _convolution,
    "dot": _dot,
    "fft": _fft,
    "triangular-solve": _triangular_solve,
}
