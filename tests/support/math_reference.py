"""The math functions in NumPy and mpmath, the arguments to try, and the error in ULP."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from mpmath import mp, mpf
from scipy import special


@dataclass(frozen=True)
class Function:
    approximate: Callable
    exact: Callable
    span: tuple = (-8, 8)  # Where the function does most of its changing.
    arity: int = 1


def in_double(function):
    return lambda x: function(x.astype(np.float64))


def lgamma(x):
    """SciPy's overflows on the smallest arguments, and has the wrong sign at -inf."""
    return np.where(
        abs(x) < 1e-300, -np.log(abs(x)), special.gammaln(np.where(np.isinf(x), np.inf, x))
    )


def logistic(x):
    return np.exp(np.minimum(x, 0)) / (1 + np.exp(-abs(x)))


FUNCTIONS = {
    "exponential": Function(np.exp, mp.exp),
    "exponential-minus-one": Function(np.expm1, mp.expm1, (-2, 2)),
    "exp2": Function(np.exp2, lambda x: 2**x),
    "logistic": Function(logistic, lambda x: 1 / (1 + mp.exp(-x)), (-20, 20)),
    "log": Function(np.log, mp.log, (0, 3)),
    "log-plus-one": Function(np.log1p, mp.log1p, (-1, 2)),
    "log2": Function(np.log2, lambda x: mp.log(x, 2), (0, 3)),
    "power": Function(np.power, mp.power, (0, 3), arity=2),
    "sqrt": Function(np.sqrt, mp.sqrt, (0, 4)),
    "rsqrt": Function(lambda x: 1 / np.sqrt(x), lambda x: 1 / mp.sqrt(x), (0, 4)),
    "cbrt": Function(np.cbrt, lambda x: mp.sign(x) * mp.cbrt(abs(x))),
    "sine": Function(np.sin, mp.sin),
    "cosine": Function(np.cos, mp.cos),
    "tan": Function(np.tan, mp.tan),
    "asin": Function(np.arcsin, mp.asin, (-1, 1)),
    "acos": Function(np.arccos, mp.acos, (-1, 1)),
    "atan2": Function(np.arctan2, mp.atan2, arity=2),
    "sinh": Function(np.sinh, mp.sinh, (-3, 3)),
    "cosh": Function(np.cosh, mp.cosh, (-3, 3)),
    "tanh": Function(np.tanh, mp.tanh, (-3, 3)),
    "asinh": Function(np.arcsinh, mp.asinh, (-3, 3)),
    "acosh": Function(np.arccosh, mp.acosh, (1, 3)),
    "atanh": Function(np.arctanh, mp.atanh, (-1, 1)),
    "erf": Function(in_double(special.erf), mp.erf, (-6, 6)),
    "lgamma": Function(in_double(lgamma), lambda x: mp.loggamma(x).real, (-12, 12)),
    "digamma": Function(in_double(special.digamma), mp.digamma, (-12, 12)),
}


def arguments(opcode, dtype, count, rng):
    """Equal shares of six kinds of argument, shuffled."""
    share, info = count // 6, np.finfo(dtype)
    signs = rng.choice([-1, 1], share)
    overflow = info.maxexp * rng.choice([np.log(2), 1], share)
    kinds = [
        rng.uniform(*FUNCTIONS[opcode].span, share),
        rng.integers(0, 256, share * info.bits // 8, np.uint8).view(dtype),
        signs * 2 ** rng.uniform(-12, 45, share),
        overflow * rng.uniform(-1.2, 1.01, share),
        rng.integers(-2, 3, share) + signs * 2 ** rng.uniform(-info.nmant, 0, share),
        np.round(2 ** rng.uniform(0, 45, share)) * (np.pi / 2),
    ]
    x = rng.permutation(np.concatenate([kind.astype(dtype) for kind in kinds]))
    if opcode == "power":  # Exponents that spread the results over the whole range.
        y = rng.uniform(-1.2, 1.01, len(x)) * info.maxexp / np.log2(abs(x))
        y = np.where(rng.random(len(x)) < 0.3, rng.uniform(-4, 4, len(x)), y)
        return x, np.where(x < 0, np.round(y), y).astype(dtype)
    if opcode == "atan2":
        return x, np.where(
            rng.random(len(x)) < 0.5, x * rng.uniform(-3, 3, len(x)), x[::-1]
        ).astype(dtype)
    return (x,)


def unit(opcode, dtype, x, want):
    """The spacing of floats at the true result.

    Left of zero the gamma functions are a difference of two terms, and have roots where those
    cancel. There the spacing is taken at the larger term, and at no less than 1.
    """
    size, info = abs(want), np.finfo(dtype)
    if opcode in ("lgamma", "digamma"):
        term = FUNCTIONS[opcode].approximate(1 - np.minimum(x, 0))
        size = np.where(x < 0, np.maximum(size, np.maximum(abs(term), 1)), size)
    exponent = np.frexp(np.clip(size, info.tiny, info.max))[1]
    return np.ldexp(np.longdouble(1), exponent - 1 - info.nmant)


@np.errstate(all="ignore")
def worst_error(opcode, dtype, run, screened, measured):
    """The worst error found in ULP, and its arguments. A wrong NaN or infinity is infinitely bad."""
    function, top = FUNCTIONS[opcode], np.finfo(dtype).max
    operands = arguments(opcode, dtype, screened, np.random.default_rng(0))
    got = run(*operands)
    wide = np.float64 if dtype == np.float32 else np.longdouble
    want = function.approximate(*((x * 1).astype(wide) for x in operands))
    rounded = want.astype(dtype)
    units = unit(opcode, dtype, operands[0].astype(wide), want)
    same = (got == rounded) | (np.isnan(got) & np.isnan(want))
    wrong = (
        ~same
        & ~(np.isfinite(rounded) & np.isfinite(got))
        & ~(abs(np.clip(got, -top, top) - want) <= 4 * units)
    )
    if wrong.any():
        return np.inf, [float(x[wrong.argmax()]) for x in operands]

    ordinary = np.flatnonzero(
        np.isfinite(got) & np.isfinite(operands).all(axis=0) & ((got != 0) | ~same)
    )
    ranked = ordinary[np.argsort((abs(got - want) / units)[ordinary])]
    errors = []
    with mp.workprec(120):
        for n in np.concatenate([ranked[-measured // 2 :], ordinary[: measured // 2]]):
            at = [float(x[n]) for x in operands]
            exact = function.exact(*map(mpf, at))
            # Not the unit of the approximation, which near a root may be zero.
            spacing = unit(opcode, dtype, wide(at[0]), wide(float(exact)))
            error = abs(mpf(float(got[n])) - exact) / float(spacing)
            errors.append((float(error), at))
    return max(errors)
