"""The choice of shapes for a function's variants, and the compiling of one at a time.

The first call compiles for its exact shapes. When a length changes, the next variant takes it at run time.
Lengths that have always been equal share one symbol, so that their loops still fuse, and lengths of 0 and
1, which change what broadcasting and indexing mean, are always compiled in.
"""

from __future__ import annotations

import gc
import os
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextvars import copy_context
from typing import TypeVar

from graphc.ir.origin import Origin, inheriting
from graphc.ir.sizes import MOST_ELEMENTS

T = TypeVar("T")

# k lengths that each wander over 0, 1 and more have 3^k patterns.
MOST_VARIANTS = 128

# For every axis of every input in turn: its length, or ~k for the run-time length number k.
Pattern = tuple[int, ...]

# LLVM's state is not safe across threads, nor across a fork in the middle of a compilation.
compiling = threading.RLock()
_unlock_in_child = compiling._at_fork_reinit  # type: ignore[attr-defined]
os.register_at_fork(
    before=compiling.acquire, after_in_parent=compiling.release, after_in_child=_unlock_in_child
)


def exclusively(origin: Origin, compile: Callable[[], T]) -> T:
    """Runs a compilation. Only calls into C undo what this sets, so Ctrl-C cannot leave any of it behind."""

    def at_origin() -> T:
        with inheriting(origin):
            return compile()

    with compiling:
        # Most of what compiling makes lives until its end, and the collector would scan it many times.
        was_enabled = gc.isenabled()
        try:
            gc.disable()
            return copy_context().run(at_origin)
        except BaseException:
            # It may be only partly imported.
            if release := getattr(
                sys.modules.get("graphc.codegen.llvm.jit"), "release_after_interrupt", None
            ):
                release()
            raise
        finally:
            if was_enabled:
                gc.enable()


def _may_vary(length: int) -> bool:
    return 1 < length <= MOST_ELEMENTS


def matches(pattern: Pattern, lengths: Sequence[int]) -> bool:
    seen: dict[int, int] = {}
    pairs = zip(pattern, lengths, strict=True)
    return all(
        n == wanted if wanted >= 0 else _may_vary(n) and seen.setdefault(wanted, n) == n
        for wanted, n in pairs
    )


def matching(patterns: Mapping[Pattern, T], lengths: Sequence[int]) -> tuple[Pattern, T] | None:
    return next((item for item in patterns.items() if matches(item[0], lengths)), None)


def run_time_lengths(pattern: Pattern, lengths: Sequence[int]) -> list[int]:
    return list({wanted: n for wanted, n in zip(pattern, lengths, strict=True) if wanted < 0}.values())


def with_variant(variants: Mapping[Pattern, T], pattern: Pattern, variant: T) -> dict[Pattern, T]:
    """If there are then too many, the oldest goes, except that the very first stays."""
    items = [*variants.items(), (pattern, variant)]
    return dict(items if len(items) <= MOST_VARIANTS else [items[0], *items[2:]])


class History:
    """What the calls that compiled have shown: which lengths change, and which have always been equal."""

    def __init__(self) -> None:
        self._summary: Pattern | None = None

    def _including(self, lengths: Sequence[int]) -> Pattern:
        numbers: dict[tuple[int, int], int] = {}
        pairs = zip(lengths, self._summary or lengths, strict=True)
        return tuple([n if n == old else ~numbers.setdefault((n, old), len(numbers)) for n, old in pairs])

    def pattern_for(self, lengths: Sequence[int]) -> Pattern:
        numbers: dict[int, int] = {}
        pairs = zip(lengths, self._including(lengths), strict=True)
        return tuple(
            [~numbers.setdefault(k, len(numbers)) if k < 0 and _may_vary(n) else n for n, k in pairs]
        )

    def add(self, lengths: Sequence[int]) -> None:
        self._summary = self._including(lengths)
