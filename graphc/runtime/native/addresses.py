"""Finds the C functions of other libraries that generated code asks for, as "library.function"."""

import ctypes
import importlib

import numpy as np

from graphc.runtime.native import capi

# In NumPy's ABI version 2: the slot of `PyDataType_GetArrFuncs` in its C interface, and that of the default
# sort in `PyArray_ArrFuncs`, after 21 casts and 12 other functions.
_GET_ARR_FUNCS_SLOT, _SORT_SLOT = 365, 33
_Table = ctypes.POINTER(ctypes.c_void_p)


def library_address(name: str) -> int:
    library, function = name.split(".", 1)
    if library == "numpy_sort":
        return _numpy_sort(function)
    return capi.capsule_address(
        importlib.import_module(f"scipy.linalg.cython_{library}").__pyx_capi__[function]
    )


def _numpy_sort(dtype: str) -> int:
    interface = capi.numpy_interface()
    functions = ctypes.PYFUNCTYPE(_Table, ctypes.py_object)(interface[_GET_ARR_FUNCS_SLOT])(np.dtype(dtype))
    if not functions[_SORT_SLOT]:
        raise RuntimeError(f"NumPy {np.__version__} offers no C function that sorts {dtype}.")
    return int(functions[_SORT_SLOT])
