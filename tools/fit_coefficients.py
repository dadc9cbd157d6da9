"""Derives the constants of the maths library, and writes graphc/codegen/maths/coefficients.py.

    python tools/fit_coefficients.py

Each approximation gets the fewest coefficients that meet its tolerance. They come from least squares,
reweighted towards the minimax solution (Lawson) and by the last denominator (Sanathanan and Koerner).
"""

import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import mpmath as mp
import numpy as np

mp.mp.dps = 100

OUTPUT = Path(__file__).parent.parent / "graphc/codegen/maths/coefficients.py"
PRECISION = {"float32": 24, "float64": 53}
BOTH, DOUBLE = ("float32", "float64"), ("float64",)
POINTS = 120

Real = mp.mpf
Function = Callable[[Real], Real]


@dataclass(frozen=True)
class Problem:
    name: str
    meaning: str
    interval: tuple[float, float]
    function: Function
    # Turns an error in the function into a relative error in the result that it serves.
    weight: Function
    # In units of 2^-precision, which is between a half and one ulp.
    tolerance: float = 0.4
    rational: tuple[str, ...] = ()
    dtypes: tuple[str, ...] = BOTH
    # Samples evenly in x / (x + knee), for intervals too long to sample evenly in x.
    knee: float | None = None

    def samples(self) -> list[Real]:
        low, high = (Real(x) / (x + self.knee) if self.knee else Real(x) for x in self.interval)
        cosines = (mp.cospi((i + Real(0.5)) / POINTS) for i in range(POINTS))
        nodes = [(low + high - (high - low) * cosine) / 2 for cosine in cosines]
        return [self.knee * u / (1 - u) for u in nodes] if self.knee else nodes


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
]


class Fit:
    """A numerator and a denominator whose constant term is 1, with `terms` unknowns in all."""

    def __init__(self, samples: list[tuple[Real, Real, Real]], terms: int, rational: bool) -> None:
        self.samples = samples
        self.split = terms - terms // 2 if rational else terms
        self.rows = [
            [x**i for i in range(self.split)] + [-y * x ** (i + 1) for i in range(terms - self.split)]
            for x, y, _ in samples
        ]
        self.emphasis = [Real(1)] * len(samples)
        self.unknowns = [Real(0)] * terms

    @property
    def numerator(self) -> list[Real]:
        return self.unknowns[: self.split]

    @property
    def denominator(self) -> list[Real]:
        return [Real(1), *self.unknowns[self.split :]]

    def errors(self) -> list[Real]:
        return [
            abs(weight * (horner(self.numerator, x) / horner(self.denominator, x) - y))
            for x, y, weight in self.samples
        ]

    def has_pole(self) -> bool:
        return any(horner(self.denominator, x) <= 0 for x, _, _ in self.samples)

    def solve(self, dtype: str | None = None) -> None:
        """One step of least squares. With a `dtype`, each unknown makes up for rounding those before."""
        weights = [
            emphasis * (weight / horner(self.denominator, x)) ** 2
            for emphasis, (x, _, weight) in zip(self.emphasis, self.samples, strict=True)
        ]
        columns = [*zip(*self.rows, strict=True), [y for _, y, _ in self.samples]]
        weighted = ([w * item for w, item in zip(weights, column, strict=True)] for column in columns[:-1])
        system = [[mp.fdot(left, right) for right in columns] for left in weighted]
        # Eliminating from the last unknown leaves the first to be found, and rounded, first.
        for pivot in reversed(range(len(system))):
            for row in range(pivot):
                ratio = system[row][pivot] / system[pivot][pivot]
                system[row] = [a - ratio * b for a, b in zip(system[row], system[pivot], strict=True)]
        self.unknowns = []
        for i, equation in enumerate(system):
            unknown = (equation[-1] - mp.fdot(equation[:i], self.unknowns)) / equation[i]
            self.unknowns.append(rounded(unknown, PRECISION[dtype]) if dtype else unknown)

    def level(self) -> None:
        """Lawson's step: samples gain emphasis in proportion to their error."""
        self.emphasis = [old * error for old, error in zip(self.emphasis, self.errors(), strict=True)]
        self.solve()


def horner(coefficients: list[Real], x: Real) -> Real:
    total = Real(0)
    for coefficient in reversed(coefficients):
        total = total * x + coefficient
    return total


def rounded(x: Real, bits: int) -> Real:
    with mp.workprec(bits):
        return +x


def shortest_fit(problem: Problem, dtype: str) -> tuple[Fit, Real]:
    samples = [(x, problem.function(x), problem.weight(x)) for x in problem.samples()]
    unit, rational = Real(2) ** -PRECISION[dtype], dtype in problem.rational
    for terms in range(2, 30):
        fit = Fit(samples, terms, rational)
        for _ in range(3 if rational else 1):
            fit.solve()
        if max(fit.errors()) > 4 * problem.tolerance * unit:
            continue
        for _ in range(12):
            fit.level()
        if max(fit.errors()) <= problem.tolerance * unit and not fit.has_pole():
            fit.solve(dtype)
            return fit, max(fit.errors()) / unit
    raise ArithmeticError(f"No fit of {problem.name} meets its tolerance in {dtype}.")


def parts(x: Real, *lengths: int) -> list[Real]:
    """Numbers with these counts of significant bits, whose sum approaches x."""
    found: list[Real] = []
    for bits in lengths:
        found.append(rounded(x - mp.fsum(found), bits))
    return found


def floored_parts(x: Real, first_bits: int, second_bits: int) -> list[Real]:
    first = mp.fadd(x, 0, prec=first_bits, rounding="f")
    return [first, rounded(x - first, second_bits)]


def constants() -> Iterator[tuple[str, str, dict[str, list[Real]]]]:
    yield (
        "LN2_PARTS",
        "ln 2. The first part times an exponent is exact.",
        {"float32": parts(mp.ln2, 15, 24), "float64": parts(mp.ln2, 41, 53)},
    )
    log10_of_2 = mp.log10(2)
    yield (
        "LOG10_OF_2_PARTS",
        "log10(2), likewise, in parts of one sign so that an infinite exponent stays infinite.",
        {"float32": floored_parts(log10_of_2, 15, 24), "float64": floored_parts(log10_of_2, 41, 53)},
    )
    yield (
        "HALF_PI_PARTS",
        "pi / 2. All parts but the last, times an integer below 2^14 or 2^20, are exact.",
        {"float32": parts(mp.pi / 2, 10, 10, 10, 10, 24), "float64": parts(mp.pi / 2, 33, 33, 33, 53)},
    )
    yield (
        "EULER_MACLAURIN",
        "B(2j) / (2j)! from j = 1. An odd count keeps the truncated series positive.",
        {"float64": [mp.bernoulli(2 * j) / mp.factorial(2 * j) for j in range(1, 10)]},
    )
    for name, meaning, x in [
        ("PI_PARTS", "pi.", mp.pi),
        ("TWO_THIRDS_PARTS", "2 / 3.", Real(2) / 3),
        ("PSI_ROOT_PARTS", "The positive root of psi.", PSI_ROOT),
        ("STIRLING_CONSTANT_PARTS", "log(2 pi) / 2.", mp.log(2 * mp.pi) / 2),
    ]:
        yield name, meaning, {dtype: parts(x, bits, bits) for dtype, bits in PRECISION.items()}


def two_over_pi_words(count: int) -> list[str]:
    with mp.workprec(64 * count + 64):
        bits = int(mp.ldexp(2 / mp.pi, 64 * (count - 1)))
    return [f"0x{(bits >> 64 * i) % 2**64:016X}" for i in reversed(range(count))]


def spell(numbers: list[Real], dtype: str) -> str:
    return wrap([str(np.dtype(dtype).type(float(x))) for x in numbers], 8) + ","


def wrap(items: list[str], indent: int) -> str:
    text = f"({', '.join(items)})"
    margin = " " * indent
    return textwrap.fill(
        text, 109, initial_indent=margin, subsequent_indent=margin + " ", break_on_hyphens=False
    )


def source_lines() -> Iterator[str]:
    yield '"""Generated by tools/fit_coefficients.py. Do not edit."""\n'
    yield "# A numerator and a denominator by dtype, constant terms first. A polynomial has no denominator."
    yield "# Errors are relative to the result that the approximation serves, in units of 2^-precision."
    yield "Approximation = dict[str, tuple[tuple[float, ...], tuple[float, ...]]]\n"
    yield "# fmt: off"
    for problem in PROBLEMS:
        yield f"\n# {problem.meaning}, on [{problem.interval[0]:g}, {problem.interval[1]:g}]"
        yield f"{problem.name}: Approximation = {{"
        for dtype in problem.dtypes:
            fit, error = shortest_fit(problem, dtype)
            print(f"{problem.name} {dtype}: {len(fit.unknowns)} terms, error {float(error):.2f}")
            yield f'    "{dtype}": (  # error {float(error):.2f}'
            yield spell(fit.numerator, dtype)
            yield spell(fit.denominator if dtype in problem.rational else [], dtype)
            yield "    ),"
        yield "}"
    for name, meaning, by_dtype in constants():
        yield f"\n# {meaning}\n{name}: dict[str, tuple[float, ...]] = {{"
        for dtype, numbers in by_dtype.items():
            yield f'    "{dtype}":\n{spell(numbers, dtype)}'
        yield "}"
    yield "\n# 2 / pi in 64-bit words, from its integer part down to what the largest float64 needs."
    yield f"TWO_OVER_PI_WORDS = \\\n{wrap(two_over_pi_words(20), 4)}"


if __name__ == "__main__":
    OUTPUT.write_text("\n".join(source_lines()) + "\n")
