"""Numbers, arrays and nested lists of variables as tensors."""

from collections.abc import Iterator, Sequence
from typing import Any

from numpy.typing import DTypeLike

from graphc.advice import unsupported
from graphc.ir.constants import as_variable, constant, is_python_number
from graphc.ir.dtypes import FLOATS, as_dtype
from graphc.ir.graph import TensorLike, Variable
from graphc.ops import elementwise
from graphc.ops.call import Identity
from graphc.ops.shape import CheckLengths, drop_axes, insert_axes, lengths, pad_rank
from graphc.ops.slicing import Concatenate
from graphc.tensor.errors import misuse


def as_tensor_variable(x: TensorLike, name: str | None = None, ndim: int | None = None) -> Variable:
    """A variable as it is, numbers or an array as a constant, and a list with variables as their stack.

    `name` is given to a new constant. To reach `ndim`, leading axes of length 1 are added or dropped.
    """
    if isinstance(x, Variable):
        result = as_variable(x)
    elif holds_variables(x):
        result = _stack_nested(x, elementwise.common_dtype([as_operand(leaf) for leaf in _leaves(x)]))
    else:
        result = constant(x, name)
    if ndim is None or ndim >= result.ndim:
        return result if ndim is None else pad_rank(result, ndim)
    if ndim < 0 or not all(result.broadcastable[: result.ndim - ndim]):
        raise misuse(ValueError, f"Cannot give {ndim} axes to {describe(result)}.")
    return drop_axes(result, range(result.ndim - ndim))


def cast(x: TensorLike, dtype: DTypeLike) -> Variable:
    """`x` converted to a dtype, as by NumPy's `astype`. "floatX" stands for `config.floatX`."""
    return elementwise.cast(as_operand(x), dtype_or(dtype))


def copy(x: TensorLike, name: str | None = None) -> Variable:
    """A new variable with the value of `x`."""
    result = Identity().apply(as_tensor_variable(x))
    result.name = name
    return result


def real(val: TensorLike) -> Variable:
    """`val` itself, since no tensor is complex."""
    return as_tensor_variable(val)


conj = real


def as_operand(x: TensorLike) -> TensorLike:
    """A variable, or a Python number, which will take its dtype from the other operands."""
    return x if is_python_number(x) else as_tensor_variable(x)


def promoted(values: Sequence[TensorLike]) -> list[Variable]:
    """The values as variables of one dtype."""
    operands = [as_operand(x) for x in values]
    dtype = elementwise.common_dtype(operands)
    return [elementwise.cast(x, dtype) for x in operands]


def floating(x: TensorLike) -> Variable:
    """A float tensor as it is, and any other as float64."""
    x = as_tensor_variable(x)
    return x if x.dtype in FLOATS else cast(x, "float64")


def dtype_or(dtype: DTypeLike | None, default: str = "floatX") -> str:
    try:
        return as_dtype(default if dtype is None else dtype)
    except TypeError as error:
        message = f"{error} {unsupported(getattr(dtype, '__name__', str(dtype)))}".strip()
        if isinstance(dtype, int | Variable):
            message = f"Expected a dtype, but got {dtype!r}. A shape is one tuple, as in `T.zeros((3, 4))`."
        raise misuse(TypeError, message) from None


def describe(x: Variable) -> str:
    """A variable's label and type, for an error message."""
    return x.label if x.label.endswith(str(x.type)) else f"{x.label} ({x.type})"


def require_one_rank(parts: Sequence[Variable], verb: str, error: type[Exception]) -> None:
    for x in parts:
        if x.ndim != parts[0].ndim:
            message = f"Cannot {verb} {describe(parts[0])} and {describe(x)}: their numbers of axes differ."
            raise misuse(error, message)


def stacked(parts: Sequence[Variable], axis: int = 0) -> Variable:
    """Variables of one dtype, joined along a new axis."""
    require_one_rank(parts, "stack", TypeError)
    first, *others = parts
    if first.ndim:
        check = CheckLengths(tuple(range(first.ndim)), purpose=f"{first.label}, which it is stacked with")
        others = [check.apply(x, *lengths(first)) for x in others]
    return Concatenate(axis).apply(*(insert_axes(x, [axis]) for x in (first, *others)))


def holds_variables(value: object) -> bool:
    return any(isinstance(leaf, Variable) for leaf in _leaves(value))


def _leaves(value: object) -> Iterator[Any]:
    if isinstance(value, list | tuple):
        for item in value:
            yield from _leaves(item)
    else:
        yield value


def _stack_nested(value: TensorLike, dtype: str) -> Variable:
    if isinstance(value, list | tuple) and value:
        return stacked([_stack_nested(item, dtype) for item in value])
    return elementwise.cast(value, dtype)
