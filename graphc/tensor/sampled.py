"""Functions of evenly or unevenly sampled values: differences, interpolation and windows."""

from numpy.typing import DTypeLike

from graphc.ir.dtypes import FLOATS
from graphc.ir.graph import TensorLike, Variable
from graphc.ir.origin import misuse
from graphc.ops import scalar
from graphc.ops.control import Require
from graphc.ops.operands import as_operand, promoted
from graphc.ops.promotion import common_dtype, is_weak, weakened
from graphc.ops.shape import CheckLengths, Iota, insert_axes, lengths
from graphc.ops.slicing import slice_axis
from graphc.tensor.arguments import as_lengths, fixed_integer, integer_scalar, one_axis, require_vector
from graphc.tensor.conversion import as_tensor_variable, cast, dtype_or, floating, retyped
from graphc.tensor.shapes import moveaxis
from graphc.tensor.sorting import searchsorted


def linspace(
    start: TensorLike,
    stop: TensorLike,
    num: TensorLike = 50,
    endpoint: bool = True,
    *,
    dtype: DTypeLike | None = None,
    axis: int = 0,
) -> Variable:
    """`num` evenly spaced values from `start` to `stop`, which may be tensors. Numbers give floatX."""
    ends = [as_operand(start), as_operand(stop)]
    tensors = [x for x in ends if isinstance(x, Variable) and x.dtype in FLOATS and not x.weak]
    weak = dtype is None and all(map(is_weak, ends))
    dtype = dtype_or(dtype, common_dtype(tensors) if tensors else "floatX")
    (count,) = as_lengths([num], "`num`")
    start, stop = cast(start, "float64"), cast(stop, "float64")
    steps = insert_axes(Iota().apply(count), range(1, 1 + max(start.ndim, stop.ndim)))
    gaps = scalar.maximum(count - int(endpoint), 1)
    values = scalar.switch(scalar.eq(steps, gaps), stop, steps * ((stop - start) / gaps) + start)
    result = cast(values if dtype in FLOATS else scalar.floor(values), dtype)
    return moveaxis(weakened(result) if weak else result, 0, axis)


def bartlett(M: TensorLike) -> Variable:
    """A triangular window of `M` float64 points, which rises from 0 to 1 and falls again."""
    count = scalar.maximum(integer_scalar(M, "`M`"), 0)
    distance = abs(2 * Iota().apply(count) + 1 - count)
    return 1 - cast(distance, "float64") / scalar.maximum(count - 1, 1)


def diff(x: TensorLike, n: int = 1, axis: int = -1) -> Variable:
    """Each element along an axis less the one before, `n` times over. For booleans, whether they differ."""
    y, times = as_tensor_variable(x), fixed_integer(n, "`n`")
    along, subtract = one_axis(axis, y), scalar.neq if y.dtype == "bool" else scalar.sub
    if times < 0:
        raise misuse(ValueError, f"Cannot take {times} differences of {y.label}.")
    for _ in range(times):
        y = subtract(slice_axis(y, along, slice(1, None)), slice_axis(y, along, slice(-1)))
    return y


def interp(
    x: TensorLike,
    xp: TensorLike,
    fp: TensorLike,
    left: TensorLike | None = None,
    right: TensorLike | None = None,
) -> Variable:
    """The straight lines through the points `(xp, fp)`, at `x`. `xp` must be in ascending order.

    Beyond them it is `left` and `right`, by default the first and last of `fp`.
    """
    xp, fp = require_vector(xp, "`xp`"), require_vector(fp, "`fp`")
    fp = CheckLengths((0,), purpose="`xp`").apply(fp, *lengths(xp))
    last = lengths(xp)[0] - 1
    xp = Require(ValueError, f"`interp` needs at least one point, but {xp.label} is empty.").apply(
        xp, last >= 0
    )
    x, xp, fp = promoted([as_operand(x), floating(xp), floating(fp)])
    # At a point itself, the slope is that of the line that begins there, or at the last, that ends there.
    point = scalar.maximum(searchsorted(xp, x, "right") - 1, 0)
    line = scalar.maximum(scalar.minimum(point, last - 1), 0)
    end = scalar.minimum(line + 1, last)
    run = xp[end] - xp[line]
    slope = (fp[end] - fp[line]) / scalar.switch(scalar.eq(run, 0), 1, run)
    beside_infinity = scalar.switch(scalar.eq(x, xp[point]), fp[point], fp[line] + fp[end])
    inside = scalar.switch(abs(slope) < float("inf"), fp[point] + slope * (x - xp[point]), beside_infinity)
    below, above = (fp[i] if y is None else retyped(y, x.dtype) for i, y in ((0, left), (-1, right)))
    result = scalar.switch(x < xp[0], below, scalar.switch(x > xp[-1], above, inside))
    return scalar.switch(scalar.isnan(x), x, result)
