"""The tails of the error function and of the normal distribution."""

import math

import numpy as np

from graphc.ir.dtypes import Array
from graphc.ir.graph import Variable
from graphc.ops.scalar import (
    ERF_SLOPE,
    bell,
    eq,
    erf,
    erfcinv,
    exp,
    expm1,
    flat_at_infinity,
    from_scipy,
    isinf,
    log,
    log1p,
    sqrt,
    switch,
)
from graphc.ops.special import tails
from graphc.ops.special.rows import special
from graphc.ops.special.tails import in_float64, piecewise, polynomial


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


erfcx = special(
    "erfcx",
    "`exp(x * x) * erfc(x)`, without overflow for large `x`.",
    lambda d, z, x: d * _erfcx_slope(x),
)
log_erfc = special(
    "log_erfc",
    "`log(erfc(x))`, accurate near 0 and far into the tail.",
    lambda d, z, x: switch(eq(x, -math.inf), 0, d * _log_erfc_slope(x)),
    value=_log_erfc,
    formula=lambda x: switch(x < 0.5, log1p(-erf(x)), log(erfcx(x)) - x * x),
)
ndtr = special(
    "ndtr",
    "The chance that a standard normal variable is below `x`.",
    lambda d, z, x: flat_at_infinity(x, d * (bell(x, 0.5) * math.tau**-0.5)),
)
log_ndtr = special(
    "log_ndtr",
    "`log(ndtr(x))`, accurate far into the tails.",
    lambda d, z, x: switch(eq(x, math.inf), 0, d * (_log_erfc_slope(x * -(0.5**0.5)) * -(0.5**0.5))),
)


@in_float64
def _ndtri_exp(y: Variable) -> Variable:
    """Where exp(y) would underflow, the asymptotic series of `log_ndtr` is solved for t = x * x / 2."""
    is_upper = y > -math.log(2)
    size = erfcinv(2 * switch(is_upper, -expm1(y), exp(y))) * math.sqrt(2)
    t = -y
    for _ in range(5):
        t = (
            -y
            - 0.5 * (log(t) + math.log(4 * math.pi))
            + polynomial(0.5 / t, [0, -1, 5 / 2, -37 / 3, 353 / 4])
        )
    return switch((y < -700) & ~isinf(y), -2 * sqrt(0.5 * t), switch(is_upper, size, -size))


ndtri_exp = special(
    "ndtri_exp",
    "`ndtri(exp(x))`, the inverse of `log_ndtr`.",
    lambda d, z, x: d * (erfcx(z * -(0.5**0.5)) * math.sqrt(math.pi / 2)),
    formula=_ndtri_exp,
)
owens_t = special(
    "owens_t",
    "Owen's T function: the chance that `X > h` and `0 < Y < a * X`, for standard normal variables.",
    lambda d, z, h, a: flat_at_infinity(
        h, d * (bell(h, 0.5) * erf(a * h * 0.5**0.5) * (-0.5 * math.tau**-0.5))
    ),
    lambda d, z, h, a: switch(
        isinf(a) | isinf(h), 0, d * (bell(h, 0.5) * bell(a * h, 0.5) / (1 + a * a) * (1 / math.tau))
    ),
    operands="h a",
)
