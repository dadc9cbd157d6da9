"""Decides how a matrix product is cut: into tiles for registers, blocks for caches and chunks for threads."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from graphc.codegen.cpu.products.tiles import Tile
from graphc.codegen.cpu.tasks import ENOUGH_CHUNKS, MOST_CHUNKS, for_even_threads
from graphc.codegen.kernel.ir import Product
from graphc.codegen.llvm.builder import item_bytes
from graphc.codegen.llvm.target import Target
from graphc.codegen.memory.scratch import CACHE_LINE
from graphc.codegen.rounding import divide_up, power_of_two_at_least, round_up
from graphc.ir import sizes
from graphc.ir.sizes import Size, likely

# A taller tile runs out of registers for the addresses of its rows.
_TALLEST_TILE, _MOST_VECTORS = 8, 4
# Every other tile is one more kernel to compile, so it must cost less than this share of the usual one.
# A narrow tile waits for the caches more, and gains less.
_USUAL_HEIGHT, _WORTH_A_KERNEL, _WORTH_A_NARROW_KERNEL = 6, 0.93, 0.8
# This many independent multiply-adds hide their latency.
_IN_FLIGHT = 8

# A block of the right operand stays in a core's second-level cache, while a few tiles' rows pass over it.
_BLOCK_DEPTH, _BLOCK_ROW_BYTES, _BLOCK_TILES = 256, 1024, 8
# Rows this close together are as good as packed. Those of a block beyond this span evict one another.
_NEAR_BYTES, _CACHED_SPAN = 512, 1 << 19
# How many tiles may read a panel in place before packing pays, within that span and beyond it.
_CACHED_READS, _UNCACHED_READS = 32, 4
_FAR_BYTES, _WIDE_TILE_BYTES = 4096, 192

# The least work in a chunk, in multiply-adds times bytes: about 4 microseconds with AVX-512.
_CHUNK_WORK = 1 << 21
# Every chunk reads or packs its own operands, so once there are enough, they are a block wide and this tall.
CHUNK_ROWS = 512
FEWEST_ROWS_PER_PACKING = 64
# A part of the inner length needs a result of its own, so it is this many times the result's longer side.
_DEEP_RATIO, _SHALLOWEST_PART = 16, 1024


@dataclass(frozen=True, eq=False)
class PackedProduct(Product):
    """A product whose right operand is already packed in panels for this tile."""

    tile: Tile


class Cut(NamedTuple):
    """A length in `parts` pieces, each of `share` except at the end."""

    length: Size
    parts: Size
    share: Size


class Cuts(NamedTuple):
    """How each length of a product is cut. A chunk is one part of each."""

    matrices: Cut
    inner: Cut
    columns: Cut
    rows: Cut


@dataclass(frozen=True)
class Blocking:
    tile: Tile
    # Whether each block of an operand is copied to scratch memory.
    packs_left: bool
    packs_right: bool
    height: int
    depth: int
    width: int
    cuts: Cuts

    @property
    def scratch_sizes(self) -> tuple[int, int]:
        """The elements of a thread's scratch for each operand, in whole cache lines."""
        line = CACHE_LINE // item_bytes(self.tile.dtype)
        left, right = (round_up(self.depth * length, line) for length in (self.height, self.width))
        return left * self.packs_left, right * self.packs_right

    @property
    def is_one_panel(self) -> bool:
        """Whether one call of the micro-kernel does a chunk's part of a matrix."""
        narrow = sizes.at_most(self.cuts.columns.share, self.tile.width)
        return narrow and sizes.at_most(self.cuts.inner.share, self.depth) and not self.packs_right


def choose_blocking(step: Product, target: Target) -> Blocking:
    tile = step.tile if isinstance(step, PackedProduct) else _choose_tile(step, target)
    depth = _block_depth(step, tile)
    packs_left = _packs_left(step, tile)
    packs_right = not isinstance(step, PackedProduct) and _packs_right(step, tile, depth, target)
    width = min(_BLOCK_ROW_BYTES // item_bytes(tile.dtype), max(sizes.bounds(step.columns)[1], 1))
    cuts = _cuts(step, tile, packs_right)
    height = _BLOCK_TILES * tile.height  # a whole number of vectors, since tiles are of even height
    return Blocking(tile, packs_left, packs_right, height, depth, round_up(width, tile.width), cuts)


def gains_from_packing(step: Product, target: Target) -> bool:
    """Whether a packed right operand would be faster, if packing it cost nothing."""
    far = sizes.hint(step.right.strides[-2]) * item_bytes(step.result.dtype) > _NEAR_BYTES
    return far or choose_blocking(step, target).packs_right


def _spare_registers(target: Target) -> int:
    registers = 16 if target.is_x86 and not target.has("avx512f") else 32
    # One register holds an element of the left operand and, without FMA, another holds a product.
    return registers - (1 if target.has_fma else 2)


def tallest_tile(dtype: str, vectors: int, target: Target) -> Tile:
    height = min((_spare_registers(target) // vectors - 1) // 2 * 2, _TALLEST_TILE)
    return Tile(dtype, height, vectors, target.vector_bytes // item_bytes(dtype))


def usual_tile(dtype: str, target: Target) -> Tile:
    return tallest_tile(dtype, _spare_registers(target) // (_USUAL_HEIGHT + 1), target)


def _choose_tile(step: Product, target: Target) -> Tile:
    dtype, rows, columns = step.result.dtype, likely(step.rows), likely(step.columns)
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
        for height in range(2, _TALLEST_TILE + 1, 2)
        if (height + 1) * vectors <= _spare_registers(target)
    ]
    usual = replace(usual_tile(dtype, target), lanes=lanes)
    best = min(tiles, key=cost)
    worthwhile = _WORTH_A_KERNEL if _is_wide(usual) else _WORTH_A_NARROW_KERNEL
    return best if cost(best) < worthwhile * cost(usual) else usual


def _block_depth(step: Product, tile: Tile) -> int:
    # A left operand that lies by columns takes a cache line for each step.
    depth = _BLOCK_DEPTH if step.left.strides[-1] == 1 else _BLOCK_DEPTH // 2
    return round_up(even_depth(step.inner, depth), tile.lanes)


def even_depth(inner: Size, depth: int) -> int:
    """A depth near `depth`, and at most half as much again, that cuts `inner` into equal blocks."""
    return max(divide_up(inner, max(round(inner / depth), 1)), 1) if isinstance(inner, int) else depth


def _is_wide(tile: Tile) -> bool:
    """Whether a tile has enough work at each step to hide misses of the first cache."""
    return tile.width * item_bytes(tile.dtype) >= _WIDE_TILE_BYTES


def _packs_left(step: Product, tile: Tile) -> bool:
    """Whether to pack the left operand, because columns a page apart evict one another from the cache."""
    item = item_bytes(tile.dtype)
    far = step.left.strides[-2] == 1 and sizes.hint(step.left.strides[-1]) * item >= _FAR_BYTES
    return far and not _is_wide(tile) and likely(step.columns) * item >= _BLOCK_ROW_BYTES


def _packs_right(step: Product, tile: Tile, depth: int, target: Target) -> bool:
    ragged = sizes.exact_quotient(step.columns, tile.width) is None
    if step.right.strides[-1] != 1 or (ragged and not target.has_free_masks):
        return True
    stride = sizes.hint(step.right.strides[-2]) * item_bytes(tile.dtype)
    reads = _CACHED_READS if _is_wide(tile) and stride * depth <= _CACHED_SPAN else _UNCACHED_READS
    return stride > _NEAR_BYTES and likely(step.rows) > reads * tile.height


def cut(length: Size, wanted: Size, multiple: Size = 1) -> Cut:
    units = sizes.ceil_divide(length, multiple)
    parts = sizes.maximum(sizes.minimum(for_even_threads(wanted), units), 1)
    if parts == 1:
        return Cut(length, 1, length)
    share = sizes.ceil_divide(units, parts)
    # Only constants are trimmed of empty parts, which keeps the run-time arithmetic short.
    return Cut(length, sizes.ceil_divide(units, share) if isinstance(share, int) else parts, share * multiple)


class Splitter:
    """Cuts the lengths of a product one after another, into as many chunks as its work is worth."""

    def __init__(self, rows_and_steps: Size, row_bytes: Size) -> None:
        # A narrow result takes as long as one that fills the widest vector.
        work = rows_and_steps * sizes.maximum(row_bytes, CACHE_LINE)
        self.wanted = sizes.minimum(sizes.floor_divide(work, _CHUNK_WORK), MOST_CHUNKS)
        self._parts: Size = 1

    @property
    def missing(self) -> Size:
        """How many times more chunks would balance the threads."""
        return sizes.floor_divide(ENOUGH_CHUNKS, self._parts)

    def parts_for(self, efficient: Size, possible: Size) -> Size:
        for_balance = sizes.minimum(self.missing, possible)
        return sizes.minimum(
            sizes.floor_divide(self.wanted, self._parts), sizes.maximum(efficient, for_balance)
        )

    def cut(self, length: Size, efficient: Size, possible: Size = 1, multiple: Size = 1) -> Cut:
        """Into the parts that cost nothing, or into as many more as are possible and needed for balance."""
        made = cut(length, self.parts_for(efficient, possible), multiple)
        self._parts = self._parts * made.parts
        return made

    def cut_inner(self, rows: Size, inner: Size, columns: Size, possible: Size, multiple: int = 1) -> Cut:
        shallowest = sizes.maximum(_DEEP_RATIO * sizes.maximum(rows, columns), _SHALLOWEST_PART)
        deep = sizes.floor_divide(inner, shallowest)
        splits = sizes.hint(self.parts_for(deep, possible)) > 1
        return self.cut(inner, deep, possible, multiple) if splits else cut(inner, 1)


def _cuts(step: Product, tile: Tile, packs: bool) -> Cuts:
    row_bytes, count = step.columns * item_bytes(tile.dtype), sizes.product(step.batch)
    splitter = Splitter(count * step.rows * step.inner, row_bytes)
    matrices = splitter.cut(count, splitter.wanted)
    inner = splitter.cut_inner(step.rows, step.inner, step.columns, 1, tile.lanes)
    blocks = sizes.ceil_divide(row_bytes, _BLOCK_ROW_BYTES)
    columns = splitter.cut(step.columns, blocks, ENOUGH_CHUNKS, tile.width)
    slivers = sizes.floor_divide(step.rows, FEWEST_ROWS_PER_PACKING if packs else tile.height)
    rows = splitter.cut(step.rows, sizes.floor_divide(step.rows, CHUNK_ROWS), slivers, tile.height)
    return Cuts(matrices, inner, columns, rows)
