"""Symbolic tensors with NumPy's functions, by convention `import graphc.tensor as T`.

The public names are `linalg`, `nnet`, `random` and those in each topic's `__all__`. The rest is internal.
"""

# ruff: noqa: F403
import types as _types
import typing as _typing

from graphc.advice import absent as _absent
from graphc.tensor import linalg as linalg
from graphc.tensor import nnet as nnet
from graphc.tensor import random as random
from graphc.tensor.constructors import *
from graphc.tensor.contraction import *
from graphc.tensor.conversion import *
from graphc.tensor.core import *
from graphc.tensor.counting import *
from graphc.tensor.creation import *
from graphc.tensor.diagonals import *
from graphc.tensor.elementwise import *
from graphc.tensor.indexing import *
from graphc.tensor.indices import *
from graphc.tensor.joining import *
from graphc.tensor.padding import *
from graphc.tensor.products import *
from graphc.tensor.reductions import *
from graphc.tensor.sampled import *
from graphc.tensor.selection import *
from graphc.tensor.shapes import *
from graphc.tensor.sorting import *
from graphc.tensor.special import *
from graphc.tensor.statistics import *

# Type checkers follow the imports above, but would take a computed `__all__` to be empty.
if not _typing.TYPE_CHECKING:
    __all__ = sorted(
        name
        for name, value in vars().items()
        if not name.startswith("_")
        and (name in ("linalg", "nnet", "random") or not isinstance(value, _types.ModuleType))
    )

    def _publish(names: dict[str, _typing.Any]) -> None:
        """A pickle of a model names the functions that it holds, and only their public paths will last."""
        for name in names["__all__"]:
            function = names[name]
            if isinstance(function, _types.FunctionType) and function.__module__.startswith(f"{__name__}."):
                function.__module__ = names["__name__"]
                if names.get(function.__qualname__) is not function:
                    function.__qualname__ = name

    for _names in (vars(linalg), vars(nnet), vars()):
        _publish(_names)

    def __getattr__(name: str) -> _typing.NoReturn:
        raise _absent(__name__, name)
