"""The kernels of a strided product: an indirect GEMM, whose tables of offsets let all shapes share them.

A table has a pair of offsets in bytes for each position: one for each tensor that moves along the axes.
"""

from typing import NamedTuple

from graphc.codegen.cpu.products.blocks import pieces
from graphc.codegen.cpu.products.tiles import Tile, lane_masks
from graphc.codegen.llvm.builder import Builder, Module, item_bytes, once_per_module
from graphc.codegen.llvm.target import WIDEST_VECTOR
from graphc.codegen.llvm.values import Value, intrinsic, multiply_add, opaque, select

# The largest block. Its height is a multiple of every tile's.
BLOCK_HEIGHT, DEEPEST_BLOCK, BLOCK_ROW_BYTES = 48, 384, 1024
_PAIR_BYTES = 16


def _entry(table: Value, position: Value | int, side: int) -> Value:
    return table.builder.get(table.builder.offset(table, side, "int64"), position * 2)


def _define_tabulate(module: Module) -> str:
    """The function takes (table, axes, first position, count).

    `axes` holds their number, and then a length and two strides for each, from the last axis to the first.
    """
    builder = Builder(module, "void", ["ptr", "ptr", "int64", "int64"])
    table, axes, first, count = builder.parameters
    rank, run, *steps = (builder.get(axes, field) for field in range(4))
    done = builder.register("int64", initial=0)
    with builder.forever() as leave:
        start = done.get()
        with builder.when(start >= count):
            leave()
        rest, *offsets = (builder.register("int64", initial=value) for value in (first + start, 0, 0))
        with builder.loop(0, rank, nonempty=True) as axis:
            length, *strides = (builder.get(axes, opaque(axis) * 3 + field) for field in (1, 2, 3))
            position = rest.get() % length
            rest.set(rest.get() / length)
            for offset, stride in zip(offsets, strides, strict=True):
                offset.set(offset.get() + position * stride)
        done.set(stop := intrinsic("smin", start + run - (first + start) % run, count))
        with builder.loop(start, stop, nonempty=True) as number:
            for side, (offset, step) in enumerate(zip(offsets, steps, strict=True)):
                builder.put(table, number * 2 + side, offset.get())
                offset.set(offset.get() + step)
    return module.define(builder)


@once_per_module
def define_multiply(module: Module, tile: Tile, columns: int | None) -> str:
    """Multiplies whole tiles of rows by a panel, of which it stores `columns`, if that many is known.

    The function takes (left, panel, result, table of rows, table of steps, rows, depth, columns, adds).
    """
    builder = Builder(module, "void", ["ptr"] * 5 + ["int64"] * 4)
    left, panel, result, row_table, step_table, rows, depth, active, adds = builder.parameters
    dtype, lanes, starts = tile.dtype, tile.lanes, range(0, tile.width, tile.lanes)
    with builder.loop(0, rows, tile.height, nonempty=True) as top:
        table = builder.offset(row_table, opaque(top) * _PAIR_BYTES)
        left_rows = [builder.offset(left, _entry(table, row, 0)) for row in range(tile.height)]
        totals = [[builder.register(dtype, lanes, 0) for _ in starts] for _ in left_rows]
        with builder.loop(0, depth) as step:
            across, jump = builder.offset(panel, step * tile.width, dtype), _entry(step_table, step, 0)
            vectors = [builder.load(builder.offset(across, start, dtype), dtype, lanes) for start in starts]
            for left_row, row_totals in zip(left_rows, totals, strict=True):
                factor = builder.load(builder.offset(left_row, jump), dtype)
                for vector, total in zip(vectors, row_totals, strict=True):
                    total.set(multiply_add(factor, vector, total.get()))
        masks = lane_masks(builder, lanes, tile.vectors, active) if columns is None else [None] * tile.vectors
        for adding in (False, True):
            with builder.when(adds.ne(0) if adding else adds.eq(0)):
                for row, row_totals in enumerate(totals):
                    corner = builder.offset(result, _entry(table, row, 1))
                    for start, total, mask in zip(starts, row_totals, masks, strict=True):
                        kept = lanes if columns is None else min(columns - start, lanes)
                        _write(builder.offset(corner, start, dtype), total.get(), kept, mask, adding)
    return module.define(builder)


def _write(place: Value, value: Value, kept: int, mask: Value | None, adding: bool) -> None:
    builder = place.builder
    if kept < value.lanes and builder.target.has_free_masks:
        mask = builder.lane_numbers(value.lanes, "int32") < kept
    elif kept < value.lanes:
        value = value.shuffle(range(kept)) if kept > 1 else value.lane(0)
    builder.store(
        place, value + builder.load(place, value.dtype, value.lanes, mask) if adding else value, mask
    )


# A packer takes (panel, right, table of steps, table of columns, depth, columns, the panel's width).
_PACKER = ["ptr"] * 4 + ["int64"] * 3


@once_per_module
def define_copy(module: Module, dtype: str, lanes: int) -> str:
    """Packs columns that lie side by side."""
    builder = Builder(module, "void", _PACKER)
    panel, right, step_table, column_table, depth, columns, width = builder.parameters
    with builder.loop(0, width, lanes, nonempty=True) as counter:
        column = opaque(counter)
        source = builder.offset(builder.offset(right, _entry(column_table, 0, 0)), column, dtype)
        (mask,) = lane_masks(builder, lanes, 1, columns - column)
        with builder.loop(0, depth) as step:
            values = builder.load(builder.offset(source, _entry(step_table, step, 1)), dtype, lanes, mask)
            builder.store(builder.offset(panel, step * width + column, dtype), values)
    return module.define(builder)


@once_per_module
def define_gather(module: Module, dtype: str) -> str:
    """Packs columns that lie anywhere. The last one is repeated to fill the panel."""
    builder = Builder(module, "void", _PACKER)
    panel, right, step_table, column_table, depth, columns, width = builder.parameters
    lanes = 16 // item_bytes(dtype)
    with builder.loop(0, width, lanes, nonempty=True) as counter:
        column = opaque(counter)
        numbers = [intrinsic("smin", column + lane, columns - 1) for lane in range(lanes)]
        sources = [builder.offset(right, _entry(column_table, number, 0)) for number in numbers]
        with builder.loop(0, depth) as step:
            values, jump = builder.constant(0, dtype, lanes), _entry(step_table, step, 1)
            for lane, source in enumerate(sources):
                values = values.with_lanes(lane, builder.load(builder.offset(source, jump), dtype))
            builder.store(builder.offset(panel, step * width + column, dtype), values)
    return module.define(builder)


class IndirectArguments(NamedTuple):
    """The parameters of the function that takes part of a strided product through the caches."""

    left: Value
    right: Value
    result: Value
    scratch: Value
    row_axes: Value
    inner_axes: Value
    column_axes: Value
    pack: Value
    multiply: Value
    # The last panel of all has a kernel and a width of its own.
    multiply_last: Value
    last_width: Value
    last_panel: Value
    all_columns: Value
    first_row: Value
    rows: Value
    first_step: Value
    steps: Value
    first_panel: Value
    panels: Value
    block_depth: Value
    adds: Value


@once_per_module
def define_blocks(module: Module, tile: Tile) -> str:
    """The function takes the fields of a `IndirectArguments`, whose rows and panels are positive."""
    builder = Builder(module, "void", ["ptr"] * 10 + ["int64"] * 11)
    given, dtype, item = IndirectArguments(*builder.parameters), tile.dtype, item_bytes(tile.dtype)
    tabulate, widest = builder.symbol(_define_tabulate(module)), BLOCK_ROW_BYTES + WIDEST_VECTOR
    row_table, step_table, column_table = (
        builder.stack(_PAIR_BYTES * length) for length in (BLOCK_HEIGHT, DEEPEST_BLOCK, widest // item)
    )
    # Takes the rows of a tile that overhangs.
    waste = builder.stack(widest, WIDEST_VECTOR)

    def panel(number: Value) -> tuple[Value, Value, Value, Value]:
        """Its first column in the block, its place, its columns, and whether it is the last of all."""
        column = opaque(number) * tile.width
        is_last = (first + opaque(number)).eq(given.last_panel)
        place = builder.offset(given.scratch, column * given.block_depth, dtype)
        return column, place, select(is_last, remaining - column, tile.width), is_last

    with pieces(given.panels, builder.constant(BLOCK_ROW_BYTES // item // tile.width)) as (skipped, panels):
        first = given.first_panel + skipped
        remaining = given.all_columns - first * tile.width
        reached = intrinsic("smin", remaining, panels * tile.width + tile.lanes)
        builder.call(tabulate, "void", column_table, given.column_axes, first * tile.width, reached)
        corner = builder.offset(given.result, first * tile.width, dtype)
        with pieces(given.steps, given.block_depth) as (step, depth):
            builder.call(tabulate, "void", step_table, given.inner_axes, given.first_step + step, depth)
            with builder.loop(0, panels, nonempty=True) as number:
                column, place, columns, is_last = panel(number)
                tables = (step_table, builder.offset(column_table, column * _PAIR_BYTES))
                width = select(is_last, given.last_width, tile.width)
                builder.call(given.pack, "void", place, given.right, *tables, depth, columns, width)
            with pieces(given.rows, builder.constant(BLOCK_HEIGHT)) as (row, height):
                builder.call(tabulate, "void", row_table, given.row_axes, given.first_row + row, height)
                with builder.loop(height, BLOCK_HEIGHT) as spare:
                    builder.put(row_table, spare * 2, _entry(row_table, 0, 0))
                    builder.put(row_table, spare * 2 + 1, waste.cast("int64") - corner.cast("int64"))
                with builder.loop(0, panels, nonempty=True) as number:
                    column, place, columns, is_last = panel(number)
                    kernel = select(is_last, given.multiply_last, given.multiply)
                    operands = (
                        given.left,
                        place,
                        builder.offset(corner, column, dtype),
                        row_table,
                        step_table,
                    )
                    builder.call(kernel, "void", *operands, height, depth, columns, step | given.adds)
    return module.define(builder)
