"""Joining, splitting and repeating tensors."""

from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise

from graphc.ir.graph import Constant, TensorLike, Variable
from graphc.ir.origin import misuse
from graphc.ops import scalar
from graphc.ops.concatenate import Concatenate
from graphc.ops.gather import Gather, Scatter
from graphc.ops.operands import describe, promoted, require_one_rank, stacked
from graphc.ops.shape import Broadcast, CheckLengths, Reshape, insert_axes, integer, lengths, pad_rank
from graphc.ops.slicing import slice_axis
from graphc.tensor.arguments import (
    ShapeLike,
    as_lengths,
    fixed_integer,
    fixed_value,
    integer_scalar,
    integer_tensor,
    is_integer,
    known_length,
    listed,
    one_axis,
    require_few_axes,
)
from graphc.tensor.conversion import as_tensor_variable, cast
from graphc.tensor.creation import ones, zeros
from graphc.tensor.shapes import axis_or_flat, flatten, product_of


def listed_parts(tensors: Sequence[TensorLike], function: str) -> Sequence[TensorLike]:
    if not isinstance(tensors, list | tuple):
        found = describe(tensors) if isinstance(tensors, Variable) else type(tensors).__name__
        raise misuse(TypeError, f"`{function}` takes a list or tuple of tensors, not {found}.")
    if not tensors:
        raise misuse(ValueError, f"`{function}` needs at least one tensor.")
    return tensors


def _parts(tensors: Sequence[TensorLike], function: str) -> list[Variable]:
    # Ranks are compared before promotion, while the variables are still the user's own.
    variables = [as_tensor_variable(x) for x in listed_parts(tensors, function) if isinstance(x, Variable)]
    require_one_rank(variables, function, TypeError)
    return promoted(tensors)


def concatenate(tensor_list: Sequence[TensorLike], axis: int | None = 0) -> Variable:
    """Tensors joined along an axis that they already have, or if that is None, flattened and joined."""
    if axis is None:
        return concatenate([flatten(x) for x in promoted(listed_parts(tensor_list, "concatenate"))])
    parts = _parts(tensor_list, "concatenate")
    require_one_rank(parts, "concatenate", TypeError)
    if not parts[0].ndim:
        raise misuse(TypeError, f"Cannot concatenate scalars such as {parts[0].label}; use `stack`.")
    along = one_axis(axis, parts[0])
    return parts[0] if len(parts) == 1 else Concatenate(along).apply(*parts)


concat = concatenate


def join(axis: int, *tensors_list: TensorLike) -> Variable:
    """`concatenate(tensors_list, axis)`."""
    return concatenate(tensors_list, axis)


def hstack(tup: Sequence[TensorLike]) -> Variable:
    """Tensors joined along their second axis, or scalars and vectors end to end."""
    parts = [pad_rank(x, 1) for x in promoted(listed_parts(tup, "hstack"))]
    return concatenate(parts, min(parts[0].ndim - 1, 1))


def vstack(tup: Sequence[TensorLike]) -> Variable:
    """Tensors joined along their first axis. A scalar or a vector counts as one row."""
    return concatenate([pad_rank(x, 2) for x in promoted(listed_parts(tup, "vstack"))])


def stack(tensors: TensorLike, *more: TensorLike, axis: int = 0) -> Variable:
    """Tensors of one shape joined along a new axis: `stack([a, b], axis)`, or `stack(a, b)`."""
    if not isinstance(tensors, list | tuple):
        tensors = [tensors, *more]
    elif len(more) > 1:
        raise misuse(TypeError, "`stack` takes a list of tensors and one axis.")
    elif more:
        axis = more[0]
    parts = _parts(tensors, "stack")
    require_few_axes(parts[0].ndim + 1)
    return stacked(parts, one_axis(axis, parts[0], added=1))


def stacklists(arg: TensorLike) -> Variable:
    """Nested lists of tensors as one tensor, with a leading axis for each level."""
    return as_tensor_variable(arg)


def split(
    x: TensorLike, splits_size: ShapeLike, n_splits: int | None = None, axis: int = 0
) -> list[Variable]:
    """`x` cut into pieces of these lengths, which must add up to that of the axis.

    `n_splits` is needed only if `splits_size` is a vector whose length the graph does not tell.
    """
    x = as_tensor_variable(x)
    along = one_axis(axis, x)
    if is_integer(splits_size):
        message = f"`split` takes the pieces' lengths. For {splits_size} equal pieces, use `np.split`."
        raise misuse(TypeError, message)
    count = None if n_splits is None else fixed_integer(n_splits, "`n_splits`")
    pieces = as_lengths(splits_size, "`splits_size`", count)
    ends = [integer(0), *accumulate(pieces, scalar.add)]
    x = CheckLengths((along,), purpose="the sum of `splits_size`").apply(x, ends[-1])
    if not all(isinstance(piece, Constant) for piece in pieces):
        check = CheckLengths((along,), purpose="`splits_size`, whose entries cannot be negative")
        x = check.apply(x, sum((scalar.maximum(piece, 0) for piece in pieces), integer(0)))
    return [slice_axis(x, along, slice(start, stop)) for start, stop in pairwise(ends)]


def _copied(x: Variable, counts: Sequence[Variable], adjacent: bool) -> Variable:
    """So many copies along each axis: of each element if `adjacent`, or else of the whole axis."""
    new_axes: list[int] = []
    spread: list[Variable] = []
    for count, length in zip(counts, lengths(x), strict=True):
        if fixed_value(count) == 1:
            spread.append(length)
        else:
            new_axes.append(len(spread) + adjacent)
            spread += [length, count] if adjacent else [count, length]
    if not new_axes:
        return x
    require_few_axes(len(spread))
    copies = Broadcast().apply(insert_axes(x, new_axes), *spread)
    return Reshape().apply(copies, *map(product_of, zip(counts, lengths(x), strict=True)))


def tile(x: TensorLike, reps: ShapeLike, ndim: int | None = None) -> Variable:
    """Copies of `x`, so many along each trailing axis. The result has at least `ndim` axes.

    `ndim` is needed if `reps` is a vector whose length the graph does not tell.
    """
    x = as_tensor_variable(x)
    rank = x.ndim if ndim is None else fixed_integer(ndim, "`ndim`")
    if ndim is not None and isinstance(reps, Variable) and reps.ndim == 1 and known_length(reps) is None:
        padded = concatenate([ones(rank - lengths(reps)[0], "int64"), reps])
        counts = as_lengths(padded, "`reps`", rank)
    else:
        counts = as_lengths(reps, "`reps`")
    if ndim is not None and rank < max(x.ndim, len(counts)):
        raise misuse(ValueError, f"Tiling {describe(x)} by {reps!r} gives more than {rank} axes.")
    x = pad_rank(x, max(rank, len(counts)))
    return _copied(x, [integer(1)] * (x.ndim - len(counts)) + counts, adjacent=False)


def repeat(x: TensorLike, repeats: TensorLike, axis: int | None = None) -> Variable:
    """Each element along an axis, or of the flattened `x`, so many times: one count, or one for each."""
    x, along = axis_or_flat(x, axis)
    counts = integer_tensor(repeats, "`repeats`")
    if counts.ndim > 1:
        raise misuse(ValueError, f"`repeats` is a scalar or a vector, not {describe(counts)}.")
    if isinstance(counts, Constant) and (counts.data < 0).any():
        raise misuse(ValueError, f"Cannot repeat {x.label} a negative number of times.")
    if not counts.ndim:
        each = [cast(counts, "int64") if other == along else integer(1) for other in range(x.ndim)]
        return _copied(x, each, adjacent=True)
    counts = cast(Broadcast().apply(counts, lengths(x)[along]), "int64")
    # Marking where each run ends, the source of an element is the number of marks up to it.
    # A negative count gives a negative length, which makes the call fail.
    slots = zeros(scalar.switch((counts < 0).any(), -1, counts.sum() + 1), "int64")
    marks = Scatter(0, adds=True).apply(slots, integer(1), counts.cumsum())
    return Gather(along).apply(x, slice_axis(marks, 0, slice(-1)).cumsum())


def _rolled(x: Variable, shift: TensorLike, axis: int) -> Variable:
    cut = -integer_scalar(shift, "`shift`") % lengths(x)[axis]
    joined = Concatenate(axis).apply(*(slice_axis(x, axis, part) for part in (slice(cut, None), slice(cut))))
    # The pieces' lengths depend on `shift`, so the type must be told what their sum is.
    return CheckLengths((axis,)).apply(joined, lengths(x)[axis])


def roll(x: TensorLike, shift: TensorLike, axis: int | Iterable[int] | None = None) -> Variable:
    """`x` moved `shift` places along an axis, or in flattened order. What leaves one end enters the other."""
    result = as_tensor_variable(x)
    if axis is None:
        rolled = roll(flatten(result), shift, 0)
        return rolled if result.ndim == 1 else Reshape().apply(rolled, *lengths(result))
    shifts, axes = listed(shift), [one_axis(a, result) for a in listed(axis)]
    if 1 in (len(shifts), len(axes)):
        shifts, axes = shifts * len(axes), axes * len(shifts)
    if len(shifts) != len(axes):
        raise misuse(ValueError, f"`roll` got {len(shifts)} shifts for {len(axes)} axes.")
    for places, along in zip(shifts, axes, strict=True):
        result = _rolled(result, places, along)
    return result
