"""LAPACK and BLAS on a `Matrix`. They are column-major, so they see a row-major one as its transpose."""

from __future__ import annotations

from graphc.codegen.cpu.fortran import Fortran
from graphc.codegen.cpu.lapack.matrices import Matrix
from graphc.codegen.llvm.values import Value, intrinsic


def _located(x: Matrix) -> list[Value]:
    """Its address, and its leading dimension."""
    stride = x.column_stride if x.by_columns else x.row_stride
    return [x.corner, intrinsic("smax", x.builder.integer(stride), 1)]


class Lapack(Fortran):
    def _call(self, name: str, *arguments: Matrix | Value | str | float) -> None:
        self.call(
            name, *(part for x in arguments for part in (_located(x) if isinstance(x, Matrix) else [x]))
        )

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
