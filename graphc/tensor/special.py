"""Special functions that are composed from others, under SciPy's names and Theano's."""

import math

from graphc.ir.constants import scalar_value
from graphc.ir.dtypes import DTYPES, FLOATS, float_info
from graphc.ir.graph import TensorLike, Variable
from graphc.ir.origin import misuse
from graphc.ops import scalar
from graphc.ops.call import StraightThrough
from graphc.ops.elementwise import cast
from graphc.ops.operands import describe, promoted
from graphc.ops.special import betaln, gamma, gammainc, gammaincc, gammaln, gammas, xlogy
from graphc.ops.special.tails import piecewise, polynomial
from graphc.tensor.arguments import integer_scalar
from graphc.tensor.conversion import as_tensor_variable, widened
from graphc.tensor.creation import arange
from graphc.tensor.elementwise import as_float

# The code for a fixed order is faster, but is made from its factorial.
_HIGHEST_FIXED_ORDER = 1000

expit = scalar.sigmoid


def log_expit(x: TensorLike) -> Variable:
    """`log(expit(x))`, without overflow."""
    return -scalar.softplus(-as_float(x))


def sinc(x: TensorLike) -> Variable:
    """`sin(pi * x) / (pi * x)`, which is 1 at 0."""
    angle = as_float(x) * math.pi
    # The derivatives of the quotient cancel near 0, and those of its series do not.
    terms = [(-1) ** k / math.factorial(2 * k + 1) for k in range(11)]
    return piecewise(abs(angle) < 1, lambda t: polynomial(t * t, terms), lambda t: scalar.sin(t) / t, angle)


def entr(x: TensorLike) -> Variable:
    """`-x * log(x)`, which is 0 at 0, and minus infinity below."""
    x = as_float(x)
    return scalar.switch(x < 0, -math.inf, 0 - xlogy(x, x))


def rel_entr(x: TensorLike, y: TensorLike) -> Variable:
    """`x * log(x / y)`. It is 0 for `x == 0 <= y`, and otherwise infinite unless both are positive."""
    x, y = map(as_float, promoted([x, y]))
    ratio, tiny = x / y, float(float_info(DTYPES[x.dtype].computes_in).tiny)
    far = scalar.switch((ratio > tiny) & (ratio < math.inf), scalar.log(ratio), scalar.log(x) - scalar.log(y))
    log = scalar.switch((ratio > 0.5) & (ratio < 2), scalar.log1p((x - y) / y), far)
    # The plain difference has stable forms and the limits of the slopes at 0, but its value cancels.
    inside = StraightThrough().apply(scalar.switch(x > 0, x * log, 0), xlogy(x, x) - xlogy(x, y))
    outside = scalar.switch(scalar.eq(x, 0) & scalar.eq(y, 0), 0, math.inf)
    value = scalar.switch((x >= 0) & (y > 0), inside, outside)
    return scalar.switch(scalar.isnan(x) | scalar.isnan(y), math.nan, value)


def _is_pole(x: Variable) -> Variable:
    return (x <= 0) & scalar.eq(x, scalar.floor(x))


def _has_negative_gamma(x: Variable) -> Variable:
    return (x < 0) & scalar.eq(scalar.floor(x) % 2, 1)


def beta(a: TensorLike, b: TensorLike) -> Variable:
    """`gamma(a) * gamma(b) / gamma(a + b)`. Where `a + b` alone is at a pole, the gradient is NaN."""
    a, b = map(as_float, promoted([a, b]))
    # The exponential magnifies the error of the logarithm.
    x, y = widened(a, "float64"), widened(b, "float64")
    low, high = scalar.switch(x < y, x, y), scalar.switch(x < y, y, x)
    # Where two poles cancel, reflection gives the limit.
    cancels = _is_pole(low) & _is_pole(x + y) & (high > 0)
    size = scalar.exp(betaln(scalar.switch(cancels, 1 - x - y, low), high))
    signs = _has_negative_gamma(x) ^ _has_negative_gamma(y) ^ _has_negative_gamma(x + y)
    is_negative = scalar.switch(cancels, scalar.eq(high % 2, 1), signs & ~_is_pole(x) & ~_is_pole(y))
    return widened(scalar.switch(is_negative, -size, size), a.dtype)


def ndtri(p: TensorLike) -> Variable:
    """The inverse of `ndtr`: the quantiles of the standard normal distribution."""
    return 0 - scalar.erfcinv(2 * as_float(p)) * math.sqrt(2)


def chi2sf(x: TensorLike, k: TensorLike) -> Variable:
    """The chance that a chi-squared variable with `k` degrees of freedom exceeds `x`."""
    x, k = map(as_float, promoted([x, k]))
    chance = gammaincc(scalar.switch(k > 0, k / 2, math.nan), scalar.switch(x < 0, 0, x) / 2)
    return scalar.switch((x < 0) & (k > 0), 1, chance)  # flat there, though the slope at 0 may be infinite


def gammau(k: TensorLike, x: TensorLike) -> Variable:
    """The upper incomplete gamma function, `gammaincc(k, x) * gamma(k)`."""
    k, x = map(as_float, promoted([k, x]))
    return gammaincc(k, x) * gamma(k)


def gammal(k: TensorLike, x: TensorLike) -> Variable:
    """The lower incomplete gamma function, `gammainc(k, x) * gamma(k)`."""
    k, x = map(as_float, promoted([k, x]))
    return gammainc(k, x) * gamma(k)


def polygamma(n: TensorLike, x: TensorLike) -> Variable:
    """The derivative of `psi` of order `n`, an integer or a tensor of them. A negative one gives NaN."""
    order, x = as_tensor_variable(n), as_float(x)
    fixed = None if order.ndim else scalar_value(order)
    if order.dtype in FLOATS and (fixed is None or fixed % 1):
        raise misuse(TypeError, f"The order of `polygamma` must be an integer, not {describe(order)}.")
    if fixed is not None and 0 <= fixed <= _HIGHEST_FIXED_ORDER:
        return gammas.polygamma(int(fixed))(x)
    return gammas.polygamma_of(cast(order, x.dtype), x)


def multigammaln(a: TensorLike, d: TensorLike) -> Variable:
    """The logarithm of the multivariate gamma function in `d` dimensions, or NaN unless `a > (d - 1) / 2`."""
    a, count = as_float(a), integer_scalar(d, "`d`")
    size, halves = cast(count, a.dtype), cast(arange(count), a.dtype) / 2
    total = gammaln(a[..., None] - halves).sum(-1) + size * (size - 1) * (math.log(math.pi) / 4)
    return total + scalar.switch((a > (size - 1) / 2) & (count >= 0), cast(0, a.dtype), math.nan)
