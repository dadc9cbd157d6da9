"""Finds the C functions of other libraries that generated code asks for, as "library.function"."""

import importlib

from graphc.runtime.native import capi


def library_address(name: str) -> int:
    library, function = name.split(".", 1)
    return capi.capsule_address(
        importlib.import_module(f"scipy.linalg.cython_{library}").__pyx_capi__[function]
    )
