"""Elementwise functions that are composed from the scalar table, and other spellings of its rows."""

import math

from graphc.ir.dtypes import FLOATS, SIGNED
from graphc.ir.graph import Constant, TensorLike, Variable
from graphc.ir.origin import misuse
from graphc.ops import scalar, special
from graphc.ops.control import Require
from graphc.ops.operands import as_operand, promoted
from graphc.tensor.arguments import one_of
from graphc.tensor.conversion import as_tensor_variable, cast, widened

__all__ = [
    "abs", "allclose", "bitwise_and", "bitwise_not", "bitwise_or", "bitwise_xor", "clip", "deg2rad",
    "digamma", "divide", "divmod", "equal", "floor_div", "floor_divide", "greater", "greater_equal", "inv",
    "iround", "isclose", "isfinite", "less", "less_equal", "logical_and", "logical_not", "logical_or",
    "logical_xor", "multiply", "negative", "not_equal", "pow", "power", "rad2deg", "reciprocal", "round",
    "sign", "sqr", "square", "subtract", "true_divide", "where",
]  # fmt: skip

_ROUNDINGS = {
    "half_to_even": scalar.round_half_to_even,
    "half_away_from_zero": scalar.round_half_away_from_zero,
}


def as_float(x: TensorLike) -> Variable:
    """`x` in the dtype that `exp(x)` has."""
    x = as_tensor_variable(x)
    return widened(x, scalar.floating(x.dtype))


def sqr(x: TensorLike) -> Variable:
    """`x * x`."""
    x = as_tensor_variable(x)
    return scalar.mul(x, x)


def inv(x: TensorLike) -> Variable:
    """`1 / x`."""
    return scalar.true_div(1, x)


def pow(x: TensorLike, y: TensorLike, /) -> Variable:
    """`x ** y`. As in NumPy, an integer to a negative integer power is a ValueError."""
    result = scalar.pow_(x, y)
    if result.dtype not in SIGNED or (exponent := as_tensor_variable(y)).dtype not in SIGNED:
        return result
    message = (
        f"An integer cannot be raised to a negative power, and the exponent, {exponent.label}, has a "
        "negative value. Make the base a float, as in `10.0 ** -k` or `x.astype('float64') ** -k`."
    )
    if not isinstance(exponent, Constant):
        return Require(ValueError, message).apply(result, exponent >= 0)
    if (exponent.data < 0).any():
        raise misuse(ValueError, message)
    return result


def divmod(x: TensorLike, y: TensorLike) -> tuple[Variable, Variable]:
    """`x // y` and `x % y`."""
    return scalar.int_div(x, y), scalar.mod(x, y)


def clip(x: TensorLike, min: TensorLike | None, max: TensorLike | None) -> Variable:
    """`x` limited to a range. A bound of None is no limit. At a bound, the gradient goes to `x`."""
    if min is not None and max is not None:
        return scalar.clip(*map(as_operand, (x, min, max)))
    raised = as_tensor_variable(x) if min is None else scalar.maximum(x, min)
    return raised if max is None else scalar.minimum(raised, max)


def round(a: TensorLike, mode: str | None = None) -> Variable:
    """The nearest whole number, in the dtype of `a`. `mode` is "half_to_even" or "half_away_from_zero"."""
    rounding = "half_to_even" if mode is None else mode
    one_of(rounding, tuple(_ROUNDINGS), "The mode of rounding")
    return _ROUNDINGS[rounding](a)


def iround(a: TensorLike, mode: str | None = None) -> Variable:
    """`round(a, mode)` as int64."""
    return cast(round(a, mode), "int64")


def deg2rad(x: TensorLike) -> Variable:
    """Degrees as radians."""
    return as_float(x) * (math.pi / 180)


def rad2deg(x: TensorLike) -> Variable:
    """Radians as degrees."""
    return as_float(x) * (180 / math.pi)


def isfinite(x: TensorLike) -> Variable:
    """True where `x` is neither infinite nor NaN."""
    return scalar.abs_(x) < math.inf


def isclose(
    a: TensorLike, b: TensorLike, rtol: TensorLike = 1e-5, atol: TensorLike = 1e-8, equal_nan: bool = False
) -> Variable:
    """True where `abs(a - b) <= atol + rtol * abs(b)`. An infinity is close only to itself."""
    a, b = (x if x.dtype in FLOATS else cast(x, "float64") for x in promoted([a, b]))
    close = (scalar.le(scalar.abs_(a - b), atol + rtol * scalar.abs_(b)) & isfinite(b)) | scalar.eq(a, b)
    return close | (scalar.isnan(a) & scalar.isnan(b)) if equal_nan else close


def allclose(
    a: TensorLike, b: TensorLike, rtol: TensorLike = 1e-5, atol: TensorLike = 1e-8, equal_nan: bool = False
) -> Variable:
    """Whether `isclose` holds everywhere."""
    return isclose(a, b, rtol, atol, equal_nan).all()


def logical_and(x: TensorLike, y: TensorLike) -> Variable:
    """True where both are nonzero."""
    return cast(x, "bool") & cast(y, "bool")


def logical_or(x: TensorLike, y: TensorLike) -> Variable:
    """True where either is nonzero."""
    return cast(x, "bool") | cast(y, "bool")


def logical_xor(x: TensorLike, y: TensorLike) -> Variable:
    """True where exactly one is nonzero."""
    return cast(x, "bool") ^ cast(y, "bool")


def logical_not(x: TensorLike) -> Variable:
    """True where `x` is zero."""
    return ~cast(x, "bool")


# Other spellings, most of them NumPy's.
subtract, multiply, negative = scalar.sub, scalar.mul, scalar.neg
power = pow
divide = true_divide = scalar.true_div
floor_div = floor_divide = scalar.int_div
abs, sign, square, reciprocal, where, digamma = scalar.abs_, scalar.sgn, sqr, inv, scalar.switch, special.psi
less, less_equal, greater, greater_equal = scalar.lt, scalar.le, scalar.gt, scalar.ge
equal, not_equal = scalar.eq, scalar.neq
bitwise_and, bitwise_or, bitwise_xor, bitwise_not = scalar.and_, scalar.or_, scalar.xor, scalar.invert
