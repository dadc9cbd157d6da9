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

import numpy as np

from graphc.codegen.cpu.core import OUT_OF_MEMORY, Core
from graphc.codegen.cpu.foreign import Site
from graphc.codegen.cpu.pipeline import generate
from graphc.codegen.cpu.tasks import CHUNK_WORK
from graphc.codegen.llvm.jit import Library, compile_object
from graphc.codegen.llvm.target import host
from graphc.ir import sizes
from graphc.ir.dtypes import Array
from graphc.ir.graph import Variable
from graphc.ir.sizes import MOST_ELEMENTS, Symbol
from graphc.ops.external import with_contexts
from graphc.passes.pipeline import prepare
from graphc.passes.specialise import specialise
from graphc.runtime.assemble import Assembly
from graphc.runtime.native.entry import Input, Output, Plan
from graphc.runtime.native.library import runtime
from graphc.runtime.native.records import Object

# LLVM's state is not safe across threads, nor across a fork in the middle of a compilation.
_compiling = threading.RLock()
_unlock_in_child = _compiling._at_fork_reinit  # type: ignore[attr-defined]
os.register_at_fork(
    before=_compiling.acquire, after_in_parent=_compiling.release, after_in_child=_unlock_in_child
)

# For every axis of every input in turn: its length, or ~k for the run-time length number k.
Pattern = tuple[int, ...]


def _may_vary(length: int) -> bool:
    return 1 < length <= MOST_ELEMENTS


def _matches(pattern: Pattern, lengths: Sequence[int]) -> bool:
    seen: dict[int, int] = {}
    pairs = zip(pattern, lengths, strict=True)
    return all(
        n == wanted if wanted >= 0 else _may_vary(n) and seen.setdefault(wanted, n) == n
        for wanted, n in pairs
    )


def _generalised(history: Sequence[Sequence[int]], lengths: Sequence[int]) -> Pattern:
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
        self._graph = prepare(assembly.graph)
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
            with _compiling:
                entry = self._find(lengths) or self._add(lengths)
        return entry

    def _find(self, lengths: Sequence[int]) -> Callable[..., Any] | None:
        return next(
            (entry for pattern, entry in list(self._entries.items()) if _matches(pattern, lengths)), None
        )

    def _add(self, lengths: Sequence[int]) -> Callable[..., Any]:
        pattern = _generalised(self._history, lengths)
        hints = {wanted: length for wanted, length in zip(pattern, lengths, strict=True) if wanted < 0}
        symbols = [Symbol(2, MOST_ELEMENTS, hint) for hint in hints.values()]
        supply = iter(pattern)
        patterns = [[next(supply) for _ in range(x.ndim)] for x in self._graph.inputs]
        shapes = [tuple([n if n >= 0 else symbols[~n].size for n in part]) for part in patterns]
        core = generate(specialise(self._graph, shapes), symbols, host())
        link = [self._fallback]
        entry = self._load(core, patterns, len(symbols), link)
        self._history.append(lengths)
        self._entries[pattern] = self._last_link[0] = entry
        self._last_link = link
        return entry

    def _load(
        self, core: Core, patterns: Sequence[Sequence[int]], length_count: int, link: list[Any]
    ) -> Callable[..., Any]:
        assembly, graph, shared = self._assembly, self._graph, runtime()
        library = Library(compile_object(core.source, host()), ["core"])
        complaints, externals = core.complaints, [shared.external(wanted) for wanted in core.externals]

        def explain(report: bytes) -> None:
            status, *values = np.frombuffer(report, np.int64).tolist()
            if status == OUT_OF_MEMORY:
                raise MemoryError(f"Unable to allocate {values[0]:,} bytes for a tensor.")
            raise complaints[status - 1].exception(values)

        plan = Plan(
            core=library["core"],
            externals=[word for word, _ in externals],
            inputs=list(map(_input, graph.inputs, patterns, self._strict)),
            input_count=len(graph.inputs),
            argument_count=assembly.argument_count,
            cells=[Object(variable.storage.cell) for variable in assembly.state],
            length_count=length_count,
            report_length=core.report_length,
            outputs=[Output(np.dtype(y.dtype), y.ndim) for y in graph.outputs],
            output_count=len(graph.outputs),
            result_count=assembly.result_count,
            targets=[Object(variable.storage.cell) for variable in assembly.updated],
            returns_one=self._returns_one,
            releases_gil=not sizes.at_most(core.work, CHUNK_WORK),
            acquires=[storage.lock.acquire for storage in assembly.locked],
            releases=[storage.lock.release for storage in assembly.locked],
            otherwise=Object(link),
            explain=explain,
            memory_handler=shared.memory_handler,
        )
        entry: Callable[..., Any] = shared.callable(plan, library, externals)
        return with_contexts(entry) if any(isinstance(wanted, Site) for wanted in core.externals) else entry


def _input(x: Variable, pattern: Sequence[int], strict: bool) -> Input:
    dtype = np.dtype(x.dtype)
    if not strict and not x.ndim and dtype.kind in "iu":
        limits = np.iinfo(x.dtype)
        return Input(dtype.num, 0, (), int, limits.min, min(limits.max, np.iinfo(np.int64).max))
    return Input(
        dtype.num, x.ndim, pattern, float if not strict and not x.ndim and dtype == "float64" else None, 0, 0
    )
