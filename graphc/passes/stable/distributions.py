"""Logarithms of the probabilities of intervals, which underflow or cancel as written."""

import math

from graphc.ir.graph import Variable
from graphc.ops.elementwise import cast
from graphc.ops.scalar import eq, erf, log, minimum, softplus, switch
from graphc.ops.special import log1mexp, log_ndtr


def _opaque(probability: Variable) -> Variable:
    """The same value, in which no stable form is found again."""
    return minimum(probability, 2)


def _log_complement(low: Variable, high: Variable) -> Variable:
    """log(1 - exp(low - high)), even if the two are the same infinity."""
    return log1mexp(switch(eq(low, high), 0, low - high))


def logistic_interval(a: Variable, b: Variable) -> Variable:
    """log(sigmoid(b) - sigmoid(a))."""
    return _log_complement(a, b) - softplus(a) - softplus(-b)


def normal_interval(a: Variable, b: Variable, scale: float = 1) -> Variable:
    """log(ndtr(scale * b) - ndtr(scale * a)), from the tail that the interval is nearer to."""
    dtype, (a, b) = a.dtype, (cast(x, "float64") * scale for x in (a, b))
    low, high = log_ndtr(switch(a > -b, -b, a)), log_ndtr(switch(a > -b, -a, b))
    central = log(_opaque(0.5 * (erf(b * math.sqrt(0.5)) - erf(a * math.sqrt(0.5)))))
    return cast(switch((abs(a) < 1) & (abs(b) < 1), central, high + _log_complement(low, high)), dtype)
