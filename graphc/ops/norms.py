"""The root in a norm or a standard deviation."""

import numpy as np

from graphc.ir.graph import Variable
from graphc.ops.scalar import eq, floating, row, sqrt, switch


def norm_slope(x: Variable | float, norm: Variable) -> Variable:
    """`x / norm`, or 0 where the norm is.

    That 0 is written as a root, whose own slope is infinite. So a second derivative there is not finite,
    where a plain 0 would make that of a squared norm finite and wrong.
    """
    return switch(eq(norm, 0), sqrt(norm), x / norm)


norm_root = row(
    "norm_root",
    "The square root of a sum of squares. At 0 its slope is 0, which gives the shortest subgradient.",
    floating,
    np.sqrt,
    lambda d, z, x: d * norm_slope(0.5, z),
    formula=sqrt,
)


def flat_at_zero(y: Variable, size: Variable) -> Variable:
    """`y`, which is 0 where `size` is, with the derivatives of `norm_root` there."""
    return switch(eq(size, 0), norm_root(size), y)
