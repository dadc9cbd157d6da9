"""Values sorted into bins."""

import math
from collections.abc import Sequence

from graphc.ir.dtypes import FLOATS
from graphc.ir.graph import TensorLike, Variable
from graphc.ir.origin import misuse
from graphc.ops import scalar
from graphc.ops.control import Require
from graphc.ops.gather import Scatter
from graphc.ops.operands import as_operand, describe
from graphc.ops.promotion import common_dtype, is_weak
from graphc.ops.reduce import Reduce
from graphc.ops.shape import CheckLengths, Iota, integer, lengths
from graphc.tensor.arguments import integer_scalar, require_vector
from graphc.tensor.conversion import as_tensor_variable, cast, floating, retyped
from graphc.tensor.creation import zeros
from graphc.tensor.shapes import flatten
from graphc.tensor.sorting import searchsorted

Range = Sequence[TensorLike] | None


def digitize(x: TensorLike, bins: TensorLike, right: bool = False) -> Variable:
    """The number of the bin that holds each of `x`, given their edges in ascending or descending order.

    The first bin lies before the first edge. Each includes its lower edge, or if `right` its upper one.
    """
    edges = require_vector(bins, "`bins`")
    descends = (edges[:1] > edges[-1:]).any()
    table = scalar.switch(descends, edges[::-1], edges)
    check = Require(ValueError, f"The bins of `digitize`, {edges.label}, neither ascend nor descend.")
    found = searchsorted(check.apply(table, ~(table[1:] < table[:-1])), x, "left" if right else "right")
    return scalar.switch(descends, lengths(edges)[0] - found, found)


def _ends(x: Variable, range: Range) -> list[TensorLike]:
    if range is None:
        x, is_empty = floating(x), scalar.eq(lengths(x)[0], 0)
        low, high = Reduce("minimum", (0,)).apply(x), Reduce("maximum", (0,)).apply(x)
        return [scalar.switch(is_empty, 0, low), scalar.switch(is_empty, 1, high)]
    if isinstance(range, Variable) and range.ndim == 1:
        pair = CheckLengths((0,), purpose="the two ends of a range").apply(range, integer(2))
        return [pair[0], pair[1]]
    ends = [as_operand(end) for end in range] if hasattr(range, "__len__") else []
    if len(ends) != 2 or any(getattr(end, "ndim", 0) for end in ends):
        raise misuse(ValueError, f"The `range` of a histogram is a pair of numbers, not {range!r}.")
    return ends


def _float_dtype(operands: Sequence[TensorLike]) -> str:
    dtype = common_dtype(operands)
    return dtype if dtype in FLOATS and not all(map(is_weak, operands)) else "float64"


def _even_edges(x: Variable, bins: TensorLike, range: Range) -> Variable:
    count, ends = integer_scalar(bins, "`bins`"), _ends(x, range)
    count = Require(ValueError, "A histogram needs at least one bin.").apply(count, count > 0)
    # They are rounded as NumPy's are, so that a value on an edge falls on the same side.
    dtype = _float_dtype(ends)
    low, high = (retyped(end, dtype) for end in ends)
    message = (
        f"The range of the histogram of {x.label} must be finite and ascending. To skip NaN, pass `range`."
    )
    low = Require(ValueError, message).apply(low, (-math.inf < low) & (low <= high) & (high < math.inf))
    margin = retyped(scalar.eq(low, high), dtype) / 2
    low, high, steps = low - margin, high + margin, Iota().apply(count + 1)
    spaced = retyped(steps, dtype) * ((high - low) / retyped(count, dtype)) + low
    edges = cast(scalar.switch(scalar.eq(steps, count), high, spaced), _float_dtype([floating(x), *ends]))
    message = f"The range of the histogram of {x.label} is too narrow for so many bins."
    return Require(ValueError, message).apply(edges, edges[1:] > edges[:-1])


def histogram_bin_edges(a: TensorLike, bins: TensorLike = 10, range: Range = None) -> Variable:
    """The edges that `histogram` gives."""
    if isinstance(bins, str):
        raise misuse(ValueError, f"`bins` is a number of bins or their edges. There is no rule {bins!r}.")
    if not as_tensor_variable(bins).ndim:
        return _even_edges(flatten(a), bins, range)
    edges = require_vector(bins, "`bins`")
    check = Require(ValueError, f"The edges of a histogram, {edges.label}, must be some numbers that ascend.")
    return check.apply(edges, (edges[1:] >= edges[:-1]).all() & (lengths(edges)[0] > 0))


def _even_bins(x: Variable, edges: Variable) -> Variable:
    """An estimate from the bins' width, which rounding can put out by one."""
    count, x = lengths(edges)[0] - 1, retyped(x, edges.dtype)
    place = (x - edges[0]) / (edges[-1] - edges[0]) * retyped(count, x.dtype)
    found = scalar.clip(cast(place, "int64"), 0, count - 1)
    return found - (x < edges[found]) + (x >= edges[found + 1])


def histogram(
    a: TensorLike,
    bins: TensorLike = 10,
    range: Range = None,
    density: bool | None = None,
    weights: TensorLike | None = None,
) -> tuple[Variable, Variable]:
    """How many elements lie in each bin, or the sum of their `weights`; and the bins' edges.

    `bins` is a number of equal bins over `range`, by default that of `a`, or else their edges. Only the last
    includes its upper edge. With `density`, the result integrates to 1.
    """
    a, edges = as_tensor_variable(a), histogram_bin_edges(a, bins, range)
    x, count, amounts = flatten(a), lengths(edges)[0] - 1, integer(1)
    if weights is not None:
        given = as_tensor_variable(weights)
        given = cast(given, "int64") if given.dtype == "bool" else given
        if given.ndim != a.ndim:
            raise misuse(ValueError, f"The weights {describe(given)} need the shape of {describe(a)}.")
        check = CheckLengths(
            tuple(i for i, _ in enumerate(lengths(a))), purpose=f"{a.label}, which it weights"
        )
        amounts = flatten(check.apply(given, *lengths(a)))
    found = searchsorted(edges, x, "right") - 1 if as_tensor_variable(bins).ndim else _even_bins(x, edges)
    # What lies outside goes to one more bin, which is then cut off.
    slots = scalar.switch((x >= edges[0]) & (x <= edges[-1]), scalar.clip(found, 0, count - 1), count)
    totals = Scatter(0, adds=True).apply(zeros(count + 1, amounts.dtype), amounts, slots)[:-1]
    if density:
        totals = totals / cast(edges[1:] - edges[:-1], "float64") / totals.sum()
    return totals, edges
