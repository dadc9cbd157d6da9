"""The nearer tail of a gamma or beta distribution, over `exp(log_poisson)` or `exp(log_binomial)`.

Each is a series, a continued fraction or, where those would take too many terms, a quadrature. It neither
overflows nor underflows with the tail. That of an upper tail is negative, so the distribution function is
the product of the two, plus 1 where that is negative. At the ends of the support it is NaN.
"""

import math
from collections.abc import Callable, Sequence

from graphc.ops.arithmetic import Arithmetic, Lanes
from graphc.ops.special.jets import Jet, Jets, Powers
from graphc.ops.special.rows import Family

# From here on the density is so narrow that the quadrature's short formulas hold all over it.
_LARGE = 400
_MOST_TERMS = 1000
_TOLERANCE = 2.0**-56
# The quadrature stops where the density has fallen to about e^-this.
_FALL = 44
# Under a smaller shape, a beta distribution has so much mass at one end that the farther tail is small too.
SKEWED_BETA = 0.03


def _gamma_ratio(m: Arithmetic, orders: Powers, shape: Lanes, point: Lanes) -> Lanes:
    regular = (shape >= 0) & (point > 0) & (shape < math.inf) & (point < math.inf)
    is_upper, is_narrow = (point > shape) & (point > 1), shape >= _LARGE
    jets = Jets(m, orders)
    (a, x), one = jets.variables(shape, point), jets.constant(m.like(point, 1))

    def series_step(turn: Jet, term: Jet, total: Jet) -> Sequence[Lanes]:
        term = term * (x / (a + (turn + 1)))
        return term.matters_to(total, _TOLERANCE), term, total + term

    def fraction_term(n: Jet) -> tuple[Jet, Jet]:
        return n * (a - n), (x - a) + (2 * n + 1)

    def log_density(s: Jet) -> Jet:
        return (a - x) * s - x * _exp_remainder(s)

    _, series = jets.repeat(series_step, regular & ~is_narrow & ~is_upper, one, one, most=_MOST_TERMS)
    fraction = _continued_fraction(jets, x - a + 1, fraction_term, regular & ~is_narrow & is_upper)
    ratio = m.patched(
        jets.derivative(jets.where(is_upper, a / fraction, series)),
        regular & is_narrow,
        lambda: _quadrature(jets, a, log_density, shape - point, point, is_upper),
    )
    return _signed(m, orders, ratio, is_upper, regular)


def beta_gap(m: Arithmetic, a: Lanes, b: Lanes, x: Lanes) -> Lanes:
    """The distance from x up to the mean, times a + b, without the rounding of that sum or of 1 - x."""
    n = a + b
    n_low = (a - (n - (n - a))) + (b - (n - a))
    product, product_low = m.exact_product(n, x)
    return (a - product) - (n_low * x + product_low)


def _beta_ratio(m: Arithmetic, orders: Powers, first: Lanes, second: Lanes, point: Lanes) -> Lanes:
    regular = (first > 0) & (second > 0) & (first + second < math.inf) & (point > 0) & (point < 1)
    distance = beta_gap(m, first, second, point)
    is_upper, is_narrow = distance < 2 * point - 1, (first >= _LARGE) & (second >= _LARGE)
    jets = Jets(m, orders)
    a, b, x = jets.variables(first, second, point)
    n, gap = a + b, (a * (1 - x) - b * x).with_value(distance)
    # An upper tail is the lower one of the mirrored distribution.
    p, q, u, w, gap = (
        jets.where(is_upper, *pair) for pair in ((b, a), (a, b), (1 - x, x), (x, 1 - x), (-gap, gap))
    )
    # q (p + 1) / n, in forms whose derivatives do not cancel.
    scale = jets.where(p.value < q.value, (p + 1) / (1 + p / q), q * (1 + (1 - q) / n))

    def fraction_term(k: Jet) -> tuple[Jet, Jet]:
        """DiDonato and Morris's form (1992), in which nothing cancels, scaled so that it stays in range."""
        inner, outer = p + (2 * k - 1), p + (2 * k + 1)
        cross = (q - k) * u * k / inner
        # The factor p / (p + 1) is taken out of the whole fraction, or its slope would cancel for a small p.
        lead = p + jets.constant(m.where(k.value > 1, k.value - 1, 1))
        numerator = lead / inner * (n + (k - 1)) * u * cross
        return numerator, k + cross + (p + k) / outer * (gap + 1 + k * (1 + w))

    def log_density(s: Jet) -> Jet:
        """gap s - n log(w e^-us + u e^ws), where the linear terms of the exponentials cancel."""
        excess = w * _exp_remainder(-u * s) + u * _exp_remainder(w * s)
        return gap * s - n * excess * excess.polynomial([(-1) ** k / (k + 1) for k in range(13)])

    fraction = _continued_fraction(jets, gap + 1, fraction_term, regular & ~is_narrow)
    ratio = m.patched(
        jets.derivative(scale / fraction),
        regular & is_narrow,
        lambda: _quadrature(jets, scale / (1 + 1 / p), log_density, gap.value, (n * u * w).value, point < 0),
    )
    return _signed(m, orders, ratio, is_upper, regular)


def _beta_series(m: Arithmetic, orders: Powers, first: Lanes, second: Lanes, point: Lanes) -> Lanes:
    """betainc(a, b, x) a beta(a, b) / x^a - 1, in the nearer tail of a skewed distribution; elsewhere 0."""
    jets = Jets(m, orders)
    a, b, x = jets.variables(first, second, point)

    def step(turn: Jet, term: Jet, total: Jet) -> Sequence[Lanes]:
        term = term * ((turn + 1 - b) * x) / (turn + 1)
        change = term / (a + (turn + 1))
        return change.matters_to(total, _TOLERANCE), term, total + change

    wanted = (first < SKEWED_BETA) & ((second + 1) * point < 2) & (point < 0.6)
    _, total = jets.repeat(step, wanted, *(jets.constant(m.like(point, n)) for n in (1, 0)), most=200)
    return jets.derivative(a * total)


def _signed(m: Arithmetic, orders: Powers, ratio: Lanes, is_upper: Lanes, regular: Lanes) -> Lanes:
    if not any(orders):  # it must have a sign
        ratio = m.where(ratio < 5e-324, 5e-324, ratio)
    return m.where(regular, m.where(is_upper, -ratio, ratio), math.nan)


def _continued_fraction(jets: Jets, first: Jet, term: Callable[[Jet], tuple[Jet, Jet]], wanted: Lanes) -> Jet:
    """first + a1 / (b1 + a2 / (b2 + ...)), where `term(n)` is (an, bn), as a sum of differences (Steed)."""

    def step(turn: Jet, ratio: Jet, change: Jet, total: Jet) -> Sequence[Lanes]:
        numerator, denominator = term(turn + 2)
        following = 1 / (numerator * ratio + denominator)
        change = change * (-numerator * ratio * following)
        return change.matters_to(total, _TOLERANCE), following, change, total + change

    numerator, denominator = term(jets.constant(jets.m.like(first.value, 1)))
    change = numerator / denominator
    return jets.repeat(step, wanted, 1 / denominator, change, first + change, most=_MOST_TERMS)[-1]


def _exp_remainder(s: Jet) -> Jet:
    """e^s - 1 - s, for |s| < 0.7."""
    return s * s * s.polynomial([1 / math.factorial(k) for k in range(2, 17)])


def _quadrature(
    jets: Jets, scale: Jet, log_density: Callable[[Jet], Jet], slope: Lanes, curvature: Lanes, upwards: Lanes
) -> Lanes:
    """A multiple of the integral of a nearly Gaussian density from 0 outwards, given how its log falls."""
    m, half = jets.m, 0.5 * abs(slope)
    width = _FALL / (half + m.call("hypot", half, m.call("sqrt", curvature) * math.sqrt(_FALL / 2)))
    height = scale * jets.constant(width)
    return m.integrate(
        lambda s: jets.derivative(height * log_density(jets.constant(s)).exp()),
        m.where(upwards, width, -width),
    )


gamma_ratio = Family("gamma_ratio", "an incomplete gamma function in its shape", "a x", _gamma_ratio)
beta_ratio = Family("beta_ratio", "an incomplete beta function in its shapes", "a b x", _beta_ratio)
beta_series = Family("beta_series", "an incomplete beta function in its shapes", "a b x", _beta_series)
