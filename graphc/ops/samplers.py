"""The generator, and the algorithms that turn its bits into one element of a draw.

Each is written once, against `Arithmetic`, which NumPy and the code generator both provide. An element is a
function of a key, a counter and its own parameters, so it does not matter where or when it is computed.
One that needs several words takes them from successive keys.
"""

import math
from collections.abc import Callable, Sequence

from graphc.ops.arithmetic import Arithmetic, Lanes

_LOW = 0xFFFFFFFF
# Below this mean, counts are found by adding up probabilities. The rejection methods hold from here on.
_SMALL_MEAN = 10


def philox(key: Lanes, counter: Lanes) -> Lanes:
    """Philox2x32-10 (Salmon et al. 2011) of the low half of `key`. The first word of a pair is the high half.

    Words sit in 64-bit lanes, whose upper halves are ignored, because vector multiplies want them there.
    """
    first, second = counter >> 32, counter
    for number in range(10):
        product = (first & _LOW) * 0xD256D193
        first, second = (product >> 32) ^ (second ^ (key + number * 0x9E3779B9)), product
    return (first << 32) | (second & _LOW)


def _fraction(xp: Arithmetic, bits: Lanes, dtype: str = "float64") -> Lanes:
    """The midpoint of one of 2^23 or 2^52 equal parts of the unit interval, chosen by the leading bits."""
    if dtype == "float32":
        return xp.bitcast(xp.cast(bits >> 41, "uint32") | 0x3F800000, dtype) - (1 - 2.0**-24)
    return xp.bitcast((bits >> 12) | 0x3FF << 52, dtype) - (1 - 2.0**-53)


def uniform(xp: Arithmetic, dtype: str, key: Lanes, counter: Lanes) -> Lanes:
    return _fraction(xp, philox(key, counter), dtype)


def bits(xp: Arithmetic, dtype: str, key: Lanes, counter: Lanes) -> Lanes:
    return philox(key, counter)


def normal(xp: Arithmetic, dtype: str, key: Lanes, counter: Lanes) -> Lanes:
    """Box and Muller's transform, of the two halves of a word or, in float64, of two words."""
    word = philox(key, counter)
    if dtype == "float32":
        # A float holds a small fraction more finely than a large one, and those make the tails.
        tail = (xp.cast(xp.cast(word >> 33, "int32"), dtype) + 0.5) * 2.0**-31
        angle = _fraction(xp, word << 32, dtype)
    else:
        tail, angle = _fraction(xp, word), _fraction(xp, philox(key + 1, counter))
    return xp.call("sqrt", xp.call("log", tail) * (-2 * math.pi**2)) * xp.sin_pi_over_pi(angle - 0.5)


def below(xp: Arithmetic, dtype: str, key: Lanes, counter: Lanes, bound: Lanes, surplus: Lanes) -> Lanes:
    """An integer under a bound, where 0 is 2^64, by Lemire's method (2019). `surplus` is 2^64 % bound."""

    def attempt(turn: Lanes, _: Lanes) -> Sequence[Lanes]:
        word = philox(key + turn, counter)
        middle = (word >> 32) * (bound & _LOW) + ((word & _LOW) * (bound & _LOW) >> 32)
        carry = (word & _LOW) * (bound >> 32) + (middle & _LOW)
        high = (word >> 32) * (bound >> 32) + (middle >> 32) + (carry >> 32)
        return word * bound < surplus, xp.where(bound > 0, high, word)

    return xp.repeat(attempt, bound >= 0, bound)[0]


def _raised_gamma(xp: Arithmetic, key: Lanes, counter: Lanes, shape: Lanes) -> tuple[Lanes, Lanes]:
    """Marsaglia and Tsang's method (2000), with a shape below 1 raised by 1; and the log of the way back."""
    d = xp.where(shape < 1, shape + 1, shape) - 1 / 3
    c = 1 / (3 * xp.call("sqrt", d))

    def attempt(turn: Lanes, _: Lanes) -> Sequence[Lanes]:
        x = normal(xp, "float64", key + (3 * turn + 1), counter)
        u = uniform(xp, "float64", key + (3 * turn + 3), counter)
        t = c * x
        # In terms of t, so that a large d does not magnify the rounding of 1 + t.
        limit = 0.5 * x * x + d * (3 * xp.call("log1p", t) - t * (3 + t * (3 + t)))
        return ~(xp.call("log", u) < limit), d * ((1 + t) * (1 + t) * (1 + t))

    (result,) = xp.repeat(attempt, (shape > 0) & (shape < math.inf), shape)
    return result, xp.call("log", uniform(xp, "float64", key, counter)) / abs(shape)


def gamma(xp: Arithmetic, dtype: str, key: Lanes, counter: Lanes, shape: Lanes) -> Lanes:
    raised, shrinking = _raised_gamma(xp, key, counter, shape)
    return xp.where(shape < 1, raised * xp.call("exp", shrinking), raised)


def log_gamma(xp: Arithmetic, dtype: str, key: Lanes, counter: Lanes, shape: Lanes) -> Lanes:
    """The logarithm of `gamma`, which stays finite where that rounds to 0."""
    raised, shrinking = _raised_gamma(xp, key, counter, shape)
    return xp.call("log", raised) + xp.where(shape < 1, shrinking, 0)


def _by_inversion(
    xp: Arithmetic, pending: Lanes, u: Lanes, first: Lanes, ratio: Callable[[Lanes], Lanes]
) -> Lanes:
    """The count at which probabilities add up to `u`, given that of 0 and the ratio of each to the last."""

    def step(turn: Lanes, count: Lanes, left: Lanes, mass: Lanes) -> Sequence[Lanes]:
        following = mass * ratio(count + 1)
        # Rounding may leave a little of `u` that no count takes.
        passes = following > 1e-19
        return passes & (left > following), xp.where(passes, count + 1, count), left - following, following

    return xp.repeat(step, pending & (u > first), u * 0, u - first, first)[0]


def _by_rejection(
    xp: Arithmetic,
    key: Lanes,
    counter: Lanes,
    pending: Lanes,
    hat: tuple[Lanes, Lanes, Lanes, Lanes],
    log_mass: Callable[[Lanes], Lanes],
    start: Lanes,
) -> Lanes:
    """Hörmann's transformed rejection (1993). `log_mass` is NaN or -inf at an impossible count."""
    a, b, centre, height = hat

    def attempt(turn: Lanes, _: Lanes) -> Sequence[Lanes]:
        u = uniform(xp, "float64", key + (2 * turn + 1), counter) - 0.5
        v = uniform(xp, "float64", key + (2 * turn + 2), counter)
        margin = 0.5 - abs(u)
        count = xp.call("floor", (2 * a / margin + b) * u + centre)
        return ~(xp.call("log", v * height / (a / (margin * margin) + b)) <= log_mass(count)), count

    return xp.repeat(attempt, pending, start)[0]


def _log_poisson(xp: Arithmetic, count: Lanes, mean: Lanes) -> Lanes:
    """The log of a Poisson probability, by Stirling's series, in terms that stay small however large both."""
    n = xp.where(count < 1, 1, count)
    t = 1 / (n * n)
    series = (1 / 12 - t * (1 / 360 - t * (1 / 1260 - t * (1 / 1680 - t / 1188)))) / n
    for small in range(1, 6):
        exact = math.lgamma(small + 1) - small * (math.log(small) - 1) - math.log(math.tau * small) / 2
        series = xp.where(abs(n - small) < 0.5, exact, series)
    excess = n - mean
    result = excess - n * xp.call("log1p", excess / mean) - 0.5 * xp.call("log", math.tau * n) - series
    return xp.where(count < 0, -math.inf, xp.where(count < 1, -mean, result))


def poisson(xp: Arithmetic, dtype: str, key: Lanes, counter: Lanes, mean: Lanes) -> Lanes:
    u = uniform(xp, "float64", key, counter)
    small = _by_inversion(xp, mean < _SMALL_MEAN, u, xp.call("exp", -mean), lambda count: mean / count)
    b = 0.931 + 2.53 * xp.call("sqrt", mean)
    hat = (0.02483 * b - 0.059, b, mean + 0.43, 1.1239 + 1.1328 / (b - 3.4))
    large = (mean >= _SMALL_MEAN) & (mean < math.inf)
    count = _by_rejection(xp, key, counter, large, hat, lambda k: _log_poisson(xp, k, mean), small)
    return xp.cast(count, "int64")


def binomial(xp: Arithmetic, dtype: str, key: Lanes, counter: Lanes, trials: Lanes, chance: Lanes) -> Lanes:
    """Counts whichever of the two outcomes is the rarer."""
    n, p = xp.cast(trials, "float64"), xp.where(chance > 0.5, 1 - chance, chance)
    mean, odds = n * p, p / (1 - p)
    u, none = uniform(xp, "float64", key, counter), xp.call("exp", n * xp.call("log1p", -p))
    small = _by_inversion(xp, mean < _SMALL_MEAN, u, none, lambda count: odds * (n + 1 - count) / count)

    def log_weight(count: Lanes) -> Lanes:
        return _log_poisson(xp, count, mean) + _log_poisson(xp, n - count, n - mean)

    spread, peak = xp.call("sqrt", mean * (1 - p)), log_weight(xp.call("floor", mean + p))
    b = 1.15 + 2.53 * spread
    hat = (0.0248 * b + 0.01 * p - 0.0873, b, mean + 0.5, (2.83 + 5.1 / b) * spread)
    found = _by_rejection(xp, key, counter, mean >= _SMALL_MEAN, hat, lambda k: log_weight(k) - peak, small)
    count = xp.cast(found, "int64")
    return xp.where(chance > 0.5, trials - count, count)


SAMPLERS: dict[str, Callable[..., Lanes]] = {
    f"random_{sampler.__name__}": sampler
    for sampler in (bits, uniform, normal, below, gamma, log_gamma, poisson, binomial)
}
