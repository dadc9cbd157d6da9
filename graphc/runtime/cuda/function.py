"""The variants of a function that runs on a GPU, and the way of its arguments, state and results."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from typing import Any

from graphc.codegen.cuda.pipeline import generate
from graphc.ir.dtypes import Array
from graphc.ir.origin import current_origin
from graphc.ir.sizes import MOST_ELEMENTS, Symbol
from graphc.ir.types import TensorType
from graphc.ops.external import with_contexts
from graphc.passes.pipeline import prepare
from graphc.passes.specialise import specialise
from graphc.runtime.assemble import Assembly
from graphc.runtime.cuda import device as devices
from graphc.runtime.cuda.arrays import OnDevice, filtered
from graphc.runtime.cuda.device import DeviceArray
from graphc.runtime.cuda.executor import Executor
from graphc.runtime.journal import Journal
from graphc.runtime.patterns import History, Pattern, exclusively, matching, run_time_lengths, with_variant
from graphc.runtime.shared import SharedVariable, holding_locks, is_on_device
from graphc.settings import config


class DeviceVariants:
    """It chooses shapes as `Variants` does."""

    def __init__(self, assembly: Assembly, returns_one: bool, journal: Journal) -> None:
        self._assembly, self._returns_one, self._device = assembly, returns_one, devices.current_device()
        self._graph, self._origin = prepare(assembly.graph, pipeline=()), current_origin()
        self._tf32, self._locked = config.cuda_matmul == "tf32", assembly.locked
        self._history, self._journal = History(), journal
        self._executors: dict[Pattern, Executor] = {}

    @staticmethod
    def filter(kind: TensorType, value: Any, strict: bool, allow_downcast: bool | None) -> Any:
        if not is_on_device(value):
            return kind.filter(value, strict, allow_downcast)
        return filtered(kind, value, strict, allow_downcast)

    def transfers(self) -> list[str]:
        return next((executor.transfers() for executor in reversed(self._executors.values())), [])

    def __call__(self, *arguments: Array | OnDevice) -> Any:
        lent = [x.lender for x in arguments if isinstance(x, OnDevice)]
        with self._device.ordered(lent):
            for variable in self._assembly.state:
                self._move_in(variable)
            arrays = [x.array if isinstance(x, OnDevice) else x for x in arguments]
            run: Callable[[], Any] = partial(with_contexts(self._run), arrays, bool(lent))
            return holding_locks(self._locked, run)

    def _move_in(self, variable: SharedVariable) -> None:
        if not isinstance(variable.storage.cell[0], OnDevice):
            with variable.storage.lock:
                variable.storage.cell[0] = OnDevice(
                    self._device, self._device.upload(variable.checked_value())
                )

    def _run(self, arguments: Sequence[DeviceArray], stays_on_device: bool) -> Any:
        assembly, device = self._assembly, self._device
        # Another thread may have brought a value back to the host meanwhile.
        state = [variable.storage.cell[0] for variable in assembly.state]
        inputs = [*arguments, *(x.array if isinstance(x, OnDevice) else x for x in state)]
        lengths = [length for array in inputs for length in array.shape]
        pattern, executor = matching(self._executors, lengths) or exclusively(
            self._origin, partial(self._add, lengths)
        )
        outputs = executor(inputs, run_time_lengths(pattern, lengths))
        results, updates = outputs[: assembly.result_count], outputs[assembly.result_count :]
        if not stays_on_device:
            results = list(map(device.download, results))
        cells, values = [x.storage.cell for x in assembly.updated], [OnDevice(device, y) for y in updates]
        # One call into C stores them all, so no signal handler can run half way.
        list(map(list.__setitem__, cells, [0] * len(cells), values))
        return results[0] if self._returns_one else results

    def _add(self, lengths: Sequence[int]) -> tuple[Pattern, Executor]:
        if found := matching(self._executors, lengths):  # another thread came first
            return found
        pattern = self._history.pattern_for(lengths)
        probe = self._journal.begin(pattern, lengths)
        symbols = [Symbol(2, MOST_ELEMENTS, hint) for hint in run_time_lengths(pattern, lengths)]
        supply = (n if n >= 0 else symbols[~n].size for n in pattern)
        shapes = [tuple(islice(supply, x.ndim)) for x in self._graph.inputs]
        program = probe("specialise", specialise(prepare(self._graph, probe=probe), shapes))
        plan = generate(program, symbols, probe)
        executor = Executor(plan, self._device, self._tf32)
        self._executors = with_variant(self._executors, pattern, executor)
        self._history.add(lengths)
        probe.end()
        return pattern, executor
