"""Distinct values, and how often they occur. The lengths of the results depend on the data."""

from graphc.control.scan import library_loop
from graphc.ir.forms import OneOrMany
from graphc.ir.graph import TensorLike, Variable
from graphc.ir.sizes import LARGEST
from graphc.ops import scalar
from graphc.ops.concatenate import Concatenate
from graphc.ops.control import Require
from graphc.ops.gather import Scatter
from graphc.ops.reduce import Reduce
from graphc.ops.shape import CheckLengths, Reshape, filled_like, integer, lengths
from graphc.ops.slicing import shift
from graphc.tensor.arguments import Axes, as_lengths, integer_tensor, require_vector
from graphc.tensor.conversion import as_tensor_variable, cast, floating
from graphc.tensor.creation import positions, zeros
from graphc.tensor.selection import flatnonzero, take
from graphc.tensor.shapes import axis_or_flat, flatten, moveaxis
from graphc.tensor.sorting import argsort, sort


def count_nonzero(a: TensorLike, axis: Axes = None, keepdims: bool = False) -> Variable:
    """The number of elements that are not zero."""
    return cast(a, "bool").sum(axis, keepdims=keepdims)


def bincount(
    x: TensorLike,
    weights: TensorLike | None = None,
    minlength: TensorLike | None = None,
    assert_nonneg: bool = False,
) -> Variable:
    """How often each of 0, 1, ... occurs in the vector `x`, or the sum of its `weights`.

    The result has at least `minlength` entries. A negative element is an error, whatever the last flag.
    """
    given = cast(x, "int64") if as_tensor_variable(x).dtype == "bool" else x
    bins = require_vector(
        integer_tensor(given, "the values of `bincount`"), "The first operand of `bincount`"
    )
    message = f"`bincount` cannot count the negative values in {bins.label}."
    amounts = integer(1)
    if weights is not None:
        check = CheckLengths((0,), purpose=f"{bins.label}, which it weights")
        amounts = check.apply(floating(require_vector(weights, "`weights`")), *lengths(bins))
    bins = cast(bins, "int64")
    bins = Require(ValueError, message).apply(bins, bins >= 0)
    (least,) = as_lengths([0 if minlength is None else minlength], "`minlength`")
    greatest = scalar.clip(Reduce("maximum", (0,)).apply(bins), -1, LARGEST)
    count = scalar.maximum(greatest + 1, least)
    return Scatter(0, adds=True).apply(zeros(count, amounts.dtype), amounts, bins)


def _row_order(rows: Variable) -> Variable:
    """The order of a matrix's rows as words in a dictionary: a stable sort by each column, from the last."""
    start = positions(rows, 0)[:, 0]
    return library_loop(
        lambda column, order: order[argsort(column[order])], [rows.T[::-1]], [start], "unique"
    )[0]


def unique(
    x: TensorLike,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
) -> OneOrMany:
    """The distinct elements in ascending order, or the distinct slices along an axis.

    With any of the flags it gives a tuple, which adds where each first occurs, the number of each element of
    `x` among them, and how often each occurs. All NaNs are one element, but a slice with one equals no other.
    """
    whole = as_tensor_variable(x)
    x, along = axis_or_flat(whole, axis)
    if x.ndim == 1:
        order = argsort(x)
        keys = x[order] if return_index or return_inverse else sort(x)
        previous = shift(keys, 0)
        differs = scalar.neq(keys, previous) & scalar.eq(previous, previous)
    else:
        rows = flatten(moveaxis(x, along, 0), 2)
        order = _row_order(rows)
        keys = rows[order]
        differs = scalar.neq(keys, shift(keys, 0)).any(1)
    first = differs | scalar.eq(positions(differs, 0), 0)
    starts = flatnonzero(first)
    found = [keys[starts] if x.ndim == 1 else take(x, order[starts], along)]
    if return_index:
        found.append(order[starts])
    if return_inverse:
        inverse = Scatter(0, adds=False).apply(filled_like(order, 0), first.cumsum() - 1, order)
        found.append(Reshape().apply(inverse, *lengths(whole)) if axis is None else inverse)
    if return_counts:
        found.append(Concatenate(0).apply(starts, lengths(first)[0][None])[1:] - starts)
    return tuple(found) if found[1:] else found[0]
