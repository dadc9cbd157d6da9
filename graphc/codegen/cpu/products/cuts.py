"""Cuts the lengths of a product into chunks for the threads."""

from typing import NamedTuple

from graphc.codegen.cpu.tasks import ENOUGH_CHUNKS, MOST_CHUNKS, for_even_threads
from graphc.codegen.memory.scratch import CACHE_LINE
from graphc.ir import sizes
from graphc.ir.sizes import Size

# The least work in a chunk, in multiply-adds times bytes: about 4 microseconds with AVX-512.
_CHUNK_WORK = 1 << 21
# Every chunk reads or packs its own operands, so once there are enough, they are a block wide and this tall.
CHUNK_ROWS = 512
FEWEST_ROWS_PER_PACKING = 64
# A part of the inner length needs a result of its own, so it is this many times the result's longer side.
_DEEP_RATIO, _SHALLOWEST_PART = 16, 1024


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

    def __init__(self, rows_and_steps: Size, row_bytes: Size, most: int = MOST_CHUNKS) -> None:
        # A narrow result takes as long as one that fills the widest vector.
        work = rows_and_steps * sizes.maximum(row_bytes, CACHE_LINE)
        self.wanted = sizes.minimum(sizes.floor_divide(work, _CHUNK_WORK), most)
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
