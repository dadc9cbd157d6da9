"""Calls to LAPACK and BLAS. They are column-major, so they see a row-major matrix as its transpose."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from graphc.codegen.cpu.lapack.matrices import Matrix
from graphc.codegen.cpu.tasks import Address
from graphc.codegen.llvm.builder import Builder
from graphc.codegen.llvm.values import Value, intrinsic
from graphc.ir.sizes import Size

_BLAS = ("gemm", "trsm", "trsv")


@cache
def address_of(name: str, dtype: str) -> Address:
    return Address(f"{'blas' if name in _BLAS else 'lapack'}.{'s' if dtype == 'float32' else 'd'}{name}")


@dataclass(frozen=True)
class Fortran:
    builder: Builder
    dtype: str
    size: Callable[[Size], Value]

    def _passed(self, argument: Matrix | Value | str | float) -> list[Value]:
        """Everything goes by address, and a matrix is followed by its leading dimension."""
        builder = self.builder
        match argument:
            case Matrix():
                stride = argument.column_stride if argument.by_columns else argument.row_stride
                return [argument.corner, *self._passed(intrinsic("smax", builder.integer(stride), 1))]
            case Value(dtype="ptr"):
                return [argument]
            case Value() | int():
                value = builder.integer(argument).cast("int32")
            case str():
                value = builder.constant(ord(argument), "uint8")
            case _:
                value = builder.constant(argument, self.dtype)
        return [builder.record([value])]

    def _call(self, name: str, *arguments: Matrix | Value | str | float) -> None:
        function = self.size(address_of(name, self.dtype).size).cast("ptr")
        self.builder.call(function, "void", *(part for x in arguments for part in self._passed(x)))

    def lapack(self, name: str, *arguments: Matrix | Value | str | float) -> Value:
        """Whether the routine reports success."""
        info = self.builder.stack(8)
        self._call(name, *arguments, info)
        return self.builder.load(info, "int32").eq(0)

    def add_product(self, result: Matrix, left: Matrix, right: Matrix) -> None:
        """`result` lies by rows."""
        orders = ["T" if x.by_columns else "N" for x in (right, left)]
        self._call("gemm", *orders, result.columns, result.rows, left.columns, 1.0, right, left, 1.0, result)

    def substitute(self, t: Matrix, x: Matrix, lower: bool, unit_diagonal: bool = False) -> None:
        """Replaces `x`, which lies by rows, by inv(t) @ x."""
        triangle, diagonal = "L" if lower == t.by_columns else "U", "U" if unit_diagonal else "N"
        columns = self.builder.integer(x.columns)
        with self.builder.when(columns.eq(1)):
            self._call(
                "trsv", triangle, "N" if t.by_columns else "T", diagonal, x.rows, t, x.corner, x.row_stride
            )
        with self.builder.when(columns > 1):
            self._call(
                "trsm", "R", triangle, "T" if t.by_columns else "N", diagonal, columns, x.rows, 1.0, t, x
            )
