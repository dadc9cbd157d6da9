"""The kernel for a few rows against a right operand that lies by columns.

Vectors run along the inner length, so both operands are read in order and in place.
"""

from graphc.codegen.cpu.lanes import fold_lanes
from graphc.codegen.cpu.products.tiles import KERNEL_NUMBERS, Tile, lane_masks, on_matrices, prefetch_row
from graphc.codegen.llvm.builder import Module, item_bytes, once_per_module
from graphc.codegen.llvm.target import WIDEST_VECTOR
from graphc.codegen.llvm.values import Value, intrinsic, multiply_add, opaque
from graphc.codegen.rounding import divide_up


@once_per_module
def define_dots(module: Module, tile: Tile, left_dtype: str, turns: int) -> str:
    """For `call_multiply`. A tile is `height` rows by `vectors` columns, with a vector for each element."""
    builder, (left, right, result), (rows, depth, columns, adds, *_) = on_matrices(module, 3, KERNEL_NUMBERS)
    dtype, lanes = tile.dtype, tile.lanes
    pace = divide_up(tile.width * item_bytes(tile.panel_dtype), turns)
    whole = depth - depth % lanes
    finished = builder.stack(tile.height * tile.vectors * lanes * item_bytes(dtype), WIDEST_VECTOR)

    def numbers(first: Value, count: int, length: Value) -> list[Value]:
        """A tile that overhangs repeats the last row or column."""
        return [first, *(intrinsic("smin", first + k, length - 1) for k in range(1, count))]

    def load(start: Value, step: Value, stored: str, mask: Value | None) -> Value:
        return builder.load(builder.offset(start, step, stored), stored, lanes, mask).cast(dtype)

    def add_terms(step: Value, mask: Value | None) -> None:
        factors = [load(start, step, left_dtype, mask) for start in lefts]
        for start, column_totals in zip(rights, totals, strict=True):
            vector = load(start, step, tile.panel_dtype, mask)
            for factor, total in zip(factors, column_totals, strict=True):
                total.set(multiply_add(factor, vector, total.get()))

    with builder.loop(0, columns, tile.vectors, nonempty=True) as across:
        column = opaque(across)
        rights = [right.at(0, n, tile.panel_dtype).corner for n in numbers(column, tile.vectors, columns)]
        # The next columns are fetched as one stream, at an even pace over all the rows' turns.
        fetched = builder.register("ptr", initial=right.at(0, column + tile.vectors, tile.panel_dtype).corner)
        with builder.loop(0, rows, tile.height, nonempty=True) as down:
            top = opaque(down)
            lefts = [left.at(n, 0, left_dtype).corner for n in numbers(top, tile.height, rows)]
            totals = [[builder.register(dtype, lanes, 0) for _ in lefts] for _ in rights]
            with builder.loop(0, whole, lanes) as step:
                prefetch_row(fetched.get(), tile.width, tile.panel_dtype)
                fetched.set(builder.offset(fetched.get(), pace))
                add_terms(step, None)
            with builder.when(whole < depth):
                add_terms(whole, *lane_masks(builder, lanes, 1, depth - whole))
            for number, total in enumerate(x for column_totals in totals for x in column_totals):
                builder.store(builder.offset(finished, number * lanes, dtype), total.get())
            with (
                builder.loop(0, intrinsic("smin", columns - column, tile.vectors), nonempty=True) as j,
                builder.loop(0, intrinsic("smin", rows - top, tile.height), nonempty=True) as i,
            ):
                terms = builder.load(
                    builder.offset(finished, (j * tile.height + i) * lanes, dtype), dtype, lanes
                )
                place, value = result.at(top + i, column + j, dtype).corner, fold_lanes(terms, Value.__add__)
                with builder.when(adds.ne(0)):
                    builder.store(place, builder.load(place, dtype) + value)
                with builder.when(adds.eq(0)):
                    builder.store(place, value)
    return module.define(builder)
