"""Copies of a tensor with entries added, removed or replaced. An `axis` of None flattens it first."""

from typing import Any

from graphc.errors import IndexTypeError
from graphc.ir.graph import Constant, TensorLike, Variable
from graphc.ir.origin import misuse
from graphc.ops import scalar
from graphc.ops.control import Require
from graphc.ops.shape import Iota, Reshape, lengths, pad_rank
from graphc.ops.slicing import slice_axis
from graphc.tensor.arguments import ShapeLike, as_shape, integer_tensor, one_of, require_vector
from graphc.tensor.conversion import as_tensor_variable, cast, element
from graphc.tensor.creation import broadcast_to, fill, ones, zeros
from graphc.tensor.joining import concatenate
from graphc.tensor.reductions import cummax
from graphc.tensor.selection import compress, key_along_axis, take
from graphc.tensor.shapes import axis_or_flat, flatten, moveaxis, product_of
from graphc.tensor.sorting import argsort


def append(arr: TensorLike, values: TensorLike, axis: int | None = None) -> Variable:
    """`arr` and then `values`, along an axis or both flattened."""
    return concatenate([arr, values], axis)


def _places(obj: Any, x: Variable, axis: int, spare: int) -> Variable:
    """Positions along an axis, counted from the front. They may be `spare` places beyond its last."""
    length = lengths(x)[axis]
    if isinstance(obj, slice) or as_tensor_variable(obj).dtype == "bool":
        return Iota().apply(length)[obj]
    places = cast(integer_tensor(obj, f"a position in {x.label}", IndexTypeError), "int64")
    check = Require(IndexError, f"A position is out of range for axis {axis} of {x.label}.")
    places = check.apply(places, (places >= -length) & (places < length + spare))
    return scalar.switch(places < 0, places + length, places)


def _is_one_fixed_place(obj: Any) -> bool:
    """Then slices serve, which cost less than indices. A symbolic place may vary within a batch."""
    return not isinstance(obj, slice) and isinstance(x := as_tensor_variable(obj), Constant) and not x.ndim


def delete(arr: TensorLike, obj: Any, axis: int | None = None) -> Variable:
    """`arr` without the entries at `obj`, which is an integer, a slice, integers or a mask."""
    x, along = axis_or_flat(arr, axis)
    places, length = _places(obj, x, along, 0), lengths(x)[along]
    if places.ndim:
        return compress(ones([length], "bool").at[places].set(False), x, along)
    if _is_one_fixed_place(obj):
        return concatenate([slice_axis(x, along, s) for s in (slice(places), slice(places + 1, None))], along)
    kept = Iota().apply(scalar.maximum(length - 1, 0))
    return take(x, kept + (kept >= places), along)


def insert(arr: TensorLike, obj: Any, values: TensorLike, axis: int | None = None) -> Variable:
    """`arr` with `values`, in its dtype, before the entries at `obj`: an integer, a slice or integers."""
    x, along = axis_or_flat(arr, axis)
    places, given = _places(obj, x, along, 1), element(values, x.dtype)
    if places.ndim > 1 or given.ndim > x.ndim:
        raise misuse(
            ValueError, f"Too many axes in what is to be inserted into {x.label}, or in its positions."
        )
    new = pad_rank(given, x.ndim) if places.ndim else moveaxis(pad_rank(given, x.ndim), 0, along)
    spread = fill(Iota().apply(lengths(new)[along]), places)
    new = broadcast_to(new, [*lengths(x)[:along], *lengths(spread), *lengths(x)[along + 1 :]])
    if _is_one_fixed_place(obj):
        before, after = (slice_axis(x, along, part) for part in (slice(places), slice(places, None)))
        return concatenate([before, new, after], along)
    order = argsort(concatenate([spread, Iota().apply(lengths(x)[along])]))
    return take(concatenate([new, x], along), order, along)


def put_along_axis(
    arr: TensorLike, indices: TensorLike, values: TensorLike, axis: int | None, *, inplace: bool = False
) -> Variable:
    """A copy of `arr` with `values` at the elements that `take_along_axis` would read."""
    if inplace:
        raise misuse(ValueError, "A variable never changes, so `put_along_axis` can only return a copy.")
    whole = as_tensor_variable(arr)
    x, key = key_along_axis(whole, indices, axis)
    result = x.at[tuple(key)].set(values)
    return result if x is whole else Reshape().apply(result, *lengths(whole))


def resize(a: TensorLike, new_shape: ShapeLike) -> Variable:
    """The elements of `a` in another shape, repeated or cut short to fit. If it has none, zeros."""
    x, shape = flatten(a), as_shape(new_shape)
    places = Iota().apply(product_of(shape)) % scalar.maximum(lengths(x)[0], 1)
    return Reshape().apply(concatenate([x, zeros(1, x.dtype)])[places], *shape)


def trim_zeros(filt: TensorLike, trim: str = "fb") -> Variable:
    """A vector without the zeros at its front ("f"), its back ("b"), or both."""
    one_of(trim, ("f", "b", "fb", "bf"), "`trim`")
    x = require_vector(filt, "The operand of `trim_zeros`")
    is_set = cast(x, "bool")
    sides = {"f": cummax(is_set), "b": cummax(is_set[::-1])[::-1]}
    return x[scalar.and_(*(sides[side] for side in trim))]
