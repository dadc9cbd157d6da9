"""How pickle and `copy` reach the stored form of graphs, which is in `graphc.saving`."""

from collections.abc import Callable
from typing import Any, SupportsIndex


class Stored:
    """A base for immutable objects that are pickled and deep-copied as records. `copy.copy` returns them."""

    __slots__ = ()

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        from graphc.saving import reduced

        return reduced(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        from graphc.saving import copied

        return copied(self, memo)

    def __copy__(self) -> Any:
        return self


class DefaultPickling:
    """A mixin that restores Python's default pickling and copying for a subclass of `Stored`."""

    __reduce_ex__ = object.__reduce_ex__
    __deepcopy__: Any = None
    __copy__: Any = None


class DeferredCall:
    """Pickles as a call of `function`, and so unpickles as the result of that call."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._call = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._call
