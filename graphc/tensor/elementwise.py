"""Elementwise functions: the table of scalar functions, and what is composed from it."""

import math
from functools import reduce
from inspect import Parameter, Signature
from typing import Protocol

from graphc.ir.dtypes import FLOATS
from graphc.ir.graph import TensorLike, Variable
from graphc.ops import scalar
from graphc.ops.elementwise import ScalarFunction
from graphc.settings import choose
from graphc.tensor.conversion import as_operand, as_tensor_variable, cast, promoted
from graphc.tensor.errors import misuse

__all__ = [  # noqa: RUF022
    "abs", "abs_", "add", "allclose", "and_", "arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctan2",
    "arctanh", "bitwise_and", "bitwise_not", "bitwise_or", "bitwise_xor", "ceil", "clip", "cos", "cosh",
    "deg2rad", "digamma", "divide", "divmod", "eq", "equal", "erf", "erfc", "erfcinv", "erfcx", "erfinv",
    "exp", "exp2", "expm1", "floor", "floor_div", "floor_divide", "gamma", "gammaln", "ge", "greater",
    "greater_equal", "gt", "int_div", "inv", "invert", "iround", "isclose", "isfinite", "isinf", "isnan",
    "le", "left_shift", "less", "less_equal", "log", "log10", "log1p", "log2", "logaddexp", "logical_and",
    "logical_not", "logical_or", "logical_xor", "lt", "maximum", "minimum", "mod", "mul", "multiply", "neg",
    "negative", "neq", "not_equal", "or_", "pow", "power", "psi", "rad2deg", "reciprocal", "right_shift",
    "round", "round_half_away_from_zero", "round_half_to_even", "sgn", "sign", "sin", "sinh", "sqr", "sqrt",
    "square", "sub", "subtract", "switch", "tan", "tanh", "tri_gamma", "true_div", "true_divide", "trunc",
    "where", "xor",
]  # fmt: skip


class Lifted(Protocol):
    """A function of each element. Its operands are tensors or numbers, and broadcast together."""

    def __call__(self, *inputs: TensorLike) -> Variable: ...


def documented(function: Lifted, name: str, doc: str, operands: str) -> Lifted:
    """Gives `help` and the API reference a function's name, its docstring, and any names of its operands."""
    parameters = [Parameter(operand, Parameter.POSITIONAL_ONLY) for operand in operands.split()]
    about = {"__name__": name, "__qualname__": name, "__doc__": doc}
    for key, value in (about | {"__signature__": Signature(parameters) if parameters else None}).items():
        setattr(function, key, value)
    return function


def lifted(op: ScalarFunction, doc: str, operands: str = "", variadic: bool = False) -> Lifted:
    """A scalar function that also takes lists of variables, and if `variadic` any number of operands."""

    def function(*inputs: TensorLike) -> Variable:
        if variadic and len(inputs) != 2:
            if not inputs:
                raise misuse(TypeError, f"{op.name} needs at least one operand.")
            return reduce(op, promoted(inputs))
        return op(*[as_tensor_variable(x) if isinstance(x, list | tuple) else x for x in inputs])

    usual = "" if variadic else "x" if len(op.chains) == 1 else "x y"
    return documented(function, op.name, doc, operands or usual)


add = lifted(scalar.add, "`x + y + ...`.", variadic=True)
mul = lifted(scalar.mul, "`x * y * ...`.", variadic=True)
and_ = lifted(scalar.and_, "`x & y & ...`, of booleans or integers.", variadic=True)
or_ = lifted(scalar.or_, "`x | y | ...`, of booleans or integers.", variadic=True)
xor = lifted(scalar.xor, "`x ^ y ^ ...`, of booleans or integers.", variadic=True)

sub = lifted(scalar.sub, "`x - y`.")
true_div = lifted(scalar.true_div, "`x / y`, which is a float even for integers.")
int_div = lifted(scalar.int_div, "`x // y`, which rounds down.")
mod = lifted(scalar.mod, "`x % y`, which has the sign of `y`.")
pow = lifted(scalar.pow_, "`x ** y`.")
neg = lifted(scalar.neg, "`-x`.")
abs_ = lifted(scalar.abs_, "The magnitude of `x`.")
sgn = lifted(scalar.sgn, "-1, 0 or 1, by the sign of `x`.")
sqrt = lifted(scalar.sqrt, "The square root of `x`.")
maximum = lifted(scalar.maximum, "The greater of `x` and `y`, or NaN if either is.")
minimum = lifted(scalar.minimum, "The lesser of `x` and `y`, or NaN if either is.")
switch = lifted(scalar.switch, "`x` where the condition is nonzero, and elsewhere `y`.", "condition x y")

floor = lifted(scalar.floor, "`x` rounded down.")
ceil = lifted(scalar.ceil, "`x` rounded up.")
trunc = lifted(scalar.trunc, "`x` rounded towards 0.")
round_half_to_even = lifted(scalar.round_half_to_even, "The nearest whole number, or at a tie the even one.")
round_half_away_from_zero = lifted(
    scalar.round_half_away_from_zero, "The nearest whole number, or at a tie the farther from 0."
)

lt = lifted(scalar.lt, "`x < y`.")
le = lifted(scalar.le, "`x <= y`.")
gt = lifted(scalar.gt, "`x > y`.")
ge = lifted(scalar.ge, "`x >= y`.")
eq = lifted(scalar.eq, "True where `x` equals `y`. The operator `==` compares variables by identity.")
neq = lifted(scalar.neq, "True where `x` differs from `y`. The operator `!=` compares variables by identity.")
isnan = lifted(scalar.isnan, "True where `x` is NaN.")
isinf = lifted(scalar.isinf, "True where `x` is infinite.")
invert = lifted(scalar.invert, "`~x`, of booleans or integers.")
left_shift = lifted(scalar.left_shift, "`x << y`.")
right_shift = lifted(scalar.right_shift, "`x >> y`.")

exp = lifted(scalar.exp, "e to the power `x`.")
exp2 = lifted(scalar.exp2, "2 to the power `x`.")
expm1 = lifted(scalar.expm1, "`exp(x) - 1`, accurate near 0.")
log = lifted(scalar.log, "The natural logarithm of `x`.")
log2 = lifted(scalar.log2, "The logarithm of `x` to base 2.")
log10 = lifted(scalar.log10, "The logarithm of `x` to base 10.")
log1p = lifted(scalar.log1p, "`log(1 + x)`, accurate near 0.")
logaddexp = lifted(scalar.logaddexp, "`log(exp(x) + exp(y))`, without overflow.")

sin = lifted(scalar.sin, "The sine of `x`, an angle in radians.")
cos = lifted(scalar.cos, "The cosine of `x`, an angle in radians.")
tan = lifted(scalar.tan, "The tangent of `x`, an angle in radians.")
arcsin = lifted(scalar.arcsin, "The inverse sine of `x`, in radians.")
arccos = lifted(scalar.arccos, "The inverse cosine of `x`, in radians.")
arctan = lifted(scalar.arctan, "The inverse tangent of `x`, in radians.")
arctan2 = lifted(scalar.arctan2, "The angle of the point (x, y), from -pi to pi.", "y x")
sinh = lifted(scalar.sinh, "The hyperbolic sine of `x`.")
cosh = lifted(scalar.cosh, "The hyperbolic cosine of `x`.")
tanh = lifted(scalar.tanh, "The hyperbolic tangent of `x`.")
arcsinh = lifted(scalar.arcsinh, "The inverse of `sinh`.")
arccosh = lifted(scalar.arccosh, "The inverse of `cosh`.")
arctanh = lifted(scalar.arctanh, "The inverse of `tanh`.")

erf = lifted(scalar.erf, "The error function of `x`.")
erfc = lifted(scalar.erfc, "`1 - erf(x)`, accurate for large `x`.")
erfcx = lifted(scalar.erfcx, "`exp(x * x) * erfc(x)`, without overflow for large `x`.")
erfinv = lifted(scalar.erfinv, "The inverse of `erf`.")
erfcinv = lifted(scalar.erfcinv, "The inverse of `erfc`.")
gamma = lifted(scalar.gamma, "The gamma function of `x`.")
gammaln = lifted(scalar.gammaln, "`log(abs(gamma(x)))`, without overflow.")
psi = lifted(scalar.polygamma(0), "The digamma function: the derivative of `gammaln`.")
tri_gamma = lifted(scalar.polygamma(1), "The derivative of `psi`.")

_ROUNDINGS = {"half_to_even": round_half_to_even, "half_away_from_zero": round_half_away_from_zero}


def as_float(x: TensorLike) -> Variable:
    """`x` in the dtype that `exp(x)` has."""
    x = as_tensor_variable(x)
    return cast(x, scalar.floating(x.dtype))


def sqr(x: TensorLike) -> Variable:
    """`x * x`."""
    x = as_tensor_variable(x)
    return scalar.mul(x, x)


def inv(x: TensorLike) -> Variable:
    """`1 / x`."""
    return true_div(1, x)


def divmod(x: TensorLike, y: TensorLike) -> tuple[Variable, Variable]:
    """`x // y` and `x % y`."""
    return int_div(x, y), mod(x, y)


def clip(x: TensorLike, min: TensorLike | None, max: TensorLike | None) -> Variable:
    """`x` limited to a range. A bound of None is no limit. At a bound, the gradient goes to `x`."""
    if min is not None and max is not None:
        return scalar.clip(*map(as_operand, (x, min, max)))
    raised = as_tensor_variable(x) if min is None else maximum(x, min)
    return raised if max is None else minimum(raised, max)


def round(a: TensorLike, mode: str | None = None) -> Variable:
    """The nearest whole number, in the dtype of `a`. `mode` is "half_to_even" or "half_away_from_zero"."""
    try:
        rounding = choose("The mode of rounding", "half_to_even" if mode is None else mode, tuple(_ROUNDINGS))
    except ValueError as error:
        raise misuse(ValueError, str(error)) from None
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
    return abs_(x) < math.inf


def isclose(
    a: TensorLike, b: TensorLike, rtol: TensorLike = 1e-5, atol: TensorLike = 1e-8, equal_nan: bool = False
) -> Variable:
    """True where `abs(a - b) <= atol + rtol * abs(b)`. An infinity is close only to itself."""
    a, b = (x if x.dtype in FLOATS else cast(x, "float64") for x in promoted([a, b]))
    close = (le(abs_(a - b), atol + rtol * abs_(b)) & isfinite(b)) | eq(a, b)
    return close | (isnan(a) & isnan(b)) if equal_nan else close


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
subtract, multiply, power, negative = sub, mul, pow, neg
divide = true_divide = true_div
floor_div = floor_divide = int_div
abs, sign, square, reciprocal, where, digamma = abs_, sgn, sqr, inv, switch, psi
less, less_equal, greater, greater_equal, equal, not_equal = lt, le, gt, ge, eq, neq
bitwise_and, bitwise_or, bitwise_xor, bitwise_not = and_, or_, xor, invert
