"""NumPy's ufuncs that `graphc.tensor` has under another name, or not at all, by NumPy's names."""

import math
from collections.abc import Callable

from graphc.ir.graph import TensorLike, Variable
from graphc.ops import scalar
from graphc.ops.operands import promoted
from graphc.tensor import elementwise as each
from graphc.tensor.contraction import einsum
from graphc.tensor.conversion import as_tensor_variable, cast


def _fmod(x: Variable, y: Variable) -> Variable:
    """The remainder with the sign of `x`: that of `%`, once the divisor is given this sign."""
    return x % scalar.switch(scalar.eq(x < 0, y < 0), y, 0 - y)


def _heaviside(x: Variable, at_zero: Variable) -> Variable:
    return scalar.switch(scalar.eq(x, 0), at_zero, scalar.maximum(scalar.sgn(x), 0))


def _logaddexp2(x: Variable, y: Variable) -> Variable:
    return scalar.logaddexp(x * math.log(2), y * math.log(2)) / math.log(2)


def _alike(
    function: Callable[[Variable, Variable], Variable],
) -> Callable[[TensorLike, TensorLike], Variable]:
    return lambda x, y: function(*promoted([x, y]))


def _on_floats(function: Callable[[Variable, Variable], Variable]) -> Callable[..., Variable]:
    return _alike(lambda x, y: function(each.as_float(x), each.as_float(y)))


UFUNCS: dict[str, Callable[..., Variable]] = {
    "absolute": scalar.abs_,
    "conjugate": as_tensor_variable,
    "degrees": each.rad2deg,
    "fabs": lambda x: abs(each.as_float(x)),
    "float_power": lambda x, y: cast(x, "float64") ** cast(y, "float64"),
    "fmax": _alike(lambda x, y: scalar.switch(scalar.isnan(y) | (x >= y), x, y)),
    "fmin": _alike(lambda x, y: scalar.switch(scalar.isnan(y) | (x <= y), x, y)),
    "fmod": _alike(_fmod),
    "heaviside": _on_floats(_heaviside),
    "logaddexp2": _on_floats(_logaddexp2),
    "matvec": lambda a, b: einsum("...ij,...j", a, b),
    "positive": as_tensor_variable,
    "radians": each.deg2rad,
    "remainder": scalar.mod,
    "rint": lambda x: each.round(each.as_float(x)),
    "vecdot": lambda a, b: einsum("...i,...i", a, b),
    "vecmat": lambda a, b: einsum("...i,...ij", a, b),
}
