"""Chooses the shape of the tile that a product keeps in registers."""

from dataclasses import replace

from graphc.codegen.cpu.products.tiles import Tile
from graphc.codegen.kernel.matrices import MatrixProduct
from graphc.codegen.llvm.builder import item_bytes
from graphc.codegen.llvm.target import Target
from graphc.codegen.rounding import divide_up, power_of_two_at_least
from graphc.ir import sizes
from graphc.ir.sizes import likely

# A taller tile runs out of registers for the addresses of its rows.
_TALLEST_TILE, _MOST_VECTORS = 8, 4
# Every other tile is one more kernel to compile, so it must cost less than this share of the usual one.
# A narrow tile waits for the caches more, and gains less.
_USUAL_HEIGHT, _WORTH_A_KERNEL, _WORTH_A_NARROW_KERNEL = 6, 0.93, 0.8
# This many independent multiply-adds hide their latency.
_IN_FLIGHT = 8
_WIDE_TILE_BYTES = 192


def spare_registers(target: Target) -> int:
    registers = 16 if target.is_x86 and not target.has("avx512f") else 32
    # One register holds an element of the left operand and, without FMA, another holds a product.
    return registers - (1 if target.has_fma else 2)


def tallest_tile(dtype: str, vectors: int, target: Target) -> Tile:
    height = min((spare_registers(target) // vectors - 1) // 2 * 2, _TALLEST_TILE)
    return Tile(dtype, height, vectors, target.vector_bytes // item_bytes(dtype))


def usual_tile(dtype: str, target: Target) -> Tile:
    return tallest_tile(dtype, spare_registers(target) // (_USUAL_HEIGHT + 1), target)


def choose_tile(step: MatrixProduct, target: Target) -> Tile:
    dtype, rows, columns = step.dtype, likely(step.rows), likely(step.columns)
    widest = max(sizes.bounds(step.columns)[1], 2)
    lanes = min(target.vector_bytes // item_bytes(dtype), power_of_two_at_least(widest))

    def cost(tile: Tile) -> float:
        loads, multiplies = tile.height + tile.vectors, tile.height * tile.vectors
        # Loads mostly overlap the arithmetic. Those of the panel come from further away.
        each = max(multiplies, loads, _IN_FLIGHT) + tile.height / 4 + tile.vectors / 2
        return divide_up(rows, tile.height) * divide_up(columns, tile.width) * each

    tiles = [
        Tile(dtype, height, vectors, lanes)
        for vectors in range(1, _MOST_VECTORS + 1)
        for height in range(2, _TALLEST_TILE + 1)
        if (height + 1) * vectors <= spare_registers(target)
    ]
    usual = replace(usual_tile(dtype, target), lanes=lanes)
    best = min(tiles, key=cost)
    worthwhile = _WORTH_A_KERNEL if is_wide(usual) else _WORTH_A_NARROW_KERNEL
    return best if cost(best) < worthwhile * cost(usual) else usual


def is_wide(tile: Tile) -> bool:
    """Whether a tile has enough work at each step to hide misses of the first cache."""
    return tile.width * item_bytes(tile.dtype) >= _WIDE_TILE_BYTES
