"""The table of scalar functions: dtype rule, reference value and slopes.

In a slope, `d` is the derivative that arrives, `z` the function's result, and `x`, `y` its operands.
Each name here has its machine code under the same name in `codegen/scalar.py`. `special.py` has more rows.
"""

from __future__ import annotations

import importlib
import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from graphc.ir.constants import scalar_value
from graphc.ir.dtypes import FLOATS, Array, upcast
from graphc.ir.graph import Variable
from graphc.ops.elementwise import Chain, Promotion, ScalarFunction
from graphc.settings import config

FUNCTIONS: dict[str, ScalarFunction] = {}

# Slopes use these before their own rows define them.
eq: ScalarFunction
switch: ScalarFunction
sgn: ScalarFunction
log: ScalarFunction
cos: ScalarFunction
cosh: ScalarFunction


def row(
    name: str, promote: Promotion, value: Callable[..., Any], *chains: Chain, **options: Any
) -> ScalarFunction:
    FUNCTIONS[name] = ScalarFunction(name, promote, value, chains, **options)
    return FUNCTIONS[name]


def _anything(dtype: str) -> str:
    return dtype


def _numbers(dtype: str) -> str | None:
    return None if dtype == "bool" else dtype


def _bools_as_int8(dtype: str) -> str:
    return "int8" if dtype == "bool" else dtype


def _bits(dtype: str) -> str | None:
    return None if dtype in FLOATS else dtype


def _integers(dtype: str) -> str | None:
    return _bits(_bools_as_int8(dtype))


def floating(dtype: str) -> str:
    return upcast(dtype, "float32")


def _quotient(dtype: str) -> str:
    return dtype if dtype in FLOATS else config.floatX


def from_scipy(name: str, *leading: int) -> Callable[..., Any]:
    """SciPy takes longer to import than a function to compile, so it waits until a value is needed."""

    def value(*operands: Array) -> Any:
        function = getattr(importlib.import_module("scipy.special"), name)
        return function(*leading, *(x.astype(np.float64) for x in operands))

    return value


def passes_through(d: Variable, *_: Variable) -> Variable:
    return d


def negates(d: Variable, *_: Variable) -> Variable:
    return -d


# Arithmetic


def _power(x: Array, y: Array) -> Array:
    if x.dtype.kind != "i":
        return np.asarray(np.power(x, y))
    # NumPy refuses negative exponents. The true power, truncated, is 0 unless the base is 1 or -1.
    return np.where(y < 0, np.where(abs(x) == 1, np.power(x, y & 1), 0), np.power(x, np.maximum(y, 0)))


def _power_base_chain(d: Variable, z: Variable, x: Variable, y: Variable) -> Variable:
    """At x = 0, the slope of x ** 0 is 0 * 0 ** 0 and not 0 * 0 ** -1."""
    if (exponent := scalar_value(y)) is not None and not y.ndim:
        return d * (y * x ** (exponent - 1 if exponent else 0))
    return d * (y * x ** switch(eq(y, 0) & eq(x, 0), 0, y - 1))


add = row("add", _anything, np.add, passes_through, passes_through)
sub = row("sub", _numbers, np.subtract, passes_through, negates)
mul = row("mul", _anything, np.multiply, lambda d, z, x, y: d * y, lambda d, z, x, y: d * x)
true_div = row("true_div", _quotient, np.divide, lambda d, z, x, y: d / y, lambda d, z, x, y: -(d / y * z))
int_div = row("int_div", _bools_as_int8, np.floor_divide, None, None)
mod = row("mod", _bools_as_int8, np.mod, passes_through, lambda d, z, x, y: -d * (x // y))
pow_ = row(
    "pow", _bools_as_int8, _power, _power_base_chain, lambda d, z, x, y: d * z * log(switch(eq(x, 0), 1, x))
)
neg = row("neg", _numbers, np.negative, negates)
abs_ = row("abs", _anything, np.abs, lambda d, z, x: d * sgn(x))
sgn = row("sgn", _bools_as_int8, np.sign, None)
sqrt = row("sqrt", floating, np.sqrt, lambda d, z, x: d / (2 * z))

# Rounding


def _keeping_integers(function: Callable[[Array], Any]) -> Callable[[Array], Any]:
    return lambda x: function(x) if x.dtype.kind == "f" else x


def _round_away(x: Array) -> Array:
    return np.where(abs(x - np.trunc(x)) == 0.5, np.trunc(x) + np.sign(x), np.rint(x))


floor = row("floor", _anything, _keeping_integers(np.floor), None)
ceil = row("ceil", _anything, _keeping_integers(np.ceil), None)
trunc = row("trunc", _anything, _keeping_integers(np.trunc), None)
round_half_to_even = row("round_half_to_even", _anything, _keeping_integers(np.rint), None)
round_half_away_from_zero = row("round_half_away_from_zero", _anything, _keeping_integers(_round_away), None)

# Comparisons and bits

lt = row("lt", _anything, np.less, None, None, gives_bool=True)
le = row("le", _anything, np.less_equal, None, None, gives_bool=True)
gt = row("gt", _anything, np.greater, None, None, gives_bool=True)
ge = row("ge", _anything, np.greater_equal, None, None, gives_bool=True)
eq = row("eq", _anything, np.equal, None, None, gives_bool=True)
neq = row("neq", _anything, np.not_equal, None, None, gives_bool=True)
isnan = row("isnan", _anything, np.isnan, None, gives_bool=True)
isinf = row("isinf", _anything, np.isinf, None, gives_bool=True)
and_ = row("and", _bits, np.bitwise_and, None, None)
or_ = row("or", _bits, np.bitwise_or, None, None)
xor = row("xor", _bits, np.bitwise_xor, None, None)
invert = row("invert", _bits, np.invert, None)
left_shift = row("left_shift", _integers, np.left_shift, None, None)
right_shift = row("right_shift", _integers, np.right_shift, None, None)

# Choices. At a tie, `maximum` and `minimum` follow their first operand.

switch = row(
    "switch",
    _anything,
    np.where,
    None,
    lambda d, z, c, x, y: switch(c, d, 0),
    lambda d, z, c, x, y: switch(c, 0, d),
    conditions=1,
)
maximum = row(
    "maximum",
    _anything,
    np.maximum,
    lambda d, z, x, y: switch(x < y, 0, d),
    lambda d, z, x, y: switch(x < y, d, 0),
)
minimum = row(
    "minimum",
    _anything,
    np.minimum,
    lambda d, z, x, y: switch(x > y, 0, d),
    lambda d, z, x, y: switch(x > y, d, 0),
)
clip = row(
    "clip",
    _anything,
    lambda x, low, high: np.where(x < low, low, np.where(x > high, high, x)),
    lambda d, z, x, low, high: switch((x < low) | (x > high), 0, d),
    lambda d, z, x, low, high: switch(x < low, d, 0),
    lambda d, z, x, low, high: switch(~(x < low) & (x > high), d, 0),
)
relu = row("relu", floating, lambda x: np.maximum(x, 0), lambda d, z, x: d * (0.5 + 0.5 * sgn(x)))

# Exponentials and logarithms


def _sigmoid(x: Array) -> Array:
    small = np.exp(-abs(x))
    return np.asarray(np.where(x < 0, small, 1) / (1 + small))


exp = row("exp", floating, np.exp, lambda d, z, x: d * z)
exp2 = row("exp2", floating, np.exp2, lambda d, z, x: d * z * math.log(2))
expm1 = row("expm1", floating, np.expm1, lambda d, z, x: d * exp(x))
log = row("log", floating, np.log, lambda d, z, x: d / x)
log2 = row("log2", floating, np.log2, lambda d, z, x: d / (x * math.log(2)))
log10 = row("log10", floating, np.log10, lambda d, z, x: d / (x * math.log(10)))
log1p = row("log1p", floating, np.log1p, lambda d, z, x: d / (1 + x))
sigmoid = row("sigmoid", floating, _sigmoid, lambda d, z, x: d * (z * (1 - z)))
softplus = row("softplus", floating, lambda x: np.logaddexp(0, x), lambda d, z, x: d * sigmoid(x))
logaddexp = row(
    "logaddexp",
    floating,
    np.logaddexp,
    lambda d, z, x, y: d * sigmoid(x - y),
    lambda d, z, x, y: d * sigmoid(y - x),
)

# Circular and hyperbolic functions

sin = row("sin", floating, np.sin, lambda d, z, x: d * cos(x))
cos = row("cos", floating, np.cos, lambda d, z, x: -d * sin(x))
tan = row("tan", floating, np.tan, lambda d, z, x: d * (1 + z * z))
arcsin = row("arcsin", floating, np.arcsin, lambda d, z, x: d / sqrt((1 - x) * (1 + x)))
arccos = row("arccos", floating, np.arccos, lambda d, z, x: -d / sqrt((1 - x) * (1 + x)))
arctan = row("arctan", floating, np.arctan, lambda d, z, x: d / (1 + x * x))
arctan2 = row(
    "arctan2",
    floating,
    np.arctan2,
    lambda d, z, y, x: d * x / (x * x + y * y),
    lambda d, z, y, x: -d * y / (x * x + y * y),
)
sinh = row("sinh", floating, np.sinh, lambda d, z, x: d * cosh(x))
cosh = row("cosh", floating, np.cosh, lambda d, z, x: d * sinh(x))
tanh = row("tanh", floating, np.tanh, lambda d, z, x: d * (1 - z * z))
arcsinh = row("arcsinh", floating, np.arcsinh, lambda d, z, x: d / sqrt(x * x + 1))
arccosh = row("arccosh", floating, np.arccosh, lambda d, z, x: d / sqrt((x - 1) * (x + 1)))
arctanh = row("arctanh", floating, np.arctanh, lambda d, z, x: d / ((1 - x) * (1 + x)))

# Special functions

_ERF_SLOPE = 2 / math.sqrt(math.pi)


@cache
def polygamma(order: int) -> ScalarFunction:
    """The derivative of `gammaln` of order `order + 1`."""
    chains = (lambda d, z, x: d * polygamma(order + 1)(x),)
    return ScalarFunction("polygamma", floating, from_scipy("polygamma", order), chains, parameters=(order,))


erf = row("erf", floating, from_scipy("erf"), lambda d, z, x: d * _ERF_SLOPE * exp(-(x * x)))
erfc = row("erfc", floating, from_scipy("erfc"), lambda d, z, x: d * -_ERF_SLOPE * exp(-(x * x)))
erfcx = row("erfcx", floating, from_scipy("erfcx"), lambda d, z, x: d * (2 * x * z - _ERF_SLOPE))
erfinv = row("erfinv", floating, from_scipy("erfinv"), lambda d, z, x: d * exp(z * z) / _ERF_SLOPE)
erfcinv = row("erfcinv", floating, from_scipy("erfcinv"), lambda d, z, x: d * exp(z * z) / -_ERF_SLOPE)
gamma = row("gamma", floating, from_scipy("gamma"), lambda d, z, x: d * z * polygamma(0)(x))
gammaln = row("gammaln", floating, from_scipy("gammaln"), lambda d, z, x: d * polygamma(0)(x))
