"""Resizing images by interpolation."""

import math
from typing import Any

from graphc.ir.graph import TensorLike, Variable
from graphc.ir.origin import misuse
from graphc.ops import scalar
from graphc.ops.elementwise import cast
from graphc.ops.gather import Gather
from graphc.ops.operands import describe
from graphc.ops.shape import Iota, insert_axes, lengths
from graphc.tensor.arguments import as_lengths, fixed_integer, fixed_value, listed
from graphc.tensor.elementwise import as_float


def _resized(x: Variable, axis: int, up: Variable, down: Variable) -> Variable:
    """Every `down`-th of the points that divide each interval into `up` parts."""
    length = lengths(x)[axis]
    points = Iota().apply((length * up + down - 1) // down) * down - (up - 1) // 2
    below, above = (
        Gather(axis).apply(x, scalar.clip((points + rounding) // up, 0, length - 1))
        for rounding in (0, up - 1)
    )
    weight = insert_axes(cast(points % up, x.dtype) / cast(up, x.dtype), range(1, x.ndim - axis))
    return below * (1 - weight) + above * weight


def _fraction(pair: Any) -> list[Variable]:
    as_lengths(pair, "frac_ratio", 2, least=1)
    numbers = [fixed_integer(n, "frac_ratio") for n in listed(pair)]
    return as_lengths([n // math.gcd(*numbers) for n in numbers])


def bilinear_upsampling(
    input: TensorLike,
    ratio: TensorLike | None = None,
    frac_ratio: Any = None,
    batch_size: TensorLike | None = None,
    num_input_channels: TensorLike | None = None,
    use_1D_kernel: bool = True,
) -> Variable:
    """Enlarges the rows and columns of images `ratio` times. Their edges are taken to continue outwards.

    `frac_ratio` is instead a pair (numerator, denominator), or such a pair for each of the two axes.
    The last three arguments are hints, and change nothing.
    """
    x = as_float(input)
    if x.ndim != 4:
        raise misuse(TypeError, f"`bilinear_upsampling` needs images with 4 axes, but got {describe(x)}.")
    if (ratio is None) == (frac_ratio is None):
        raise misuse(ValueError, "Give `bilinear_upsampling` either ratio or frac_ratio.")
    if frac_ratio is None:
        rows = columns = as_lengths([ratio, 1], "the ratio")
        if fixed_value(rows[0]) == 0:
            raise misuse(ValueError, "The ratio of `bilinear_upsampling` must be positive.")
    else:
        by_axis = len(listed(frac_ratio)) == 2 and len(listed(frac_ratio[0])) == 2
        rows, columns = map(_fraction, frac_ratio if by_axis else [frac_ratio] * 2)
    # Columns come first, while there are fewer rows: their elements are picked one by one.
    return _resized(_resized(x, 3, *columns), 2, *rows)
