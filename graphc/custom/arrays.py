"""Runs users' NumPy code, and checks the arrays that it returns."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from graphc.ir.arrays import as_array
from graphc.ir.dtypes import Array
from graphc.ir.origin import Origin, misuse
from graphc.ir.types import TensorType


class UserCode:
    """Calls a user's method or function and checks its results. Errors name the line that applied it."""

    def __init__(self, name: str, origin: Origin) -> None:
        self.name, self._origin = name, origin

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return function(*arguments)
        except Exception as error:
            error.add_note(f"This was raised in {self.name}, whose op was applied here:\n{self._origin}")
            raise

    def error(self, kind: type[Exception], problem: str, remedy: str) -> Exception:
        return kind(f"{self.name} {problem}.\n{self._origin}\n{remedy}")

    def listed(self, results: Any, count: int, noun: str) -> Sequence[Any]:
        listed = results if isinstance(results, tuple) or (isinstance(results, list) and count > 1) else None
        if listed is None:
            wrapped = (
                isinstance(results, list)
                and len(results)
                and isinstance(results[0], np.ndarray | np.generic | None)
            )
            listed = results if wrapped else [results]
        if len(listed) != count:
            remedy = (
                "Return one array for each, with None for no gradient."
                if noun == "input"
                else "Declare each output's type."
            )
            raise self.error(
                ValueError, f"returned {len(listed)} results, but the op has {count} {noun}s", remedy
            )
        return listed

    def _array(self, value: Any, subject: str) -> Array:
        try:
            return as_array(value)
        except TypeError as error:
            got = "None" if value is None else f"a {type(value).__name__}"
            raise self.error(
                TypeError, f"returned {got} for {subject}: {error}", "Return a NumPy array."
            ) from None

    def output(
        self,
        value: Any,
        position: int,
        kind: TensorType,
        shape: tuple[int, ...] | None,
        exact: bool,
        remedy: str,
    ) -> Array:
        """Without `exact`, a dtype that converts with no loss will do."""
        array = self._array(value, f"output {position}")
        try:
            array = kind.filter(value, strict=exact and hasattr(value, "dtype"))
        except TypeError:
            problem = f"returned {array.dtype} of shape {array.shape} for output {position}, which is {kind}"
            raise self.error(TypeError, problem, remedy) from None
        if shape is not None and array.shape != shape:
            raise self.error(
                ValueError, f"returned shape {array.shape} for output {position}, not {shape}", remedy
            )
        return array

    def gradient(self, value: Any, position: int, kind: TensorType, shape: tuple[int, ...]) -> Array:
        """In the input's dtype, and summed over the axes where the input has length 1."""
        if value is None:
            return np.zeros(shape, kind.dtype)
        array = self._array(value, f"input {position}")
        if array.shape != shape:
            if array.ndim != len(shape) or any(
                n not in (1, got) for n, got in zip(shape, array.shape, strict=True)
            ):
                problem = (
                    f"returned a gradient of shape {array.shape} for input {position}, "
                    f"which has shape {shape}"
                )
                remedy = "A gradient needs its input's shape; sum over the axes that were broadcast."
                raise self.error(ValueError if array.ndim == len(shape) else TypeError, problem, remedy)
            array = array.sum(tuple(axis for axis, n in enumerate(shape) if n == 1), keepdims=True)
        return kind.filter(array, allow_downcast=True)


def take_shape(lengths: Iterator[Array], kind: TensorType) -> tuple[int, ...]:
    return tuple([int(next(lengths)) for _ in range(kind.ndim)])


def as_tensor_types(declared: Any, author: str) -> tuple[TensorType, ...]:
    """Types, or constructors such as `T.vector`, as a tuple of types."""
    items = declared if isinstance(declared, list | tuple) else [declared]
    kinds: list[Any] = [
        item if isinstance(item, TensorType) or not callable(item) else getattr(item(), "type", item)
        for item in items
    ]
    if not all(isinstance(kind, TensorType) for kind in kinds):
        raise misuse(
            TypeError, f"{author} must be tensor types, such as `T.dvector` or `x.type`, not {declared!r}."
        )
    return tuple(kinds)
