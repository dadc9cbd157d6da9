"""What the maths library approximates, where, and how closely."""

from functools import cache

import mpmath as mp
from minimax import BOTH, DOUBLE, Function, Problem, Real


def log1p_problem(name: str, interval: tuple[float, float]) -> Problem:
    return Problem(
        name,
        "(log(1 + x) - x) / x^2",
        interval,
        lambda x: (mp.log1p(x) - x) / x**2,
        lambda x: x**2 / mp.log1p(x),
        tolerance=0.6,
        rational=DOUBLE,
    )


def odd_problem(name: str, spelling: str, function: Function, reach: float, **options) -> Problem:
    """The terms after the first of an odd function with slope 1, for |x| <= reach."""
    return Problem(
        name,
        f"({spelling} - x) / x^3 as a function of x^2",
        (0, reach**2),
        lambda z: (function(mp.sqrt(z)) / mp.sqrt(z) - 1) / z,
        lambda z: z * mp.sqrt(z) / function(mp.sqrt(z)),
        **options,
    )


def erfcx(x: Real) -> Real:
    return mp.erfc(x) * mp.exp(x * x)


@cache
def erfinv_from(w: Real) -> Real:
    """erfinv(x), given w = -log(1 - x^2)."""
    log_complement = -w - mp.log1p(mp.sqrt(-mp.expm1(-w)))
    return mp.findroot(lambda y: mp.log(mp.erfc(y)) - log_complement, mp.sqrt(w))


def erfinv_ratio(w: Real) -> Real:
    return erfinv_from(w) / mp.sqrt(-mp.expm1(-w))


def erfinv_tail_problem(name: str, start: float, stop: float) -> Problem:
    return Problem(
        name,
        f"erfinv(x) - s as a function of s - {start}, where s^2 = -log(1 - x^2)",
        (0, stop - start),
        lambda t: erfinv_from((t + start) ** 2) - (t + start),
        lambda t: 1 / erfinv_from((t + start) ** 2),
        rational=BOTH,
        knee=start,
    )


def gammaln_divisor(x: Real) -> Real:
    return (x - 1) * (x - 2) / mp.loggamma(x)


def stirling_remainder(x: Real) -> Real:
    return mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2


PSI_ROOT = mp.findroot(mp.digamma, 1.46)


def psi_factor(x: Real) -> Real:
    return x * mp.digamma(x) / (x - PSI_ROOT)


def of_inverse_square(function: Function) -> Function:
    return lambda w: function(1 / mp.sqrt(w))


def bessel_near_problem(letter: str, order: int, reach: float) -> Problem:
    function, scale = (mp.besseli if letter == "I" else mp.besselj), "2 / x * " * order

    def normalised(z: Real) -> Real:
        return function(order, mp.sqrt(z)) * (2 / mp.sqrt(z)) ** order

    return Problem(
        f"{letter}{order}_NEAR",
        f"({scale}{letter}{order}(x) - 1) / x^2 as a function of x^2",
        (0, reach**2),
        lambda z: (normalised(z) - 1) / z,
        # J0 has a root here, where the error is measured against the size of its waves.
        lambda z: z / max(normalised(z), 0.4),
    )


def bessel_far_problem(order: int) -> Problem:
    def scaled(w: Real) -> Real:
        return mp.besseli(order, 1 / w) * mp.exp(-1 / w) / mp.sqrt(w)

    return Problem(
        f"I{order}_FAR",
        f"I{order}(x) sqrt(x) / e^x as a function of 1 / x",
        (0, 1 / 8),
        scaled,
        lambda w: 1 / scaled(w),
        tolerance=0.6,
    )


@cache
def hankel_amplitudes(order: int, x: Real) -> mp.mpc:
    """P + iQ, where J(x) = (P cos t - Q sin t) sqrt(2 / (pi x)) and t = x - (2 order + 1) pi / 4."""
    return mp.hankel1(order, x) * mp.expj((2 * order + 1) * mp.pi / 4 - x) * mp.sqrt(mp.pi * x / 2)


def hankel_problems(order: int) -> list[Problem]:
    parts = [
        ("P", "P", lambda x: hankel_amplitudes(order, x).real, lambda w: 1),
        ("Q", "x Q", lambda x: x * hankel_amplitudes(order, x).imag, mp.sqrt),
    ]
    return [
        Problem(
            f"J{order}_{name}",
            f"Hankel's {spelling} of order {order} as a function of 1 / x^2",
            (0, 0.16),
            of_inverse_square(function),
            weight,
            rational=BOTH,
            knee=0.01,
        )
        for name, spelling, function, weight in parts
    ]


# A little over pi / 4, since the quadrant comes from a rounded product.
OCTANT = 0.79

PROBLEMS = [
    Problem(
        "EXPM1",
        "(e^x - 1 - x) / x^2",
        (-0.347, 0.347),
        lambda x: (mp.expm1(x) - x) / x**2,
        lambda x: x**2 / mp.expm1(x),
    ),
    log1p_problem("LOG1P", (-0.25, 0.5)),
    log1p_problem("LOG1P_TO_ONE", (0, 1)),
    Problem(
        "ATANH_TAIL",
        "2 (atanh(x) - x - x^3 / 3) / x^5 as a function of x^2",
        (0, 0.04),
        lambda z: 2 * (mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 1 - z / 3) / z**2,
        lambda z: z**2 / 2,
        # In pow, the error is multiplied by up to 745.
        tolerance=0.0002,
        dtypes=DOUBLE,
    ),
    odd_problem("SIN", "sin(x)", mp.sin, OCTANT),
    Problem(
        "COS",
        "(cos(x) - 1) / x^2 as a function of x^2",
        (0, OCTANT**2),
        lambda z: (mp.cos(mp.sqrt(z)) - 1) / z,
        lambda z: z / mp.cos(mp.sqrt(z)),
    ),
    odd_problem("TAN", "tan(x)", mp.tan, OCTANT, rational=DOUBLE),
    odd_problem("SIN_PI", "sin(pi x) / pi", lambda x: mp.sinpi(x) / mp.pi, 0.5),
    odd_problem("ARCSIN", "arcsin(x)", mp.asin, 0.5, rational=DOUBLE),
    odd_problem("ARCTAN", "arctan(x)", mp.atan, 1, rational=DOUBLE),
    odd_problem("SINH", "sinh(x)", mp.sinh, 1),
    Problem(
        "ERF",
        "erf(x) / x - 1 as a function of x^2",
        (0, 1),
        lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1,
        lambda z: mp.sqrt(z) / mp.erf(mp.sqrt(z)),
        tolerance=0.6,
    ),
    Problem(
        "LOG_ERFC",
        "log(erfc(1 + x))",
        (0, 5),
        lambda x: mp.log(mp.erfc(1 + x)),
        lambda x: mp.erfc(1 + x) / mp.erf(1 + x),
        rational=DOUBLE,
    ),
    Problem(
        "ERFCX",
        "(1 / erfcx(x) - 1) / x - sqrt(pi)",
        (0, 1e30),
        lambda x: (1 / erfcx(x) - 1) / x - mp.sqrt(mp.pi),
        lambda x: x * erfcx(x),
        rational=BOTH,
        knee=2,
    ),
    Problem(
        "ERFINV_CENTRE",
        "erfinv(x) / x - 1 as a function of -log(1 - x^2)",
        (0, 4),
        lambda w: erfinv_ratio(w) - 1,
        lambda w: 1 / erfinv_ratio(w),
    ),
    erfinv_tail_problem("ERFINV_TAIL", 2, 6.25),
    erfinv_tail_problem("ERFINV_FAR_TAIL", 6.25, 27.5),
    Problem(
        "GAMMALN",
        "(x - 1) (x - 2) / gammaln(x) - (x + 3) / 2",
        (0.5, 8),
        lambda x: gammaln_divisor(x) - (x + 3) / 2,
        lambda x: 1 / gammaln_divisor(x),
        rational=BOTH,
        knee=1,
    ),
    Problem(
        "STIRLING",
        "x (gammaln(x) - (x - 1/2) log(x) + x - log(2 pi) / 2) as a function of 1 / x^2",
        (0, 1 / 64),
        of_inverse_square(lambda x: x * stirling_remainder(x)),
        mp.sqrt,
    ),
    Problem(
        "GAMMA",
        "(gamma(1 + x) - 1) / (x (x - 1))",
        (0, 1),
        lambda x: (mp.gamma(1 + x) - 1) / (x * (x - 1)),
        lambda x: x * (x - 1) / mp.gamma(1 + x),
        rational=DOUBLE,
        dtypes=DOUBLE,
    ),
    Problem(
        "PSI",
        "x psi(x) / (x - root) - (1 + x / 4)",
        (0, 8),
        lambda x: psi_factor(x) - (1 + x / 4),
        lambda x: 1 / psi_factor(x),
        rational=BOTH,
        knee=1,
    ),
    Problem(
        "PSI_TAIL",
        "x^2 (psi(x) - log(x) + 1 / (2 x)) as a function of 1 / x^2",
        (0, 1 / 64),
        of_inverse_square(lambda x: x**2 * (mp.digamma(x) - mp.log(x) + 1 / (2 * x))),
        of_inverse_square(lambda x: 1 / (x**2 * mp.digamma(x))),
    ),
    *(bessel_near_problem("I", order, 8) for order in (0, 1)),
    *(bessel_far_problem(order) for order in (0, 1)),
    *(bessel_near_problem("J", order, 2.5) for order in (0, 1)),
    *hankel_problems(0),
    *hankel_problems(1),
]
