"""The loops that take one matrix product through the caches. One function serves every product of a dtype."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from graphc.codegen.cpu.tiles import opaque
from graphc.codegen.llvm.builder import Builder, Module
from graphc.codegen.llvm.values import Value, intrinsic, select


class Matrix(NamedTuple):
    corner: Value
    row_stride: Value
    column_stride: Value

    def at(self, row: Value, column: Value, dtype: str) -> Matrix:
        offset = row * self.row_stride + column * self.column_stride
        return self._replace(corner=offset.builder.offset(self.corner, offset, dtype))


class Job(NamedTuple):
    """The parameters of the function that follow its three matrices: left, right and the result."""

    rows: Value
    inner: Value
    columns: Value
    # The micro-kernels. Where `pack` is null, panels are read in place and `scratch` is not used.
    multiply: Value
    pack: Value
    scratch: Value
    panel_width: Value
    block_height: Value
    block_depth: Value
    block_width: Value


@contextmanager
def _pieces(length: Value, piece: Value) -> Iterator[tuple[Value, Value]]:
    """Yields the start and length of each piece. A length of zero has one, which is empty."""
    builder = length.builder
    position = builder.register("int64", initial=0)
    with builder.forever() as leave:
        start = opaque(position.get())
        yield start, intrinsic("smin", length - start, piece)
        position.set(start + piece)
        with builder.when(start + piece >= length):
            leave()


def multiply_panel(
    kernel: Value, matrices: list[Matrix], rows: Value, depth: Value, columns: Value, adds: Value | int
) -> None:
    left, panel, result = matrices
    strides = (left.row_stride, left.column_stride, panel.row_stride, result.row_stride)
    corners = (matrix.corner for matrix in matrices)
    kernel.builder.call(kernel, "void", *corners, *strides, rows, depth, columns, adds)


def define_blocks(module: Module, dtype: str) -> str:
    """The function takes the fields of three `Matrix` and of a `Job`, whose rows and columns are positive."""
    builder = Builder(
        module, "void", ["ptr", "int64", "int64"] * 3 + ["int64"] * 3 + ["ptr"] * 3 + ["int64"] * 4
    )
    left, right, result = (Matrix(*builder.parameters[first : first + 3]) for first in (0, 3, 6))
    job, zero = Job(*builder.parameters[9:]), builder.constant(0)
    packs = job.pack.ne(0)
    with (
        _pieces(job.columns, job.block_width) as (first, width),
        _pieces(job.inner, job.block_depth) as (step, depth),
    ):
        source = right.at(step, first, dtype)
        # A packed block is one panel after another, so only the first column of a panel is addressed.
        packed = Matrix(job.scratch, job.panel_width, job.block_depth)
        with builder.when(packs), _pieces(width, job.panel_width) as (column, count):
            corners = (matrix.at(zero, column, dtype).corner for matrix in (packed, source))
            builder.call(job.pack, "void", *corners, source.row_stride, source.column_stride, depth, count)
        block = Matrix(*(select(packs, *fields) for fields in zip(packed, source, strict=True)))
        with (
            _pieces(job.rows, job.block_height) as (row, height),
            _pieces(width, job.panel_width) as (column, count),
        ):
            parts = [
                left.at(row, step, dtype),
                block.at(zero, column, dtype),
                result.at(row, first + column, dtype),
            ]
            multiply_panel(job.multiply, parts, height, depth, count, adds=step)
    return module.define(builder)
