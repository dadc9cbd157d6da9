"""Passes the installation on to processes that `multiprocessing` starts afresh."""

from collections.abc import Callable
from typing import Any


class _PreparationHook:
    """Wraps `get_preparation_data` to add a call, which a child unpickles before it imports `__main__`."""

    def __init__(self, original: Callable[[str], dict[str, Any]], call: tuple[Any, ...]) -> None:
        self._original, self._call = original, call

    def __call__(self, name: str) -> dict[str, Any]:
        return {**self._original(name), f"graphc{self._call[1]}": self}

    def __reduce__(self) -> tuple[Any, ...]:
        return self._call


def call_first(function: Callable[..., object], *arguments: object) -> None:
    """Has each child make this call before it runs anything of the program's."""
    from multiprocessing import forkserver, spawn

    present, call = spawn.get_preparation_data, (function, arguments)
    if not isinstance(present, _PreparationHook) or present._call != call:
        spawn.get_preparation_data = _PreparationHook(present, call)
    # The fork server would import `__main__` without that preparation.
    forkserver.set_forkserver_preload([])
