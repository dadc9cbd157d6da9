"""Compares the settings of users' ops."""

from typing import Any

import numpy as np


def are_equal(a: Any, b: Any) -> bool:
    """Like `==`, but arrays may be among the values, in lists, tuples and dictionaries too."""
    if a is b:
        return True
    if isinstance(a, np.ndarray) or isinstance(b, np.ndarray):
        return np.array_equal(a, b)
    if type(a) is type(b) and isinstance(a, list | tuple):
        return len(a) == len(b) and all(map(are_equal, a, b))
    if type(a) is type(b) is dict:
        return a.keys() == b.keys() and all(are_equal(a[key], b[key]) for key in a)
    return bool(a == b)
