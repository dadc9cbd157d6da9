"""The ways to run a function on arguments that have been converted."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Generic, TypeVar

from graphc.ir.dtypes import Array
from graphc.ir.types import TensorType
from graphc.ops.external import with_contexts
from graphc.passes import pipeline
from graphc.runtime.definition import Definition
from graphc.runtime.reference import evaluate_graph
from graphc.runtime.shared import store_values, values_of, while_updating
from graphc.runtime.variants.lock import exclusively
from graphc.runtime.variants.log import CompileLog
from graphc.runtime.variants.patterns import Pattern, Variants

T = TypeVar("T")
# Takes the arguments, stores the updates, and returns the result or a list of them.
EntryPoint = Callable[..., Any]


class Runner:
    def __init__(self, definition: Definition, log: CompileLog, fallback: EntryPoint) -> None:
        self.assembly, self.returns_one, self.log = definition.assembly, definition.returns_one, log
        # A cell (a list of one item) that holds the first entry point to try. Arguments that no variant
        # matches end up at `fallback`, which converts them.
        self.dispatch = [fallback]

    @staticmethod
    def filter(kind: TensorType, value: Any, strict: bool, allow_downcast: bool | None) -> Any:
        return kind.filter(value, strict, allow_downcast)

    def entry_for(self, arguments: Sequence[Array]) -> EntryPoint:
        raise NotImplementedError

    def transfers(self) -> list[str]:
        return []


class InterpretedRunner(Runner):
    """Evaluates the graph node by node, with NumPy."""

    # (the arguments and the state) -> the results and the updates
    evaluate: Callable[[Sequence[Array]], list[Array]]

    def __init__(self, definition: Definition, log: CompileLog, fallback: EntryPoint) -> None:
        super().__init__(definition, log, fallback)
        if definition.mode == "nan_guard":
            from graphc.runtime.nan_guard.guard import guarded

            self.evaluate = guarded(self.assembly, keys=definition.keys)
        else:
            self.evaluate = partial(evaluate_graph, pipeline.run(pipeline.REFERENCE, self.assembly.graph))

    def entry_for(self, arguments: Sequence[Array]) -> EntryPoint:
        return lambda *given: while_updating(self.assembly.updated, partial(self._run, given))

    def _run(self, arguments: Sequence[Array]) -> Any:
        assembly = self.assembly
        values = with_contexts(self.evaluate)([*arguments, *values_of(assembly.state)])
        store_values(assembly.updated, values[assembly.result_count :])
        return values[0] if self.returns_one else values[: assembly.result_count]


class CompiledRunner(Runner, Generic[T]):
    """Runs code that is generated for each pattern of shapes, when a call first needs it."""

    variants: Variants[T] = Variants()

    def variant_for(self, lengths: Sequence[int]) -> tuple[Pattern, T]:
        if found := self.variants.find(lengths):
            return found
        with self.log.timing_overhead():
            # Another thread may compile it while this one waits.
            return exclusively(
                self.log.origin, lambda: self.variants.find(lengths) or self._add_variant(lengths)
            )

    def _add_variant(self, lengths: Sequence[int]) -> tuple[Pattern, T]:
        raise NotImplementedError
