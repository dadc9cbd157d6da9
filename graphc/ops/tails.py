"""Slopes of special functions, where the usual formula is a difference of nearly equal terms.

Each is an expression whose own derivatives do not cancel either, and is accurate to float64's precision.
"""

import functools
import math
from collections.abc import Callable, Sequence

from graphc.ir.graph import Variable
from graphc.ops.elementwise import cast
from graphc.ops.scalar import exp, log, psi, sqrt, switch, tri_gamma

Formula = Callable[..., Variable]

# Where each expansion takes over.
ERFCX_IS_FAR, LOG_ERFC_IS_FAR, BESSEL_IS_FAR, SHAPE_IS_LARGE = 10, 1000, 40, 100


def in_float64(formula: Formula) -> Formula:
    """For a formula that loses a few digits, which float32 cannot spare."""

    @functools.wraps(formula)
    def widened(*operands: Variable) -> Variable:
        return cast(formula(*(cast(x, "float64") for x in operands)), operands[0].dtype)

    return widened


def piecewise(
    where: Variable, there: Formula, elsewhere: Formula, *operands: Variable, harmless: float = 1
) -> Variable:
    """One of two formulas. The other gets harmless operands, so that no derivative of it is NaN."""
    return switch(
        where,
        there(*(switch(where, x, harmless) for x in operands)),
        elsewhere(*(switch(where, harmless, x) for x in operands)),
    )


def polynomial(x: Variable, coefficients: Sequence[Variable | float]) -> Variable:
    """Horner's rule. The constant term comes first."""
    total = x * coefficients[-1]
    for coefficient in reversed(coefficients[1:-1]):
        total = x * (total + coefficient)
    return total + coefficients[0]


def erfcx_slope(x: Variable) -> Variable:
    """The asymptotic series of erfcx, differentiated term by term."""
    terms = [-math.prod(range(1, 2 * k + 2, 2)) * (-0.5) ** k / math.sqrt(math.pi) for k in range(15)]
    reciprocal = 1 / x
    square = reciprocal * reciprocal
    return square * polynomial(square, terms)


def log_erfc_slope(x: Variable) -> Variable:
    """The start of Laplace's continued fraction."""
    return -2 * x - 1 / (x + 1 / x)


def ive_slope(order: Variable | float, x: Variable) -> Variable:
    """Hankel's expansion, differentiated term by term, for an x well beyond the square of the order."""
    reciprocal, square, count = 1 / x, 4 * order * order, 15
    total: Variable | float = count + 0.5
    for k in range(count, 0, -1):
        total = (k - 0.5) + ((2 * k - 1) ** 2 - square) / (8 * k) * reciprocal * total
    return reciprocal * total * (-1 / math.sqrt(math.tau)) / sqrt(x)


@in_float64
def rise_of_psi(a: Variable, step: Variable) -> Variable:
    """psi(a + step) - psi(a). Over a short step, it is Gauss's two-point rule for the integral of psi'."""

    def integral(a: Variable, step: Variable) -> Variable:
        first, second = (tri_gamma(a + step * (0.5 + side / math.sqrt(12))) for side in (-1, 1))
        return 0.5 * step * (first + second)

    return piecewise(abs(step) < a / 2048, integral, lambda a, step: psi(a + step) - psi(a), a, step)


def _stirling_remainder(a: Variable) -> Variable:
    reciprocal = 1 / a
    return reciprocal * polynomial(reciprocal * reciprocal, [1 / 12, -1 / 360, 1 / 1260])


def _deviance(ratio: Variable) -> Variable:
    return (ratio - 1) - log(ratio)


def gamma_density(a: Variable, x: Variable) -> Variable:
    """For a large shape, with the large terms of Stirling's formula cancelled by hand."""
    return exp(0.5 * log(a / math.tau) - log(x) - _stirling_remainder(a) - a * _deviance(x / a))


def beta_density(a: Variable, b: Variable, x: Variable) -> Variable:
    """For two large shapes, in the same way."""
    total, y = a + b, 1 - x
    height = 0.5 * log(a / total * b / math.tau) - log(x) - log(y)
    remainders = _stirling_remainder(total) - _stirling_remainder(a) - _stirling_remainder(b)
    return exp(height + remainders - a * _deviance(x * total / a) - b * _deviance(y * total / b))
