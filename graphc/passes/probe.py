"""The one way to look on at a compilation: the result of each pass goes through a probe."""

from collections.abc import Callable
from typing import Protocol, TypeVar

Result = TypeVar("Result")


class Probe(Protocol):
    def __call__(self, name: str, result: Result) -> Result:
        """Called as the pass `name` ends. The next pass takes what this returns."""


# Each of these is shown the result of every pass of every compilation. The tests add the verifiers.
OBSERVERS: list[Callable[[str, object], None]] = []


def unprobed(name: str, result: Result) -> Result:
    for observe in OBSERVERS:
        observe(name, result)
    return result
