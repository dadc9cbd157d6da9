"""Slopes of special functions, where the usual formula is a difference of nearly equal terms.

Each is an expression whose own derivatives do not cancel either, and is accurate to float64's precision.
"""

import functools
import math
from collections.abc import Callable, Sequence

from graphc.ir.graph import Variable
from graphc.ops.elementwise import cast
from graphc.ops.scalar import sqrt, switch

Formula = Callable[..., Variable]

# Where each expansion takes over.
ERFCX_IS_FAR, LOG_ERFC_IS_FAR, BESSEL_IS_FAR = 10, 1000, 40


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
