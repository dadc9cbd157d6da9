"""Short formulas that need care only at the edges of their range."""

import math

from graphc.codegen.llvm.values import Value, multiply_add, select
from graphc.codegen.maths.floats import copysign, format_of, sqrt
from graphc.codegen.maths.logarithm import log1p


def hypot(x: Value, y: Value) -> Value:
    x, y = abs(x), abs(y)
    large, small = select(x > y, x, y), select(x > y, y, x)
    # Scaling by a power of two keeps the larger square normal.
    limit, shift = (2.0 ** int(format_of(x).bias * share) for share in (0.3, 0.7))
    down = select(large > limit, 1 / shift, select(large < 1 / limit, x.like(shift), 1))
    up = select(large > limit, shift, select(large < 1 / limit, x.like(1 / shift), 1))
    large, small = large * down, small * down
    return select(
        x.eq(math.inf) | y.eq(math.inf), math.inf, sqrt(multiply_add(large, large, small * small)) * up
    )


def logit(p: Value) -> Value:
    nearer, layout = select(p > 0.5, 1 - p, p + 0), format_of(p)
    # The odds against a subnormal would overflow.
    is_tiny = abs(nearer) < layout.smallest_normal
    size = log1p(multiply_add(nearer, -2, 1) / select(is_tiny, nearer * 2.0**layout.width, nearer))
    return copysign(select(is_tiny, size + layout.width * math.log(2), size), p - 0.5)
