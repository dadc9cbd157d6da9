"""The gamma and beta functions, and the derivatives of their logarithms."""

import math
from functools import cache

import numpy as np

from graphc.ir.dtypes import Array
from graphc.ir.graph import Variable
from graphc.ops.scalar import (
    floating,
    from_scipy,
)
from graphc.ops.scalar_function import ScalarFunction
from graphc.ops.special.rows import special
from graphc.ops.special.tails import in_float64, piecewise

# Its slope uses it before its row defines it.
polygamma_of: ScalarFunction


@cache
def polygamma(order: int) -> ScalarFunction:
    """The derivative of `gammaln` of order `order + 1`."""
    chains = (lambda d, z, x: d * polygamma(order + 1)(x),)
    doc = (
        f"The derivative of `psi` of order {order}."
        if order
        else "The digamma function: the derivative of `gammaln`."
    )
    return ScalarFunction(
        "polygamma", doc, floating, from_scipy("polygamma", order), chains, parameters=(order,)
    )


psi, tri_gamma = polygamma(0), polygamma(1)
polygamma_of = special(
    "polygamma_of",
    "`polygamma`, with an order that is an operand.",
    None,
    lambda d, z, n, x: d * polygamma_of(n + 1, x),
    value=lambda n, x: np.where((n >= 0) & (n % 1 == 0), from_scipy("polygamma")(n, x), np.nan),
    operands="n x",
)
gamma = special("gamma", "The gamma function of `x`.", lambda d, z, x: d * z * psi(x))
gammaln = special("gammaln", "`log(abs(gamma(x)))`, without overflow.", lambda d, z, x: d * psi(x))

# Over a step this much shorter than its start, a rise is Gauss's two-point rule for the integral of a slope.
_SHORT_STEP, _NODES = 1 / 2048, [0.5 + side / math.sqrt(12) for side in (-1, 1)]


def _psi_rise(a: Array, step: Array) -> Array:
    a, step = a.astype(np.float64), step.astype(np.float64)
    integral = 0.5 * step * sum(tri_gamma.evaluate(a + step * node) for node in _NODES)
    return np.where(abs(step) < a * _SHORT_STEP, integral, psi.evaluate(a + step) - psi.evaluate(a))


@in_float64
def _tri_gamma_rise(a: Variable, step: Variable) -> Variable:
    def integral(a: Variable, step: Variable) -> Variable:
        first, second = (polygamma(2)(a + step * node) for node in _NODES)
        return 0.5 * step * (first + second)

    def difference(a: Variable, step: Variable) -> Variable:
        return tri_gamma(a + step) - tri_gamma(a)

    return piecewise(abs(step) < a * _SHORT_STEP, integral, difference, a, step)


psi_rise = special(
    "psi_rise",
    "`psi(a + step) - psi(a)`, accurate for a short step.",
    lambda d, z, a, step: d * _tri_gamma_rise(a, step),
    lambda d, z, a, step: d * tri_gamma(a + step),
    value=_psi_rise,
    operands="a step",
)
betaln = special(
    "betaln",
    "The logarithm of the beta function of `a` and `b`.",
    lambda d, z, a, b: -d * psi_rise(a, b),
    lambda d, z, a, b: -d * psi_rise(b, a),
    operands="a b",
)
