"""Turning users' values into variables."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from graphc.ir.arrays import as_array
from graphc.ir.dtypes import as_dtype, literal_dtype
from graphc.ir.garbage import make_room
from graphc.ir.graph import Constant, TensorLike, Variable
from graphc.ir.origin import current_origin, misuse
from graphc.ir.refusals import warn_of_identity
from graphc.ir.types import Shaped, TensorType


def is_python_number(value: object) -> bool:
    """NumPy's float64 is a subclass of float, but it has a dtype of its own."""
    return isinstance(value, int | float) and not isinstance(value, np.generic)


def scalar_constant(number: float, dtype: str) -> Constant:
    return Constant(Shaped(dtype, ()), np.array(number, dtype))


def constant(
    value: Any, name: str | None = None, ndim: int | None = None, dtype: DTypeLike | None = None
) -> Constant:
    """A copy of `value` as a constant. Axes of length 1 are added on the left, up to `ndim`."""
    if dtype is None and is_python_number(value):
        dtype = literal_dtype(value)
        if dtype == "bool":
            warn_of_identity()
    try:
        array = as_array(value, None if dtype is None else as_dtype(dtype))
        make_room(array.nbytes)
        data = np.array(array, as_dtype(array.dtype if dtype is None else dtype), order="C", ndmin=ndim or 0)
    except TypeError as error:
        message = f"Cannot make a tensor of this {type(value).__name__}: {error}.\n{current_origin()}"
        raise TypeError(message) from None
    if ndim is not None and data.ndim > ndim:
        raise misuse(ValueError, f"A value of shape {data.shape} has more than {ndim} axes.")
    return Constant(TensorType(data.dtype, [length == 1 for length in data.shape]), data, name)


def as_variable(value: TensorLike) -> Variable:
    """A tensor variable as it is, and numbers or arrays as a constant."""
    if not isinstance(value, Variable):
        return constant(value)
    if not isinstance(value.type, TensorType):
        raise misuse(
            TypeError,
            f"{value.label} is a {value.type}, which marks a missing gradient and has no value to "
            f"compute with.",
        )
    return value


def scalar_value(x: Variable) -> float | None:
    """The number that `x` is, if it is a constant with one element."""
    return x.data.item() if isinstance(x, Constant) and x.data.size == 1 else None
