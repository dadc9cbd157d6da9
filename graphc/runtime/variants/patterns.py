"""The choice of shapes for a function's variants.

The first call compiles for its exact shapes. When a length changes, the next variant takes it at run time.
Lengths that have always been equal share one symbol, so that their loops still fuse, and lengths of 0 and
1, which change what broadcasting and indexing mean, are always compiled in.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Generic, TypeVar

from graphc.ir.graph import Variable
from graphc.ir.sizes import MOST_ELEMENTS, Shape, Symbol

T = TypeVar("T")

# The number must be bounded: k lengths that can each be 0, 1 or more give 3^k patterns.
MOST_VARIANTS = 128

# For every axis of every input in turn: its length, or ~k for the run-time length number k.
Pattern = tuple[int, ...]


def _may_vary(length: int) -> bool:
    return 1 < length <= MOST_ELEMENTS


def matches(pattern: Pattern, lengths: Sequence[int]) -> bool:
    seen: dict[int, int] = {}
    pairs = zip(pattern, lengths, strict=True)
    return all(
        n == wanted if wanted >= 0 else _may_vary(n) and seen.setdefault(wanted, n) == n
        for wanted, n in pairs
    )


def run_time_lengths(pattern: Pattern, lengths: Sequence[int]) -> list[int]:
    return list({wanted: n for wanted, n in zip(pattern, lengths, strict=True) if wanted < 0}.values())


def by_input(inputs: Sequence[Variable], pattern: Sequence[int]) -> list[list[int]]:
    supply = iter(pattern)
    return [list(islice(supply, x.ndim)) for x in inputs]


def symbolic_shapes(
    patterns: Sequence[Sequence[int]], hints: Sequence[int]
) -> tuple[list[Symbol], list[Shape]]:
    """A symbol for each run-time length, which is likely to be its hint, and the shape of each input."""
    symbols = [Symbol(2, MOST_ELEMENTS, hint) for hint in hints]
    return symbols, [tuple([n if n >= 0 else symbols[~n].size for n in pattern]) for pattern in patterns]


@dataclass(frozen=True)
class Variants(Generic[T]):
    """What has been compiled for one graph. It never changes, so threads need no lock to look through it."""

    kept: tuple[tuple[Pattern, T], ...] = ()
    # What the calls that compiled have shown: which lengths change, and which have always been equal.
    history: Pattern | None = None

    def find(self, lengths: Sequence[int]) -> tuple[Pattern, T] | None:
        return next((item for item in self.kept if matches(item[0], lengths)), None)

    def _history_with(self, lengths: Sequence[int]) -> Pattern:
        numbers: dict[tuple[int, int], int] = {}
        pairs = zip(lengths, self.history or lengths, strict=True)
        return tuple([n if n == old else ~numbers.setdefault((n, old), len(numbers)) for n, old in pairs])

    def pattern_for(self, lengths: Sequence[int]) -> Pattern:
        """The pattern to compile a new variant for."""
        numbers: dict[int, int] = {}
        pairs = zip(lengths, self._history_with(lengths), strict=True)
        return tuple(
            [~numbers.setdefault(k, len(numbers)) if k < 0 and _may_vary(n) else n for n, k in pairs]
        )

    def adding(self, pattern: Pattern, lengths: Sequence[int], variant: T) -> Variants[T]:
        """With one more variant. If there are too many, the oldest but the very first is evicted."""
        kept = (*self.kept, (pattern, variant))
        return Variants(
            kept if len(kept) <= MOST_VARIANTS else (kept[0], *kept[2:]), self._history_with(lengths)
        )
