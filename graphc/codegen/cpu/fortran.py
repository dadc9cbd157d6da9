"""Calls to BLAS and LAPACK, which take every argument by address, and 32-bit integers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from graphc.codegen.cpu.tasks import Address
from graphc.codegen.llvm.builder import Builder
from graphc.codegen.llvm.values import Value
from graphc.ir.sizes import Size

_BLAS = ("gemm", "trsm", "trsv")
LARGEST_INTEGER = 2**31 - 1


@cache
def address_of(name: str, dtype: str) -> Address:
    return Address(f"{'blas' if name in _BLAS else 'lapack'}.{'s' if dtype == 'float32' else 'd'}{name}")


@dataclass(frozen=True)
class Fortran:
    builder: Builder
    dtype: str
    size: Callable[[Size], Value]

    def _passed(self, argument: Value | str | float) -> Value:
        builder = self.builder
        match argument:
            case Value(dtype="ptr"):
                return argument
            case Value() | int():
                return builder.record([builder.integer(argument).cast("int32")])
            case str():
                return builder.record([builder.constant(ord(argument), "uint8")])
        return builder.record([builder.constant(argument, self.dtype)])

    def call(self, name: str, *arguments: Value | str | float) -> None:
        """The task must have the routine's `address_of` among its symbols."""
        function = self.size(address_of(name, self.dtype).size).cast("ptr")
        self.builder.call(function, "void", *map(self._passed, arguments))
