"""Refuses calls of a draw that were more likely written for NumPy, where `size` comes last."""

import functools
from collections.abc import Callable
from numbers import Real
from typing import Any, TypeVar, cast

import numpy as np

from graphc.ir.graph import Variable
from graphc.ir.origin import misuse

_Draw = TypeVar("_Draw", bound=Callable[..., Variable])


def is_scalar(x: object) -> bool:
    return isinstance(x, Real) or getattr(x, "ndim", None) == 0


def size_first(*essential: str, data: type | tuple[type, ...] = np.ndarray) -> Callable[[_Draw], _Draw]:
    """A decorator that refuses a scalar `size` before positional parameters, as in `normal(100, 15)`.

    NumPy takes one of the `essential` parameters first. If none is given, a first argument that is a scalar
    or of the type `data` is refused too, as in `permutation(5)`.
    """

    def decorate(draw: _Draw) -> _Draw:
        names = draw.__code__.co_varnames[2 : draw.__code__.co_argcount]

        @functools.wraps(draw)
        def checked(streams: Any, *arguments: Any, **options: Any) -> Variable:
            size = arguments[0] if arguments else None
            is_left_out = essential and len(arguments) == 1 and options.keys().isdisjoint(essential)
            is_parameter = size is not None and (is_scalar(size) or isinstance(size, data))
            if (is_scalar(size) and len(arguments) > 1) or (
                is_left_out and is_parameter and streams._refuses_numpy_calls
            ):
                # NumPy's `choice` and `poisson` have one parameter before `size`, and the others two.
                numpys = (*names[: 1 if names[0] in ("a", "lam") else 2], "size")
                named = ", ".join(map("{}={!r}".format, numpys, arguments))
                raise misuse(
                    ValueError,
                    f"The first argument of `{draw.__name__}` is `size`, where NumPy has `{names[0]}`.",
                    f"Name the arguments, as in `{draw.__name__}({named})`, or write `size={size!r}`.",
                )
            return draw(streams, *arguments, **options)

        return cast(_Draw, checked)

    return decorate
