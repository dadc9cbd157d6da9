"""Special functions that are composed from others, under SciPy's names and Theano's."""

import math

from graphc.ir.graph import TensorLike, Variable
from graphc.ops import scalar
from graphc.ops.operands import promoted
from graphc.ops.special import gamma, gammainc, gammaincc
from graphc.tensor.elementwise import as_float

__all__ = ["chi2sf", "expit", "gammal", "gammau", "ndtri"]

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
