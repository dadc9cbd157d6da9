"""The element types, and how they combine."""

from functools import cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from graphc.settings import config

Array: TypeAlias = NDArray[Any]

SIGNED = ("int8", "int16", "int32", "int64")
UNSIGNED = ("uint8", "uint16", "uint32", "uint64")
INTEGERS = (*SIGNED, *UNSIGNED)
FLOATS = ("float32", "float64")
DTYPES = ("bool", *INTEGERS, *FLOATS)
_NAMES = {np.dtype(name): name for name in DTYPES}


def as_dtype(dtype: DTypeLike) -> str:
    """The name of a supported dtype. "floatX" stands for `config.floatX`."""
    if isinstance(dtype, str) and (dtype in DTYPES or dtype == "floatX"):
        return config.floatX if dtype == "floatX" else str(dtype)
    # Reading `name` runs Python code in NumPy, so it is kept for the unusual cases.
    name = _NAMES.get(np.dtype(dtype)) or np.dtype(dtype).name
    if name not in DTYPES:
        raise TypeError(f"graphc has no {name} tensors. Its dtypes are {', '.join(DTYPES)}.")
    return name


@cache
def upcast(*dtypes: str) -> str:
    """The smallest dtype that holds all of these."""
    return as_dtype(np.result_type(*dtypes))


def literal_dtype(number: float) -> str:
    """The dtype of a Python number on its own: the smallest that is exact, and at most floatX."""
    if isinstance(number, bool):
        return "bool"
    if isinstance(number, int):
        for name, bits in zip(SIGNED, (7, 15, 31, 63), strict=True):
            if -(1 << bits) <= number < 1 << bits:
                return name
        if 0 <= number < 1 << 64:
            return "uint64"
        raise OverflowError(f"The integer {number} does not fit in 64 bits; write it as a float.")
    exact = not abs(number) < np.inf or (abs(number) < 3e38 and float(np.float32(number)) == number)
    return "float32" if exact else config.floatX


def sum_dtype(dtype: str) -> str:
    """The dtype of a sum or product of many values."""
    return dtype if dtype in FLOATS else "uint64" if dtype in UNSIGNED else "int64"


def gradient_dtype(dtype: str) -> str:
    return dtype if dtype in FLOATS else config.floatX
