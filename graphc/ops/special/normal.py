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
    flat_at_infinity,
    from_scipy,
    log,
    log1p,
    switch,
)
from graphc.ops.special import tails
from graphc.ops.special.rows import special
from graphc.ops.special.tails import in_float64, piecewise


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
