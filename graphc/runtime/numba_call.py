"""Lets Numba's code call a function."""

from typing import Any


def type_of(function: Any) -> Any:
    raise AttributeError("_numba_type_")
