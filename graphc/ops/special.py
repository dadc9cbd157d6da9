"""The rows of the scalar table that statistical models need. Slopes are written as in `scalar.py`."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from graphc.ir.dtypes import Array
from graphc.ir.graph import Variable
from graphc.ops.elementwise import Chain, ScalarFunction, cast
from graphc.ops.scalar import (
    eq,
    erfcx,
    exp,
    floating,
    from_scipy,
    gammaln,
    log,
    log1p,
    polygamma,
    row,
    sgn,
    switch,
)

# Slopes use these before their own rows define them.
copysign: ScalarFunction
i1: ScalarFunction
i1e: ScalarFunction
j1: ScalarFunction
iv: ScalarFunction
ive: ScalarFunction
jv: ScalarFunction


def _special(name: str, *chains: Chain, value: Callable[..., Any] | None = None) -> ScalarFunction:
    return row(name, floating, value or from_scipy(name), *chains)


def _over(x: Variable, y: Variable) -> Variable:
    """x / y, but 0 where both are."""
    return x / switch(eq(x, 0) & eq(y, 0), 1, y)


hypot = _special(
    "hypot", lambda d, z, x, y: d * _over(x, z), lambda d, z, x, y: d * _over(y, z), value=np.hypot
)
copysign = _special("copysign", lambda d, z, x, y: d * sgn(x) * copysign(1, y), None, value=np.copysign)
logit = _special("logit", lambda d, z, p: d / (p * (1 - p)))
xlogy = _special("xlogy", lambda d, z, x, y: d * log(y), lambda d, z, x, y: d * _over(x, y))
xlog1py = _special("xlog1py", lambda d, z, x, y: d * log1p(y), lambda d, z, x, y: d * _over(x, 1 + y))

# The normal distribution


def _log_ndtr_chain(d: Variable, z: Variable, x: Variable) -> Variable:
    """The density over the distribution function, both of which underflow on the left."""
    left = math.sqrt(2 / math.pi) / erfcx(x * -math.sqrt(0.5))
    return d * switch(x < 0, left, exp(-0.5 * x * x - z) / math.sqrt(math.tau))


ndtr = _special("ndtr", lambda d, z, x: d * exp(-0.5 * x * x) / math.sqrt(math.tau))
log_ndtr = _special("log_ndtr", _log_ndtr_chain)

# Beta and gamma. Whoever applies a row marks the slopes that are None here as undefined.

betaln = _special(
    "betaln",
    lambda d, z, a, b: d * (polygamma(0)(a) - polygamma(0)(a + b)),
    lambda d, z, a, b: d * (polygamma(0)(b) - polygamma(0)(a + b)),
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


gammainc = _special("gammainc", None, _density(_log_gamma_density))
gammaincc = _special("gammaincc", None, _density(_log_gamma_density, -1))
betainc = _special("betainc", None, None, _density(_log_beta_density))

# Bessel functions


def _over_x(order_one: Variable, x: Variable, sign: int, scale: Variable | float = 1) -> Variable:
    """I1(x) / x, or for a negative sign J1(x) / x. Near 0 it is a series, which has derivatives there."""
    t = x * x * (sign / 4)
    series = 0.5 + t * (1 / 4 + t * (1 / 24 + t * (1 / 288 + t / 5760)))
    return switch(abs(x) < 0.1, series * scale, order_one / x)


def _at_infinity(name: str, odd: bool) -> Callable[[Array], Any]:
    """SciPy gives NaN for I(inf)."""
    return lambda x: np.where(np.isinf(x), x if odd else abs(x), from_scipy(name)(x))


i0 = _special("i0", lambda d, z, x: d * i1(x), value=_at_infinity("i0", odd=False))
i1 = _special("i1", lambda d, z, x: d * (i0(x) - _over_x(z, x, 1)), value=_at_infinity("i1", odd=True))
i0e = _special("i0e", lambda d, z, x: d * (i1e(x) - sgn(x) * z))
i1e = _special("i1e", lambda d, z, x: d * (i0e(x) - _over_x(z, x, 1, exp(-abs(x))) - sgn(x) * z))
j0 = _special("j0", lambda d, z, x: -d * j1(x))
j1 = _special("j1", lambda d, z, x: d * (j0(x) - _over_x(z, x, -1)))
iv = _special("iv", None, lambda d, z, v, x: d * (0.5 * (iv(v - 1, x) + iv(v + 1, x))))
ive = _special("ive", None, lambda d, z, v, x: d * (0.5 * (ive(v - 1, x) + ive(v + 1, x)) - sgn(x) * z))
jv = _special("jv", None, lambda d, z, v, x: d * (0.5 * (jv(v - 1, x) - jv(v + 1, x))))
