"""The compiled variants of one function, and the choice of shapes for the next.

The first call compiles for its exact shapes. When a length changes, the next variant takes it at run time.
Lengths that have always been equal share one symbol, so that their loops still fuse, and lengths of 0 and
1, which change what broadcasting and indexing mean, are always compiled in.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Sequence
from typing import Any

from graphc.codegen.llvm.target import host
from graphc.ir.dtypes import Array
from graphc.ir.origin import current_origin, inheriting
from graphc.ir.sizes import MOST_ELEMENTS
from graphc.passes.patches import with_patches
from graphc.passes.pipeline import prepare
from graphc.runtime.assemble import Assembly

# LLVM's state is not safe across threads, nor across a fork in the middle of a compilation.
compiling = threading.RLock()
_unlock_in_child = compiling._at_fork_reinit  # type: ignore[attr-defined]
os.register_at_fork(
    before=compiling.acquire, after_in_parent=compiling.release, after_in_child=_unlock_in_child
)

# A smaller variable is quicker to copy than to patch.
_LEAST_PATCHED_BYTES = 1 << 15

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


def generalised(history: Sequence[Sequence[int]], lengths: Sequence[int]) -> Pattern:
    """The pattern for a call, given the lengths of the calls that made the earlier variants."""
    numbers: dict[tuple[int, ...], int] = {}
    pattern = []
    for column in zip(lengths, *history, strict=True):
        varies = _may_vary(column[0]) and len(set(column)) > 1
        pattern.append(~numbers.setdefault(column, len(numbers)) if varies else column[0])
    return tuple(pattern)


class Variants:
    def __init__(
        self, assembly: Assembly, returns_one: bool, strict: Sequence[bool], fallback: Callable[..., Any]
    ) -> None:
        self._assembly, self._returns_one, self._fallback = assembly, returns_one, fallback
        self._strict = [*strict, *[True] * len(assembly.state)]
        # Only the calls in loops are inlined now: the other passes wait for a miss in the cache.
        self._graph, self._origin = prepare(assembly.graph, pipeline=()), current_origin()
        self._history: list[Sequence[int]] = []
        self._entries: dict[Pattern, Callable[..., Any]] = {}
        # Each entry passes what it cannot take to the next, and the last to Python.
        self._last_link: list[Callable[..., Any]] = [fallback]
        self._first_link = self._last_link

    def __len__(self) -> int:
        return len(self._entries)

    @property
    def first_entry(self) -> Callable[..., Any]:
        return self._first_link[0]

    def entry_for(self, arguments: Sequence[Array]) -> Callable[..., Any]:
        """The native function for these arguments, which have their inputs' types."""
        arrays = [*arguments, *(variable.checked_value() for variable in self._assembly.state)]
        lengths = [length for array in arrays for length in array.shape]
        if (entry := self._find(lengths)) is None:
            with compiling:
                entry = self._find(lengths) or self._add(lengths)
        return entry

    def _find(self, lengths: Sequence[int]) -> Callable[..., Any] | None:
        return next(
            (entry for pattern, entry in list(self._entries.items()) if matches(pattern, lengths)), None
        )

    def _large_tables(self) -> dict[int, int]:
        """For each update of a large variable, the numbers of its output and of the variable's input."""
        assembly = self._assembly
        inputs = {x.storage: number for number, x in enumerate(assembly.state, assembly.argument_count)}
        return {
            number: inputs[x.storage]
            for number, x in enumerate(assembly.updated, assembly.result_count)
            if x.storage in inputs and x.storage.cell[0].nbytes >= _LEAST_PATCHED_BYTES
        }

    def _add(self, lengths: Sequence[int]) -> Callable[..., Any]:
        from graphc.runtime import loader  # LLVM takes longer to import than all the rest
        from graphc.runtime.native import capi

        pattern = generalised(self._history, lengths)
        hints = {wanted: length for wanted, length in zip(pattern, lengths, strict=True) if wanted < 0}
        supply = iter(pattern)
        patterns = [[next(supply) for _ in range(x.ndim)] for x in self._graph.inputs]
        with inheriting(self._origin):
            graph, patches = with_patches(self._graph, self._large_tables() if capi.COUNTS_REFERENCES else {})
            compiled = loader.compiled(graph, patterns, list(hints.values()), host())
        link = [self._fallback]
        entry = loader.entry_point(
            compiled, self._assembly, graph, patches, patterns, self._strict, self._returns_one, link
        )
        self._history.append(lengths)
        self._entries[pattern] = self._last_link[0] = entry
        self._last_link = link
        return entry
