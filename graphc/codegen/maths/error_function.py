"""The error function, its complements and their inverses, and the normal distribution function."""

import math

from graphc.codegen.llvm.values import Value, multiply_add, select
from graphc.codegen.maths.coefficients import (
    ERF,
    ERFCX,
    ERFINV_CENTRE,
    ERFINV_FAR_TAIL,
    ERFINV_TAIL,
    LOG_ERFC,
    Approximation,
)
from graphc.codegen.maths.exponential import exp_of_negative, scaled_exp
from graphc.codegen.maths.floats import approximate, at_most, copysign, exact_product, sqrt
from graphc.codegen.maths.flow import in_float64, integrate, patched, shared
from graphc.codegen.maths.logarithm import log, log1p

# Where erf rounds to 1. The float32 polynomial is not constrained much further out.
_ERF_IS_ONE = {"float32": 4.0, "float64": 6.0}
# Where ERFCX has become negligible, though its powers are yet to overflow.
_ERFCX_IS_RECIPROCAL = {"float32": 2.0**26, "float64": 2.0**55}
# Where each range starts, in sqrt(-log(1 - x^2)). Only erfcinv reaches the far one.
_TAIL, _FAR_TAIL, _BEYOND_SUBNORMALS = 2, 6.25, 27.5


def erf(x: Value) -> Value:
    a = at_most(abs(x), _ERF_IS_ONE[x.dtype])
    near = multiply_add(approximate(ERF, a * a), a, a)
    far = 1 - exp_of_negative(approximate(LOG_ERFC, a - 1))
    return copysign(select(a < 1, near, far), x)


def erfc(x: Value) -> Value:
    square, square_low = exact_product(x, x)
    upper = scaled_exp(-square, tail=-square_low, factor=x.like(0.5)) / _half_reciprocal_of_erfcx(abs(x))
    return select(x < 0, 2 - upper, upper)


def erfcx(x: Value) -> Value:
    square, square_low = exact_product(x, x)
    upper = 0.5 / _half_reciprocal_of_erfcx(abs(x))
    return select(x < 0, multiply_add(scaled_exp(square, tail=square_low), 2, -upper), upper)


def ndtr(x: Value) -> Value:
    tail = _normal_tail(x)
    return select(x < 0, tail, 1 - tail)


def log_ndtr(x: Value) -> Value:
    left = multiply_add(
        x * -0.5, x, -log(4 * _half_reciprocal_of_erfcx(at_most(abs(x), 1e30) * math.sqrt(0.5)))
    )
    return select(x < 0, left, log1p(-_normal_tail(x)))


def _normal_tail(x: Value) -> Value:
    """The chance of exceeding |x|. The exponent is formed from x itself, since x / sqrt(2) is rounded."""
    square, square_low = exact_product(x * -0.5, x)
    gaussian = scaled_exp(square, tail=square_low, factor=x.like(0.25))
    return gaussian / _half_reciprocal_of_erfcx(abs(x) * math.sqrt(0.5))


@in_float64
def owens_t(h: Value, a: Value) -> Value:
    """By its defining integral. A slope above 1 is reflected, since T(h, a) + T(a h, 1 / a) is known."""
    near, is_steep = at_most(abs(h), 40), abs(a) > 1
    far = select(h.eq(0), 0, at_most(near * abs(a), 40))
    height, slope = select(is_steep, far, near), select(is_steep, 1 / abs(a), abs(a))
    # Beyond this the integrand is below e^-44.
    end = at_most(slope, 9.4 / height)
    square, square_low = exact_product(height * -0.5, height)
    mean = integrate(lambda t: exp_of_negative(square * (t * t)) / multiply_add(t, t, 1), end)
    shallow = scaled_exp(square, tail=square_low, factor=mean * (1 / math.tau)) * end

    def reflected() -> Value:
        first, second = shared(_normal_tail)(near), shared(_normal_tail)(far)
        return multiply_add(first, 0.5 - second, 0.5 * second) - shallow

    return copysign(patched(shallow, is_steep, reflected), a)


def erfinv(x: Value) -> Value:
    return _erfinv(x, (1 - x) * (1 + x), [(_TAIL, ERFINV_TAIL)])


def erfcinv(x: Value) -> Value:
    return _erfinv(1 - x, x * (2 - x), [(_TAIL, ERFINV_TAIL), (_FAR_TAIL, ERFINV_FAR_TAIL)])


def _half_reciprocal_of_erfcx(a: Value) -> Value:
    """Halved, so that it is finite for every finite a."""
    correction = approximate(ERFCX, at_most(a, _ERFCX_IS_RECIPROCAL[a.dtype]))
    return multiply_add(multiply_add(correction, 0.5, math.gamma(1.5)), a, 0.5)


def _erfinv(x: Value, one_minus_square: Value, tails: list[tuple[float, Approximation]]) -> Value:
    """The caller forms 1 - x^2, which holds the digits that an x near 1 has lost."""
    w = -log(one_minus_square)
    root = sqrt(w)
    result = multiply_add(approximate(ERFINV_CENTRE, w), x, x)
    for start, tail in tails:
        correction = approximate(tail, at_most(root, _BEYOND_SUBNORMALS) - start)
        result = select(root > start, root + correction, result)
    return copysign(result, x)
