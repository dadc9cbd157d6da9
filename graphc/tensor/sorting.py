"""Sorting and searching. As in NumPy, NaN comes after every number. Equal elements keep their order."""

from numpy.typing import DTypeLike

from graphc.ir.dtypes import INTEGERS
from graphc.ir.graph import TensorLike, Variable
from graphc.ir.origin import misuse
from graphc.ops import scalar
from graphc.ops.concatenate import Concatenate
from graphc.ops.gather import Gather
from graphc.ops.operands import promoted, require_one_rank
from graphc.ops.promotion import strengthened
from graphc.ops.shape import CheckLengths, integer, lengths
from graphc.ops.sorting import ArgSort, SearchSorted, Sort, along_axis
from graphc.tensor.arguments import (
    fixed_value,
    integer_scalar,
    integer_tensor,
    one_axis,
    one_of,
    require_vector,
)
from graphc.tensor.conversion import as_tensor_variable, cast, dtype_or, retyped
from graphc.tensor.selection import take_along_axis
from graphc.tensor.shapes import axis_or_flat, moveaxis

_KINDS = (None, "quicksort", "mergesort", "heapsort", "stable")
# NumPy's sort is vectorised only for 32 and 64 bits.
_NARROW = ("bool", "int8", "uint8", "int16", "uint16")


def _rows(
    a: TensorLike, axis: int | None, kind: str | None = None, order: None = None
) -> tuple[Variable, int]:
    """`a` with the axis to sort as its last, and where that axis was."""
    one_of(kind, _KINDS, "The kind of sort")
    if order:
        raise misuse(ValueError, "A tensor has no fields, so `order` must be None.")
    x, along = axis_or_flat(a, axis)
    return moveaxis(x, along, -1), along


def sort(
    a: TensorLike, axis: int | None = -1, kind: str | None = "quicksort", order: None = None
) -> Variable:
    """The elements in ascending order along an axis, or of the flattened `a`. `kind` has no effect."""
    x, along = _rows(a, axis, kind, order)
    (result,) = Sort().apply(cast(x, "int32") if x.dtype in _NARROW else x)
    return moveaxis(retyped(result, x.dtype), -1, along)


def argsort(
    a: TensorLike, axis: int | None = -1, kind: str | None = "quicksort", order: None = None
) -> Variable:
    """The positions that would sort `a`. Whatever the `kind`, equal elements keep their order."""
    x, along = _rows(a, axis, kind, order)
    return moveaxis(ArgSort().apply(x, lengths(x)[-1])[0], -1, along)


def lexsort(keys: TensorLike, axis: int = -1) -> Variable:
    """The positions that would sort by the last key, then by the one before it, and so on."""
    parts = [as_tensor_variable(key) for key in keys]
    if not parts:
        raise misuse(TypeError, "`lexsort` needs at least one key.")
    require_one_rank(parts, "sort by", ValueError)
    first, *others = parts
    order, along = argsort(first, axis), one_axis(axis, first)
    for key in others:
        check = CheckLengths(tuple(range(key.ndim)), purpose=f"the first key, {first.label}")
        ordered = take_along_axis(check.apply(key, *lengths(first)), order, along)
        order = take_along_axis(order, argsort(ordered, along), along)
    return order


def topk_and_argtopk(
    x: TensorLike, kth: TensorLike, axis: int | None = -1, sorted: bool = True, idx_dtype: DTypeLike = "int64"
) -> tuple[Variable, Variable]:
    """The `kth` greatest elements along an axis, greatest first, and their positions.

    For a negative `kth` they are the least, least first. They are in order whatever `sorted` is.
    """
    (x, along), k, dtype = _rows(x, axis), integer_scalar(kth, "`kth`"), dtype_or(idx_dtype)
    if dtype not in INTEGERS:
        raise misuse(TypeError, f"`idx_dtype` must be an integer dtype, not {dtype}.")
    if (fixed := fixed_value(k)) is not None:
        (order,) = ArgSort(descending=fixed > 0).apply(x, integer(abs(fixed)))
    else:
        order = _either_end(x, k)
    values = Gather(0).apply(x, *along_axis(x, order, x.ndim - 1))
    return moveaxis(values, -1, along), moveaxis(cast(order, dtype), -1, along)


def _either_end(x: Variable, k: Variable) -> Variable:
    """The top `k` positions joined to the bottom `-k`. One of the two is empty, and costs nothing."""
    ends = [ArgSort(sign > 0).apply(x, scalar.maximum(sign * k, 0))[0] for sign in (1, -1)]
    return Concatenate(x.ndim - 1).apply(*ends)


def topk(
    x: TensorLike, kth: TensorLike, axis: int | None = -1, sorted: bool = True, idx_dtype: DTypeLike = "int64"
) -> Variable:
    """The values of `topk_and_argtopk`."""
    return topk_and_argtopk(x, kth, axis, sorted, idx_dtype)[0]


def argtopk(
    x: TensorLike, kth: TensorLike, axis: int | None = -1, sorted: bool = True, idx_dtype: DTypeLike = "int64"
) -> Variable:
    """The positions of `topk_and_argtopk`."""
    return topk_and_argtopk(x, kth, axis, sorted, idx_dtype)[1]


def searchsorted(
    x: TensorLike, v: TensorLike, side: str = "left", sorter: TensorLike | None = None
) -> Variable:
    """Where each of `v` would go in the sorted vector `x`: before its equals, or on the "right" after them.

    If `x` is not sorted, `sorter` must be its `argsort`.
    """
    one_of(side, ("left", "right"), "The side")
    x = require_vector(x, "What `searchsorted` searches")
    if sorter is not None:
        order = require_vector(integer_tensor(sorter, "`sorter`"), "`sorter`")
        x = x[CheckLengths((0,), purpose=f"{x.label}, which it sorts").apply(order, *lengths(x))]
    # As in NumPy, a Python float is compared in double precision.
    operands = promoted(
        [x, cast(v, "float64") if isinstance(v, float) else strengthened(as_tensor_variable(v))]
    )
    return SearchSorted(side == "right").apply(*operands)[0]
