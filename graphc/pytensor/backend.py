"""Sends `pm.sample` to `graphc.pymc.sample` when its mode is graphc's.

PyMC has no hook for a back end of another package. Left alone, it would compile the trace function, and all
of nutpie's model, with Numba.
"""

import importlib
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any

import wrapt
from pytensor.compile.mode import get_mode

from graphc.pytensor.linker import GraphcLinker


def _routed(original: Callable[..., Any], _: None, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    chosen = kwargs.get("backend") or (kwargs.get("compile_kwargs") or {}).get("mode")
    if not isinstance(get_mode(chosen).linker, GraphcLinker):
        return original(*args, **kwargs)
    return importlib.import_module("graphc.pymc").sample(*args, **kwargs)


def _wrap_sample(pymc: ModuleType) -> None:
    for module in (pymc, pymc.sampling):
        wrapt.wrap_function_wrapper(module, "sample", _routed)


def install() -> None:
    """It takes effect whether PyMC is imported before or after."""
    wrapt.register_post_import_hook(_wrap_sample, "pymc")
