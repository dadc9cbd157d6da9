"""The compiled variants of one function, as a chain: each passes what it cannot take to the next."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from graphc.codegen.llvm.target import host
from graphc.ir.dtypes import Array
from graphc.ir.origin import current_origin
from graphc.ir.traversal import Graph
from graphc.passes.patches import Patch, with_patches
from graphc.passes.pipeline import prepare
from graphc.runtime.assemble import Assembly
from graphc.runtime.journal import Journal, by_input
from graphc.runtime.patterns import History, Pattern, exclusively, matching, run_time_lengths, with_variant

if TYPE_CHECKING:
    from graphc.runtime.cache.copies import Copies

# A smaller variable is quicker to copy than to patch.
_LEAST_PATCHED_BYTES = 1 << 15


def _large_tables(assembly: Assembly) -> dict[int, int]:
    """For each update of a large variable, the numbers of its output and of the variable's input."""
    inputs = {x.storage: number for number, x in enumerate(assembly.state, assembly.argument_count)}
    return {
        number: inputs[x.storage]
        for number, x in enumerate(assembly.updated, assembly.result_count)
        if x.storage in inputs and x.storage.cell[0].nbytes >= _LEAST_PATCHED_BYTES
    }


def patched(assembly: Assembly, graph: Graph) -> tuple[Graph, Sequence[Patch]]:
    from graphc.runtime.native import capi

    return with_patches(graph, _large_tables(assembly) if capi.COUNTS_REFERENCES else {})


class _Variant(NamedTuple):
    entry: Callable[..., Any]
    # A list whose one item takes the arguments that `entry` cannot.
    link: list[Callable[..., Any]]


class Variants:
    def __init__(
        self,
        assembly: Assembly,
        returns_one: bool,
        strict: Sequence[bool],
        fallback: Callable[..., Any],
        journal: Journal,
    ) -> None:
        self._assembly, self._returns_one, self._fallback = assembly, returns_one, fallback
        self._strict = [*strict, *[True] * len(assembly.state)]
        # Only the calls in loops are inlined now: the other passes wait for a miss in the cache.
        self._graph, self._origin = prepare(assembly.graph, pipeline=()), current_origin()
        self._history, self._journal = History(), journal
        self._variants: dict[Pattern, _Variant] = {}
        # Whether the function was made from its stored form, so that more like it may follow.
        self.is_copy = False
        # Native code reads these lists of one item: the head of the chain, and a tuple of all its entries.
        self.first_link: list[Callable[..., Any]] = [fallback]
        self.entries: list[tuple[Callable[..., Any], ...]] = [()]

    def __len__(self) -> int:
        return len(self._variants)

    def entry_for(self, arguments: Sequence[Array]) -> Callable[..., Any]:
        """The native function for these arguments, which have their inputs' types."""
        arrays = [*arguments, *(variable.checked_value() for variable in self._assembly.state)]
        lengths = [length for array in arrays for length in array.shape]
        found = matching(self._variants, lengths)
        return (found[1] if found else exclusively(self._origin, partial(self._add, lengths))).entry

    def _add(self, lengths: Sequence[int]) -> _Variant:
        if found := matching(self._variants, lengths):  # another thread came first
            return found[1]
        graph, patches = patched(self._assembly, self._graph)
        copies = self._copies(graph, lengths)
        pattern = (copies or self._history).pattern_for(lengths)
        probe = self._journal.begin(pattern, lengths)
        from graphc.runtime import loader  # LLVM takes longer to import than all the rest

        probe("import LLVM", None)
        patterns = by_input(self._graph.inputs, pattern)
        if copies and (compiled := copies.find(pattern)):
            probe("cache hit", None)
        else:
            compiled = loader.compiled(graph, patterns, run_time_lengths(pattern, lengths), host(), probe)
            if copies:
                copies.add(pattern, lengths, compiled)
        link = [self._fallback]
        entry = loader.entry_point(
            compiled, self._assembly, graph, patches, patterns, self._strict, self._returns_one, link
        )
        self._keep(with_variant(self._variants, pattern, variant := _Variant(entry, link)))
        self._history.add(lengths)
        probe.end()
        return variant

    def _copies(self, graph: Graph, lengths: Sequence[int]) -> Copies | None:
        if not self.is_copy or self._journal.profile is not None:
            return None
        from graphc.runtime.cache.copies import copies_of

        return copies_of(graph, lengths[sum(x.ndim for x in graph.inputs[: self._assembly.argument_count]) :])

    def _keep(self, variants: dict[Pattern, _Variant]) -> None:
        """The chain works after each step, and after Ctrl-C the next compilation completes it."""
        entries, links = zip(*variants.values(), strict=True)
        for link, entry in zip([self.first_link, *links], entries, strict=False):
            link[0] = entry
        self.entries[0], self._variants = entries, variants
