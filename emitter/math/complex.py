"""The functions of complex numbers, on their principal branches.

Parts are scaled by powers of two where a step would otherwise overflow or lose bits although the
result is an ordinary number. The sign of a zero part chooses the side of a branch cut.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from llvmlite import ir

from slicewise.emitter.math import exponential, logarithm, powers, trigonometric
from slicewise.emitter.math.functions import Formula, call, shared
from slicewise.emitter.math.rare import if_any
from slicewise.emitter.math.terms import BINARY32, INFINITY, NAN, Operand, Term, muladd, where
from slicewise.emitter.values import lanes_of


@dataclass(frozen=True)
class Complex:
    re: Term
    im: Term

    @staticmethod
    def unpack(builder: ir.IRBuilder, pair: ir.Value) -> Complex:
        return Complex(*(Term(builder, builder.extract_value(pair, n)) for n in range(2)))

    def pack(self) -> ir.Value:
        builder = self.re.builder
        pair = ir.Constant(ir.LiteralStructType([self.re.value.type] * 2), None)
        return builder.insert_value(builder.insert_value(pair, self.re.value, 0), self.im.value, 1)

    def like(self, re: float, im: float = 0) -> Complex:
        return Complex(self.re.like(re), self.re.like(im))

    def __neg__(self) -> Complex:
        return Complex(-self.re, -self.im)

    def shifted(self, amount: float) -> Complex:
        return Complex(self.re + amount, self.im)

    def scaled(self, factor: Operand) -> Complex:
        return Complex(self.re * factor, self.im * factor)

    def times_i(self) -> Complex:
        return Complex(-self.im, self.re)

    def over_i(self) -> Complex:
        return Complex(self.im, -self.re)

    def largest_part(self) -> Term:
        return abs(self.re).at_least(abs(self.im))

    def is_zero(self) -> Term:
        return self.re.equals(0) & self.im.equals(0)

    def is_infinite(self) -> Term:
        return self.re.is_infinite() | self.im.is_infinite()

    def is_finite(self) -> Term:
        return self.re.is_finite() & self.im.is_finite()


def either(condition: Term, then: Complex, otherwise: Complex) -> Complex:
    """A select of each part, since one of the pair would stop the vectorizer."""
    return Complex(where(condition, then.re, otherwise.re), where(condition, then.im, otherwise.im))


def on_pairs(function: Callable[..., Complex | Term]) -> Formula:
    """The function as a formula on the pairs that hold complex numbers in registers."""

    def formula(*pairs: Term) -> Term:
        builder = pairs[0].builder
        result = function(*(Complex.unpack(builder, pair.value) for pair in pairs))
        return Term(builder, result.pack()) if isinstance(result, Complex) else result

    formula.__name__ = function.__name__
    return formula


def _balanced_range(z: Complex) -> tuple[float, float]:
    format_ = z.re.format
    return 2.0 ** (format_.mantissa - format_.bias), 2.0 ** (format_.bias - 2)


def _balance(z: Complex) -> Term:
    """A power of four that takes z away from the very ends of the range, and is otherwise 1."""
    size, (least, most) = z.largest_part(), _balanced_range(z)
    return where(size > most, 0.25, where(size < least, 4.0**z.re.format.mantissa, size.like(1)))


def _hypot(a: Term, b: Term) -> Term:
    bound, factor = (2.0**50, 2.0**100) if a.format is BINARY32 else (2.0**400, 2.0**700)
    z = Complex(a, b)
    size = z.largest_part()
    large, small = size > bound, size < 1 / bound
    w = z.scaled(where(large, 1 / factor, where(small, factor, a.like(1))))
    undo = where(large, factor, where(small, 1 / factor, a.like(1)))
    return where(z.is_infinite(), INFINITY, muladd(w.re, w.re, w.im * w.im).sqrt() * undo)


def magnitude(z: Complex) -> Term:
    return shared(_hypot, z.re, z.im)


def _angle(z: Complex) -> Term:
    return shared(trigonometric.atan2, z.im, z.re)


def _cis(angle: Term) -> Complex:
    return Complex(shared(trigonometric.cos, angle), shared(trigonometric.sin, angle))


def _times(a: Term, b: Term) -> Term:
    """a b, where an exact zero stays one even against an infinity or a NaN."""
    zero = a.like(0).flipped(a.bits() ^ b.bits())
    return where(a.equals(0) | b.equals(0), zero, a * b)


def _polar(radius: Term, angle: Term) -> Complex:
    unit = _cis(angle)
    return Complex(_times(radius, unit.re), _times(radius, unit.im))


def sign(z: Complex) -> Complex:
    w = z.scaled(_balance(z))
    size = magnitude(w)
    return either(z.is_zero(), z.like(0), Complex(w.re / size, w.im / size))


def _smith_quotient(n: Complex, d: Complex) -> Complex:
    turned = abs(d.re) < abs(d.im)
    n, d = either(turned, n.over_i(), n), either(turned, d.over_i(), d)
    ratio = d.im / d.re
    size = muladd(d.im, ratio, d.re)
    return Complex(muladd(n.im, ratio, n.re) / size, muladd(-n.re, ratio, n.im) / size)


def _direction_of_infinity(z: Complex) -> Complex:
    parts = (where(p.is_infinite(), 1, p.like(0)).with_sign_of(p) for p in (z.re, z.im))
    return Complex(*parts)


def divide(n: Complex, d: Complex) -> Complex:
    """A vector of ordinary numbers needs neither scaling nor limits, and gets the same bits."""
    if lanes_of(n.re.value) == 1:  # LLVM would not vectorize a loop around the call.
        return _any_quotient(n, d)
    builder, (least, most) = n.re.builder, _balanced_range(n)
    n_size, d_size = n.largest_part(), d.largest_part()
    is_ordinary = ((n_size >= least) | n.is_zero()) & (n_size <= most)
    is_ordinary &= (d_size >= least) & (d_size <= most)

    def with_care() -> ir.Value:
        return call(builder, on_pairs(_any_quotient), [n.pack(), d.pack()], outline=True)

    return Complex.unpack(builder, if_any(~is_ordinary, with_care, _smith_quotient(n, d).pack()))


def _any_quotient(n: Complex, d: Complex) -> Complex:
    """Smith's method. Where that gives two NaNs, the zeros and infinities of C's annex G."""
    n_scale, d_scale = _balance(n), _balance(d)
    quotient = _smith_quotient(n.scaled(n_scale), d.scaled(d_scale)).scaled(d_scale / n_scale)

    grows, vanishes = n.is_infinite() & d.is_finite(), n.is_finite() & d.is_infinite()
    a = either(grows, _direction_of_infinity(n), n.scaled(n_scale))
    b = either(vanishes, _direction_of_infinity(d), d.scaled(d_scale))
    direction = Complex(a.re * b.re + a.im * b.im, a.im * b.re - a.re * b.im)
    limit = direction.scaled(where(grows, INFINITY, where(vanishes, 0, n.re.like(NAN))))
    limit = either(d.is_zero(), n.scaled(d.re.like(INFINITY).with_sign_of(d.re)), limit)
    return either(quotient.re.is_nan() & quotient.im.is_nan(), limit, quotient)


def sqrt(z: Complex) -> Complex:
    scale = _balance(z)
    w = z.scaled(scale)
    undo = where(scale < 1, 2, where(scale > 1, z.re.format.epsilon, scale))
    larger = (0.5 * (abs(w.re) + magnitude(w))).sqrt() * undo
    smaller = where(z.is_zero(), 0, abs(z.im) / (larger + larger))
    root = either(z.re < 0, Complex(smaller, larger), Complex(larger, smaller))
    root = either(z.im.is_infinite(), z.like(INFINITY, INFINITY), root)
    return Complex(root.re, root.im.with_sign_of(z.im))


def rsqrt(z: Complex) -> Complex:
    return divide(z.like(1), sqrt(z))


def cbrt(z: Complex) -> Complex:
    scale = _balance(z)
    radius = shared(powers.cbrt, magnitude(z.scaled(scale))) / shared(powers.cbrt, scale)
    return _polar(radius, _angle(z) / 3)


def _log_magnitude(z: Complex) -> Term:
    large, small = z.largest_part(), abs(z.re).at_most(abs(z.im))
    near_one = 0.5 * shared(logarithm.log1p, muladd(small, small, (large - 1) * (large + 1)))
    scale = _balance(z)
    log_lift = 2 * z.re.format.mantissa * math.log(2)
    log_scale = where(scale < 1, -math.log(4), where(scale > 1, log_lift, scale.like(0)))
    elsewhere = shared(logarithm.log, magnitude(z.scaled(scale))) - log_scale
    return where((large > 0.5) & (large < 2) & z.is_finite(), near_one, elsewhere)


def log(z: Complex) -> Complex:
    return Complex(_log_magnitude(z), _angle(z))


def log2(z: Complex) -> Complex:
    return log(z).scaled(1 / math.log(2))


def log1p(z: Complex) -> Complex:
    far = log(z.shifted(1))
    near = 0.5 * shared(logarithm.log1p, muladd(z.im, z.im, muladd(z.re, z.re, z.re + z.re)))
    return Complex(where(z.largest_part() < 0.5, near, far.re), far.im)


def _grown(function: Formula, x: Term, limit: float, angle: Term) -> Complex:
    """function(x) cis(angle) for an exponential, which is taken in two halves past the limit."""
    large = x > limit
    radius = shared(function, where(large, 0.5 * x, x))
    w = _polar(radius, angle)
    w = either(large, Complex(w.re * radius, _times(w.im, radius)), w)
    # A radius that has only underflowed to zero must not hide an angle that means nothing.
    return either(x.is_finite() & ~angle.is_finite(), Complex(x, x).like(NAN, NAN), w)


def exp(z: Complex) -> Complex:
    return _grown(exponential.exp, z.re, z.re.format.bias * math.log(2), z.im)


def exp2(z: Complex) -> Complex:
    return _grown(exponential.exp2, z.re, z.re.format.bias, z.im * math.log(2))


def expm1(z: Complex) -> Complex:
    w, half_sine = exp(z), shared(trigonometric.sin, 0.5 * z.im)
    growth = shared(exponential.expm1, z.re) * shared(trigonometric.cos, z.im)
    real = where(abs(z.re) < 1, muladd(-2 * half_sine, half_sine, growth), w.re - 1)
    return either(z.im.is_finite(), Complex(real, w.im), z.like(NAN, NAN))


def logistic(z: Complex) -> Complex:
    negative = z.re < 0
    small = exp(either(negative, z, -z))
    return divide(either(negative, small, z.like(1)), small.shifted(1))


def power(z: Complex, w: Complex) -> Complex:
    """As in XLA: z^0 and 1^w are 1, and 0^w is 0 for a real, positive w and otherwise NaN."""
    length, angle, real = _log_magnitude(z), _angle(z), w.im.equals(0)
    size = magnitude(z)
    radius = where(
        real & size.is_finite(),
        shared(powers.power, size, w.re),
        shared(exponential.exp, w.re * length - w.im * angle),
    )
    result = _polar(radius, _times(w.re, angle) + _times(w.im, length))
    result = either(z.is_zero() & ~(real & (w.re > 0)), z.like(NAN, NAN), result)
    return either(w.is_zero() | z.shifted(-1).is_zero(), z.like(1), result)


def _hyperbolic(z: Complex, odd: bool) -> Complex:
    """sinh(z) or cosh(z). Far out, both use exp(|x|) / 2 as two factors."""
    large = abs(z.re) > z.re.format.bias * math.log(2)
    root = shared(exponential.exp, 0.5 * abs(z.re))
    sinh_x = where(large, (0.5 * root).with_sign_of(z.re), shared(exponential.sinh, z.re))
    cosh_x = where(large, 0.5 * root, shared(exponential.cosh, z.re))
    first, second = (sinh_x, cosh_x) if odd else (cosh_x, sinh_x)
    unit, rest = _cis(z.im), where(large, root, 1)
    return Complex(_times(first, unit.re) * rest, _times(_times(second, unit.im), rest))


def sinh(z: Complex) -> Complex:
    return _hyperbolic(z, odd=True)


def cosh(z: Complex) -> Complex:
    return _hyperbolic(z, odd=False)


def tanh(z: Complex) -> Complex:
    """Kahan's form, which subtracts nothing."""
    t, s = shared(trigonometric.tan, z.im), shared(exponential.sinh, z.re)
    beta = muladd(t, t, 1)
    size = muladd(beta, s * s, 1)
    near = Complex(beta * muladd(s, s, 1).sqrt() * s / size, where(t.equals(0), t, t / size))
    decay = shared(exponential.exp, -2 * abs(z.re))
    far = Complex(t.like(1).with_sign_of(z.re), _times(4 * t / beta, decay))
    is_far = abs(z.re) > (10 if t.format is BINARY32 else 20)
    return either((is_far & z.im.is_finite()) | z.re.is_infinite(), far, near)


def sin(z: Complex) -> Complex:
    return sinh(z.times_i()).over_i()


def cos(z: Complex) -> Complex:
    return cosh(z.times_i())


def tan(z: Complex) -> Complex:
    return tanh(z.times_i()).over_i()


def _inverse_sine_parts(z: Complex) -> tuple[Complex, Complex, Term, Term]:
    """sqrt(1 - z), sqrt(1 + z), whether z is too large to use them, and the part Im asin(z)."""
    below, above = sqrt((-z).shifted(1)), sqrt(z.shifted(1))
    large = (z.largest_part() > 1 / z.re.format.epsilon) | z.is_infinite()
    near = shared(logarithm.asinh, below.re * above.im - below.im * above.re)
    height = where(large, _log_magnitude(z) + math.log(2), near)
    return below, above, large, height.with_sign_of(z.im)


def asin(z: Complex) -> Complex:
    below, above, large, height = _inverse_sine_parts(z)
    run = where(large, abs(z.im), below.re * above.re - below.im * above.im)
    return Complex(_angle(Complex(run, z.re)), height)


def acos(z: Complex) -> Complex:
    below, above, large, height = _inverse_sine_parts(z)
    angle = _angle(either(large, Complex(z.re, abs(z.im)), Complex(above.re, below.re)))
    return Complex(where(large, angle, angle + angle), -height)


def asinh(z: Complex) -> Complex:
    return asin(z.times_i()).over_i()


def acosh(z: Complex) -> Complex:
    w = acos(z)
    return Complex(abs(w.im), w.re.with_sign_of(z.im))


def atanh(z: Complex) -> Complex:
    above, below = log1p(z), log1p(-z)
    # Away from the poles the two real parts would cancel, so their difference is taken directly.
    x = abs(z.re)
    distance = magnitude(Complex(1 - x, z.im))
    direct = 0.25 * shared(logarithm.log1p, x / distance * (4 / distance)).with_sign_of(z.re)
    re = where(distance < 0.5, 0.5 * (above.re - below.re), direct)
    re = where(z.is_infinite(), x.like(0).with_sign_of(z.re), re)
    return Complex(re, 0.5 * (above.im - below.im))


def atan2(y: Complex, x: Complex) -> Complex:
    """-i log((x + i y) / sqrt(x^2 + y^2)), which a common real factor does not change."""
    size = x.largest_part().at_least(y.largest_part())
    x, y = Complex(x.re / size, x.im / size), Complex(y.re / size, y.im / size)
    squares = Complex(
        (x.re - x.im) * (x.re + x.im) + (y.re - y.im) * (y.re + y.im),
        2 * (x.re * x.im + y.re * y.im),
    )
    return log(divide(Complex(x.re - y.im, x.im + y.re), sqrt(squares))).over_i()
