"""exp and what is built on it. All write x = k log(2) + r, and exp(x) = 2^k (1 + q(r))."""

from __future__ import annotations

import math

from slicewise.emitter.math.coefficients import ERF, EXP, EXP2, LN2
from slicewise.emitter.math.terms import (
    BINARY32,
    Term,
    muladd,
    ordered_sum,
    polynomial,
    precise_polynomial,
    where,
)

LOG_2 = math.log(2)


def _nearest_power(x: Term, offset: int) -> tuple[Term, Term]:
    """k, and an integer whose low bits are k + offset."""
    shifter = x.format.shifter + offset
    shifted = muladd(x, 1 / LOG_2, shifter)
    return shifted - shifter, shifted.bits()


def _remainder(x: Term, k: Term) -> Term:
    high, low = LN2[x.format.name]
    return muladd(k, -low, muladd(k, -high, x))


def _small_expm1(r: Term) -> Term:
    return muladd(r * r, polynomial(r, EXP[r.format.name]), r)


def power_of_two(biased: Term) -> Term:
    """The float whose exponent field is the low bits of the integer."""
    return (biased << biased.format.mantissa).as_float()


def _two_factors(twice_biased: Term) -> tuple[Term, Term]:
    """Factors of 2^k, given k + 2 bias. They reach the denormals and infinity with one rounding."""
    half = twice_biased >> 1
    return power_of_two(half), power_of_two(twice_biased - half)


def _limits(x: Term, unit: float = LOG_2) -> tuple[float, float]:
    """Where the result has become 0, and infinity. Between them both factors are normal numbers."""
    return -(x.format.bias + x.format.mantissa + 2) * unit, 2 * x.format.bias * unit


def _within_limits(x: Term, unit: float = LOG_2) -> Term:
    least, most = _limits(x, unit)
    return x.at_most(most).at_least(least)


def _last_product(first: Term, second: Term, x: Term, unit: float = LOG_2) -> Term:
    """`first * second`, which is exp(x), without the slow path that an underflow sends a CPU down.

    Adding the smallest normal number rounds to the denormals' steps, and its bits then come off.
    """
    exponent = 1 - x.format.bias
    keeps_denormals = x.like(2.0 ** (exponent - 1)).apply("canonicalize") > 0  # LLVM folds this.
    underflows = keeps_denormals & (x < (exponent - 2**-12) * unit)
    lift = where(underflows, x.like(2.0**exponent), 0)
    return (muladd(first, second, lift).bits() - lift.bits()).as_float()


def _factors_of_exp(x: Term, halvings: int = 0) -> tuple[Term, Term]:
    k, biased = _nearest_power(x, 2 * x.format.bias - halvings)
    first, second = _two_factors(biased)
    return muladd(_small_expm1(_remainder(x, k)), first, first), second


def _expm1_within_range(x: Term, halvings: int = 0) -> Term:
    """expm1(x) / 2^halvings, where 2^(k - halvings) is a normal number."""
    k, biased = _nearest_power(x, x.format.bias - halvings)
    scale = power_of_two(biased)
    return muladd(scale, _small_expm1(_remainder(x, k)), scale - 0.5**halvings)


def exp(x: Term) -> Term:
    return _last_product(*_factors_of_exp(_within_limits(x)), x)


def exp_of_sum(high: Term, low: Term) -> Term:
    """exp(high + low), with under half an ULP of error before the last rounding."""
    within = _within_limits(high)
    high, low = within, where(within.equals(high), low, 0)
    k, biased = _nearest_power(high, 2 * high.format.bias)
    ln2_high, ln2_low = LN2[high.format.name]
    r_high, r_low = muladd(k, -ln2_high, high), muladd(k, -ln2_low, low)
    r = r_high + r_low
    head, error = ordered_sum(r.like(1), r_high)
    tail = muladd(r * r, precise_polynomial(r, EXP[r.format.name]), error + r_low)
    first, second = _two_factors(biased)
    return _last_product(muladd(tail, first, head * first), second, high)


def exp2(x: Term) -> Term:
    x = _within_limits(x, unit=1)
    shifter = x.format.shifter + 2 * x.format.bias
    shifted = x + shifter
    r = x - (shifted - shifter)
    first, second = _two_factors(shifted.bits())
    first = muladd(r * first, polynomial(r, EXP2[x.format.name]), first)
    return _last_product(first, second, x, unit=1)


def expm1(x: Term) -> Term:
    format_ = x.format
    clamped = x.at_most((format_.bias + 1.25) * LOG_2).at_least(-(format_.mantissa + 4) * LOG_2)
    half = _expm1_within_range(clamped, halvings=1)
    return where(abs(x) < format_.epsilon / 4, x, half + half)


def logistic(x: Term) -> Term:
    negative = (-abs(x)).at_least(_limits(x)[0])
    small = _last_product(*_factors_of_exp(negative), negative)
    return where(x < 0, small, 1) / (small + 1)


def sinh(x: Term) -> Term:
    format_, a = x.format, abs(x)
    half = 2 * _expm1_within_range(a.at_most((format_.bias + 2.25) * LOG_2), halvings=2)
    bounded = half.at_most(1 / format_.epsilon)
    magnitude = half + bounded / muladd(bounded, 2, 1)
    return where(a < format_.epsilon, x, magnitude.with_sign_of(x))


def cosh(x: Term) -> Term:
    first, second = _factors_of_exp(abs(x).at_most(_limits(x)[1]), halvings=1)
    half = first * second
    return half + 0.25 / half


def tanh(x: Term) -> Term:
    a = abs(x).at_most(10 if x.format is BINARY32 else 20)
    grown = _expm1_within_range(a + a)
    return (grown / (grown + 2)).with_sign_of(x)


def erf(x: Term) -> Term:
    """-expm1(log(erfc |x|)): one formula is precise both near 0 and near 1."""
    a = abs(x).at_most(4 if x.format is BINARY32 else 6)
    exponent = muladd(-a, precise_polynomial(a, ERF[x.format.name]), -a)
    k, biased = _nearest_power(exponent, x.format.bias)
    scale = power_of_two(biased)
    # One piece of log(2) is enough, since its error is multiplied by k 2^k, and k <= 0.
    q = _small_expm1(muladd(k, -LOG_2, exponent))
    return muladd(scale, q, scale - 1).with_sign_of(x)
