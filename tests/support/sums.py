"""Terms that a plain chain of additions sums badly, and the error that a sum of them may have."""

import ml_dtypes
import numpy as np

from slicewise.hlo.types import ELEMENT_TYPES

EPSILONS = 16  # Of f32, or of f64 for double precision.
_GRID = 2.0**24


def terms(element, *shape, seed=0):
    """Numbers near 0.1. They repeat, so the errors of a chain add up and do not cancel."""
    element = ELEMENT_TYPES[element] if isinstance(element, str) else element
    real, imaginary = np.random.default_rng(seed).choice([0.1, 0.1, 0.1, 0.13], (2, *shape))
    return np.asarray(real - 3j * imaginary if element.kind == "complex" else real, element.dtype)


def wide(array):
    return np.asarray(array, np.complex128 if array.dtype.kind == "c" else np.float64)


def exactly(total, array):
    """`total(array)` in double precision and rounded once, where `total` only adds up elements.

    The leading bits of the terms add up without error, and the rest is too small to matter.
    """
    leading = np.round(wide(array) * _GRID) / _GRID
    return total(leading) + total(wide(array) - leading)


def relative_error(got, exact):
    return float(np.max(abs(wide(got) - exact) / np.maximum(abs(exact), 1e-300), initial=0))


def allowed_error(dtype):
    """A half type is summed in f32, and then rounded once."""
    own, single = (float(ml_dtypes.finfo(each).eps) for each in (dtype, np.float32))
    return EPSILONS * own if own <= single else EPSILONS * single + own / 2


def assert_accurate(got, exact):
    assert got.shape == np.shape(exact), f"the shape is {got.shape}, want {np.shape(exact)}"
    error, allowed = relative_error(got, exact), allowed_error(got.dtype)
    assert error <= allowed, f"the sum is off by {error:.1e} of itself, and may be by {allowed:.1e}"
