"""A function of vectors, applied along an axis."""

from collections.abc import Callable
from typing import Any

from graphc.control.vectorize import vectorize
from graphc.ir.graph import TensorLike, Variable
from graphc.tensor.arguments import one_axis
from graphc.tensor.conversion import as_tensor_variable
from graphc.tensor.shapes import moveaxis


def apply_along_axis(
    func1d: Callable[..., TensorLike], axis: int, arr: TensorLike, *args: Any, **kwargs: Any
) -> Variable:
    """`func1d` of each vector along an axis, by `vectorize`. The axes of its result take that one's place."""
    x = as_tensor_variable(arr)
    along = one_axis(axis, x)

    def mapped(rows: Variable) -> Variable:
        return vectorize(mapped)(rows) if rows.ndim > 1 else as_tensor_variable(func1d(rows, *args, **kwargs))

    result = mapped(moveaxis(x, along, -1))
    own = range(x.ndim - 1, result.ndim)
    return moveaxis(result, own, range(along, along + len(own)))
