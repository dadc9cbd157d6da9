"""Theano's `Mode` objects. Each is one of graphc's modes, and perhaps its own way to run a graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from graphc.compat.flags import config
from graphc.inspection.watching import watched
from graphc.ir.dtypes import Array
from graphc.ir.graph import Apply
from graphc.ir.origin import warn_user
from graphc.runtime.assemble import Assembly
from graphc.settings import MODES, choose
from graphc.settings import config as settings

if TYPE_CHECKING:
    from graphc.runtime.nan_guard.report import Diagnosis

__all__ = [
    "FAST_COMPILE", "FAST_RUN", "DebugMode", "Mode", "MonitorMode", "NanGuardMode", "get_default_mode",
    "get_mode", "predefined_modes",
]  # fmt: skip

Compute = Callable[[], Sequence[Array]]
Runner = Callable[[Sequence[Array]], list[Array]]


class Mode:
    """Native code with all of graphc's passes, whichever linker and optimisations are named."""

    graphc_mode = "native"

    def __init__(self, linker: Any = None, optimizer: Any = "default") -> None:
        self.provided_linker, self.provided_optimizer = linker, optimizer

    def including(self, *tags: str, **options: Any) -> Self:
        return self

    excluding = requiring = clone = including

    def runner(self, assembly: Assembly) -> Runner | None:
        return None


class DebugMode(Mode):
    """The reference mode: the graph as it was written, evaluated with NumPy."""

    graphc_mode = "reference"

    def __init__(self, optimizer: Any = "fast_run", *checks: Any, **named_checks: Any) -> None:
        super().__init__(None, optimizer)


class _Thunk:
    """The values around a node, each in a list of its own."""

    def __init__(self, node: Apply, values: Sequence[Array]) -> None:
        self.inputs = [[value] for value in values]
        self.outputs: list[list[Any]] = [[None] for _ in node.outputs]


class MonitorMode(Mode):
    """Calls `pre_func(i, node, fn)` before each node and `post_func` after it.

    `fn.inputs[k][0]` and `fn.outputs[k][0]` are the values.
    """

    graphc_mode = "reference"

    def __init__(
        self, pre_func: Any = None, post_func: Any = None, optimizer: Any = "default", linker: Any = None
    ) -> None:
        super().__init__(linker, optimizer)
        self.pre_func, self.post_func = pre_func, post_func

    def runner(self, assembly: Assembly) -> Runner:
        return watched(assembly, self._monitor)

    def _monitor(self, position: int, node: Apply, values: Sequence[Array], compute: Compute) -> list[Array]:
        thunk = _Thunk(node, values)
        if self.pre_func is not None:
            self.pre_func(position, node, thunk)
        thunk.outputs = [[value] for value in compute()]
        if self.post_func is not None:
            self.post_func(position, node, thunk)
        return [value for (value,) in thunk.outputs]


class NanGuardMode(Mode):
    """`mode="nan_guard"`, but it raises AssertionError, and for a value beyond 1e10 too."""

    graphc_mode = "nan_guard"

    def __init__(
        self,
        nan_is_error: bool | None = None,
        inf_is_error: bool | None = None,
        big_is_error: bool | None = None,
        optimizer: Any = "default",
        linker: Any = None,
    ) -> None:
        super().__init__(linker, optimizer)
        given = {"nan": nan_is_error, "inf": inf_is_error, "big": big_is_error}
        self._kinds = [
            kind
            for kind, wanted in given.items()
            if (getattr(config.NanGuardMode, f"{kind}_is_error") if wanted is None else wanted)
        ]

    def runner(self, assembly: Assembly) -> Runner:
        from graphc.runtime.nan_guard.guard import Rules, guarded

        largest = 1e10 if "big" in self._kinds else np.inf
        return guarded(assembly, Rules("nan" in self._kinds, "inf" in self._kinds, largest, _alarm))


def _alarm(diagnosis: Diagnosis) -> None:
    word = "NaN" if np.isnan(diagnosis.number) else "Inf" if np.isinf(diagnosis.number) else "Big value"
    message = f"{word} detected by NanGuardMode: {diagnosis}"
    if config.NanGuardMode.action != "warn":
        raise AssertionError(message)
    warn_user(message)


def detect_nan(i: int, node: Apply, fn: _Thunk) -> None:
    """A `post_func` that prints each node whose result has a NaN."""
    if any(np.isnan(value).any() for (value,) in fn.outputs):
        print(f"*** NaN detected ***\n{node}\n{node.origin}\nInputs : {fn.inputs}\nOutputs: {fn.outputs}")


FAST_RUN, FAST_COMPILE = Mode("cvm", "fast_run"), Mode("py", "fast_compile")
predefined_modes = {"FAST_RUN": FAST_RUN, "FAST_COMPILE": FAST_COMPILE}


def get_mode(orig_string: Mode | str | None) -> Mode:
    mode = config.mode if orig_string is None else orig_string
    if isinstance(mode, Mode):
        return mode
    kind = MODES[settings.mode if orig_string is None else choose("mode", mode, tuple(MODES))]
    if kind == "nan_guard":
        return NanGuardMode()
    return DebugMode() if kind == "reference" else predefined_modes.get(mode, FAST_RUN)


def get_default_mode() -> Mode:
    return get_mode(None)
