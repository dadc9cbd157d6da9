"""How pickle and `copy` reach the stored form of graphs, which is in `graphc.saving`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, SupportsIndex


class Stored:
    """Pickled and deep-copied as records. Its shallow copy is itself, since it never changes."""

    __slots__ = ()

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        from graphc.saving import reduced

        return reduced(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        from graphc.saving import copied

        return copied(self, memo)

    def __copy__(self) -> Any:
        return self


class Ordinary:
    """A base that gives a class of `Stored` back to Python's usual ways of pickling and copying."""

    __reduce_ex__ = object.__reduce_ex__
    __deepcopy__: Any = None
    __copy__: Any = None


class Later:
    """In a pickle, it stands for the result of a call."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._call = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._call
