"""The micro-kernel of the matrix product. Lengths and strides are arguments, so products share it.

A panel is a strip of the right operand as wide as a tile, with one row for each step of the inner length.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

from graphc.codegen.llvm.builder import Builder, Module, Register, item_bytes, once_per_module
from graphc.codegen.llvm.target import WIDEST_VECTOR
from graphc.codegen.llvm.values import Value, intrinsic, multiply_add, opaque
from graphc.codegen.memory.scratch import CACHE_LINE

# One for each vector of a row. None lets every lane through.
Masks: TypeAlias = Sequence[Value | None]


@dataclass(frozen=True)
class Tile:
    """The part of a result that is held in registers: `height` rows of `vectors` vectors."""

    dtype: str
    height: int
    vectors: int
    lanes: int
    # That of the panels, if they are widened as they are loaded.
    narrow_dtype: str | None = None

    @property
    def width(self) -> int:
        return self.vectors * self.lanes

    def reading(self, dtype: str) -> Tile:
        return replace(self, narrow_dtype=None if dtype == self.dtype else dtype)

    @property
    def panel_dtype(self) -> str:
        return self.narrow_dtype or self.dtype


class MatrixPointer(NamedTuple):
    """In a packed matrix, one panel follows another, so only the first column of a panel is addressed."""

    corner: Value
    row_stride: Value
    column_stride: Value

    def at(self, row: Value | int, column: Value | int, dtype: str) -> MatrixPointer:
        offset = row * self.row_stride + column * self.column_stride
        return self._replace(corner=offset.builder.offset(self.corner, offset, dtype))


def lane_masks(builder: Builder, lanes: int, vectors: int, active: Value) -> Masks:
    numbers, count = builder.lane_numbers(lanes, "int32"), active.cast("int32")
    return [numbers < count - vector * lanes for vector in range(vectors)]


def edge_cases(builder: Builder, lanes: int, vectors: int, active: Value) -> Iterator[Masks]:
    """The masks for `active` elements. Where masks cost time, whole vectors get a branch without them."""
    free = builder.target.has_free_masks
    if not free:
        with builder.when(active.eq(lanes * vectors)):
            yield [None] * vectors
    with nullcontext() if free else builder.when(active.ne(lanes * vectors)):
        yield lane_masks(builder, lanes, vectors, active)


def load_row(row: Value, dtype: str, lanes: int, masks: Masks) -> list[Value]:
    builder = row.builder
    return [builder.load(builder.offset(row, v * lanes, dtype), dtype, lanes, m) for v, m in enumerate(masks)]


def store_row(row: Value, values: Sequence[Value], masks: Masks) -> None:
    for number, (value, mask) in enumerate(zip(values, masks, strict=True)):
        row.builder.store(row.builder.offset(row, number * value.lanes, value.dtype), value, mask)


def prefetch_row(row: Value, length: int, dtype: str) -> None:
    for line in range(0, length * item_bytes(dtype), CACHE_LINE):
        row.builder.prefetch(row.builder.offset(row, line))


def _multiply_tile(
    tile: Tile,
    left_rows: list[Value],
    left_step: Value,
    panel: MatrixPointer,
    depth: Value,
    masks: Masks,
    ahead: Value,
) -> list[list[Register]]:
    builder, stored = depth.builder, tile.panel_dtype
    totals = [[builder.register(tile.dtype, tile.lanes, 0) for _ in masks] for _ in left_rows]
    with builder.loop(0, depth) as step:
        across = panel.at(step, 0, stored).corner
        prefetch_row(builder.offset(across, ahead), tile.width, stored)
        vectors = [vector.cast(tile.dtype) for vector in load_row(across, stored, tile.lanes, masks)]
        for left_row, row_totals in zip(left_rows, totals, strict=True):
            factor = builder.get(left_row, step * left_step, tile.dtype)
            for vector, total in zip(vectors, row_totals, strict=True):
                total.set(multiply_add(factor, vector, total.get()))
    return totals


def _write_rows(places: list[Value], totals: list[list[Register]], masks: Masks, adds: Value) -> None:
    with adds.builder.when(adds.ne(0)):
        for place, row in zip(places, totals, strict=True):
            for total, earlier in zip(row, load_row(place, row[0].dtype, row[0].lanes, masks), strict=True):
                total.set(total.get() + earlier)
    for place, row in zip(places, totals, strict=True):
        store_row(place, [total.get() for total in row], masks)


def _store_tile(
    tile: Tile, totals: list[list[Register]], result: MatrixPointer, rows: Value, columns: Value, adds: Value
) -> None:
    """A tile at an edge goes through the stack, which makes that code one short loop over rows."""
    builder, dtype, whole = rows.builder, tile.dtype, [None] * tile.vectors
    with builder.block() as done:
        with builder.when((rows < tile.height) | (columns < tile.width), rarely=True):
            finished = builder.stack(tile.height * tile.width * item_bytes(dtype), WIDEST_VECTOR)
            for number, row in enumerate(totals):
                store_row(builder.offset(finished, number * tile.width, dtype), [x.get() for x in row], whole)
            for masks in edge_cases(
                builder, tile.lanes, tile.vectors, intrinsic("smin", columns, tile.width)
            ):
                with builder.loop(0, intrinsic("smin", rows, tile.height), nonempty=True) as counter:
                    fresh = load_row(
                        builder.offset(finished, counter * tile.width, dtype), dtype, tile.lanes, whole
                    )
                    row = [builder.register(dtype, tile.lanes, value) for value in fresh]
                    _write_rows([result.at(counter, 0, dtype).corner], [row], masks, adds)
            done()
        _write_rows(
            [result.at(number, 0, dtype).corner for number in range(tile.height)], totals, whole, adds
        )


class Prefetching(NamedTuple):
    # A step fetches this many bytes beyond its row of the panel.
    ahead: Value | int = 0
    # A tile fetches this many lines of each row of the next tiles' left operand and, if any, its own result.
    lines: Value | int = 0


# The types of a kernel's parameters, after its matrices.
KERNEL_NUMBERS = ["int64"] * (5 + len(Prefetching._fields))


def call_multiply(
    kernel: Value,
    matrices: Sequence[MatrixPointer],
    lengths: Sequence[Value | int],
    adds: Value | int,
    prefetching: Prefetching = Prefetching(),  # noqa: B008 (it is a tuple)
    sliver_stride: Value | None = None,
) -> None:
    """The matrices are left, right and the result. The lengths are rows, depth and columns.

    If the left operand is packed in slivers as tall as a tile, a sliver's first row has a stride of its own.
    """
    numbers = *lengths, adds, *prefetching, matrices[0].row_stride if sliver_stride is None else sliver_stride
    kernel.builder.call(kernel, "void", *(field for x in matrices for field in x), *numbers)


def on_matrices(
    module: Module, count: int, others: Sequence[str]
) -> tuple[Builder, list[MatrixPointer], list[Value]]:
    """Starts a function whose parameters are some matrices, and then others of these types."""
    builder = Builder(module, "void", ["ptr", "int64", "int64"] * count + list(others))
    given = builder.parameters
    return builder, [MatrixPointer(*given[3 * k : 3 * k + 3]) for k in range(count)], given[3 * count :]


@once_per_module
def define_multiply(module: Module, tile: Tile) -> str:
    """For `call_multiply`. A few rows of the left operand stay in the first cache while all the panels pass.

    The last panel must be padded unless masks are free. Rows and columns are positive.
    """
    builder, (left, right, result), others = on_matrices(module, 3, KERNEL_NUMBERS)
    (rows, depth, columns, adds, ahead, lines, sliver_stride), dtype = others, tile.dtype
    result = result._replace(column_stride=builder.constant(1))
    with builder.loop(0, rows, tile.height, nonempty=True) as down:
        top = opaque(down)
        # A tile that overhangs repeats the last row, and does not store the repeats.
        numbers = [intrinsic("smin", rows - top - 1, row) for row in range(1, tile.height)]
        sliver = left._replace(corner=builder.offset(left.corner, top * sliver_stride, dtype))
        left_rows = [sliver.corner, *(sliver.at(number, 0, dtype).corner for number in numbers)]
        with builder.loop(0, columns, tile.width, nonempty=True) as across:
            column = opaque(across)
            place, active = result.at(top, column, dtype), columns - column
            with builder.when(lines > 0), builder.loop(0, tile.height, nonempty=True) as row:
                first = place.at(row, 0, dtype).corner
                prefetch_row(first, tile.width + 1, dtype)  # a row seldom starts a line
                following = sliver.at(tile.height + row, 0, dtype).corner
                with builder.loop(0, lines, nonempty=True) as line:
                    builder.prefetch(
                        builder.offset(following, (column / tile.width * lines + line) * CACHE_LINE)
                    )
            masks: Masks = [None] * tile.vectors
            if module.target.has_free_masks:
                masks = lane_masks(builder, tile.lanes, tile.vectors, intrinsic("smin", active, tile.width))
            panel = right.at(0, column, tile.panel_dtype)
            totals = _multiply_tile(tile, left_rows, left.column_stride, panel, depth, masks, ahead)
            _store_tile(tile, totals, place, rows - top, active, adds)
    return module.define(builder)
