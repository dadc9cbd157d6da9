"""The layout of floats, and the small steps that every routine is built from."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from graphc.codegen.llvm.values import Operand, Value, intrinsic, multiply_add, select, unify
from graphc.codegen.maths.coefficients import Approximation


@dataclass(frozen=True)
class Format:
    unsigned: str
    width: int
    fraction_bits: int
    bias: int

    @property
    def epsilon(self) -> float:
        return 2.0**-self.fraction_bits

    @property
    def smallest_normal(self) -> float:
        return 2.0 ** (1 - self.bias)


_FORMATS = {"float32": Format("uint32", 32, 23, 127), "float64": Format("uint64", 64, 52, 1023)}


def format_of(x: Value) -> Format:
    return _FORMATS[x.dtype]


def bits_of(x: Value) -> Value:
    return x.bitcast(format_of(x).unsigned)


def sign_bit(x: Value) -> Value:
    return bits_of(x) & (1 << format_of(x).width - 1)


def flip_sign(x: Value, bit: Value) -> Value:
    return (bits_of(x) ^ bit).bitcast(x.dtype)


def copysign(magnitude: Value, sign: Value) -> Value:
    return intrinsic("copysign", magnitude, sign)


def sqrt(x: Value) -> Value:
    return intrinsic("sqrt", x)


def at_most(x: Value, limit: Operand) -> Value:
    """The minimum, in the form that keeps a NaN in `x` and is one x86 instruction."""
    return select(x > limit, limit, x)


def at_least(x: Value, limit: Operand) -> Value:
    return select(x < limit, limit, x)


def is_finite(x: Value) -> Value:
    return abs(x) < math.inf


def round_product(x: Value, factor: float, offset: int = 0) -> tuple[Value, Value]:
    """The integer n nearest to a modest x * factor, and an integer whose low bits are n + offset.

    Adding a large constant rounds without a conversion, which would turn NaN into poison.
    """
    shift = 1.5 / format_of(x).epsilon + offset
    shifted = x + shift if factor == 1 else multiply_add(x, factor, shift)
    return shifted - shift, bits_of(shifted)


def nearest_integer(x: Value) -> Value:
    """Rounds any x. LLVM's own rounding calls libm on processors without SSE4.1."""
    all_integers = 1 / format_of(x).epsilon
    return select(abs(x) < all_integers, copysign(abs(x) + all_integers - all_integers, x), x)


def is_integer(x: Value) -> Value:
    """True of the infinities too."""
    return nearest_integer(x).eq(x)


def is_odd(x: Value) -> Value:
    return is_integer(x) & ~is_integer(x * 0.5)


def polynomial(x: Value, coefficients: Sequence[Operand]) -> Value:
    """Horner's rule. The constant term comes first."""
    _, total = unify(x, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = multiply_add(total, x, coefficient)
    return total


def approximate(approximation: Approximation, x: Value) -> Value:
    numerator, denominator = approximation[x.dtype]
    return polynomial(x, numerator) / polynomial(x, denominator) if denominator else polynomial(x, numerator)


def odd_series(approximation: Approximation, x: Value) -> Value:
    """x + x^3 * approximation(x^2). The first term is exact, and the rest's error is scaled down."""
    square = x * x
    return multiply_add(x, square * approximate(approximation, square), x)


def exact_sum(a: Operand, b: Operand) -> tuple[Value, Value]:
    """The rounded sum, and what the rounding lost."""
    a, b = unify(a, b)
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def exact_product(a: Operand, b: Operand) -> tuple[Value, Value]:
    """The rounded product, and what the rounding lost."""
    a, b = unify(a, b)
    product = a * b
    if a.builder.target.has_fma:
        return product, multiply_add(a, b, -product)
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    return product, a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low


def _halves(x: Value) -> tuple[Value, Value]:
    """Two parts of x, short enough for their products to be exact."""
    dropped = format_of(x).fraction_bits // 2 + 1
    high = ((bits_of(x) + (1 << dropped - 1)) & -(1 << dropped)).bitcast(x.dtype)
    return high, x - high
