"""The loops that take one matrix product through the caches. Products of equal dtypes share them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from graphc.codegen.cpu.products.tiles import MatrixPointer, Prefetching, call_multiply, on_matrices
from graphc.codegen.llvm.builder import Module, once_per_module
from graphc.codegen.llvm.values import Value, intrinsic, opaque, select


class BlockArguments(NamedTuple):
    """The parameters of the function that follow its three matrices: left, right and the result."""

    rows: Value
    inner: Value
    columns: Value
    adds: Value
    multiply: Value
    # If this is null, the left operand is read in place.
    pack_left: Value
    pack_right: Value
    # Where the blocks are packed, and their strides there.
    left_scratch: Value
    left_row_stride: Value
    left_column_stride: Value
    sliver_stride: Value
    right_scratch: Value
    panel_width: Value
    panel_depth: Value
    # A multiple of this many columns of a block is read in place, and the rest are packed.
    unpacked_multiple: Value
    block_height: Value
    block_depth: Value
    block_width: Value
    ahead: Value
    lines: Value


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


def _transposed(x: MatrixPointer) -> MatrixPointer:
    return MatrixPointer(x.corner, x.column_stride, x.row_stride)


def _left_block(given: BlockArguments, source: MatrixPointer, height: Value, depth: Value) -> MatrixPointer:
    """One that lies by columns is, transposed, packed as panels are."""
    builder, packs = depth.builder, given.pack_left.ne(0)
    packed = MatrixPointer(given.left_scratch, given.left_row_stride, given.left_column_stride)
    with builder.when(packs):
        by_rows = (*packed, *source, height, depth)
        slivers = packed.corner, packed.column_stride, given.sliver_stride
        by_columns = (*slivers, *_transposed(source), depth, height)
        pairs = zip(by_columns, by_rows, strict=True)
        builder.call(given.pack_left, "void", *(select(given.left_row_stride.eq(1), *pair) for pair in pairs))
    return MatrixPointer(*(select(packs, *fields) for fields in zip(packed, source, strict=True)))


@once_per_module
def define_blocks(module: Module, left_dtype: str, right_dtype: str, dtype: str) -> str:
    """The function takes three `MatrixPointer`s and `BlockArguments`, with positive rows and columns."""
    pointers = {"multiply", "pack_left", "pack_right", "left_scratch", "right_scratch"}
    types = ["ptr" if name in pointers else "int64" for name in BlockArguments._fields]
    builder, (left, right, result), others = on_matrices(module, 3, types)
    given = BlockArguments(*others)
    packed = MatrixPointer(given.right_scratch, given.panel_width, given.panel_depth)
    prefetching = Prefetching(given.ahead, given.lines)
    with (
        pieces(given.inner, given.block_depth) as (step, depth),
        pieces(given.columns, given.block_width) as (first, width),
    ):
        block, rest = right.at(step, first, right_dtype), width % given.unpacked_multiple
        whole = width - rest
        with builder.when(rest > 0):
            builder.call(given.pack_right, "void", *packed, *block.at(0, whole, right_dtype), depth, rest)
        with pieces(given.rows, given.block_height) as (row, height):
            strip = _left_block(given, left.at(row, step, left_dtype), height, depth)
            for panels, column, count in ((block, first, whole), (packed, first + whole, rest)):
                with builder.when(count > 0):
                    matrices = [strip, panels, result.at(row, column, dtype)]
                    call_multiply(
                        given.multiply,
                        matrices,
                        (height, depth, count),
                        step | given.adds,
                        prefetching,
                        given.sliver_stride,
                    )
    return module.define(builder)
