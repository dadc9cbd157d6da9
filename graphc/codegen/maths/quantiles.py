"""The inverses of the incomplete gamma and beta functions.

The logarithm of a tail is concave in log(x), or in logit(x) for a beta distribution. So from a start that is
beyond the root, which Chernoff's bound gives, Newton's method approaches it from one side.
"""

import math
from collections.abc import Callable, Sequence

from graphc.codegen.llvm.values import Value, select
from graphc.codegen.maths import exponential
from graphc.codegen.maths.floats import at_least, at_most, is_finite, sqrt
from graphc.codegen.maths.flow import in_float64, repeat, shared
from graphc.codegen.maths.incomplete import Tail, beta_tail, gamma_tail, log

exp = shared(exponential.exp)
_SMALLEST, _LARGEST, _BELOW_ONE = 5e-324, 1.7976931348623157e308, 1 - 2.0**-53
_MOST_STEPS = 100


@in_float64
def gammaincinv(a: Value, p: Value) -> Value:
    return _gamma_quantile(a, p, 1 - p)


@in_float64
def gammainccinv(a: Value, p: Value) -> Value:
    return _gamma_quantile(a, 1 - p, p)


def _gamma_quantile(a: Value, below: Value, above: Value) -> Value:
    """Only the smaller of the two masses need be exact."""
    is_upper = above < below
    mass = select(is_upper, above, below)
    regular, target = (a > 0) & is_finite(a) & (mass > 0), log(mass)
    start = select(is_upper, a + _spread(a, target) - target, a - _spread(a, target))
    root = _newton(
        lambda x: gamma_tail(a, x, is_upper),
        lambda x, factor: x * factor,
        select(is_upper, -a, a),
        target,
        regular,
        start,
        _LARGEST,
    )
    edge = select(mass.eq(0) & (a >= 0), select(is_upper, math.inf, a.like(0)), math.nan)
    return select(regular, root, edge)


@in_float64
def betaincinv(a: Value, b: Value, p: Value) -> Value:
    is_upper, n = p > 0.5, a + b
    mass = select(is_upper, 1 - p, p)
    valid, target = (a > 0) & (b > 0) & is_finite(n), log(mass)
    rising, falling = select(is_upper, a, b), select(is_upper, b, a)
    distance = at_most(_spread(falling, target), _spread(rising, target) - target)
    rate = at_most(a, b) * (at_least(a, b) / n)
    root = _newton(
        lambda x: beta_tail(a, b, x, is_upper),
        # Above 1/2 the step is taken in 1 - x, which it may change by less than a rounding of x.
        lambda x, factor: select(
            x * factor < 1 - x, x * factor / (1 - x + x * factor), 1 - (1 - x) / (1 - x + x * factor)
        ),
        select(is_upper, -rate, rate),
        target,
        valid & (mass > 0),
        select(is_upper, a + distance, a - distance) / n,
        _BELOW_ONE,
    )
    return select(valid & (mass >= 0), select(mass > 0, root, abs(p)), math.nan)


def _spread(shape: Value, log_mass: Value) -> Value:
    return sqrt(shape) * sqrt(-2 * log_mass)


def _newton(
    tail_at: Callable[[Value], Tail],
    moved: Callable[[Value, Value], Value],
    rate: Value,
    target: Value,
    wanted: Value,
    start: Value,
    highest: float,
) -> Value:
    """Where the tail's logarithm is `target`. The tail's slope is `rate * exp(tail.exponent)`."""

    def inside(x: Value) -> Value:
        return at_most(at_least(x, _SMALLEST), highest)

    def step(turn: Value, guess: Value) -> Sequence[Value]:
        tail = tail_at(x := inside(guess))
        logarithm = tail.logarithm()
        miss = target - logarithm
        change = miss * (select(tail.is_near, tail.ratio, exp(logarithm - tail.exponent)) / rate)
        better = moved(x, exp(at_most(at_least(change, -700), 700)))
        # Convergence is quadratic, so the step that corrects so small a miss leaves none.
        is_far = (abs(miss) > 1e-9) | (abs(miss * change) > 1e-17)
        return is_far & (abs(inside(better) - x) > x * 2.0**-53), better

    return repeat(step, wanted, start, most=_MOST_STEPS)[0]
