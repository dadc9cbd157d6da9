"""What an algorithm needs to be written once, for both NumPy and the code generator."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np

from graphc.ir.dtypes import Array
from graphc.ops.scalar import FUNCTIONS

# An array or a generated value. Both have Python's operators, apart from `==`.
Lanes: TypeAlias = Any
Step: TypeAlias = Callable[..., Sequence[Lanes]]
# No sampler's loop needs this many with a probability above 1e-50.
MOST_TURNS = 200


class Arithmetic(Protocol):
    def call(self, name: str, *operands: Lanes) -> Lanes:
        """A function of the scalar table."""

    def sin_pi_over_pi(self, x: Lanes) -> Lanes:
        """For |x| <= 1/2."""

    def exact_product(self, a: Lanes, b: Lanes) -> tuple[Lanes, Lanes]:
        """The rounded product, and what the rounding lost."""

    def where(self, condition: Lanes, a: Lanes, b: Lanes) -> Lanes:
        """One of `a` and `b` may be a Python number."""

    def patched(self, value: Lanes, where: Lanes, compute: Callable[[], Lanes]) -> Lanes:
        """`where(where, compute(), value)`, with nothing computed unless some lane needs it."""

    def like(self, x: Lanes, number: float) -> Lanes:
        """The number in every lane."""

    def cast(self, x: Lanes, dtype: str) -> Lanes: ...

    def bitcast(self, x: Lanes, dtype: str) -> Lanes: ...

    def repeat(self, step: Step, pending: Lanes, *state: Lanes, most: int = MOST_TURNS) -> Sequence[Lanes]:
        """The state after `pending, *state = step(turn, *state)` has run in each lane while it was pending.

        `turn` is a uint64 that counts from 0. The loop gives up after `most` of them.
        """

    def integrate(self, function: Callable[[Lanes], Lanes], end: Lanes) -> Lanes:
        """The mean of a function between 0 and `end`, by Gauss's rule with 28 points."""


class Arrays:
    """The arithmetic of NumPy."""

    where = staticmethod(np.where)
    like = staticmethod(np.full_like)

    def call(self, name: str, *operands: Array) -> Array:
        return FUNCTIONS[name].evaluate(*operands)

    def sin_pi_over_pi(self, x: Array) -> Array:
        return np.asarray(np.sin(np.pi * x) / np.pi)

    def exact_product(self, a: Array, b: Array) -> tuple[Array, Array]:
        """Dekker's method. The halves of the operands are short enough for their products to be exact."""
        c, d = ((np.asarray(x).view(np.int64) & -(1 << 27)).view(np.float64) for x in (a, b))
        return a * b, c * d - a * b + c * (b - d) + (a - c) * d + (a - c) * (b - d)

    def patched(self, value: Array, where: Array, compute: Callable[[], Array]) -> Array:
        return np.where(where, compute(), value) if where.any() else value

    def cast(self, x: Array, dtype: str) -> Array:
        return x.astype(dtype)

    def bitcast(self, x: Array, dtype: str) -> Array:
        return x.view(dtype)

    def repeat(self, step: Step, pending: Array, *state: Array, most: int = MOST_TURNS) -> Sequence[Array]:
        for turn in np.arange(most, dtype=np.uint64):
            if not pending.any():
                break
            again, *new = step(turn, *state)
            state = tuple([np.where(pending, *pair) for pair in zip(new, state, strict=True)])
            pending = pending & again
        return state

    def integrate(self, function: Callable[[Array], Array], end: Array) -> Array:
        rule = zip(*np.polynomial.legendre.leggauss(28), strict=True)
        return np.asarray(sum(function(end * (0.5 + 0.5 * node)) * (0.5 * weight) for node, weight in rule))
