"""Compares two results of one program."""

import ml_dtypes
import numpy as np

from slicewise.hlo.types import ELEMENT_OF_DTYPE

# The compiler's math may be off by 4 ULP, and NumPy's, which the interpreter uses, by 1 or 2.
# A complex function is several real ones. f16 and bf16 are computed in f32 and rounded once.
ULPS = {"f16": 1, "bf16": 1, "f32": 5, "f64": 6, "c64": 16, "c128": 16}


def flatten(result):
    if isinstance(result, tuple | list):
        return [leaf for item in result for leaf in flatten(item)]
    return [result]


def _structure(result):
    if isinstance(result, tuple | list):
        return tuple(_structure(item) for item in result)
    if isinstance(result, np.ndarray):
        return f"{result.dtype}{list(result.shape)}"
    return type(result).__name__


def _agree(got, want, ulps, signed_zeros):
    element = ELEMENT_OF_DTYPE[want.dtype]
    if element.name not in ULPS:
        return got == want
    limits = ml_dtypes.finfo(want.dtype)
    with np.errstate(all="ignore"):
        got, want = got.astype(np.complex128), want.astype(np.complex128)
        ulp = np.maximum(abs(want) * float(limits.eps), float(limits.smallest_subnormal))
        close = np.isfinite(want) & (abs(got - want) <= ulps * ULPS[element.name] * ulp)
    agree = (got == want) | (np.isnan(got) & np.isnan(want)) | close
    return agree & ~opposite_zeros(got, want) if signed_zeros else agree


def opposite_zeros(got, want):
    """Where one array has 0.0 and the other -0.0, in either part of a complex number."""
    got, want = np.asarray(got, np.complex128), np.asarray(want, np.complex128)
    in_real, in_imaginary = (
        (x == 0) & (y == 0) & (np.signbit(x) != np.signbit(y))
        for x, y in ((got.real, want.real), (got.imag, want.imag))
    )
    return in_real | in_imaginary


def assert_same(got, want, exact=(), slack=1, signed_zeros=True, unchecked=()):
    """Requires the same nesting, types and values. Any NaN equals any other, but -0 is not 0.

    Floats may differ by `slack` times ULPS, except in the outputs whose flat positions are
    in `exact`. Of those in `unchecked`, only the types are compared.
    """
    if _structure(got) != _structure(want):
        raise AssertionError(f"got {_structure(got)}, want {_structure(want)}")
    for position, (mine, theirs) in enumerate(zip(flatten(got), flatten(want), strict=True)):
        if theirs is None or position in unchecked:
            continue
        agree = _agree(mine, theirs, 0 if position in exact else slack, signed_zeros)
        wrong = np.argwhere(~np.asarray(agree))
        if len(wrong):
            at = tuple(wrong[0].tolist())
            raise AssertionError(
                f"output {position}{list(at)} is {mine[at]!r}, want {theirs[at]!r}"
                f" ({len(wrong)} of {theirs.size} differ)"
            )
