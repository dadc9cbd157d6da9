"""The loops that take one matrix product through the caches. One function serves every product of a dtype."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from graphc.codegen.llvm.builder import Builder, Module, once_per_module
from graphc.codegen.llvm.values import Value, intrinsic, opaque, select


class MatrixPointer(NamedTuple):
    corner: Value
    row_stride: Value
    column_stride: Value

    def at(self, row: Value, column: Value, dtype: str) -> MatrixPointer:
        offset = row * self.row_stride + column * self.column_stride
        return self._replace(corner=offset.builder.offset(self.corner, offset, dtype))


class BlockArguments(NamedTuple):
    """The parameters of the function that follow its three matrices: left, right and the result."""

    rows: Value
    inner: Value
    columns: Value
    # The micro-kernels. An operand whose packer is null is read in place, and its scratch is not used.
    multiply: Value
    pack_left: Value
    left_scratch: Value
    pack_right: Value
    right_scratch: Value
    panel_width: Value
    block_height: Value
    block_depth: Value
    block_width: Value


@contextmanager
def pieces(length: Value, piece: Value) -> Iterator[tuple[Value, Value]]:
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
    kernel: Value, matrices: list[MatrixPointer], rows: Value, depth: Value, columns: Value, adds: Value | int
) -> None:
    left, panel, result = matrices
    strides = (left.row_stride, left.column_stride, panel.row_stride, result.row_stride)
    corners = (matrix.corner for matrix in matrices)
    kernel.builder.call(kernel, "void", *corners, *strides, rows, depth, columns, adds)


def _either(packer: Value, packed: MatrixPointer, in_place: MatrixPointer) -> MatrixPointer:
    return MatrixPointer(*(select(packer.ne(0), *fields) for fields in zip(packed, in_place, strict=True)))


def _right_block(
    given: BlockArguments, source: MatrixPointer, depth: Value, width: Value, dtype: str
) -> MatrixPointer:
    builder = depth.builder
    # A packed block is one panel after another, so only the first column of a panel is addressed.
    packed, top = MatrixPointer(given.right_scratch, given.panel_width, given.block_depth), depth.like(0)
    with builder.when(given.pack_right.ne(0)), pieces(width, given.panel_width) as (column, count):
        panel, strip = packed.at(top, column, dtype), source.at(top, column, dtype)
        builder.call(given.pack_right, "void", panel.corner, *strip, depth, count)
    return _either(given.pack_right, packed, source)


def _left_block(given: BlockArguments, source: MatrixPointer, depth: Value, height: Value) -> MatrixPointer:
    builder, packed = depth.builder, MatrixPointer(given.left_scratch, depth.like(1), given.block_height)
    with builder.when(given.pack_left.ne(0)):
        transposed = MatrixPointer(source.corner, source.column_stride, source.row_stride)
        builder.call(given.pack_left, "void", packed.corner, *transposed, depth, height)
    return _either(given.pack_left, packed, source)


@once_per_module
def define_blocks(module: Module, dtype: str) -> str:
    """The function takes three `MatrixPointer`s and `BlockArguments`, with positive rows and columns."""
    types = ["int64"] * 3 + ["ptr"] * 5 + ["int64"] * 4
    builder = Builder(module, "void", ["ptr", "int64", "int64"] * 3 + types)
    left, right, result = (MatrixPointer(*builder.parameters[first : first + 3]) for first in (0, 3, 6))
    given = BlockArguments(*builder.parameters[9:])
    with (
        pieces(given.columns, given.block_width) as (first, width),
        pieces(given.inner, given.block_depth) as (step, depth),
    ):
        panels = _right_block(given, right.at(step, first, dtype), depth, width, dtype)
        with pieces(given.rows, given.block_height) as (row, height):
            strip = _left_block(given, left.at(row, step, dtype), depth, height)
            with pieces(width, given.panel_width) as (column, count):
                panel = panels.at(builder.constant(0), column, dtype)
                part = result.at(row, first + column, dtype)
                multiply_panel(given.multiply, [strip, panel, part], height, depth, count, adds=step)
    return module.define(builder)
