"""Decides how a matrix product goes through the caches: its blocks, and what is packed or fetched ahead."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from graphc.codegen.cpu.products.cuts import CHUNK_ROWS, Cuts, Splitter
from graphc.codegen.cpu.products.registers import choose_tile, is_wide
from graphc.codegen.cpu.products.tiles import Prefetching, Tile
from graphc.codegen.cpu.tasks import ENOUGH_CHUNKS
from graphc.codegen.kernel.ir import Product
from graphc.codegen.kernel.matrices import MatrixProduct
from graphc.codegen.llvm.builder import item_bytes
from graphc.codegen.llvm.target import Target
from graphc.codegen.memory.scratch import CACHE_LINE, in_whole_lines
from graphc.codegen.rounding import divide_up, round_up
from graphc.ir import sizes
from graphc.ir.sizes import LARGEST, Size, likely

# Rows this close together are as good as packed.
_NEAR_BYTES = 512
# How many tiles may read a panel in place before packing pays, if it stays in the cache and if not.
_CACHED_READS, _UNCACHED_READS = 32, 4
# A packed block of the left operand is this many tiles tall, and must serve this many panels.
_STRIP_TILES, _FEWEST_PANELS = 16, 4
# How far ahead a panel is fetched: along the rows of an operand in place, and within a packed one.
_STREAM_AHEAD, _PANEL_AHEAD = 256, 1024
# Against reading an element in place: packing it, and writing and adding up an element of a partial result.
_PACKING_COST, _PARTIAL_COST = 3, 5

# Which panels of the right operand are packed.
Packing: TypeAlias = Literal["none", "last", "all"]


@dataclass(frozen=True, eq=False)
class PackedProduct(Product):
    """A product whose right operand is already packed in panels for this tile."""

    tile: Tile | None = None


@dataclass(frozen=True)
class Blocking:
    tile: Tile
    cuts: Cuts
    prefetching: Prefetching
    packs_left: bool
    packs_right: Packing
    depth: int
    width: int

    @property
    def height(self) -> int:
        return _STRIP_TILES * self.tile.height if self.packs_left else LARGEST

    @property
    def panel_depth(self) -> int:
        """One more row keeps the panels in different sets of the cache."""
        return self.depth + 1

    @property
    def scratch_sizes(self) -> tuple[Size, Size]:
        """The elements of a thread's scratch for each operand."""
        left = round_up(self.panel_depth, self.tile.width) * self.height * self.packs_left
        right = self.panel_depth * {"none": 0, "last": self.tile.width, "all": self.width}[self.packs_right]
        return in_whole_lines(left, self.tile.dtype), in_whole_lines(right, self.tile.dtype)

    @property
    def is_one_call(self) -> bool:
        """Whether one call of the micro-kernel does a chunk's part of a matrix."""
        shares = (self.cuts.inner.share, self.depth), (self.cuts.columns.share, self.width)
        in_place = not self.packs_left and self.packs_right == "none"
        return in_place and all(sizes.at_most(*pair) for pair in shares)


def _last_panel(step: MatrixProduct, tile: Tile, target: Target) -> Packing:
    is_ragged = sizes.exact_quotient(step.columns, tile.width) is None
    return "last" if is_ragged and not target.has_free_masks else "none"


def choose_blocking(
    step: MatrixProduct, target: Target, splitter: Splitter, packed_for: Tile | None = None
) -> Blocking:
    """A tile's rows of the left operand take a quarter of the first cache, and a block half of the second."""
    tile, item = packed_for or choose_tile(step, target), item_bytes(step.dtype)
    packs_left = _packs_left(step, tile, target)
    # The left operand is packed again for each block of columns, so those are then wider.
    deepest = target.l1_bytes // (8 if packs_left else 4) // (tile.height * item)
    depth = round_up(even_length(step.inner, deepest), tile.lanes)
    widest = max(target.l2_bytes // 2 // (depth * item) // tile.width, 1) * tile.width
    packs_right: Packing = "none"
    if packed_for is None:
        packs_right = "all" if _packs_right(step, tile, depth, target) else _last_panel(step, tile, target)
    cuts = _cuts(step, tile, widest, splitter, packs_left, packs_right == "all")
    share = cuts.columns.share
    width = round_up(min(even_length(share, widest), max(sizes.bounds(share)[1], 1)), tile.width)
    ahead = _PANEL_AHEAD * is_wide(tile)
    if packs_right != "all" and not packed_for and sizes.hint(step.right.strides[-2]) * item > _NEAR_BYTES:
        width, ahead = tile.width, _STREAM_AHEAD  # all the rows use a panel while it is in the first cache

    lines = divide_up(
        depth * item // CACHE_LINE + 1, divide_up(min(width, max(likely(step.columns), 1)), tile.width)
    )
    if likely(step.rows) * (likely(step.inner) + likely(step.columns)) * item <= target.l2_bytes // 2:
        lines = 0
    elif packs_left or step.left.strides[-1] != 1:
        lines = 1
    return Blocking(tile, cuts, Prefetching(ahead, lines), packs_left, packs_right, depth, width)


def _cuts(step: MatrixProduct, tile: Tile, widest: int, splitter: Splitter, *packs: bool) -> Cuts:
    """Each part of a length goes again over the matrix that lacks it, so the smallest are gone over most."""
    matrices = splitter.cut(sizes.product(step.batch), splitter.wanted)
    rows, inner, columns = map(likely, (step.rows, step.inner, step.columns))
    left, right = (_PACKING_COST if is_packed else 1 for is_packed in packs)
    blocks = divide_up(columns, widest)

    def cost(parts: tuple[int, int, int]) -> tuple[bool, float]:
        deep, across, down = parts
        is_too_fine = across * tile.width > columns or down * tile.height > rows
        totals = _PARTIAL_COST * rows * columns * deep * (deep > 1)
        return is_too_fine, left * rows * inner * max(
            across, blocks
        ) + right * inner * columns * down + totals

    halvings = max(sizes.hint(splitter.parts_for(1, ENOUGH_CHUNKS)), 1).bit_length() - 1
    ways = [
        (1 << k, 1 << j, 1 << halvings - k - j) for k in range(halvings + 1) for j in range(halvings - k + 1)
    ]
    deep, across, _ = min(ways, key=cost)
    steps = splitter.cut_inner(
        step.rows, step.inner, step.columns, deep if isinstance(step.inner, int) else 1, tile.lanes
    )
    parts = splitter.cut(step.columns, sizes.ceil_divide(step.columns, widest), across, tile.width)
    slivers = sizes.floor_divide(step.rows, tile.height)
    return Cuts(
        matrices,
        steps,
        parts,
        splitter.cut(step.rows, sizes.floor_divide(step.rows, 2 * CHUNK_ROWS), slivers, tile.height),
    )


def _packs_left(step: MatrixProduct, tile: Tile, target: Target) -> bool:
    item = item_bytes(step.dtype)
    is_far = step.left.strides[-1] != 1 and sizes.hint(step.left.strides[-1]) * item > _NEAR_BYTES
    is_large = likely(step.rows) * likely(step.inner) * item > target.l2_bytes
    pays = is_far and is_large and likely(step.columns) >= _FEWEST_PANELS * tile.width
    return pays or step.left.buffer.dtype != step.dtype


def even_length(whole: Size, piece: int) -> int:
    """A length near `piece`, and at most half as much again, that cuts `whole` into equal blocks."""
    return max(divide_up(whole, max(round(whole / piece), 1)), 1) if isinstance(whole, int) else piece


def _packs_right(step: MatrixProduct, tile: Tile, depth: int, target: Target) -> bool:
    if step.right.strides[-1] != 1 or step.right.buffer.dtype != step.dtype:
        return True
    stride = sizes.hint(step.right.strides[-2]) * item_bytes(tile.dtype)
    is_compact = stride <= _NEAR_BYTES or (is_wide(tile) and stride * depth <= target.l2_bytes // 2)
    is_aligned = stride % target.vector_bytes == 0 or target.has_free_masks
    return likely(step.rows) > tile.height * (_CACHED_READS if is_compact and is_aligned else _UNCACHED_READS)


def gains_from_packing(step: MatrixProduct, target: Target) -> bool:
    """Whether a packed right operand would be faster, if packing it cost nothing."""
    stride = sizes.hint(step.right.strides[-2]) * item_bytes(step.dtype)
    is_ragged = _last_panel(step, choose_tile(step, target), target) != "none"
    return stride > _NEAR_BYTES or step.right.strides[-1] != 1 or is_ragged
