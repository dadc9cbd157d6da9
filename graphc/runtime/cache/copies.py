"""Keeps in memory the code of functions that were unpickled, loaded or deep-copied.

A worker may get the same function afresh with each task. Its copies then choose their variants as one
function would, and share their code, whether or not there is a cache on disk.
"""

from collections import OrderedDict
from collections.abc import Hashable, Sequence
from contextlib import suppress

from graphc.codegen.llvm.target import host
from graphc.ir.traversal import Graph
from graphc.runtime.cache.entries import CacheEntry
from graphc.runtime.cache.fingerprint import Fingerprint, Uncacheable, fingerprint
from graphc.runtime.cache.programs import Compiled, as_entry, from_entry
from graphc.runtime.variants.patterns import Pattern, Variants
from graphc.settings import config

_MOST_FUNCTIONS, _MOST_BYTES = 64, 64 << 20
# A placeholder for code that cannot be shared, so that its shapes still count in choosing later patterns.
_UNCACHEABLE = CacheEntry(None, ())


# The most recently used come last. It is used only while compiling, so by one thread at a time.
_kept: OrderedDict[Hashable, Variants[CacheEntry]] = OrderedDict()


def _byte_count() -> int:
    return sum(
        len(block) for variants in _kept.values() for _, entry in variants.kept for block in entry.blocks
    )


class MemoryCache:
    """The variants compiled for all graphs with one fingerprint. It keeps no graph or user's code alive."""

    def __init__(self, known: Fingerprint, state_lengths: Sequence[int]) -> None:
        self._known, self._key = known, (known.digest, host(), config.floatX, *state_lengths)
        self._variants = _kept.get(self._key) or Variants()

    def pattern_for(self, lengths: Sequence[int]) -> Pattern:
        found = self._variants.find(lengths)
        return found[0] if found else self._variants.pattern_for(lengths)

    def find(self, lengths: Sequence[int]) -> Compiled | None:
        if (found := self._variants.find(lengths)) and found[1] is not _UNCACHEABLE:
            self._keep(self._variants)
            with suppress(Uncacheable):
                return from_entry(found[1], self._known)
        return None

    def add(self, pattern: Pattern, lengths: Sequence[int], compiled: Compiled) -> None:
        if self._variants.find(lengths) is None:
            entry = _UNCACHEABLE
            with suppress(Uncacheable):
                entry = as_entry(compiled, self._known)
            self._keep(self._variants.adding(pattern, lengths, entry))

    def _keep(self, variants: Variants[CacheEntry]) -> None:
        _kept[self._key] = variants
        _kept.move_to_end(self._key)
        while len(_kept) > _MOST_FUNCTIONS or _byte_count() > _MOST_BYTES:
            _kept.popitem(last=False)


def memory_cache_for(graph: Graph, state_lengths: Sequence[int]) -> MemoryCache | None:
    """The shapes of the shared variables are part of the key, so each model gets code for its own."""
    known = fingerprint(graph)
    return None if known is None else MemoryCache(known, state_lengths)
