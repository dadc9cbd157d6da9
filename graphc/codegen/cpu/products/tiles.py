"""The micro-kernels of the matrix product. Lengths and strides are arguments, so products share them.

A panel is a strip of the right operand as wide as a tile, with one row for each step of the inner length.
"""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import TypeAlias

from graphc.codegen.llvm.builder import Builder, Module, Register, item_bytes, once_per_module
from graphc.codegen.llvm.target import WIDEST_VECTOR
from graphc.codegen.llvm.values import Value, intrinsic, multiply_add, opaque

# One for each vector of a row. None lets every lane through.
Masks: TypeAlias = Sequence[Value | None]


@dataclass(frozen=True)
class Tile:
    """The part of a result that is held in registers: `height` rows of `vectors` vectors."""

    dtype: str
    height: int
    vectors: int
    lanes: int

    @property
    def width(self) -> int:
        return self.vectors * self.lanes


def lane_masks(builder: Builder, lanes: int, vectors: int, active: Value) -> Masks:
    numbers, count = builder.lane_numbers(lanes, "int32"), active.cast("int32")
    return [numbers < count - vector * lanes for vector in range(vectors)]


def _edge_cases(builder: Builder, lanes: int, vectors: int, active: Value) -> Iterator[Masks]:
    """The masks for `active` elements. Where masks cost time, whole vectors get a branch without them."""
    free = builder.target.has_free_masks
    if not free:
        with builder.when(active.eq(lanes * vectors)):
            yield [None] * vectors
    with nullcontext() if free else builder.when(active.ne(lanes * vectors)):
        yield lane_masks(builder, lanes, vectors, active)


def _vector_at(row: Value, tile: Tile, vector: int) -> Value:
    return row.builder.offset(row, vector * tile.lanes, tile.dtype)


def _load_row(row: Value, tile: Tile, masks: Masks) -> list[Value]:
    return [
        row.builder.load(_vector_at(row, tile, v), tile.dtype, tile.lanes, m) for v, m in enumerate(masks)
    ]


def _multiply_tile(
    tile: Tile,
    left_rows: list[Value],
    left_step: Value,
    panel: Value,
    panel_step: Value,
    depth: Value,
    masks: Masks,
) -> list[Register]:
    builder, dtype = panel.builder, tile.dtype
    totals = [[builder.register(dtype, tile.lanes, 0) for _ in masks] for _ in left_rows]
    with builder.loop(0, depth) as step:
        vectors = _load_row(builder.offset(panel, step * panel_step, dtype), tile, masks)
        for left_row, row_totals in zip(left_rows, totals, strict=True):
            factor = builder.get(left_row, step * left_step, dtype)
            for vector, total in zip(vectors, row_totals, strict=True):
                total.set(multiply_add(factor, vector, total.get()))
    return [total for row_totals in totals for total in row_totals]


def _store_tile(
    tile: Tile, totals: list[Register], result: Value, stride: Value, rows: Value, columns: Value, adds: Value
) -> None:
    """The only code that writes a result. Going through the stack makes it one short loop over rows."""
    builder, dtype = result.builder, tile.dtype
    finished = builder.stack(tile.height * tile.width * item_bytes(dtype), WIDEST_VECTOR)
    for number, total in enumerate(totals):
        builder.store(_vector_at(finished, tile, number), total.get())
    for masks in _edge_cases(builder, tile.lanes, tile.vectors, columns):
        with builder.loop(0, rows, nonempty=True) as row:
            place = builder.offset(result, row * stride, dtype)
            values = [builder.register(dtype, tile.lanes) for _ in masks]
            fresh = _load_row(builder.offset(finished, row * tile.width, dtype), tile, [None] * tile.vectors)
            for value, new in zip(values, fresh, strict=True):
                value.set(new)
            with builder.when(adds.ne(0)):
                for value, earlier in zip(values, _load_row(place, tile, masks), strict=True):
                    value.set(value.get() + earlier)
            for vector, (value, mask) in enumerate(zip(values, masks, strict=True)):
                builder.store(_vector_at(place, tile, vector), value.get(), mask)


@once_per_module
def define_multiply(module: Module, tile: Tile) -> str:
    """Multiplies rows of the left operand by one panel, which must be padded unless masks are free.

    The function takes (left, panel, result, left's row stride, left's column stride, panel's row stride,
    result's row stride, rows, depth, columns, whether to add to the result). Rows and columns are positive.
    """
    builder = Builder(module, "void", ["ptr"] * 3 + ["int64"] * 8)
    left, panel, result, left_stride, left_step, panel_step, stride, rows, depth, columns, adds = (
        builder.parameters
    )
    free = module.target.has_free_masks
    masks = lane_masks(builder, tile.lanes, tile.vectors, columns) if free else [None] * tile.vectors
    with builder.loop(0, rows, tile.height, nonempty=True) as counter:
        top = opaque(counter)
        # A tile that overhangs repeats the last row, and does not store the repeats.
        numbers = [top, *(intrinsic("smin", top + row, rows - 1) for row in range(1, tile.height))]
        left_rows = [builder.offset(left, number * left_stride, tile.dtype) for number in numbers]
        totals = _multiply_tile(tile, left_rows, left_step, panel, panel_step, depth, masks)
        corner = builder.offset(result, top * stride, tile.dtype)
        _store_tile(tile, totals, corner, stride, intrinsic("smin", rows - top, tile.height), columns, adds)
    return module.define(builder)


@once_per_module
def define_copy(module: Module, tile: Tile) -> str:
    """Packs a panel that lies by rows. The function takes (panel, source, its strides, depth, columns)."""
    builder = Builder(module, "void", ["ptr"] * 2 + ["int64"] * 4)
    panel, source, stride, _, depth, columns = builder.parameters
    for masks in _edge_cases(builder, tile.lanes, tile.vectors, columns):
        with builder.loop(0, depth) as step:
            row = builder.offset(panel, step * tile.width, tile.dtype)
            values = _load_row(builder.offset(source, step * stride, tile.dtype), tile, masks)
            for vector, value in enumerate(values):
                builder.store(_vector_at(row, tile, vector), value)
    return module.define(builder)


def _interleave(a: Value, b: Value, first: int) -> Value:
    """Lanes of `a` and `b` in turn, from lane `first` on."""
    return a.shuffle([first + lane // 2 + lane % 2 * a.lanes for lane in range(a.lanes)], b)


def _transpose(builder: Builder, square: list[Register]) -> None:
    """Repeats a perfect shuffle of the rows. LLVM takes several times longer over the unrolled rounds."""
    half = len(square) // 2
    with builder.loop(0, half.bit_length(), nonempty=True):
        rows = [row.get() for row in square]
        for number, row in enumerate(square):
            row.set(_interleave(rows[number // 2], rows[half + number // 2], number % 2 * half))


@once_per_module
def define_transpose(module: Module, tile: Tile) -> str:
    """Like `define_copy`, for a panel that lies by columns. It fills a multiple of `tile.lanes` rows."""
    builder = Builder(module, "void", ["ptr"] * 2 + ["int64"] * 4)
    panel, source, _, stride, depth, columns = builder.parameters
    dtype, lanes = tile.dtype, tile.lanes
    staged = builder.stack(lanes * lanes * item_bytes(dtype), WIDEST_VECTOR)
    with builder.loop(0, tile.width, lanes, nonempty=True) as across, builder.loop(0, depth, lanes) as down:
        first, step = opaque(across), opaque(down)
        for (mask,) in _edge_cases(builder, lanes, 1, intrinsic("smin", depth - step, lanes)):
            with builder.loop(0, lanes, nonempty=True) as lane:
                start = intrinsic("smin", first + lane, columns - 1) * stride + step
                column = builder.load(builder.offset(source, start, dtype), dtype, lanes, mask)
                builder.store(builder.offset(staged, lane * lanes, dtype), column)
        loaded = _load_row(staged, tile, [None] * lanes)
        square = [builder.register(dtype, lanes, column) for column in loaded]
        _transpose(builder, square)
        corner = builder.offset(panel, step * tile.width + first, dtype)
        for number, row in enumerate(square):
            builder.store(builder.offset(corner, number * tile.width, dtype), row.get())
    return module.define(builder)
