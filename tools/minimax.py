"""Near-minimax polynomial and rational approximations.

Each gets the fewest coefficients that meet its tolerance. They come from least squares, reweighted
towards the minimax solution (Lawson) and by the last denominator (Sanathanan and Koerner).
"""

from collections.abc import Callable
from dataclasses import dataclass

import mpmath as mp

mp.mp.dps = 100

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
