"""The scalar functions that only users need. A row here, named in `__all__`, is all that a new one takes.

Slopes are written as in `scalar.py`. A row's value is SciPy's function of its name, unless it gives another.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from graphc.ir.dtypes import Array
from graphc.ir.graph import Variable
from graphc.ops import tails
from graphc.ops.scalar import (
    ERF_SLOPE,
    bell,
    eq,
    erf,
    exp,
    exp2,
    expm1,
    flat_at_infinity,
    floating,
    from_scipy,
    gammaln,
    isinf,
    isnan,
    log,
    log1p,
    log2,
    minimum,
    row,
    sgn,
    sides,
    sqrt,
    switch,
)
from graphc.ops.scalar_function import UNDEFINED, Chain, ScalarFunction
from graphc.ops.tails import in_float64, piecewise, polynomial

__all__ = [
    "betainc", "betaln", "cbrt", "copysign", "erfcx", "gammainc", "gammaincc", "hypot", "i0", "i0e", "i1",
    "i1e", "iv", "ive", "j0", "j1", "jv", "log1mexp", "log_erfc", "log_ndtr", "logit", "ndtr", "xlog1py",
    "xlogy",
]  # fmt: skip

# Slopes use these before their own rows define them.
copysign: ScalarFunction
i1: ScalarFunction
i1e: ScalarFunction
j1: ScalarFunction
iv: ScalarFunction
ive: ScalarFunction
jv: ScalarFunction


def _special(
    name: str, doc: str, *chains: Chain, value: Callable[..., Any] | None = None, **options: Any
) -> ScalarFunction:
    return row(name, doc, floating, value or from_scipy(name), *chains, **options)


def _cosine(x: Variable, y: Variable, z: Variable) -> Variable:
    """x / z for z = hypot(x, y), in a form whose derivative does not cancel near the x axis.

    At the origin it is 0, written as in `norm_slope` so that the second derivative is not finite.
    """
    is_larger, larger, ratio = sides(x, y)
    return switch(eq(z, 0), sqrt(z), sgn(larger) * switch(is_larger, 1, ratio) / sqrt(1 + ratio * ratio))


def _weighted_log_chain(d: Variable, weight: Variable, y: Variable) -> Variable:
    """Where the logarithm is finite, a weight of 0 is a factor like any other, which has a derivative."""
    return switch(eq(weight, 0) & ((y <= 0) | isinf(y)), 0, d * (weight / y))


hypot = _special(
    "hypot",
    "`sqrt(x * x + y * y)`, without overflow.",
    lambda d, z, x, y: d * _cosine(x, y, z),
    lambda d, z, x, y: d * _cosine(y, x, z),
    value=np.hypot,
)
copysign = _special(
    "copysign",
    "The magnitude of `x`, with the sign of `y`.",
    lambda d, z, x, y: d * sgn(x) * copysign(1, y),
    None,
    value=np.copysign,
)
logit = _special(
    "logit", "`log(x / (1 - x))`, the inverse of `expit`.", lambda d, z, p: d * (1 / p + 1 / (1 - p))
)
xlogy = _special(
    "xlogy",
    "`x * log(y)`, which is 0 where `x` is.",
    lambda d, z, x, y: d * log(y),
    lambda d, z, x, y: _weighted_log_chain(d, x, y),
    formula=lambda x, y: switch(eq(x, 0) & ~isnan(y), 0, x * log(y)),
)
xlog1py = _special(
    "xlog1py",
    "`x * log1p(y)`, which is 0 where `x` is.",
    lambda d, z, x, y: d * log1p(y),
    lambda d, z, x, y: _weighted_log_chain(d, x, 1 + y),
    formula=lambda x, y: switch(eq(x, 0) & ~isnan(y), 0, x * log1p(y)),
)


log1mexp = _special(
    "log1mexp",
    "`log(1 - exp(x))`, accurate both near 0 and far below it.",
    lambda d, z, x: switch(eq(x, -math.inf), 0, -d * (exp(x) / abs(expm1(x)))),
    value=lambda x: np.where(x < -math.log(2), np.log1p(-np.exp(x)), np.log(-np.expm1(x))),
    formula=lambda x: switch(x < -math.log(2), log1p(-exp(x)), log(-expm1(x))),
)


def _cube_root(x: Variable) -> Variable:
    """An estimate, and a step of Newton's method, which is NaN at 0 and at infinity."""
    root = copysign(exp2(log2(abs(x)) / 3), x)
    better = root - (root - x / (root * root)) / 3
    return switch(isnan(better), root, better)


cbrt = _special("cbrt", "The real cube root of `x`.", lambda d, z, x: d / (3 * z * z), formula=_cube_root)

# The normal distribution


@in_float64
def _erfcx_slope(x: Variable) -> Variable:
    return piecewise(x > tails.ERFCX_IS_FAR, tails.erfcx_slope, lambda x: 2 * x * erfcx(x) - ERF_SLOPE, x)


def _log_erfc_slope(x: Variable) -> Variable:
    """Far to the left erfcx overflows, and far to the right the square of its reciprocal does."""

    def nearer(x: Variable) -> Variable:
        scaled = erfcx(switch(x < 0, -x, x))
        return -ERF_SLOPE * switch(x < 0, bell(x), 1) / switch(x < 0, 2 - bell(x) * scaled, scaled)

    return piecewise(x > tails.LOG_ERFC_IS_FAR, tails.log_erfc_slope, nearer, x)


def _log_erfc(x: Array) -> Array:
    far = np.log(from_scipy("erfcx")(x)) - np.square(x, dtype=np.float64)
    return np.asarray(np.where(x < 0.5, np.log1p(-from_scipy("erf")(x)), far))


erfcx = _special(
    "erfcx",
    "`exp(x * x) * erfc(x)`, without overflow for large `x`.",
    lambda d, z, x: d * _erfcx_slope(x),
)
log_erfc = _special(
    "log_erfc",
    "`log(erfc(x))`, accurate near 0 and far into the tail.",
    lambda d, z, x: switch(eq(x, -math.inf), 0, d * _log_erfc_slope(x)),
    value=_log_erfc,
    formula=lambda x: switch(x < 0.5, log1p(-erf(x)), log(erfcx(x)) - x * x),
)
ndtr = _special(
    "ndtr",
    "The chance that a standard normal variable is below `x`.",
    lambda d, z, x: flat_at_infinity(x, d * (bell(x, 0.5) * math.tau**-0.5)),
)
log_ndtr = _special(
    "log_ndtr",
    "`log(ndtr(x))`, accurate far into the tails.",
    lambda d, z, x: switch(eq(x, math.inf), 0, d * (_log_erfc_slope(x * -(0.5**0.5)) * -(0.5**0.5))),
)

# Beta and gamma

betaln = _special(
    "betaln",
    "The logarithm of the beta function of `a` and `b`.",
    lambda d, z, a, b: -d * tails.rise_of_psi(a, b),
    lambda d, z, a, b: -d * tails.rise_of_psi(b, a),
    operands="a b",
)


def _power_parts(x: Variable, power: Variable, logarithm: Variable) -> tuple[Variable, Variable]:
    """x ** power, as a factor and an exponent, given log(x). At 0 only the factor has derivatives."""
    at_zero = eq(x, 0)
    return switch(at_zero, x, 1) ** power, power * switch(at_zero, 0, logarithm)


def _density(factor: Variable, exponent: Variable) -> Variable:
    """A factor of 0 must not meet an exponential that has overflowed."""
    return factor * exp(switch(eq(factor, 0), minimum(exponent, 700), exponent))


@in_float64
def _gamma_density(a: Variable, x: Variable) -> Variable:
    def plain(a: Variable, x: Variable) -> Variable:
        factor, exponent = _power_parts(x, a - 1, log(x))
        return _density(factor, exponent - x - gammaln(a))

    return piecewise((a > tails.SHAPE_IS_LARGE) & (x > a / 64), tails.gamma_density, plain, a, x)


@in_float64
def _beta_density(a: Variable, b: Variable, x: Variable) -> Variable:
    def plain(a: Variable, b: Variable, x: Variable) -> Variable:
        left, right = _power_parts(x, a - 1, log(x)), _power_parts(1 - x, b - 1, log1p(-x))
        return _density(left[0] * right[0], left[1] + right[1] - betaln(a, b))

    is_peaked = (minimum(a, b) > tails.SHAPE_IS_LARGE) & (x > 0) & (x < 1)
    return piecewise(is_peaked, tails.beta_density, plain, a, b, x, harmless=0.5)


gammainc = _special(
    "gammainc",
    "The regularised lower incomplete gamma function. Its derivative in its shape is undefined.",
    UNDEFINED,
    lambda d, z, a, x: flat_at_infinity(x, d * _gamma_density(a, x)),
    operands="a x",
)
gammaincc = _special(
    "gammaincc",
    "`1 - gammainc(a, x)`, accurate for large `x`. Its derivative in its shape is undefined.",
    UNDEFINED,
    lambda d, z, a, x: flat_at_infinity(x, -d * _gamma_density(a, x)),
    operands="a x",
)
betainc = _special(
    "betainc",
    "The regularised incomplete beta function. Its derivative in its shapes is undefined.",
    UNDEFINED,
    UNDEFINED,
    lambda d, z, a, b, x: d * _beta_density(a, b, x),
    operands="a b x",
)

# Bessel functions


def _over_x(order_one: Variable, x: Variable, sign: int, scale: Variable | float = 1) -> Variable:
    """I1(x) / x, or for a negative sign J1(x) / x. The derivatives of the quotient cancel near 0."""
    is_near = abs(x) < 1
    near = switch(is_near, x, 0)
    terms = [0.5 / (math.factorial(k) * math.factorial(k + 1)) for k in range(10)]
    # If I1 has overflowed, so has what this is taken from.
    far = switch(isinf(order_one), 0, order_one) / switch(is_near, 1, x)
    return switch(is_near, polynomial(near * near * (sign / 4), terms) * scale, far)


@in_float64
def _i0e_slope(x: Variable) -> Variable:
    def far(x: Variable) -> Variable:
        return sgn(x) * tails.ive_slope(0, abs(x))

    return piecewise(abs(x) > tails.BESSEL_IS_FAR, far, lambda x: i1e(x) - sgn(x) * i0e(x), x)


@in_float64
def _i1e_slope(x: Variable) -> Variable:
    def near(x: Variable) -> Variable:
        z = i1e(x)
        return i0e(x) - _over_x(z, x, 1, exp(-abs(x))) - sgn(x) * z

    return piecewise(abs(x) > tails.BESSEL_IS_FAR, lambda x: tails.ive_slope(1, abs(x)), near, x)


@in_float64
def _ive_slope(v: Variable, x: Variable) -> Variable:
    def far(v: Variable, x: Variable) -> Variable:
        """Left of 0 only whole orders are real, and the function is as odd or even as its order."""
        side = switch(x > 0, 1, switch(eq(v % 2, 1), 1, switch(eq(v % 2, 0), -1, math.nan)))
        return side * tails.ive_slope(v, abs(x))

    def near(v: Variable, x: Variable) -> Variable:
        return 0.5 * (ive(v - 1, x) + ive(v + 1, x)) - sgn(x) * ive(v, x)

    return piecewise(abs(x) > tails.BESSEL_IS_FAR + v * v, far, near, v, x)


def _at_infinity(name: str, odd: bool) -> Callable[[Array], Any]:
    """SciPy gives NaN for I(inf)."""
    return lambda x: np.where(np.isinf(x), x if odd else abs(x), from_scipy(name)(x))


i0 = _special(
    "i0",
    "The modified Bessel function of the first kind, of order 0.",
    lambda d, z, x: d * i1(x),
    value=_at_infinity("i0", odd=False),
)
i1 = _special(
    "i1",
    "The modified Bessel function of the first kind, of order 1.",
    lambda d, z, x: d * (i0(x) - _over_x(z, x, 1)),
    value=_at_infinity("i1", odd=True),
)
i0e = _special("i0e", "`i0(x) * exp(-abs(x))`, without overflow.", lambda d, z, x: d * _i0e_slope(x))
i1e = _special(
    "i1e",
    "`i1(x) * exp(-abs(x))`, without overflow.",
    lambda d, z, x: d * _i1e_slope(x),
)
j0 = _special("j0", "The Bessel function of the first kind, of order 0.", lambda d, z, x: -d * j1(x))
j1 = _special(
    "j1",
    "The Bessel function of the first kind, of order 1.",
    lambda d, z, x: d * (j0(x) - _over_x(z, x, -1)),
)
iv = _special(
    "iv",
    "The modified Bessel function of the first kind, of order `v`. Its derivative in its order is undefined.",
    UNDEFINED,
    lambda d, z, v, x: d * (0.5 * (iv(v - 1, x) + iv(v + 1, x))),
    operands="v x",
)
ive = _special(
    "ive",
    "`iv(v, x) * exp(-abs(x))`, without overflow. Its derivative in its order is undefined.",
    UNDEFINED,
    lambda d, z, v, x: d * _ive_slope(v, x),
    operands="v x",
)
jv = _special(
    "jv",
    "The Bessel function of the first kind, of order `v`. Its derivative in its order is undefined.",
    UNDEFINED,
    lambda d, z, v, x: d * (0.5 * (jv(v - 1, x) - jv(v + 1, x))),
    operands="v x",
)
