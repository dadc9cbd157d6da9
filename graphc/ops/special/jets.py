"""Truncated Taylor series in several variables, which carry derivatives through an algorithm's loops."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from functools import reduce

from graphc.ops.arithmetic import Arithmetic, Lanes

Powers = tuple[int, ...]


class Jets:
    """The series that reach one derivative, whose order in each variable is given."""

    def __init__(self, m: Arithmetic, orders: Powers) -> None:
        self.m, self.orders = m, orders
        # Each comes after all that divide it.
        self.powers: list[Powers] = list(itertools.product(*(range(order + 1) for order in orders)))

    def constant(self, value: Lanes) -> Jet:
        return value if isinstance(value, Jet) else Jet(self, {self.powers[0]: value})

    def variables(self, *values: Lanes) -> list[Jet]:
        jets = [self.constant(value) for value in values]
        for position, (jet, order) in enumerate(zip(jets, self.orders, strict=True)):
            if order:
                jet.terms[tuple(int(i == position) for i in range(len(jets)))] = self.m.like(jet.value, 1)
        return jets

    def derivative(self, jet: Jet) -> Lanes:
        factor = math.prod(map(math.factorial, self.orders))
        return jet.dense()[-1] * factor if factor > 1 else jet.dense()[-1]

    def where(self, condition: Lanes, a: Jet, b: Jet) -> Jet:
        powers = [k for k in self.powers if k in a.terms or k in b.terms]
        return Jet(self, {k: self.m.where(condition, a.terms.get(k, 0), b.terms.get(k, 0)) for k in powers})

    def repeat(
        self, step: Callable[..., Sequence[Lanes]], pending: Lanes, *state: Jet, most: int
    ) -> Sequence[Jet]:
        """As `Arithmetic.repeat`, but the turn is a constant jet."""
        size = len(self.powers)

        def gathered(flat: Sequence[Lanes]) -> list[Jet]:
            return [
                Jet(self, dict(zip(self.powers, flat[i:], strict=False))) for i in range(0, len(flat), size)
            ]

        def flat_step(turn: Lanes, *flat: Lanes) -> Sequence[Lanes]:
            again, *after = step(self.constant(self.m.cast(turn, "float64")), *gathered(flat))
            return again, *(term for jet in after for term in jet.dense())

        terms = [term for jet in state for term in jet.dense()]
        return gathered(self.m.repeat(flat_step, pending, *terms, most=most))


class Jet:
    """The coefficient of each product of powers. Those that are left out are 0."""

    def __init__(self, jets: Jets, terms: dict[Powers, Lanes]) -> None:
        self._jets, self.terms = jets, terms

    @property
    def value(self) -> Lanes:
        return self.terms[self._jets.powers[0]]

    def with_value(self, value: Lanes) -> Jet:
        return Jet(self._jets, self.terms | {self._jets.powers[0]: value})

    def dense(self) -> list[Lanes]:
        zero = self._jets.m.like(self.value, 0)
        return [self.terms.get(k, zero) for k in self._jets.powers]

    def matters_to(self, total: Jet, share: float) -> Lanes:
        """Whether any of its terms exceeds this share of the total's."""
        return reduce(operator.or_, (abs(c) > abs(total.terms[k]) * share for k, c in self.terms.items()))

    def __neg__(self) -> Jet:
        return Jet(self._jets, {k: -c for k, c in self.terms.items()})

    def __add__(self, other: Jet | float) -> Jet:
        terms = dict(self.terms)
        for k, c in self._jets.constant(other).terms.items():
            terms[k] = terms[k] + c if k in terms else c
        return Jet(self._jets, terms)

    def __sub__(self, other: Jet | float) -> Jet:
        return self + -other

    def __rsub__(self, other: float) -> Jet:
        return -self + other

    def __mul__(self, other: Jet | float) -> Jet:
        factor = self._jets.constant(other).terms
        products = {k: _products(self.terms, factor, k) for k in self._jets.powers}
        return Jet(self._jets, {k: reduce(operator.add, parts) for k, parts in products.items() if parts})

    __radd__, __rmul__ = __add__, __mul__

    def __truediv__(self, other: Jet) -> Jet:
        """Long division."""
        first, *rest = self._jets.powers
        terms = {first: self.value / other.value}
        for k in rest:
            if (known := _products(terms, other.terms, k)) or k in self.terms:
                terms[k] = reduce(operator.sub, known, self.terms.get(k, 0)) * (1 / other.value)
        return Jet(self._jets, terms)

    def __rtruediv__(self, other: float) -> Jet:
        return self._jets.constant(other) / self

    def exp(self) -> Jet:
        """In any variable, the derivative of the result is the result times that of the exponent."""
        first, *rest = self._jets.powers
        terms = {first: self._jets.m.call("exp", self.value)}
        for k in rest:
            i = k.index(max(k))
            slope = {j: c if j[i] == k[i] else c * (j[i] / k[i]) for j, c in self.terms.items() if j[i]}
            if parts := _products(terms, slope, k):
                terms[k] = reduce(operator.add, parts)
        return Jet(self._jets, terms)

    def polynomial(self, coefficients: Sequence[float]) -> Jet:
        """Horner's rule. The constant term comes first."""
        total = self * coefficients[-1]
        for coefficient in reversed(coefficients[1:-1]):
            total = self * (total + coefficient)
        return total + coefficients[0]


def _products(a: dict[Powers, Lanes], b: dict[Powers, Lanes], powers: Powers) -> list[Lanes]:
    """The products of a term of each that have these powers."""
    partners = ((c, tuple(map(operator.sub, powers, k))) for k, c in a.items())
    return [c * b[k] for c, k in partners if k in b]
