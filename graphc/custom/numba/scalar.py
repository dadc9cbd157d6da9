"""A user's scalar function, compiled by Numba into the loop over a block that fused kernels call."""

import ctypes
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numba
import numpy as np
from numba.core import cgutils

from graphc.custom.arrays import UserCode
from graphc.custom.numba.bridge import Glue, c_function, dtype_of, numba_type, overload_for
from graphc.ir.dtypes import Array
from graphc.ir.graph import Variable
from graphc.ops.external import UserScalar

# Kernels pass this many elements, except at the end of a row. With a constant count, LLVM writes
# straight vector code that has no remainder loop.
_FULL_BLOCK = 64
_BLOCK_FUNCTION = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64)


def as_dispatcher(function: Callable[..., Any]) -> Any:
    """The function under `njit`, dividing as NumPy does. One that was already keeps its own options."""
    if not isinstance(function, numba.core.dispatcher.Dispatcher):
        return numba.njit(error_model="numpy")(function)
    options = {"error_model": "numpy", **function.targetoptions, "nopython": True, "forceobj": False}
    signatures = None if function._can_compile else function.nopython_signatures
    return numba.jit(signatures, locals=function.locals, **options)(function.py_func)


class NumbaScalar(UserScalar):
    def __init__(
        self, function: Any, dispatcher: Any, operand_dtypes: tuple[str, ...], author: UserCode
    ) -> None:
        self.function = function
        self.operand_dtypes, self._dispatcher = operand_dtypes, dispatcher
        self._operand_types = [numba_type(dtype) for dtype in operand_dtypes]
        self._overload = author.call(overload_for, dispatcher, self._operand_types)
        returned = self._overload.signature.return_type
        dtype = dtype_of(returned)
        if dtype is None:
            remedy = "Return one real number or boolean, on every path."
            raise author.error(TypeError, f"returns {returned} for ({', '.join(operand_dtypes)})", remedy)
        # To Numba every literal is 64 bits wide, so that even `2 * x` widens a float32.
        narrows = dtype == "float64" and "float32" in operand_dtypes and "float64" not in operand_dtypes
        self.dtype = "float32" if narrows else dtype

    def __str__(self) -> str:
        return str(self._dispatcher.__name__)

    def result_dtype(self, inputs: Sequence[Variable]) -> str:
        return self.dtype

    @cached_property
    def _block(self) -> Any:
        return c_function(self._overload, self._emit_block, takes_count=True)

    @property
    def address(self) -> int:
        return int(self._block.address)

    def _emit_block(self, glue: Glue, table: Any, count: Any) -> Any:
        builder, kinds = glue.builder, [*self._operand_types, numba_type(self.dtype)]
        *operands, results = (
            glue.pointer(builder.load(glue.word(table, i)), kind) for i, kind in enumerate(kinds)
        )
        failed = cgutils.alloca_once_value(builder, glue.integer(-1))
        with builder.if_else(builder.icmp_signed("==", count, glue.integer(_FULL_BLOCK))) as branches:
            for branch, extent in zip(branches, (glue.integer(_FULL_BLOCK), count), strict=True):
                with branch, cgutils.for_range(builder, extent) as loop:
                    arguments = [
                        glue.load(builder.gep(operand, [loop.index]), kind)
                        for operand, kind in zip(operands, self._operand_types, strict=True)
                    ]
                    raised, result = glue.call(arguments, self._operand_types)
                    with builder.if_then(raised, likely=False):
                        builder.store(loop.index, failed)
                        loop.do_break()
                    returned = self._overload.signature.return_type
                    glue.store(builder.gep(results, [loop.index]), kinds[-1], result, returned)
        return builder.load(failed)

    def evaluate(self, *values: Array) -> Array:
        operands = [np.array(value, order="C") for value in np.broadcast_arrays(*values)]
        result = np.empty(operands[0].shape, self.dtype)
        table = np.array([array.ctypes.data for array in (*operands, result)], np.uintp)
        failed = _BLOCK_FUNCTION(self.address)(table.ctypes.data, result.size)
        if failed >= 0:
            raise self.explain([operand.flat[failed] for operand in operands])
        return result

    def explain(self, arguments: Sequence[np.generic]) -> Exception:
        call, code = f"{self}({', '.join(map(str, arguments))})", self._dispatcher.__code__
        place = f"{code.co_filename}:{code.co_firstlineno}"
        try:
            self._dispatcher(*arguments)
        except Exception as error:
            error.add_note(f"This was raised by {call}, the elementwise function at {place}.")
            return error
        return RuntimeError(
            f"{call} raised an exception, but not when it was called again to see which.\n  {place}\n"
            "An elementwise function must depend only on its arguments."
        )
