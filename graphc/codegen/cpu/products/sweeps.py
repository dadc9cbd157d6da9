"""The kernel for a few rows against a right operand that lies by rows.

A few elements of the left operand stay in registers while runs of the right one pass, in place and in order.
The totals are in the first cache.
"""

from collections.abc import Iterator

from graphc.codegen.cpu.products.blocks import pieces
from graphc.codegen.cpu.products.tiles import KERNEL_NUMBERS, Tile, lane_masks, on_matrices
from graphc.codegen.llvm.builder import Module, item_bytes, once_per_module
from graphc.codegen.llvm.target import WIDEST_VECTOR
from graphc.codegen.llvm.values import Value, intrinsic, multiply_add, opaque, select
from graphc.codegen.rounding import divide_up

# The totals go to the result after this many steps, which bounds their error and the pages in use.
_DEPTH = 240
# How many tiles of steps ahead the right operand is fetched.
_AHEAD = 2


@once_per_module
def define_sweeps(module: Module, tile: Tile, left_dtype: str, turns: int, run: int) -> str:
    """For `call_multiply`. A tile is `height` rows by `vectors` steps of the left operand.

    The totals are `turns` tiles tall and `run` columns wide.
    """
    builder, (left, right, result), (rows, depth, columns, adds, *_) = on_matrices(module, 3, KERNEL_NUMBERS)
    dtype, stored, lanes, steps = tile.dtype, tile.panel_dtype, tile.lanes, tile.vectors
    tallest, pitch = turns * tile.height, run + lanes
    totals = builder.stack(tallest * pitch * item_bytes(dtype), WIDEST_VECTOR)
    # Stands for the rows of the right operand beyond its last.
    zeros = builder.stack(run * item_bytes(stored), WIDEST_VECTOR)
    builder.call("memset", "ptr", zeros, builder.constant(0, "int32"), run * item_bytes(stored))

    def total_at(row: Value, column: Value) -> Value:
        return builder.offset(totals, row * pitch + column, dtype)

    def along(width: Value) -> Iterator[tuple[Value, Value | None]]:
        """The first column and the mask of each vector."""
        whole = width - width % lanes
        with builder.loop(0, whole, lanes) as column:
            yield column, None
        with builder.when(whole < width):
            yield whole, lane_masks(builder, lanes, 1, width - whole)[0]

    def sweep(turn: Value, step: Value) -> None:
        inside = [step + k < stop for k in range(steps)]
        runs = [select(inside[k], right.at(step + k, first, stored).corner, zeros) for k in range(steps)]
        # The turns share out the fetching, so that it goes on at an even pace.
        share = divide_up(steps, turns)
        fetched = [
            right.at(
                step + _AHEAD * steps + intrinsic("smin", turn * share + k, steps - 1), first, stored
            ).corner
            for k in range(share)
        ]
        factors = []
        for i in range(tile.height):
            row = top + intrinsic("smin", turn * tile.height + i, height - 1)
            places = [
                left.at(row, intrinsic("smin", step + k, stop - 1), left_dtype).corner for k in range(steps)
            ]
            values = (builder.load(place, left_dtype).cast(dtype) for place in places)
            factors.append(
                [select(is_in, x, 0).splat(lanes) for is_in, x in zip(inside, values, strict=True)]
            )
        for column, mask in along(width):
            for start in fetched:
                builder.prefetch(builder.offset(start, column, stored))
            vectors = [
                builder.load(builder.offset(x, column, stored), stored, lanes, mask).cast(dtype) for x in runs
            ]
            for i, row_factors in enumerate(factors):
                total = builder.load(place := total_at(turn * tile.height + i, column), dtype, lanes)
                for factor, vector in zip(row_factors, vectors, strict=True):
                    total = multiply_add(factor, vector, total)
                builder.store(place, total)

    with (
        pieces(rows, builder.constant(tallest)) as (top, height),
        pieces(depth, builder.constant(_DEPTH)) as (start, count),
        pieces(columns, builder.constant(run)) as (first, width),
    ):
        stop = start + count
        builder.call(
            "memset", "ptr", totals, builder.constant(0, "int32"), tallest * pitch * item_bytes(dtype)
        )
        with (
            builder.loop(start, stop, steps) as step,
            builder.loop(0, (height + (tile.height - 1)) / tile.height, nonempty=True) as turn,
        ):
            sweep(opaque(turn), opaque(step))
        with builder.loop(0, height, nonempty=True) as row:
            for column, mask in along(width):
                place = builder.offset(result.at(top + row, first, dtype).corner, column, dtype)
                total = builder.register(dtype, lanes, builder.load(total_at(row, column), dtype, lanes))
                with builder.when((start | adds).ne(0)):
                    total.set(total.get() + builder.load(place, dtype, lanes, mask))
                builder.store(place, total.get(), mask)
    return module.define(builder)
