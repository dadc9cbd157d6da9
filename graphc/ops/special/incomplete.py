"""The regularised incomplete gamma and beta functions, their logarithms and their inverses.

Each is a mass, from `densities.py`, times a ratio, from `ratios.py`. That gives the slopes in its shapes.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from graphc.ir.dtypes import Array
from graphc.ir.graph import Variable
from graphc.ops.elementwise import cast
from graphc.ops.scalar import eq, exp, flat_at_infinity, from_scipy, isinf, maximum, sqrt, switch
from graphc.ops.scalar_function import ScalarFunction
from graphc.ops.special import densities
from graphc.ops.special.gammas import psi, psi_rise
from graphc.ops.special.ratios import SKEWED_BETA, beta_ratio, beta_series, gamma_ratio
from graphc.ops.special.rows import Family, special


class _Distribution(NamedTuple):
    """The operands of each part are the shapes, and then x."""

    name: str
    operands: str
    end: float
    log_mass: ScalarFunction
    ratio: Family
    density: Callable[..., Variable]
    # The slope of the distribution function in the shape at a position, over the mass.
    shape_slope: Callable[..., Variable]
    # The density over the mass.
    rate: Callable[..., Variable]
    # The density at an end of the support, to first order in x.
    density_at_end: Callable[..., Variable]

    def slope(self, position: int, *operands: Variable) -> Variable:
        """That of the distribution function, over the mass."""
        return (
            self.rate(*operands) if position == len(operands) - 1 else self.shape_slope(position, *operands)
        )

    def is_end(self, x: Variable) -> Variable:
        return eq(x, 0) | eq(x, self.end)


def _gamma_shape_slope(position: int, a: Variable, x: Variable) -> Variable:
    return gamma_ratio[0, 0](a, x) * densities.log_poisson_slope(a, x) + gamma_ratio[1, 0](a, x)


def log_gamma_quantile_slope(a: Variable, logarithm: Variable) -> Variable:
    """The slope in the shape of the logarithm of a quantile, given that logarithm."""
    # Long before a quantile underflows, the ratio has reached its limit at 0.
    x = exp(maximum(logarithm, -600))
    return -(gamma_ratio[0, 0](a, x) * (logarithm - psi(a + 1)) + gamma_ratio[1, 0](a, x)) / a


def _beta_shape_slope(position: int, a: Variable, b: Variable, x: Variable) -> Variable:
    ratio, ratio_slope = beta_ratio[0, 0, 0](a, b, x), beta_ratio[1 - position, position, 0](a, b, x)
    usual = ratio * densities.log_binomial_slope(position, a, b, x) + ratio_slope
    # Near the end where the other shape is small, the slope is as small as it, and those terms cancel.
    own, other, near, is_near = (b, a, x, ratio > 0) if position else (a, b, 1 - x, ratio < 0)
    series, series_slope = (beta_series[0, order, 0](other, own, near) for order in (0, 1))
    rise = psi_rise(own + 1, other) + other / (a + b) / own
    return switch(is_near & (other < SKEWED_BETA), ratio * (rise + series_slope / (1 + series)), usual)


def _power_of_zero(zero: Variable, power: Variable) -> Variable:
    """`zero ** power` and its slope, in far less code."""
    return switch(power > 1, 0, switch(eq(power, 1), zero, switch(power > 0, sqrt(zero), _pole(power))))


def _pole(power: Variable) -> Variable:
    return switch(eq(power, 0), cast(1, power.dtype), math.inf)


def _gamma_density_at_end(a: Variable, x: Variable) -> Variable:
    """The density at 0 or infinity, divided by the mass of the tail that is whole there."""
    return switch(isinf(x), 0, _power_of_zero(x, a - 1))


def _beta_density_at_end(a: Variable, b: Variable, x: Variable) -> Variable:
    """The density at 0 or 1, divided by the mass of the tail that is whole there."""
    own, other, near = switch(x < 1, a, b), switch(x < 1, b, a), switch(x < 1, x, 1 - x)
    return _power_of_zero(near, own - 1) * other * switch(own > 1, other + 1, 1 + near)


_GAMMA = _Distribution(
    "gammainc",
    "a x",
    math.inf,
    densities.log_poisson,
    gamma_ratio,
    densities.gamma_density,
    _gamma_shape_slope,
    lambda a, x: a / x,
    _gamma_density_at_end,
)
_BETA = _Distribution(
    "betainc",
    "a b x",
    1,
    densities.log_binomial,
    beta_ratio,
    densities.beta_density,
    _beta_shape_slope,
    lambda a, b, x: a / x * (b / (a + b) / (1 - x)),
    _beta_density_at_end,
)


def _widened(*operands: Variable) -> list[Variable]:
    return [cast(x, "float64") for x in operands]


def _tail_chain(
    of: _Distribution, is_upper: bool, position: int, d: Variable, z: Variable, *operands: Variable
) -> Variable:
    d, x = -d if is_upper else d, operands[-1]
    if position == len(operands) - 1:
        return flat_at_infinity(x, d * of.density(*operands))
    wide = _widened(*operands)
    slope = exp(of.log_mass(*wide)) * of.slope(position, *wide)
    return switch(of.is_end(x) | isinf(operands[position]), 0, d * cast(slope, z.dtype))


def _log_tail_chain(
    of: _Distribution, is_upper: bool, position: int, d: Variable, z: Variable, *operands: Variable
) -> Variable:
    (logarithm, *wide), x, sign = _widened(z, *operands), operands[-1], -1 if is_upper else 1
    ratio, slope = of.ratio[(0,) * len(wide)](*wide), of.slope(position, *wide)
    # In the nearer tail the mass cancels, however small it is.
    is_near = ratio < 0 if is_upper else ratio > 0
    share = exp(of.log_mass(*wide) - logarithm)
    inside = switch(is_near, slope / ratio, switch(eq(share, 0), 0, slope * sign * share))
    if position < len(operands) - 1:
        return switch(of.is_end(x) | isinf(operands[position]), 0, d * cast(inside, z.dtype))
    at_end = switch(eq(x, of.end if is_upper else 0), sign * math.inf, sign * of.density_at_end(*wide))
    return flat_at_infinity(x, d * cast(switch(of.is_end(x), at_end, inside), z.dtype))


def _inverse_chain(
    of: _Distribution, is_upper: bool, position: int, d: Variable, z: Variable, *operands: Variable
) -> Variable:
    """By the implicit function theorem."""
    *shapes, _ = operands
    if position == len(shapes):
        return (-d if is_upper else d) / of.density(*shapes, z)
    wide = _widened(*shapes, z)
    return switch(of.is_end(z), 0, -d * cast(of.slope(position, *wide) / of.rate(*wide), z.dtype))


def _log_tail(of: _Distribution, is_upper: bool, *operands: Array) -> Array:
    wide = [np.asarray(x, np.float64) for x in operands]
    own, other = (from_scipy(of.name + suffix)(*wide) for suffix in (("c", "") if is_upper else ("", "c")))
    result: Array = np.where(other < 0.5, np.log1p(0 - other), np.log(own))
    if not (is_far := (own < 1e-290) & (wide[0] > 0)).any():
        return result
    ratio = of.ratio[(0,) * len(wide)].evaluate(*wide) * (-1 if is_upper else 1)
    return np.asarray(np.where(is_far & (ratio > 0), of.log_mass.evaluate(*wide) + np.log(ratio), result))


def _tail(of: _Distribution, doc: str, is_upper: bool) -> ScalarFunction:
    chains = [partial(_tail_chain, of, is_upper, i) for i in range(len(of.operands.split()))]
    return special(of.name + "c" * is_upper, doc, *chains, operands=of.operands)


def _logarithm(of: _Distribution, is_upper: bool) -> ScalarFunction:
    name, operands = of.name + "c" * is_upper, of.operands.split()
    doc = f"`log({name}({', '.join(operands)}))`, accurate far into both tails."
    chains = [partial(_log_tail_chain, of, is_upper, i) for i in range(len(operands))]
    return special(f"log_{name}", doc, *chains, value=partial(_log_tail, of, is_upper), operands=of.operands)


def _inverse(of: _Distribution, is_upper: bool) -> ScalarFunction:
    name, operands = of.name + "c" * is_upper, of.operands.split()
    doc = f"The `x` at which `{name}({', '.join(operands)})` is `y`."
    chains = [partial(_inverse_chain, of, is_upper, i) for i in range(len(operands))]
    return special(f"{name}inv", doc, *chains, operands=of.operands.replace("x", "y"))


gammainc = _tail(_GAMMA, "The regularised lower incomplete gamma function.", is_upper=False)
gammaincc = _tail(_GAMMA, "`1 - gammainc(a, x)`, accurate for large `x`.", is_upper=True)
betainc = _tail(_BETA, "The regularised incomplete beta function.", is_upper=False)
betaincc = _tail(_BETA, "`1 - betainc(a, b, x)`, accurate where that is small.", is_upper=True)
log_gammainc, log_gammaincc = _logarithm(_GAMMA, is_upper=False), _logarithm(_GAMMA, is_upper=True)
log_betainc, log_betaincc = _logarithm(_BETA, is_upper=False), _logarithm(_BETA, is_upper=True)
gammaincinv, gammainccinv = _inverse(_GAMMA, is_upper=False), _inverse(_GAMMA, is_upper=True)
betaincinv = _inverse(_BETA, is_upper=False)
