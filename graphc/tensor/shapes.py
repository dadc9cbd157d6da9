"""Reading a tensor's shape, and giving its elements another."""

from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any, Literal

import numpy as np

from graphc.ir.constants import constant
from graphc.ir.forms import OneOrMany
from graphc.ir.graph import TensorLike, Variable
from graphc.ir.origin import misuse, users_frame
from graphc.ir.scopes import has_theanos_rules, traced_function
from graphc.ir.syntax import ShapeVector, marked, subscript_of
from graphc.ops import scalar, slicing
from graphc.ops import shape as primitives
from graphc.ops.call import Identity
from graphc.ops.control import Require
from graphc.ops.operands import describe, stacked
from graphc.ops.promotion import weakened
from graphc.ops.shape import (
    CheckLengths,
    Length,
    Reshape,
    drop_axes,
    insert_axes,
    integer,
    lengths,
    with_pattern,
)
from graphc.tensor.arguments import (
    Axes,
    ShapeLike,
    as_shape,
    distinct_axes,
    fixed_integer,
    fixed_value,
    is_integer,
    known_length,
    listed,
    one_axis,
    require_few_axes,
    require_rank,
    shape_entries,
)
from graphc.tensor.conversion import as_tensor_variable


def anchored(value: Variable, model: Variable) -> Variable:
    """`value`, with a nominal dependence on `model` if the lengths that it reads of that are all constant."""
    return Identity().apply(value, model) if all(model.broadcastable) else value


def product_of(factors: Iterable[Variable]) -> Variable:
    """The product of some lengths."""
    kept = [length for length in factors if fixed_value(length) != 1]
    return reduce(scalar.mul, kept) if kept else integer(1)


def shape(x: TensorLike) -> Variable:
    """The lengths of the axes, as an int64 vector that can be unpacked."""
    x = as_tensor_variable(x)
    vector: Variable | None = x.cached_shape
    if vector is None:
        # A length that is known to be 1 is still read from `x`, or `x` could count as an unused input.
        items = [Length(axis).apply(x) if x.broadcastable[axis] else n for axis, n in enumerate(lengths(x))]
        joined = stacked(items) if items else anchored(constant(np.zeros(0, "int64")), x)
        vector = x.cached_shape = marked(weakened(joined), ShapeVector())
        shape_entries(vector)  # now, or a loop that is the first to read one would compute it at each step
    return vector


def ndim(a: TensorLike) -> int:
    """The number of axes, as a Python int."""
    return as_tensor_variable(a).ndim


def size(x: TensorLike) -> Variable:
    """The number of elements."""
    x = as_tensor_variable(x)
    return reduce(scalar.mul, shape_entries(shape(x)) or [anchored(constant(1), x)])


def specify_shape(x: TensorLike, shape: ShapeLike) -> Variable:
    """`x`, with a check at each call that it has this shape. An entry of None allows any length."""
    x = as_tensor_variable(x)
    entries = listed(shape)
    free = [axis for axis, entry in enumerate(entries) if entry is None]
    wanted = as_shape([0 if entry is None else entry for entry in entries] if free else shape, x.ndim)
    axes = tuple(axis for axis in range(x.ndim) if axis not in free)
    return CheckLengths(axes).apply(x, *(wanted[axis] for axis in axes))


def reshape(x: TensorLike, newshape: ShapeLike, ndim: int | None = None) -> Variable:
    """The elements of `x` in another shape, in which one length may be -1 for whatever is left.

    `ndim` is needed only if `newshape` is a vector whose length the graph does not tell.
    """
    x = as_tensor_variable(x)
    is_one_length = is_integer(newshape) or getattr(newshape, "ndim", None) == 0
    if is_one_length and ndim is not None:  # NumPy's `x.reshape(n, 1)` would pass for a vector
        raise misuse(TypeError, f"To reshape {x.label}, give the lengths as one tuple: `reshape((m, n))`.")
    wanted = as_shape(newshape, None if ndim is None else fixed_integer(ndim, "`ndim`"), least=-1)
    if [fixed_value(length) for length in wanted].count(-1) > 1:
        raise misuse(ValueError, f"Cannot reshape {x.label} to {newshape!r}: only one length can be -1.")
    return Reshape().apply(x, *wanted)


def flatten(x: TensorLike, ndim: int | None = None, outdim: int | None = None) -> Variable:
    """`x` with its trailing axes merged, so that `ndim` remain, or one. `outdim` is an older name for it."""
    x = as_tensor_variable(x)
    if ndim is not None and outdim is not None:
        raise misuse(ValueError, "`flatten` takes `ndim` or `outdim`, not both.")
    rank = fixed_integer(next(n for n in (ndim, outdim, 1) if n is not None), "`ndim`")
    if not 1 <= rank <= max(x.ndim, 1):
        raise misuse(ValueError, f"Cannot flatten {describe(x)} to {rank} axes.")
    return _flattened(x, rank)


def _flattened(x: Variable, ndim: int) -> Variable:
    if ndim == x.ndim:
        return x
    old = lengths(x)
    return Reshape().apply(x, *old[: ndim - 1], product_of(old[ndim - 1 :]))


def ravel(x: TensorLike) -> Variable:
    """The elements of `x` as a vector, row by row."""
    return flatten(x)


def axis_or_flat(x: TensorLike, axis: int | None) -> tuple[Variable, int]:
    """`x` and one of its axes, where None stands for the only axis of the flattened `x`."""
    x = as_tensor_variable(x)
    return (flatten(x), 0) if axis is None else (x, one_axis(axis, x))


def dimshuffle(x: TensorLike, pattern: Sequence[Any]) -> Variable:
    """Axes in a new order. Each "x" adds a broadcastable axis, and broadcastable ones may be left out."""
    x = as_tensor_variable(x)
    kept = distinct_axes([entry for entry in pattern if entry != "x"], x)
    for axis in range(x.ndim):
        if axis not in kept and not x.broadcastable[axis]:
            message = f"Cannot drop axis {axis} of {describe(x)}, which is not known to have length 1."
            raise misuse(ValueError, f"{message} Use `squeeze({axis})` to check that at the call.")
    require_few_axes(len(pattern))
    supply = iter(kept)
    order: list[int | Literal["x"]] = ["x" if entry == "x" else next(supply) for entry in pattern]
    return primitives.dimshuffle(x, order)


def transpose(x: TensorLike, axes: Axes = None) -> Variable:
    """`x` with its axes in this order, or reversed."""
    x = as_tensor_variable(x)
    order = range(x.ndim)[::-1] if axes is None else distinct_axes(axes, x)
    if len(order) != x.ndim:
        raise misuse(ValueError, f"The order {axes} does not name every axis of {describe(x)}.")
    return primitives.dimshuffle(x, order)


permute_dims = transpose


def matrix_transpose(x: TensorLike, /) -> Variable:
    """`x` with its last two axes exchanged."""
    x = as_tensor_variable(x)
    require_rank(x, 2, "matrix_transpose")
    return swapaxes(x, -1, -2)


def swapaxes(y: TensorLike, axis1: int, axis2: int) -> Variable:
    """`y` with two axes exchanged."""
    y = as_tensor_variable(y)
    first, second = one_axis(axis1, y), one_axis(axis2, y)
    return primitives.dimshuffle(y, [{first: second, second: first}.get(a, a) for a in range(y.ndim)])


def moveaxis(a: TensorLike, source: int | Iterable[int], destination: int | Iterable[int]) -> Variable:
    """`a` with some axes in new places, and the others in their old order."""
    a = as_tensor_variable(a)
    moved, places = distinct_axes(listed(source), a), distinct_axes(listed(destination), a)
    if len(moved) != len(places):
        raise misuse(ValueError, f"`moveaxis` got {len(places)} places for {len(moved)} axes.")
    others = (axis for axis in range(a.ndim) if axis not in moved)
    order = [moved[places.index(place)] if place in places else next(others) for place in range(a.ndim)]
    return primitives.dimshuffle(a, order)


def flip(m: TensorLike, axis: Axes = None) -> Variable:
    """`m` in reverse order along some axes, or all."""
    x = as_tensor_variable(m)
    return reduce(slicing.flip, distinct_axes(axis, x), x)


def flipud(m: TensorLike) -> Variable:
    """`m` in reverse order along its first axis."""
    return flip(m, 0)


def fliplr(m: TensorLike) -> Variable:
    """`m` in reverse order along its second axis."""
    return flip(m, 1)


def rot90(m: TensorLike, k: int = 1, axes: Sequence[int] = (0, 1)) -> Variable:
    """`m` after `k` quarter turns, from the first of two axes towards the second."""
    x = as_tensor_variable(m)
    if len(plane := distinct_axes(axes, x)) != 2:
        raise misuse(ValueError, f"`rot90` turns in the plane of two axes, not {axes}.")
    for _ in range(fixed_integer(k, "`k`") % 4):
        x = swapaxes(flip(x, plane[1]), *plane)
    return x


def _is_part_of_shape(x: Variable) -> bool:
    whole, _ = subscript_of(x) or (x, None)
    return x.ndim == 1 and shape_entries(whole) is not None and known_length(x) is not None


def joined_or_added(a: Any, b: Any) -> Any:
    """`a + b`, for a variable and a tuple. A shape joins a tuple as NumPy's does, though not in Theano."""
    if _is_part_of_shape(b if type(a) is tuple else a) and not has_theanos_rules(users_frame()):
        return (*a, *b)
    return scalar.add(a, b)


def squeeze(x: TensorLike, axis: Axes = None) -> Variable:
    """`x` without its broadcastable axes, or without the given ones, whose length must turn out to be 1."""
    x = as_tensor_variable(x)
    if axis is not None:
        return drop_axes(x, distinct_axes(axis, x))
    kept = drop_axes(x, [a for a, flag in enumerate(x.broadcastable) if flag])
    # A function that is written for arrays expects NumPy's rank, which its trace cannot know.
    for length in lengths(kept) if traced_function() else ():
        message = (
            "`squeeze()` has met an axis of length 1 that the trace did not know of. Name it: `axis=-1`."
        )
        kept = Require(ValueError, message).apply(kept, scalar.neq(length, 1))
    return kept


def expand_dims(a: TensorLike, axis: int | Iterable[int]) -> Variable:
    """`a` with broadcastable axes at these positions of the result."""
    a, axes = as_tensor_variable(a), listed(axis)
    require_few_axes(a.ndim + len(axes))
    return insert_axes(a, distinct_axes(axes, a, added=len(axes)))


def _with_axes(arys: Sequence[TensorLike], *added: Sequence[int]) -> OneOrMany:
    """`added` has the new axes for a scalar, then those for a vector, and so on."""
    found = [
        insert_axes(x, added[x.ndim]) if x.ndim < len(added) else x for x in map(as_tensor_variable, arys)
    ]
    return found[0] if len(found) == 1 else tuple(found)


def atleast_1d(*arys: TensorLike) -> OneOrMany:
    """Each tensor, with a scalar as a vector. Several give a tuple."""
    return _with_axes(arys, [0])


def atleast_2d(*arys: TensorLike) -> OneOrMany:
    """Each tensor, with a scalar or a vector as one row. Several give a tuple."""
    return _with_axes(arys, [0, 1], [0])


def atleast_3d(*arys: TensorLike) -> OneOrMany:
    """Each tensor, with a vector as (1, n, 1) and a matrix as (m, n, 1). Several give a tuple."""
    return _with_axes(arys, [0, 1, 2], [0, 2], [2])


def shape_padaxis(t: TensorLike, axis: int) -> Variable:
    """`t` with a broadcastable axis at this position of the result."""
    return expand_dims(t, [axis])


def shape_padleft(t: TensorLike, n_ones: int = 1) -> Variable:
    """`t` with broadcastable axes before its own."""
    return expand_dims(t, range(fixed_integer(n_ones, "`n_ones`")))


def shape_padright(t: TensorLike, n_ones: int = 1) -> Variable:
    """`t` with broadcastable axes after its own."""
    return expand_dims(t, range(-fixed_integer(n_ones, "`n_ones`"), 0))


def patternbroadcast(x: TensorLike, broadcastable: Iterable[bool]) -> Variable:
    """`x` with this broadcastable pattern. Lengths that are newly said to be 1 are checked at the call."""
    x, pattern = as_tensor_variable(x), tuple(broadcastable)
    if len(pattern) != x.ndim:
        raise misuse(ValueError, f"The pattern {pattern} needs one flag for each axis of {describe(x)}.")
    return with_pattern(x, pattern)


def _flagged(x: TensorLike, axes: Sequence[int], flag: bool) -> Variable:
    x = as_tensor_variable(x)
    chosen = {one_axis(axis, x) for axis in axes}
    return with_pattern(x, [flag if axis in chosen else old for axis, old in enumerate(x.broadcastable)])


def addbroadcast(x: TensorLike, *axes: int) -> Variable:
    """`x`, with a type that says these axes have length 1. That is checked at the call."""
    return _flagged(x, axes, True)


def unbroadcast(x: TensorLike, *axes: int) -> Variable:
    """`x`, with a type that allows these axes any length."""
    return _flagged(x, axes, False)
