"""For each routine: its references, where to sample it, and its documented error bounds."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache, partial

import mpmath as mp
import numpy as np
from scipy import special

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


def pairs(first, second):
    return lambda *options: np.stack([first(*options), second(*options)])


def finite_powers(base):
    def sample(rng, count, dtype):
        x = base(rng, count, dtype)
        return np.stack([x, exp_range(rng, count, dtype) / np.log(x)])

    return sample


def integers(rng, count, dtype):
    return rng.integers(-40, 40, count)


def exact_erfcx(x):
    # mpmath cannot take erfc of the largest floats.
    if abs(x) > 1e9:
        return 1 / (x * mp.sqrt(mp.pi)) if x > 0 else mp.inf
    return mp.erfc(x) * mp.exp(mp.fmul(x, x, exact=True))


def exact_erfcinv(x):
    """Newton's method, from SciPy's value."""
    if x > 1:
        return -exact_erfcinv(2 - x)
    y = mp.mpf(special.erfcinv(max(float(x), 1e-323)))
    for _ in range(3):
        complement = mp.erfc(y)
        y += mp.log(complement / x) * complement * mp.exp(y * y) * mp.sqrt(mp.pi) / 2
    return y


def exact_erfinv(x):
    return mp.sign(x) * exact_erfcinv(1 - abs(x)) if abs(x) > 1e-10 else x * mp.sqrt(mp.pi) / 2


def exact_polygamma(order, x):
    # mpmath's asymptotic series stops at an absolute tolerance.
    with mp.extraprec(int(order * mp.log(abs(x) + 10, 2)) if x < 1e30 else 0):
        return mp.polygamma(order, x)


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
    "arcsinh": Case(np.arcsinh, mp.asinh, ORDINARY),
    "arccosh": Case(np.arccosh, mp.acosh, LOGARITHMIC),
    "arctanh": Case(np.arctanh, mp.atanh, UNIT),
    "sigmoid": Case(lambda x: np.exp(special.log_expit(x)), lambda x: 1 / (1 + mp.exp(-x)), EXPONENTIAL, 3),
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
}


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
