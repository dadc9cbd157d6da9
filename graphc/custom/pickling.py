"""Pickling the ops that decorators make."""

import contextlib
import pkgutil
import traceback
from collections.abc import Callable
from typing import Any, TypeAlias

Reduced: TypeAlias = tuple[Any, ...]


def _pickler_stores_code() -> bool:
    """Whether the caller is cloudpickle or dill, which store functions by value, as Dask and joblib need.

    Only the stack tells. `__reduce__` is not given its pickler and cannot try one form and then another, and
    `copyreg` serves all picklers alike. Nor does one form suit both: `pickle` cannot store a function whose
    name the op has taken, and a worker cannot look a name up in the sender's `__main__`.
    """
    modules = (str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_stack(None))
    return any({"cloudpickle", "dill"}.intersection(module.split(".")) for module in modules)


def reduce_decorated(
    op: object, function: Callable[..., Any], rebuild: Reduced, rebuild_from_code: Reduced | None = None
) -> Reduced:
    """Pickles the op that a decorator made of `function`: by name, if it has taken the function's name.

    Otherwise the pickle calls `rebuild`, or any `rebuild_from_code` if the pickler stores code.
    """
    name = f"{getattr(function, '__module__', '')}:{getattr(function, '__qualname__', '')}"
    stores_code = _pickler_stores_code()
    with contextlib.suppress(AttributeError, ImportError, ValueError):
        if not (stores_code and name.startswith("__main__:")) and pkgutil.resolve_name(name) is op:
            return pkgutil.resolve_name, (name,)
    return (stores_code and rebuild_from_code) or rebuild
