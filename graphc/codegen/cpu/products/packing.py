"""Copies blocks of an operand into panels, and widens them if they are of a narrower float.

Each function takes the `MatrixPointer`s of the panels and of the source, and then the rows and the columns.
"""

from graphc.codegen.cpu.products.tiles import (
    Tile,
    edge_cases,
    lane_masks,
    load_row,
    on_matrices,
    prefetch_row,
    store_row,
)
from graphc.codegen.llvm.builder import Builder, Module, Register, item_bytes, once_per_module
from graphc.codegen.llvm.target import WIDEST_VECTOR
from graphc.codegen.llvm.values import Value, intrinsic, opaque

# A row of a block is too short for the processor to start fetching by itself.
_ROWS_AHEAD = 8


@once_per_module
def define_copy(module: Module, tile: Tile, dtype: str) -> str:
    """For a source of this dtype that lies by rows. The last panel is padded with zeros."""
    builder, (panels, source), (rows, columns) = on_matrices(module, 2, ["int64"] * 2)
    source, whole = source._replace(column_stride=builder.constant(1)), columns - columns % tile.width

    def copy(row: Value, column: Value, masks: list[Value | None]) -> None:
        prefetch_row(source.at(row + _ROWS_AHEAD, column, dtype).corner, tile.width, dtype)
        values = [
            x.cast(tile.panel_dtype)
            for x in load_row(source.at(row, column, dtype).corner, dtype, tile.lanes, masks)
        ]
        store_row(panels.at(row, column, tile.panel_dtype).corner, values, [None] * tile.vectors)

    with builder.loop(0, rows) as counter:
        row = opaque(counter)
        with builder.loop(0, whole, tile.width) as column:
            copy(row, column, [None] * tile.vectors)
        with builder.when(whole < columns):
            copy(row, whole, list(lane_masks(builder, tile.lanes, tile.vectors, columns - whole)))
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
def define_transpose(module: Module, tile: Tile, dtype: str) -> str:
    """For a source that lies by columns. It fills a multiple of `tile.lanes` rows, and whole panels."""
    builder, (panels, source), (rows, columns) = on_matrices(module, 2, ["int64"] * 2)
    source, lanes = source._replace(row_stride=builder.constant(1)), tile.lanes
    staged = builder.stack(lanes * lanes * item_bytes(tile.panel_dtype), WIDEST_VECTOR)
    padded = (columns + (tile.width - 1)) / tile.width * tile.width
    with builder.loop(0, padded, lanes) as across, builder.loop(0, rows, lanes) as down:
        first, step = opaque(across), opaque(down)
        for masks in edge_cases(builder, lanes, 1, intrinsic("smin", rows - step, lanes)):
            with builder.loop(0, lanes, nonempty=True) as lane:
                start = source.at(step, intrinsic("smin", first + lane, columns - 1), dtype)
                builder.prefetch(start.at(0, lanes, dtype).corner)
                (column,) = load_row(start.corner, dtype, lanes, masks)
                builder.store(
                    builder.offset(staged, lane * lanes, tile.panel_dtype), column.cast(tile.panel_dtype)
                )
        loaded = load_row(staged, tile.panel_dtype, lanes, [None] * lanes)
        square = [builder.register(tile.panel_dtype, lanes, column) for column in loaded]
        _transpose(builder, square)
        within = first % tile.width
        corner = builder.offset(
            panels.at(step, first - within, tile.panel_dtype).corner, within, tile.panel_dtype
        )
        for number, row in enumerate(square):
            builder.store(builder.offset(corner, number * tile.width, tile.panel_dtype), row.get())
    return module.define(builder)
