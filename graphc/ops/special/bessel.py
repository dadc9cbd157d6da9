"""Bessel functions."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from graphc.ir.dtypes import Array
from graphc.ir.graph import Variable
from graphc.ops.scalar import (
    eq,
    exp,
    from_scipy,
    isinf,
    sgn,
    switch,
)
from graphc.ops.scalar_function import UNDEFINED, ScalarFunction
from graphc.ops.special import tails
from graphc.ops.special.rows import Family, special
from graphc.ops.special.second_kind import kv_derivative, kve_derivative
from graphc.ops.special.tails import in_float64, piecewise, polynomial

# Slopes use these before their own rows define them.
i1: ScalarFunction
i1e: ScalarFunction
j1: ScalarFunction
iv: ScalarFunction
ive: ScalarFunction
jv: ScalarFunction


def _over_x(order_one: Variable, x: Variable, sign: int, scale: Variable | float = 1) -> Variable:
    """I1(x) / x, or for a negative sign J1(x) / x. The derivatives of the quotient cancel near 0."""
    is_near = abs(x) < 1
    near = switch(is_near, x, 0)
    terms = [0.5 / (math.factorial(k) * math.factorial(k + 1)) for k in range(10)]
    # If I1 has overflowed, so has what this is taken from.
    far = switch(isinf(order_one), 0, order_one) / switch(is_near, 1, x)
    return switch(is_near, polynomial(near * near * (sign / 4), terms) * scale, far)


@in_float64
def _i0e_slope(x: Variable) -> Variable:
    def far(x: Variable) -> Variable:
        return sgn(x) * tails.ive_slope(0, abs(x))

    return piecewise(abs(x) > tails.BESSEL_IS_FAR, far, lambda x: i1e(x) - sgn(x) * i0e(x), x)


@in_float64
def _i1e_slope(x: Variable) -> Variable:
    def near(x: Variable) -> Variable:
        z = i1e(x)
        return i0e(x) - _over_x(z, x, 1, exp(-abs(x))) - sgn(x) * z

    return piecewise(abs(x) > tails.BESSEL_IS_FAR, lambda x: tails.ive_slope(1, abs(x)), near, x)


@in_float64
def _ive_slope(v: Variable, x: Variable) -> Variable:
    def far(v: Variable, x: Variable) -> Variable:
        """Left of 0 only whole orders are real, and the function is as odd or even as its order."""
        side = switch(x > 0, 1, switch(eq(v % 2, 1), 1, switch(eq(v % 2, 0), -1, math.nan)))
        return side * tails.ive_slope(v, abs(x))

    def near(v: Variable, x: Variable) -> Variable:
        return 0.5 * (ive(v - 1, x) + ive(v + 1, x)) - sgn(x) * ive(v, x)

    return piecewise(abs(x) > tails.BESSEL_IS_FAR + v * v, far, near, v, x)


def _at_infinity(name: str, odd: bool) -> Callable[[Array], Any]:
    """SciPy gives NaN for I(inf)."""
    return lambda x: np.where(np.isinf(x), x if odd else abs(x), from_scipy(name)(x))


i0 = special(
    "i0",
    "The modified Bessel function of the first kind, of order 0.",
    lambda d, z, x: d * i1(x),
    value=_at_infinity("i0", odd=False),
)
i1 = special(
    "i1",
    "The modified Bessel function of the first kind, of order 1.",
    lambda d, z, x: d * (i0(x) - _over_x(z, x, 1)),
    value=_at_infinity("i1", odd=True),
)
i0e = special("i0e", "`i0(x) * exp(-abs(x))`, without overflow.", lambda d, z, x: d * _i0e_slope(x))
i1e = special(
    "i1e",
    "`i1(x) * exp(-abs(x))`, without overflow.",
    lambda d, z, x: d * _i1e_slope(x),
)
j0 = special("j0", "The Bessel function of the first kind, of order 0.", lambda d, z, x: -d * j1(x))
j1 = special(
    "j1",
    "The Bessel function of the first kind, of order 1.",
    lambda d, z, x: d * (j0(x) - _over_x(z, x, -1)),
)
iv = special(
    "iv",
    "The modified Bessel function of the first kind, of order `v`. Its derivative in its order is undefined.",
    UNDEFINED,
    lambda d, z, v, x: d * (0.5 * (iv(v - 1, x) + iv(v + 1, x))),
    operands="v x",
)
ive = special(
    "ive",
    "`iv(v, x) * exp(-abs(x))`, without overflow. Its derivative in its order is undefined.",
    UNDEFINED,
    lambda d, z, v, x: d * _ive_slope(v, x),
    operands="v x",
)
jv = special(
    "jv",
    "The Bessel function of the first kind, of order `v`. Its derivative in its order is undefined.",
    UNDEFINED,
    lambda d, z, v, x: d * (0.5 * (jv(v - 1, x) - jv(v + 1, x))),
    operands="v x",
)


def _second_kind(name: str, doc: str, family: Family) -> ScalarFunction:
    def value(v: Array, x: Array) -> Array:
        """SciPy gives up on extreme arguments."""
        usual: Array = from_scipy(name)(v, x)
        is_sound = np.isfinite(usual) & (usual > 0)
        return usual if is_sound.all() else np.where(is_sound, usual, family[0, 0].evaluate(v, x))

    chains = [lambda d, z, v, x: d * family[1, 0](v, x), lambda d, z, v, x: d * family[0, 1](v, x)]
    return special(name, doc, *chains, value=value, operands="v x")


kv = _second_kind("kv", "The modified Bessel function of the second kind, of order `v`.", kv_derivative)
kve = _second_kind("kve", "`kv(v, x) * exp(x)`, without underflow.", kve_derivative)
