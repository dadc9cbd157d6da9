"""Keeps in memory the code of functions that were unpickled, loaded or deep-copied.

A worker may get the same function afresh with each task. Its copies then choose their variants as one
function would, and share their code, whether or not there is a cache on disk.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Hashable, Sequence
from contextlib import suppress

from graphc.codegen.llvm.target import host
from graphc.ir.traversal import Graph
from graphc.runtime.cache.entries import Entry
from graphc.runtime.cache.fingerprint import Fingerprint, Uncacheable, fingerprint
from graphc.runtime.cache.programs import as_entry, from_entry
from graphc.runtime.native.compiled import Compiled
from graphc.runtime.patterns import History, Pattern, matching, with_variant
from graphc.settings import config

_MOST_FUNCTIONS, _MOST_BYTES = 64, 64 << 20


class _Variants:
    def __init__(self) -> None:
        self.history = History()
        self.entries: dict[Pattern, Entry] = {}

    @property
    def byte_count(self) -> int:
        return sum(len(block) for entry in self.entries.values() for block in entry.blocks)


# The most recently used come last. It is used only while compiling, so by one thread at a time.
_kept: OrderedDict[Hashable, _Variants] = OrderedDict()


class Copies:
    """What has been compiled for graphs that are equal to one. It holds no graph, and none of users' code."""

    def __init__(self, known: Fingerprint, state_lengths: Sequence[int]) -> None:
        self._known, self._key = known, (known.digest, host(), config.floatX, *state_lengths)
        self._variants = _kept.get(self._key) or _Variants()

    def pattern_for(self, lengths: Sequence[int]) -> Pattern:
        found = matching(self._variants.entries, lengths)
        return found[0] if found else self._variants.history.pattern_for(lengths)

    def find(self, pattern: Pattern) -> Compiled | None:
        if (entry := self._variants.entries.get(pattern)) is not None:
            _kept.move_to_end(self._key)
            with suppress(Uncacheable):
                return from_entry(entry, self._known)
        return None

    def add(self, pattern: Pattern, lengths: Sequence[int], compiled: Compiled) -> None:
        variants = _kept.setdefault(self._key, self._variants)
        _kept.move_to_end(self._key)
        with suppress(Uncacheable):
            variants.entries = with_variant(variants.entries, pattern, as_entry(compiled, self._known))
        variants.history.add(lengths)
        while len(_kept) > _MOST_FUNCTIONS or sum(kept.byte_count for kept in _kept.values()) > _MOST_BYTES:
            _kept.popitem(last=False)


def copies_of(graph: Graph, state_lengths: Sequence[int]) -> Copies | None:
    """Models whose shared variables have other shapes are no copies: each deserves code for its own."""
    known = fingerprint(graph)
    return None if known is None else Copies(known, state_lengths)
