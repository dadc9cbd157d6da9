"""Special functions that are composed from others, under SciPy's names and Theano's."""

import math

from graphc.ir.constants import scalar_value
from graphc.ir.dtypes import FLOATS
from graphc.ir.graph import TensorLike, Variable
from graphc.ir.origin import misuse
from graphc.ops import scalar
from graphc.ops.elementwise import cast
from graphc.ops.operands import describe, promoted
from graphc.ops.special import gamma, gammainc, gammaincc, gammaln, gammas
from graphc.tensor.arguments import integer_scalar
from graphc.tensor.conversion import as_tensor_variable
from graphc.tensor.creation import arange
from graphc.tensor.elementwise import as_float

# The code for a fixed order is faster, but is made from its factorial.
_HIGHEST_FIXED_ORDER = 1000

expit = scalar.sigmoid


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
