"""For each routine: its references, where to sample it, and its documented error bounds."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache, partial

import mpmath as mp
import numpy as np
from codegen.maths.exact import (
    exact_bessel,
    exact_beta_tail,
    exact_betaln,
    exact_erfcinv,
    exact_erfcx,
    exact_erfinv,
    exact_gamma_tail,
    exact_log_ndtr,
    exact_log_tail,
    exact_ndtri_exp,
    exact_owens_t,
    exact_polygamma,
)
from scipy import special

from graphc.ops.scalar import FUNCTIONS
from graphc.ops.special.gammas import psi_rise

DTYPES = ("float32", "float64")


def uniform(low, high):
    return lambda rng, count, dtype: rng.uniform(low, high, count)


def near(*centres):
    """From one ulp to one unit away, on either side."""

    def sample(rng, count, dtype):
        distance = 2.0 ** rng.uniform(-np.finfo(dtype).nmant - 1, 0, count)
        return rng.choice(centres, count) + rng.choice([-1, 1], count) * distance

    return sample


def positive(rng, count, dtype):
    """Even over the exponents, those of subnormals included."""
    info = np.finfo(dtype)
    return np.ldexp(rng.uniform(1, 2, count), rng.integers(info.minexp - info.nmant, info.maxexp, count))


def anything(rng, count, dtype):
    return positive(rng, count, dtype) * rng.choice([-1, 1], count)


def exp_range(rng, count, dtype):
    return rng.uniform(-1.2, 1.2, count) * np.log(np.finfo(dtype).max)


def exp_edges(rng, count, dtype):
    info = np.finfo(dtype)
    edges = np.log([info.max, info.tiny, info.smallest_subnormal])
    return rng.choice(edges, count) + rng.uniform(-2, 2, count)


def multiples_of_half_pi(rng, count, dtype):
    return np.rint(2.0 ** rng.uniform(0, 24, count)) * (np.pi / 2)


def pairs(*samplers):
    return lambda *options: np.stack([sample(*options) for sample in samplers])


def decades(low, high):
    return lambda rng, count, dtype: 10.0 ** rng.uniform(low, high, count)


def around_first(first, spread):
    """Pairs whose second is within `spread(first)` of the first."""

    def sample(rng, count, dtype):
        a = first(rng, count, dtype)
        return np.stack([a, abs(a + rng.uniform(-1, 1, count) ** 3 * spread(a))])

    return sample


def around_beta_mean(shapes):
    def sample(rng, count, dtype):
        a, b = shapes(rng, count, dtype), shapes(rng, count, dtype)
        odds = np.log(a / b) + rng.uniform(-1, 1, count) ** 3 * 20 * np.sqrt(1 / a + 1 / b)
        return np.stack([a, b, special.expit(odds)])

    return sample


def finite_powers(base):
    def sample(rng, count, dtype):
        x = base(rng, count, dtype)
        return np.stack([x, exp_range(rng, count, dtype) / np.log(x)])

    return sample


def integers(rng, count, dtype):
    return rng.integers(-40, 40, count)


def orders(rng, count, dtype):
    return rng.integers(1, 20, count)


def times_its_log(usual):
    """A result that comes from an exponential is as uncertain as its exponent."""

    def floor(*operands):
        size = abs(usual(*(x.astype("float64") for x in operands)))
        return np.nan_to_num(size * abs(np.log(size)), posinf=0)

    return floor


def wave_height(v, x):
    """The size of J's oscillations, where it has them. Their phase is as uncertain as a large order."""
    order, a = abs(v).astype("float64"), abs(x).astype("float64")
    height = np.hypot(special.jv(order, a), special.yv(order, a)) * np.maximum(order / 8, 1)
    return np.where((a > order) | (v < 0) & (v % 1 > 0), np.minimum(height, np.finfo(v.dtype).max / 2), 0)


def mirrored(usual):
    """I of a negative order has roots, where the term of the positive order is cancelled."""
    return lambda v, x: np.nan_to_num((v < 0) * abs(usual(abs(v), x.astype("float64"))), posinf=0)


@dataclass(frozen=True)
class Case:
    # NumPy's or SciPy's function: the reference for float32, and for special values.
    usual: Callable
    # mpmath's: the reference for float64.
    exact: Callable
    samplers: list[Callable]
    bound: float = 4
    # The error is counted in ulps of the result or of this, whichever is larger.
    floor: Callable = field(default=lambda *operands: 0)


ORDINARY = [uniform(-2, 2), uniform(-20, 20), near(0), anything]
EXPONENTIAL = [*ORDINARY, exp_range, exp_edges]
LOGARITHMIC = [uniform(0, 4), near(1), positive]
PERIODIC = [*ORDINARY, uniform(-3e4, 3e4), uniform(-2e6, 2e6), multiples_of_half_pi]
UNIT = [uniform(-1, 1), near(-1, 0, 0.5, 1), anything]
GAUSSIAN = [*ORDINARY, uniform(0, 6), uniform(-28, 28)]
GAMMA = [uniform(0, 3), uniform(0, 12), uniform(-12, 0), uniform(-180, 180), near(0, 1, 2, -1, -5), positive]
PLANE = [pairs(uniform(-3, 3), uniform(-3, 3)), pairs(anything, anything), pairs(near(0), exp_range)]

WITH_LOGARITHMS = [
    pairs(uniform(-3, 3), uniform(-1, 3)),
    pairs(uniform(-3, 3), positive),
    pairs(near(0), near(0, 1)),
]
GROWTH = [uniform(-20, 20), near(0), exp_range]
SCALED_GROWTH = [uniform(-20, 20), near(0), decades(0, 30)]
WAVES = [uniform(-5, 5), uniform(-20, 20), near(0), uniform(-1e4, 1e4)]
INCOMPLETE_GAMMA = [
    pairs(uniform(0, 3), uniform(0, 3)),
    pairs(uniform(0, 30), uniform(0, 60)),
    pairs(decades(-8, 1), decades(-8, 3)),
    around_first(decades(0, 3), lambda a: 30 * np.sqrt(a)),
    around_first(decades(2.5, 5), lambda a: 30 * np.sqrt(a)),
]
INCOMPLETE_BETA = [
    pairs(uniform(0, 10), uniform(0, 10), uniform(0, 1)),
    pairs(decades(-3, 2), decades(-3, 2), near(0, 1)),
    around_beta_mean(decades(0, 3)),
    around_beta_mean(decades(-1, 8)),
    around_beta_mean(decades(2.5, 6)),
]
GAMMA_QUANTILES = [
    pairs(uniform(0.1, 10), uniform(0, 1)),
    pairs(decades(-1.5, 4), uniform(0, 1)),
    pairs(decades(0, 4), decades(-250, 0)),
]
BETA_QUANTILES = [
    pairs(uniform(0.3, 10), uniform(0.3, 10), uniform(0, 1)),
    pairs(decades(-1, 4), decades(-0.5, 4), uniform(0, 1)),
    pairs(decades(0, 3), decades(0, 3), decades(-30, 0)),
]
ORDERS = [
    pairs(uniform(-5, 5), uniform(0, 10)),
    pairs(integers, uniform(-80, 80)),
    pairs(uniform(-80, 80), uniform(0.1, 80)),
    pairs(uniform(0, 20), decades(-8, 6)),
    around_first(decades(1, 3), lambda v: v),
]


def polygamma_case(order, bound):
    return Case(
        partial(special.polygamma, order),
        partial(exact_polygamma, order),
        GAMMA,
        bound,
        # Even orders have a root between each two poles, where terms of this size cancel.
        floor=lambda x: np.where(
            (x < 0) & (order % 2 == 0), special.factorial(order) * 2.0 ** (order + 1), 0
        ),
    )


def tail_cases(name, exact, samplers, bound):
    cases = {}
    for upper, own in enumerate([name, f"{name}c"]):
        usual, logarithm = getattr(special, own), FUNCTIONS[f"log_{own}"].reference
        cases[own] = Case(usual, partial(exact, upper), samplers, bound, times_its_log(usual))
        cases[f"log_{own}"] = Case(
            logarithm,
            partial(exact_log_tail, exact, upper),
            samplers,
            bound,
            lambda *operands, logarithm=logarithm: (
                times_its_log(logarithm)(*operands) * (logarithm(*operands) > -1)
            ),
        )
    return cases


def quantile_case(usual, tail, samplers, bound=60):
    """A quantile is as uncertain as a rounding of its mass's logarithm makes it."""

    def exact(*operands):
        *shapes, mass = operands
        x = mp.mpf(usual(*map(float, operands)))
        for _ in range(2):
            here, step = tail(*shapes, x), min(x, abs(1 - x)) * 2.0**-45
            x -= (here - mass) * step / (tail(*shapes, x + step) - here)
        return x

    def floor(*operands):
        *shapes, mass = (x.astype("float64") for x in operands)
        x, nearer = usual(*shapes, mass), np.minimum(mass, 1 - mass)
        change = np.maximum(nearer * 1e-3, 1e-15 * mass)
        return np.nan_to_num(abs(usual(*shapes, mass - change) - x) / change * nearer * -np.log(nearer))

    return Case(usual, exact, samplers, bound, floor)


def second_kind_case(usual, exact):
    """Its exponent has the term v arcsinh(v / x)."""

    def floor(v, x):
        size = usual(v.astype("float64"), x.astype("float64")) * v * np.arcsinh(v / x.astype("float64"))
        return np.minimum(size, np.finfo(v.dtype).max / 2)

    samplers = [pairs(uniform(-5, 5), uniform(0, 10)), pairs(uniform(-80, 80), uniform(0.1, 80))]
    return Case(usual, exact, [*samplers, pairs(uniform(0, 3), decades(-30, 2.8))], 16, floor)


CASES = {
    "exp": Case(np.exp, mp.exp, EXPONENTIAL, 2),
    "exp2": Case(np.exp2, lambda x: 2**x, [*EXPONENTIAL, uniform(-1080, 1030)], 2),
    "expm1": Case(np.expm1, mp.expm1, EXPONENTIAL, 3),
    "log": Case(np.log, mp.log, LOGARITHMIC, 2),
    "log2": Case(np.log2, lambda x: mp.log(x, 2), LOGARITHMIC, 3),
    "log10": Case(np.log10, mp.log10, LOGARITHMIC),
    "log1p": Case(np.log1p, mp.log1p, [*ORDINARY, near(-1)]),
    "pow": Case(
        np.power,
        mp.power,
        [
            *PLANE,
            *map(finite_powers, [uniform(0.5, 2), near(1), positive]),
            pairs(uniform(-20, 20), integers),
        ],
        3,
    ),
    "sin": Case(np.sin, mp.sin, PERIODIC, 3),
    "cos": Case(np.cos, mp.cos, PERIODIC, 3),
    "tan": Case(np.tan, mp.tan, PERIODIC),
    "arcsin": Case(np.arcsin, mp.asin, UNIT, 3),
    "arccos": Case(np.arccos, mp.acos, UNIT, 2),
    "arctan": Case(np.arctan, mp.atan, ORDINARY, 3),
    "arctan2": Case(np.arctan2, mp.atan2, PLANE, 3),
    "sinh": Case(np.sinh, mp.sinh, EXPONENTIAL, 2),
    "cosh": Case(np.cosh, mp.cosh, EXPONENTIAL, 2),
    "tanh": Case(np.tanh, mp.tanh, ORDINARY, 3),
    "tanh_slope": Case(
        lambda x: np.cosh(x) ** -2,
        lambda x: mp.sech(x) ** 2,
        EXPONENTIAL,
        6,
        # It is as uncertain as its exponent, and is 0 within a factor of 8 of the subnormals.
        floor=lambda x: np.maximum(
            times_its_log(lambda x: np.cosh(x) ** -2)(x), 2 * np.finfo(x.dtype).tiny / np.finfo(x.dtype).eps
        ),
    ),
    "arcsinh": Case(np.arcsinh, mp.asinh, ORDINARY),
    "arccosh": Case(np.arccosh, mp.acosh, LOGARITHMIC),
    "arctanh": Case(np.arctanh, mp.atanh, UNIT),
    "sigmoid": Case(lambda x: np.exp(special.log_expit(x)), lambda x: 1 / (1 + mp.exp(-x)), EXPONENTIAL, 3),
    "sigmoid_slope": Case(
        lambda x: np.exp(special.log_expit(x)) * np.exp(special.log_expit(-x)),
        lambda x: mp.sech(x / 2) ** 2 / 4,
        EXPONENTIAL,
        8,
    ),
    "softplus": Case(lambda x: np.logaddexp(0, x), lambda x: mp.log1p(mp.exp(x)), EXPONENTIAL),
    "logaddexp": Case(
        np.logaddexp,
        lambda a, b: max(a, b) + mp.log1p(mp.exp(-abs(a - b))),
        PLANE,
        floor=lambda a, b: 0.5,
    ),
    "erf": Case(special.erf, mp.erf, GAUSSIAN, 2),
    "erfc": Case(special.erfc, lambda x: mp.erfc(min(max(x, -30), 30)), GAUSSIAN, 5),
    "erfcx": Case(special.erfcx, exact_erfcx, GAUSSIAN),
    "erfinv": Case(special.erfinv, exact_erfinv, UNIT),
    "erfcinv": Case(special.erfcinv, exact_erfcinv, [uniform(0, 2), near(0, 1, 2), positive]),
    "gamma": Case(special.gamma, lambda x: mp.gamma(min(x, 200)), GAMMA, 8),
    "gammaln": Case(
        special.gammaln,
        lambda x: mp.loggamma(x).real,
        [*GAMMA, anything],
        8,
        floor=lambda x: np.where(x < 0, 4, 0),
    ),
    "polygamma 0": polygamma_case(0, 8),
    "polygamma 1": polygamma_case(1, 8),
    "polygamma 2": polygamma_case(2, 10),
    "polygamma 3": polygamma_case(3, 12),
    "polygamma 10": polygamma_case(10, 30),
    "hypot": Case(np.hypot, mp.hypot, PLANE, 2),
    "copysign": Case(np.copysign, lambda x, y: abs(x) * mp.sign(y), PLANE, 0),
    "cbrt": Case(np.cbrt, lambda x: mp.sign(x) * mp.cbrt(abs(x)), [anything, uniform(-30, 30)], 2),
    "logit": Case(
        special.logit, lambda p: mp.log(p / (1 - p)), [uniform(0, 1), near(0, 0.5, 1), positive], 5
    ),
    "log1mexp": Case(
        lambda x: np.where(x < -1, np.log1p(-np.exp(x)), np.log(-np.expm1(x))),
        lambda x: mp.log1p(-mp.exp(x)) if x < -1 else mp.log(-mp.expm1(x)) if x < 0 else mp.nan,
        EXPONENTIAL,
        5,
    ),
    "log_erfc": Case(
        lambda x: np.where(x < 1, np.log1p(-special.erf(x)), special.log_ndtr(x * -(2**0.5)) + np.log(2)),
        lambda x: mp.log1p(-mp.erf(x)) if x < 1 else mp.log(exact_erfcx(x)) - x * x,
        GAUSSIAN,
        8,
    ),
    "xlogy": Case(special.xlogy, lambda x, y: x * mp.log(y), WITH_LOGARITHMS),
    "xlog1py": Case(special.xlog1py, lambda x, y: x * mp.log1p(y), WITH_LOGARITHMS, 5),
    "ndtr": Case(special.ndtr, lambda x: mp.ncdf(min(max(x, -40), 40)), [*GAUSSIAN, uniform(-40, 0)], 6),
    "log_ndtr": Case(special.log_ndtr, exact_log_ndtr, GAUSSIAN, 8),
    "betaln": Case(
        special.betaln,
        exact_betaln,
        [pairs(uniform(0, 12), uniform(0, 12)), pairs(decades(-6, 6), decades(-6, 6))],
        4,
        floor=lambda a, b: 16,
    ),
    "psi_rise": Case(
        psi_rise.reference,
        lambda a, step: mp.psi(0, a + step) - mp.psi(0, a),
        [pairs(decades(-6, 6), decades(-6, 6))],
        16,
    ),
    **tail_cases("gammainc", exact_gamma_tail, INCOMPLETE_GAMMA, 60),
    **tail_cases("betainc", exact_beta_tail, INCOMPLETE_BETA, 150),
    "gammaincinv": quantile_case(special.gammaincinv, partial(exact_gamma_tail, False), GAMMA_QUANTILES),
    "gammainccinv": quantile_case(special.gammainccinv, partial(exact_gamma_tail, True), GAMMA_QUANTILES),
    "betaincinv": quantile_case(special.betaincinv, partial(exact_beta_tail, False), BETA_QUANTILES, 150),
    "ndtri_exp": Case(
        special.ndtri_exp,
        exact_ndtri_exp,
        [uniform(-5, 0), uniform(-1000, 0), lambda *options: -positive(*options)],
        6,
        floor=lambda x: 1,
    ),
    "owens_t": Case(
        special.owens_t,
        exact_owens_t,
        [
            pairs(uniform(-4, 4), uniform(-2, 2)),
            pairs(uniform(0, 38), decades(-3, 1)),
            pairs(decades(-6, 1), decades(-6, 6)),
        ],
        16,
    ),
    "polygamma_of": Case(
        FUNCTIONS["polygamma_of"].reference,
        lambda n, x: exact_polygamma(int(n), x),
        [pairs(orders, uniform(0, 30)), pairs(orders, decades(-6, 6))],
        30,
    ),
    "kv": second_kind_case(special.kv, mp.besselk),
    "kve": second_kind_case(special.kve, lambda v, x: mp.besselk(v, x) * mp.exp(x)),
    "i0": Case(special.i0, partial(mp.besseli, 0), GROWTH, 8),
    "i1": Case(special.i1, partial(mp.besseli, 1), GROWTH, 8),
    "i0e": Case(special.i0e, partial(exact_bessel(mp.besseli, scaled=True), 0), SCALED_GROWTH, 8),
    "i1e": Case(special.i1e, partial(exact_bessel(mp.besseli, scaled=True), 1), SCALED_GROWTH, 8),
    "j0": Case(special.j0, mp.j0, WAVES, 8, floor=lambda x: np.maximum(abs(x), 4) ** -0.5),
    "j1": Case(special.j1, mp.j1, WAVES, 8, floor=lambda x: (abs(x) > 2) / np.sqrt(abs(x))),
    "iv": Case(special.iv, exact_bessel(mp.besseli), ORDERS, 60, mirrored(special.iv)),
    "ive": Case(special.ive, exact_bessel(mp.besseli, scaled=True), ORDERS, 60, mirrored(special.ive)),
    "jv": Case(special.jv, exact_bessel(mp.besselj), ORDERS, 400, wave_height),
}

# These are long, and in float32 they only convert to float64 and back.
LOOPING = [
    *(name for name in CASES if "inc" in name),
    "psi_rise",
    "polygamma_of",
    "owens_t",
    "iv",
    "ive",
    "jv",
    "kv",
    "kve",
]
ROUTINES_AND_DTYPES = [(name, dtype) for name in CASES for dtype in DTYPES[name in LOOPING :]]


def exact_value(case, operands):
    """The result as a sum of two float64s. At poles and outside the domain, it is the usual function's."""
    try:
        value = case.exact(*map(mp.mpf, operands))
    except (ValueError, ZeroDivisionError):
        value = mp.nan
    if not isinstance(value, mp.mpf) or not mp.isfinite(value):
        return case.usual(*operands), 0
    return float(value), float(value - float(value))


@lru_cache(maxsize=1)
def reference(name, dtype, count):
    """Operands, `count` from each of the case's samplers, and the true results as two summands."""
    case, rng = CASES[name], np.random.default_rng(0)
    with np.errstate(all="ignore"), mp.workprec(100):
        operands = np.hstack([np.atleast_2d(draw(rng, count, dtype)) for draw in case.samplers]).astype(dtype)
        operands = operands[:, (np.isfinite(operands) & (operands != 0)).all(axis=0)]
        if dtype == "float32":
            return operands, case.usual(*operands.astype("float64")), 0
        return operands, *np.array([exact_value(case, point) for point in operands.T.tolist()]).T


def errors_in_ulps(name, kernel, count):
    """The operands and the error at each. A wrong infinity or NaN is an infinite error."""
    operands, high, low = reference(name, kernel.dtype, count)
    result = kernel(*operands)
    with np.errstate(all="ignore"):
        rounded = high.astype(kernel.dtype)
        size = np.maximum(abs(rounded), CASES[name].floor(*operands)).astype(kernel.dtype)
        errors = np.nan_to_num(abs(result - high - low) / np.spacing(size), nan=np.inf, posinf=np.inf)
    same = (result == rounded) | (np.isnan(result) & np.isnan(rounded))
    return operands, np.where(same & ~np.isfinite(rounded), 0, errors)
