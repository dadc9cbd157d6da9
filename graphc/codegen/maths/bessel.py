"""Bessel functions of orders 0 and 1: a series in x^2 near 0, and beyond it corrections to their limits."""

import math

from graphc.codegen.llvm.values import Value, multiply_add, select
from graphc.codegen.maths import coefficients as fits
from graphc.codegen.maths.exponential import exp_of_negative, scaled_exp
from graphc.codegen.maths.floats import approximate, at_least, at_most, flip_sign, sign_bit, sqrt
from graphc.codegen.maths.trigonometric import sin_and_cos

# Where the series give way.
_I_IS_FAR, _J_IS_FAR = 8, 2.5
_FITS_OF_I = [(fits.I0_NEAR, fits.I0_FAR), (fits.I1_NEAR, fits.I1_FAR)]
_FITS_OF_J = [(fits.J0_NEAR, fits.J0_P, fits.J0_Q), (fits.J1_NEAR, fits.J1_P, fits.J1_Q)]


def modified(x: Value, *, order: int, scaled: bool) -> Value:
    """I(x), or with `scaled`, I(x) e^-|x|."""
    a, (near_fit, far_fit) = abs(x), _FITS_OF_I[order]
    near = _near_zero(near_fit, at_most(a, _I_IS_FAR), order)
    far = approximate(far_fit, 1 / at_least(a, _I_IS_FAR))
    if scaled:
        result = select(a < _I_IS_FAR, near * exp_of_negative(-a), far / sqrt(a))
    else:
        # The exponential has overflowed long before the limit.
        result = select(a < _I_IS_FAR, near, scaled_exp(a, factor=far / sqrt(at_most(a, 1e4))))
    return flip_sign(result, sign_bit(x)) if order else result


def first_kind(x: Value, *, order: int) -> Value:
    """J(x). Far out it is (P cos t - Q sin t) sqrt(2 / (pi x)), with t = x - (2 order + 1) pi / 4."""
    a, (near_fit, p_fit, q_fit) = abs(x), _FITS_OF_J[order]
    reciprocal = 1 / at_least(a, _J_IS_FAR)
    p, q = (
        approximate(p_fit, reciprocal * reciprocal),
        approximate(q_fit, reciprocal * reciprocal) * reciprocal,
    )
    sine, cosine = sin_and_cos(a)
    along, across = (sine, -cosine) if order else (cosine, sine)
    far = multiply_add(p + q, along, (p - q) * across) * (1 / math.sqrt(math.pi)) / sqrt(a)
    result = select(a < _J_IS_FAR, _near_zero(near_fit, at_most(a, _J_IS_FAR), order), far)
    return flip_sign(result, sign_bit(x)) if order else result


def _near_zero(fit: fits.Approximation, a: Value, order: int) -> Value:
    series = multiply_add(approximate(fit, a * a), a * a, 1)
    return series * a * 0.5 if order else series
