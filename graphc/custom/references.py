"""Finds the tensors that a Python function may read when it is called later."""

import dis
import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import CodeType, FunctionType
from typing import Any

from graphc.ir.graph import Variable
from graphc.ir.types import TensorType


@functools.lru_cache(maxsize=256)
def _names(code: CodeType, *instructions: str) -> list[str]:
    """The names that these instructions read, in comprehensions and lambdas too."""
    own = [step.argval for step in dis.get_instructions(code) if step.opname in instructions]
    return own + [
        name for item in code.co_consts if isinstance(item, CodeType) for name in _names(item, *instructions)
    ]


def _attributes(function: FunctionType) -> list[str]:
    return _names(function.__code__, "LOAD_ATTR", "LOAD_METHOD")


def _scope(function: FunctionType) -> Iterator[Any]:
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # a name that is not bound yet
            yield cell.cell_contents
    yield from (function.__globals__.get(name) for name in _names(function.__code__, "LOAD_GLOBAL"))
    yield from (function.__defaults__, function.__kwdefaults__)


def referenced_tensors(function: Callable[..., Any]) -> list[Variable]:
    """Those in the scopes around it, directly or by way of containers, helpers and named attributes."""
    found: list[Variable] = []
    seen: dict[int, Any] = {}
    pending: list[tuple[Any, list[str]]] = [(function, [])]
    while pending:
        item, names = pending.pop()
        if id(item) in seen or inspect.ismodule(item) or inspect.isclass(item):
            continue
        seen[id(item)] = item
        inside: Any = ()
        if isinstance(item, Variable):
            found += [item] * isinstance(item.type, TensorType)
        elif isinstance(item, FunctionType):
            if not str(item.__module__).startswith("graphc."):
                inside, names = _scope(item), _attributes(item)
        elif inspect.ismethod(item) and isinstance(item.__func__, FunctionType):
            inside, names = (item.__func__, item.__self__), _attributes(item.__func__)
        elif isinstance(item, functools.partial):
            inside = item.func, item.args, item.keywords
        elif isinstance(item, dict | list | tuple):
            inside = item.values() if isinstance(item, dict) else item
        elif attributes := getattr(item, "__dict__", None):
            inside = (attributes.get(name) for name in names)
        pending += [(value, names) for value in inside if not isinstance(value, int | float | str | None)]
    return found
