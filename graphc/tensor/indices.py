"""Positions in other forms: flat or by axis, one-hot, and as permutations."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import DTypeLike

from graphc.ir.graph import TensorLike, Variable
from graphc.ir.origin import misuse
from graphc.ops import scalar
from graphc.ops.control import Require
from graphc.ops.gather import Scatter
from graphc.ops.shape import CheckLengths, Iota, filled_like, integer, lengths, pad_rank
from graphc.ops.sorting import along_axis
from graphc.tensor.arguments import (
    ShapeLike,
    as_lengths,
    fixed_integer,
    integer_tensor,
    listed,
    one_of,
    require_rank,
)
from graphc.tensor.conversion import as_tensor_variable, cast, dtype_or
from graphc.tensor.creation import positions
from graphc.tensor.selection import take_along_axis, within
from graphc.tensor.shapes import product_of


def class_labels(labels: Variable) -> Variable:
    """Integers that name classes. Unlike indices, they do not count from the end."""
    message = (
        f"A class label in {labels.label} is negative. To leave out padding, pass `T.maximum(labels, 0)` "
        "and multiply the result by `labels >= 0`. To turn -1 and 1 into 0 and 1, pass `(labels + 1) // 2`."
    )
    return Require(IndexError, message).apply(labels, labels >= 0)


def to_one_hot(y: TensorLike, nb_class: TensorLike, dtype: DTypeLike | None = None) -> Variable:
    """Adds a last axis of `nb_class` zeros, with a one at each label in `y`. The default dtype is floatX."""
    classes = Iota().apply(*as_lengths([nb_class], "`nb_class`"))
    classes.name = "classes"
    chosen = classes[class_labels(integer_tensor(y, "the classes of `to_one_hot`"))]  # which checks the range
    return cast(scalar.eq(chosen[..., None], classes), dtype_or(dtype))


def _bounded(index: Variable, length: Variable, function: str) -> Variable:
    check = Require(ValueError, f"An index in {index.label} is out of range for the `dims` of `{function}`.")
    index = cast(index, "int64")
    return check.apply(index, (index >= 0) & (index < length))


def _slowest_first(count: int, order: str) -> range:
    one_of(order, ("C", "F"), "The order")
    return range(count) if order == "C" else range(count)[::-1]


def unravel_index(
    indices: TensorLike, dims: ShapeLike, order: str = "C", ndim: int | None = None
) -> tuple[Variable, ...]:
    """Positions in a flattened tensor of shape `dims`, as a position along each axis.

    `ndim` is needed only if `dims` is a vector whose length the graph does not tell.
    """
    shape = as_lengths(dims, "`dims`", None if ndim is None else fixed_integer(ndim, "`ndim`"))
    rest = _bounded(integer_tensor(indices, "`indices`"), product_of(shape), "unravel_index")
    found = {}
    for axis in reversed(_slowest_first(len(shape), order)):
        rest, found[axis] = divmod(rest, shape[axis])
    return tuple(found[axis] for axis in range(len(shape)))


def ravel_multi_index(
    multi_index: Any, dims: ShapeLike, mode: str | Sequence[str] = "raise", order: str = "C"
) -> Variable:
    """The converse of `unravel_index`. `mode` is as for `take`, and there may be one for each axis."""
    given = list(multi_index) if isinstance(multi_index, Variable) else listed(multi_index)
    indices = [integer_tensor(index, "`multi_index`") for index in given]
    shape = as_lengths(dims, "`dims`", len(indices))
    modes = [mode] * len(shape) if isinstance(mode, str) else mode
    if len(modes) != len(shape):
        raise misuse(ValueError, f"`ravel_multi_index` got {len(modes)} modes for {len(shape)} axes.")
    flat = integer(0)
    for axis in _slowest_first(len(shape), order):
        index = within(indices[axis], shape[axis], modes[axis])
        flat = flat * shape[axis] + _bounded(index, shape[axis], "ravel_multi_index")
    return flat


def inverse_permutation(perm: TensorLike) -> Variable:
    """For each row, a permutation of 0, 1, ..., the one that undoes it."""
    perm = integer_tensor(perm, "a permutation")
    require_rank(perm, 1, "inverse_permutation")
    places, key = cast(positions(perm, perm.ndim - 1), perm.dtype), along_axis(perm, perm, perm.ndim - 1)
    return Scatter(0, adds=False).apply(filled_like(perm, 0), places, *key)


def permute_row_elements(x: TensorLike, y: TensorLike, inverse: bool = False) -> Variable:
    """Each row of `x` in the order of a row of `y`, or in its inverse. The other axes broadcast."""
    x, order = as_tensor_variable(x), integer_tensor(y, "a permutation")
    for operand in (x, order):
        require_rank(operand, 1, "permute_row_elements")
    order = CheckLengths((order.ndim - 1,), purpose=f"the rows of {x.label}").apply(order, lengths(x)[-1])
    order, ndim = inverse_permutation(order) if inverse else order, max(x.ndim, order.ndim)
    return take_along_axis(pad_rank(x, ndim), pad_rank(order, ndim))
