"""Pickling the ops that decorators make."""

import pkgutil
import traceback
from collections.abc import Callable
from typing import Any


def may_pickle_code() -> bool:
    """Whether the pickler at work is one that stores functions by value, as Dask's and joblib's do."""
    modules = (str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_stack(None))
    return any({"cloudpickle", "dill"}.intersection(module.split(".")) for module in modules)


def by_name(op: object, function: Callable[..., Any]) -> tuple[Any, ...] | None:
    """How to pickle what a decorator made of `function`, if it has taken its place in a module."""
    name = f"{getattr(function, '__module__', '')}:{getattr(function, '__qualname__', '')}"
    if name.startswith("__main__:") and may_pickle_code():  # a worker has another `__main__`
        return None
    try:
        return (pkgutil.resolve_name, (name,)) if pkgutil.resolve_name(name) is op else None
    except (AttributeError, ImportError, ValueError):
        return None
