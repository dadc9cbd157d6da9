"""The scalar functions that only users need. A row here, named in `__all__`, is all that a new one takes.

Slopes are written as in `scalar.py`. A row's value is SciPy's function of its name, unless it gives another.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from graphc.ir.dtypes import Array
from graphc.ir.graph import Variable
from graphc.ops.elementwise import cast
from graphc.ops.norms import norm_slope
from graphc.ops.scalar import (
    eq,
    erfcx,
    exp,
    exp2,
    floating,
    from_scipy,
    gammaln,
    isnan,
    log,
    log1p,
    log2,
    psi,
    row,
    sgn,
    switch,
)
from graphc.ops.scalar_function import UNDEFINED, Chain, ScalarFunction

__all__ = [
    "betainc", "betaln", "cbrt", "copysign", "gammainc", "gammaincc", "hypot", "i0", "i0e", "i1", "i1e",
    "iv", "ive", "j0", "j1", "jv", "log_ndtr", "logit", "ndtr", "xlog1py", "xlogy",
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


def _over(x: Variable, y: Variable) -> Variable:
    """x / y, but 0 where both are."""
    return x / switch(eq(x, 0) & eq(y, 0), 1, y)


hypot = _special(
    "hypot",
    "`sqrt(x * x + y * y)`, without overflow.",
    lambda d, z, x, y: d * norm_slope(x, z),
    lambda d, z, x, y: d * norm_slope(y, z),
    value=np.hypot,
)
copysign = _special(
    "copysign",
    "The magnitude of `x`, with the sign of `y`.",
    lambda d, z, x, y: d * sgn(x) * copysign(1, y),
    None,
    value=np.copysign,
)
logit = _special("logit", "`log(x / (1 - x))`, the inverse of `expit`.", lambda d, z, p: d / (p * (1 - p)))
xlogy = _special(
    "xlogy",
    "`x * log(y)`, which is 0 where `x` is.",
    lambda d, z, x, y: d * log(y),
    lambda d, z, x, y: d * _over(x, y),
    formula=lambda x, y: switch(eq(x, 0) & ~isnan(y), 0, x * log(y)),
)
xlog1py = _special(
    "xlog1py",
    "`x * log1p(y)`, which is 0 where `x` is.",
    lambda d, z, x, y: d * log1p(y),
    lambda d, z, x, y: d * _over(x, 1 + y),
    formula=lambda x, y: switch(eq(x, 0) & ~isnan(y), 0, x * log1p(y)),
)


def _cube_root(x: Variable) -> Variable:
    """An estimate, and a step of Newton's method, which is NaN at 0 and at infinity."""
    root = copysign(exp2(log2(abs(x)) / 3), x)
    better = root - (root - x / (root * root)) / 3
    return switch(isnan(better), root, better)


cbrt = _special("cbrt", "The real cube root of `x`.", lambda d, z, x: d / (3 * z * z), formula=_cube_root)

# The normal distribution


def _log_ndtr_chain(d: Variable, z: Variable, x: Variable) -> Variable:
    """The density over the distribution function, both of which underflow on the left."""
    left = math.sqrt(2 / math.pi) / erfcx(x * -math.sqrt(0.5))
    return d * switch(x < 0, left, exp(-0.5 * x * x - z) / math.sqrt(math.tau))


ndtr = _special(
    "ndtr",
    "The chance that a standard normal variable is below `x`.",
    lambda d, z, x: d * exp(-0.5 * x * x) / math.sqrt(math.tau),
)
log_ndtr = _special("log_ndtr", "`log(ndtr(x))`, accurate far into the tails.", _log_ndtr_chain)

# Beta and gamma

betaln = _special(
    "betaln",
    "The logarithm of the beta function of `a` and `b`.",
    lambda d, z, a, b: d * (psi(a) - psi(a + b)),
    lambda d, z, a, b: d * (psi(b) - psi(a + b)),
    operands="a b",
)


def _density(log_density: Callable[..., Variable], sign: int = 1) -> Chain:
    """The terms of a log density cancel, so they are added up in float64."""

    def chain(d: Variable, z: Variable, *operands: Variable) -> Variable:
        slope = cast(exp(log_density(*(cast(x, "float64") for x in operands))), z.dtype)
        return d * slope if sign > 0 else -d * slope

    return chain


def _log_gamma_density(a: Variable, x: Variable) -> Variable:
    return xlogy(a - 1, x) - x - gammaln(a)


def _log_beta_density(a: Variable, b: Variable, x: Variable) -> Variable:
    return xlogy(a - 1, x) + xlog1py(b - 1, -x) - betaln(a, b)


gammainc = _special(
    "gammainc",
    "The regularised lower incomplete gamma function. Its derivative in its shape is undefined.",
    UNDEFINED,
    _density(_log_gamma_density),
    operands="a x",
)
gammaincc = _special(
    "gammaincc",
    "`1 - gammainc(a, x)`, accurate for large `x`. Its derivative in its shape is undefined.",
    UNDEFINED,
    _density(_log_gamma_density, -1),
    operands="a x",
)
betainc = _special(
    "betainc",
    "The regularised incomplete beta function. Its derivative in its shapes is undefined.",
    UNDEFINED,
    UNDEFINED,
    _density(_log_beta_density),
    operands="a b x",
)

# Bessel functions


def _over_x(order_one: Variable, x: Variable, sign: int, scale: Variable | float = 1) -> Variable:
    """I1(x) / x, or for a negative sign J1(x) / x. Near 0 it is a series, which has derivatives there."""
    t = x * x * (sign / 4)
    series = 0.5 + t * (1 / 4 + t * (1 / 24 + t * (1 / 288 + t / 5760)))
    return switch(abs(x) < 0.1, series * scale, order_one / x)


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
i0e = _special("i0e", "`i0(x) * exp(-abs(x))`, without overflow.", lambda d, z, x: d * (i1e(x) - sgn(x) * z))
i1e = _special(
    "i1e",
    "`i1(x) * exp(-abs(x))`, without overflow.",
    lambda d, z, x: d * (i0e(x) - _over_x(z, x, 1, exp(-abs(x))) - sgn(x) * z),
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
    lambda d, z, v, x: d * (0.5 * (ive(v - 1, x) + ive(v + 1, x)) - sgn(x) * z),
    operands="v x",
)
jv = _special(
    "jv",
    "The Bessel function of the first kind, of order `v`. Its derivative in its order is undefined.",
    UNDEFINED,
    lambda d, z, v, x: d * (0.5 * (jv(v - 1, x) - jv(v + 1, x))),
    operands="v x",
)
