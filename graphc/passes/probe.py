"""The one way to look on at a compilation: the result of each pass goes through a probe."""

from typing import Protocol, TypeVar

Result = TypeVar("Result")


class Probe(Protocol):
    def __call__(self, name: str, result: Result) -> Result:
        """Called as the pass `name` ends. The next pass takes what this returns."""


def unprobed(name: str, result: Result) -> Result:
    return result
