"""The densities of the gamma and beta distributions, and the logarithms of their discrete kin."""

import math

import numpy as np

from graphc.ir.dtypes import Array
from graphc.ir.graph import Variable
from graphc.ops.scalar import (
    eq,
    exp,
    log,
    log1p,
    minimum,
    switch,
)
from graphc.ops.special.gammas import betaln, gammaln, psi, psi_rise
from graphc.ops.special.rows import special
from graphc.ops.special.tails import in_float64, piecewise, polynomial

# From here on, Stirling's formula takes over.
_SHAPE_IS_LARGE = 100


def _stirling_remainder(a: Variable) -> Variable:
    reciprocal = 1 / a
    return reciprocal * polynomial(reciprocal * reciprocal, [1 / 12, -1 / 360, 1 / 1260])


def _deviance(ratio: Variable) -> Variable:
    return (ratio - 1) - log(ratio)


def _peaked_gamma_density(a: Variable, x: Variable) -> Variable:
    """For a large shape, with the large terms of Stirling's formula cancelled by hand."""
    return exp(0.5 * log(a / math.tau) - log(x) - _stirling_remainder(a) - a * _deviance(x / a))


def _peaked_beta_density(a: Variable, b: Variable, x: Variable) -> Variable:
    """For two large shapes, in the same way."""
    total, y = a + b, 1 - x
    height = 0.5 * log(a / total * b / math.tau) - log(x) - log(y)
    remainders = _stirling_remainder(total) - _stirling_remainder(a) - _stirling_remainder(b)
    return exp(height + remainders - a * _deviance(x * total / a) - b * _deviance(y * total / b))


def _power_parts(x: Variable, power: Variable, logarithm: Variable) -> tuple[Variable, Variable]:
    """x ** power, as a factor and an exponent, given log(x). At 0 only the factor has derivatives."""
    at_zero = eq(x, 0)
    return switch(at_zero, x, 1) ** power, power * switch(at_zero, 0, logarithm)


def _density(factor: Variable, exponent: Variable) -> Variable:
    """A factor of 0 must not meet an exponential that has overflowed."""
    return factor * exp(switch(eq(factor, 0), minimum(exponent, 700), exponent))


@in_float64
def gamma_density(a: Variable, x: Variable) -> Variable:
    def plain(a: Variable, x: Variable) -> Variable:
        factor, exponent = _power_parts(x, a - 1, log(x))
        return _density(factor, exponent - x - gammaln(a))

    return piecewise((a > _SHAPE_IS_LARGE) & (x > a / 64), _peaked_gamma_density, plain, a, x)


@in_float64
def beta_density(a: Variable, b: Variable, x: Variable) -> Variable:
    def plain(a: Variable, b: Variable, x: Variable) -> Variable:
        left, right = _power_parts(x, a - 1, log(x)), _power_parts(1 - x, b - 1, log1p(-x))
        return _density(left[0] * right[0], left[1] + right[1] - betaln(a, b))

    is_peaked = (minimum(a, b) > _SHAPE_IS_LARGE) & (x > 0) & (x < 1)
    return piecewise(is_peaked, _peaked_beta_density, plain, a, b, x, harmless=0.5)


def _log_poisson(a: Array, x: Array) -> Array:
    a, x = a.astype(np.float64), x.astype(np.float64)
    excess, square = x - a, a**-2.0
    log_ratio = np.where(abs(excess) < a / 2, np.log1p(excess / a), np.log(x) - np.log(a))
    remainder = np.polyval([-691 / 360360, 1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12], square) / a
    large = a * log_ratio - excess - remainder - 0.5 * (np.log(a) + math.log(math.tau))
    return np.asarray(np.where(a < 12, a * np.log(x) - x - gammaln.evaluate(a + 1), large))


def _log_binomial(a: Array, b: Array, x: Array) -> Array:
    a, b, x = (operand.astype(np.float64) for operand in (a, b, x))
    n = a + b
    # A mean that would underflow is raised, and its power then lowered.
    mean = np.maximum(n * x, 1e-300)
    first = _log_poisson(a, mean) + np.where(n * x < mean, a * (np.log(x) + np.log(n / mean)), 0)
    return np.asarray(first + _log_poisson(b, n * (1 - x)) - _log_poisson(n, n))


def log_poisson_slope(a: Variable, x: Variable) -> Variable:
    return log(x) - psi(a + 1)


def log_binomial_slope(position: int, a: Variable, b: Variable, x: Variable) -> Variable:
    return log1p(-x) + psi_rise(b + 1, a) if position else log(x) + psi_rise(a + 1, b)


log_poisson = special(
    "log_poisson",
    "`log(x ** a * exp(-x) / gamma(a + 1))`, for a positive `x`.",
    lambda d, z, a, x: d * log_poisson_slope(a, x),
    lambda d, z, a, x: d * ((a - x) / x),
    value=_log_poisson,
    operands="a x",
)
log_binomial = special(
    "log_binomial",
    "The logarithm of `x ** a * (1 - x) ** b` times the binomial coefficient, for `x` between 0 and 1.",
    lambda d, z, a, b, x: d * log_binomial_slope(0, a, b, x),
    lambda d, z, a, b, x: d * log_binomial_slope(1, a, b, x),
    lambda d, z, a, b, x: d * (a / x - b / (1 - x)),
    value=_log_binomial,
    operands="a b x",
)
