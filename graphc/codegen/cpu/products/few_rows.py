"""Plans a product of a few rows with a large right operand, which memory limits."""

from typing import NamedTuple

from graphc.codegen.cpu.products.cuts import Cuts, Splitter, cut
from graphc.codegen.cpu.products.registers import spare_registers
from graphc.codegen.cpu.products.tiles import Tile
from graphc.codegen.cpu.tasks import ENOUGH_CHUNKS
from graphc.codegen.kernel.matrices import MatrixProduct
from graphc.codegen.llvm.builder import item_bytes
from graphc.codegen.llvm.target import Target
from graphc.codegen.memory.scratch import CACHE_LINE
from graphc.codegen.rounding import divide_up, round_up
from graphc.ir import sizes
from graphc.ir.sizes import likely

# The most rows, for a right operand that lies by rows and for one by columns. With more, packing pays.
_MOST_SWEPT, _MOST_DOTTED = 24, 32
# A shorter inner length does not repay adding up the lanes of each element.
_SHORTEST_DOT_VECTORS = 32
# More streams than this run out of registers for their addresses.
_MOST_STREAMS = 6
# The share of the first cache that totals take, and the longest run of them.
_TOTALS_SHARE, _LONGEST_RUN = 0.7, 4096
# A part of the inner length is this many times the rows, so that its partial result is small beside it.
_DEEP_RATIO = 16


class FewRows(NamedTuple):
    tile: Tile
    cuts: Cuts
    # How many tiles cover the rows.
    turns: int
    # For `sweeps.py`, the columns of a run. For `dots.py`, None.
    run: int | None = None


def few_rows(step: MatrixProduct, target: Target, splitter: Splitter) -> FewRows | None:
    rows, inner, columns = map(likely, (step.rows, step.inner, step.columns))
    if not rows or inner * columns * item_bytes(step.right.buffer.dtype) <= target.l2_bytes:
        return None
    lanes = target.vector_bytes // item_bytes(step.dtype)
    if step.right.strides[-1] == 1:
        return _sweeps(step, target, splitter) if rows <= _MOST_SWEPT and columns >= 8 * lanes else None
    is_long = step.left.strides[-1] == 1 and inner >= _SHORTEST_DOT_VECTORS * lanes
    return _dots(step, target, splitter) if rows <= _MOST_DOTTED and is_long else None


def _tile(step: MatrixProduct, target: Target, tallest: int) -> tuple[Tile, int]:
    """Both kernels hold a vector for each element of the tile, and one more for each along a side."""
    rows = likely(step.rows)
    height = divide_up(rows, turns := divide_up(rows, tallest))
    spare = spare_registers(target)
    streams = spare // (height + 1) if step.right.strides[-1] == 1 else spare // height - 1
    tile = Tile(
        step.dtype, height, min(streams, _MOST_STREAMS), target.vector_bytes // item_bytes(step.dtype)
    )
    return tile.reading(step.right.buffer.dtype), turns


def _sweeps(step: MatrixProduct, target: Target, splitter: Splitter) -> FewRows:
    (tile, turns), item = _tile(step, target, tallest=4), item_bytes(step.dtype)
    longest = min(int(_TOTALS_SHARE * target.l1_bytes) // (turns * tile.height * item), _LONGEST_RUN)
    matrices = splitter.cut(sizes.product(step.batch), splitter.wanted)
    inner = splitter.cut(
        step.inner, 1, sizes.floor_divide(step.inner, _DEEP_RATIO * likely(step.rows)), tile.vectors
    )
    columns = splitter.cut(step.columns, 1, sizes.floor_divide(step.columns, longest), CACHE_LINE // item)
    share = max(likely(columns.share), 1)
    run = round_up(divide_up(share, divide_up(share, longest)), CACHE_LINE // item)
    return FewRows(tile, Cuts(matrices, inner, columns, cut(step.rows, 1)), turns, run)


def _dots(step: MatrixProduct, target: Target, splitter: Splitter) -> FewRows:
    tile, turns = _tile(step, target, tallest=3 if spare_registers(target) < 24 else 5)
    matrices = splitter.cut(sizes.product(step.batch), splitter.wanted)
    columns = splitter.cut(step.columns, 2 * ENOUGH_CHUNKS, 1, CACHE_LINE // item_bytes(step.dtype))
    return FewRows(tile, Cuts(matrices, cut(step.inner, 1), columns, cut(step.rows, 1)), turns)
