"""Refuses calls of a draw that were more likely written for NumPy, where `size` comes last."""

import functools
from collections.abc import Callable
from numbers import Real
from typing import Any, TypeVar, cast

import numpy as np

from graphc.ir.dtypes import FLOATS
from graphc.ir.graph import Variable
from graphc.ir.origin import misuse

_Draw = TypeVar("_Draw", bound=Callable[..., Variable])


def is_scalar(x: object) -> bool:
    return isinstance(x, Real) or getattr(x, "ndim", None) == 0


def _is_data(x: object) -> bool:
    """Whether it is more likely a vector of parameters than a shape."""
    return isinstance(x, list | np.ndarray) or (isinstance(x, Variable) and x.dtype in FLOATS)


def size_first(
    *essential: str, data: type | tuple[type, ...] = np.ndarray, leading: int = 2, takes_vectors: bool = False
) -> Callable[[_Draw], _Draw]:
    """A decorator that refuses a scalar `size` before positional parameters, as in `normal(100, 15)`.

    NumPy takes one of the `essential` parameters first. If none is given, a first argument that is a scalar
    or of the type `data` is refused too, as in `permutation(5)`. NumPy has `leading` parameters before
    `size`. If the draw `takes_vectors`, a list or an array before positional parameters is refused as well.
    """

    def decorate(draw: _Draw) -> _Draw:
        names = draw.__code__.co_varnames[2 : draw.__code__.co_argcount]

        @functools.wraps(draw)
        def checked(streams: Any, *arguments: Any, **options: Any) -> Variable:
            size = arguments[0] if arguments else None
            is_left_out = essential and len(arguments) == 1 and options.keys().isdisjoint(essential)
            is_parameter = size is not None and (is_scalar(size) or isinstance(size, data))
            if (len(arguments) > 1 and (is_scalar(size) or (takes_vectors and _is_data(size)))) or (
                is_left_out and is_parameter and streams._refuses_numpy_calls
            ):
                numpys = (*names[:leading], "size")
                named = ", ".join(map("{}={!r}".format, numpys, arguments))
                raise misuse(
                    ValueError,
                    f"The first argument of `{draw.__name__}` is `size`, where NumPy has `{names[0]}`.",
                    f"Name the arguments, as in `{draw.__name__}({named})`, or write `size={size!r}`.",
                )
            return draw(streams, *arguments, **options)

        return cast(_Draw, checked)

    return decorate
