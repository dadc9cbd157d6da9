"""Finds the tensors that a Python function may read when it is called later."""

import dis
import functools
import inspect
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType, NoneType
from typing import Any

import numpy as np

from graphc.ir.graph import Variable
from graphc.ir.types import TensorType

_PLAIN = (int, float, str, NoneType, np.ndarray, np.generic)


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


def _inside(item: Any, names: Sequence[str]) -> tuple[Iterable[Any], Sequence[str]]:
    """What code that reads the attributes `names` can reach from `item`, and the names that apply there."""
    if isinstance(item, FunctionType):
        return () if str(item.__module__).startswith("graphc.") else _scope(item), _attributes(item)
    if inspect.ismethod(item) and isinstance(item.__func__, FunctionType):
        return (item.__func__, item.__self__), _attributes(item.__func__)
    if isinstance(item, functools.partial):
        return (item.func, item.args, item.keywords), names
    if isinstance(item, dict | list | tuple | set):
        return item.values() if isinstance(item, dict) else item, names
    # `getattr_static` is slow, and a module needs none of its care.
    find = vars(item).get if type(item) is ModuleType else functools.partial(inspect.getattr_static, item)
    values = [find(name, None) for name in (*names, "__call__")]
    if inspect.ismodule(item) or inspect.isclass(item):  # whose functions would lead through whole libraries
        return (value for value in values if isinstance(value, Variable)), names
    return (_bound(value, item) for value in values), names


def _bound(member: Any, owner: Any) -> Any:
    """An attribute as `owner` has it, found without running a property's code."""
    if isinstance(member, MemberDescriptorType):
        return getattr(owner, member.__name__, None)
    function = member.fget if isinstance(member, property) else member
    return MethodType(function, owner) if isinstance(function, FunctionType) else member


def referenced_tensors(function: Callable[..., Any]) -> list[Variable]:
    """Those in the scopes around it, directly or by way of containers, helpers and named attributes."""
    found: dict[Variable, None] = {}
    seen: dict[Hashable, Any] = {}
    pending: list[tuple[Any, Sequence[str]]] = [(function, ())]
    while pending:
        item, names = pending.pop()
        key = (id(item.__func__), id(item.__self__)) if inspect.ismethod(item) else (id(item), *names)
        if isinstance(item, Variable):
            found |= {item: None} if isinstance(item.type, TensorType) else {}
        elif key not in seen and not isinstance(item, _PLAIN):
            seen[key] = item
            values, names = _inside(item, names)
            pending += [(value, names) for value in values]
    return list(found)
