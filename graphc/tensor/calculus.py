"""Derivatives and integrals of sampled values."""

from collections.abc import Callable
from functools import partial

from graphc.ir.forms import OneOrMany
from graphc.ir.graph import TensorLike, Variable
from graphc.ir.origin import misuse
from graphc.ops.control import Require
from graphc.ops.operands import describe, promoted
from graphc.ops.shape import CheckLengths, lengths, pad_rank
from graphc.ops.slicing import slice_axis
from graphc.tensor.arguments import Axes, distinct_axes, fixed_integer, one_axis
from graphc.tensor.conversion import as_tensor_variable, floating, retyped
from graphc.tensor.joining import concatenate
from graphc.tensor.sampled import diff
from graphc.tensor.shapes import expand_dims


def _part(x: Variable, axis: int, start: int | None, stop: int | None) -> Variable:
    return slice_axis(x, axis, slice(start, stop))


def _gaps(coordinates: Variable, y: Variable, axis: int) -> Variable:
    """The distances between the samples of `y` along an axis, in a form that broadcasts against it."""
    if coordinates.ndim == 1:
        coordinates = expand_dims(coordinates, range(1, y.ndim - axis))
    x = pad_rank(floating(coordinates), y.ndim)
    check = CheckLengths((axis,), purpose=f"{y.label}, whose coordinates it has")
    return diff(check.apply(x, lengths(y)[axis]), axis=axis)


def _slopes(f: Variable, spacing: TensorLike, axis: int, edge_order: int) -> Variable:
    message = f"`gradient` needs {edge_order + 1} or more samples along axis {axis} of {f.label}."
    f = Require(ValueError, message).apply(f, lengths(f)[axis] > edge_order)
    given = as_tensor_variable(spacing)
    if given.ndim > 1:
        raise misuse(ValueError, f"A spacing is a number or a vector of coordinates, not {describe(given)}.")
    gaps = retyped(_gaps(given, f, axis) if given.ndim else spacing, f.dtype)
    gap: Callable[..., Variable] = partial(_part, gaps, axis) if given.ndim else lambda *_: gaps
    chord = partial(_part, diff(f, axis=axis) / gaps, axis)
    if given.ndim:
        before, after = gap(None, -1), gap(1, None)
        inside = (chord(None, -1) * after + chord(1, None) * before) / (before + after)
    else:
        inside = (_part(f, axis, 2, None) - _part(f, axis, None, -2)) / (2 * gaps)
    ends = []
    for outer, inner in [((0, 1), (1, 2)), ((-1, None), (-2, -1))]:
        slope = chord(*outer)
        if edge_order == 2:  # that of the parabola through three samples
            slope += (slope - chord(*inner)) * (gap(*outer) / (gap(*outer) + gap(*inner)))
        ends.append(slope)
    return CheckLengths((axis,)).apply(concatenate([ends[0], inside, ends[1]], axis), lengths(f)[axis])


def gradient(f: TensorLike, *varargs: TensorLike, axis: Axes = None, edge_order: int = 1) -> OneOrMany:
    """The slopes of sampled values by central differences: along one axis, or a tuple for several.

    `varargs` is one spacing for all axes, or a spacing or coordinates for each. `edge_order`, 1 or 2, is
    the order of accuracy at the ends. For the derivative of an expression, use `grad`.
    """
    x = floating(f)
    axes, order = distinct_axes(axis, x), fixed_integer(edge_order, "`edge_order`")
    if order not in (1, 2):
        raise misuse(ValueError, f"`edge_order` must be 1 or 2, not {order}.")
    spacings = varargs or (1,)
    if len(spacings) == 1 and not as_tensor_variable(spacings[0]).ndim:
        spacings *= len(axes)
    if len(spacings) != len(axes) or not x.ndim:
        message = f"`gradient` got {len(varargs)} spacings for {len(axes)} axes of {describe(x)}."
        raise misuse(TypeError, f"{message} For the derivative of an expression, use `graphc.grad`.")
    found = tuple(_slopes(x, spacing, along, order) for spacing, along in zip(spacings, axes, strict=True))
    return found[0] if len(found) == 1 else found


def trapezoid(y: TensorLike, x: TensorLike | None = None, dx: TensorLike = 1.0, axis: int = -1) -> Variable:
    """The integral along an axis by the trapezoidal rule, for samples at `x`, or else `dx` apart."""
    values = floating(y if x is None else promoted([y, x])[0])
    along = one_axis(axis, values)
    if x is not None:
        coordinates = retyped(x, values.dtype)
        if not coordinates.ndim:
            raise misuse(ValueError, "The `x` of `trapezoid` holds coordinates. For a spacing, pass `dx=`.")
        along += max(coordinates.ndim - values.ndim, 0)
        values = pad_rank(values, coordinates.ndim)
        dx = _gaps(coordinates, values, along)
    areas: Variable = (_part(values, along, 1, None) + _part(values, along, None, -1)) * dx / 2
    return areas.sum(along - values.ndim)
