"""Logarithms of the probabilities of intervals and tails, which underflow or cancel as written."""

import math

from graphc.ir.graph import Variable
from graphc.ops.elementwise import cast
from graphc.ops.scalar import eq, erf, gammaln, isinf, log, log1p, minimum, softplus, switch
from graphc.ops.special import gammainc, gammaincc, log1mexp, log_ndtr

# Below this mass, this many terms of a continued fraction give a tail to full precision.
_FAR, _TERMS = 1e-100, 8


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


def gamma_tail(a: Variable, x: Variable, is_upper: bool) -> Variable:
    """log(gammaincc(a, x)), or else log(gammainc(a, x))."""
    dtype, a, x = x.dtype, cast(a, "float64"), cast(x, "float64")
    mass, rest = (_opaque(f(a, x)) for f in (gammainc, gammaincc)[:: -1 if is_upper else 1])
    # The tail is x ** a * exp(-x) / gamma(a), over a continued fraction.
    terms = [
        (x - a + (2 * n - 1), n * (a - n)) if is_upper else (a - x + (n - 1), n * x)
        for n in range(_TERMS, 0, -1)
    ]
    fraction = terms[0][0]
    for whole, numerator in terms[1:]:
        fraction = whole + numerator / fraction
    far = a * log(x) - x - gammaln(a) - log(fraction)
    near = switch(mass > 0.5, log1p(-rest), log(mass))
    return cast(switch((mass < _FAR) & ~isinf(a + x), far, near), dtype)
