"""Runs a nest that reads across the rows of a matrix a tile at a time.

Each tile is first transposed into a local. So the nest itself reads whole vectors, and both it and the copy
use up a cache line before they leave it, however the rows fall into the cache's sets.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from graphc.codegen.cpu.lanes import WIDEST_SHUFFLE
from graphc.codegen.cpu.transposes import is_plain_copy, only_store
from graphc.codegen.fusion.nests import strip_of
from graphc.codegen.kernel.cost import body_cost
from graphc.codegen.kernel.ir import (
    AXES,
    STRIP_NUMBER,
    Access,
    Buffer,
    For,
    Load,
    Statement,
    Store,
    stride,
)
from graphc.codegen.kernel.traversal import (
    Rewriter,
    accesses_in,
    counters_in,
    is_ordered,
    loads_in,
    loops_in,
    nested,
    perfect_nest,
    stores_in,
    with_stores,
)
from graphc.codegen.llvm.builder import item_bytes
from graphc.codegen.llvm.target import Target
from graphc.codegen.memory.scratch import CACHE_LINE
from graphc.codegen.rounding import divide_up, power_of_two_at_most, round_up
from graphc.ir import sizes
from graphc.ir.sizes import Size, Symbol, likely

# A copy reads this many rows side by side. They may all fall into one set of a cache with as many ways.
_MOST_LANES = 8
# A smaller matrix is not worth a copy.
_SHORTEST_SIDE, _FEWEST_ELEMENTS = 4, 256
# Larger tiles would leave too few for the threads.
_LONGEST_SIDE = 256
# For what cannot be copied: this many lines, each on a page of its own, stay in the first cache and TLB.
_STRIP = 32
_ROWS_AHEAD = 8
# Rows that are a multiple of this many bytes apart compete for a few of the cache's sets.
_SAME_SETS = 512
_PAGE = 4096
# Beside more arithmetic than this the reads hardly count, and the threads need shares finer than a tile.
_COSTLIEST = 400


class _Read(NamedTuple):
    """A transposed access, and the iterations of the innermost loop that makes it."""

    access: Access
    counter: Symbol
    start: Size
    extent: Size


def _is_transposed(access: Access, outer: For, inner: For) -> bool:
    step = stride(access.offset, inner.counter)
    is_far = step is not None and step not in range(-WIDEST_SHUFFLE, WIDEST_SHUFFLE + 1)
    height, width = likely(outer.extent), likely(inner.extent)
    is_large = min(height, width) >= _SHORTEST_SIDE and height * width >= _FEWEST_ELEMENTS
    return is_far and is_large and stride(access.offset, outer.counter) in (1, -1)


def _always_read(inner: For) -> list[Access]:
    """A load under a test may lie outside its buffer where the test fails."""
    found = dict.fromkeys(store.value for store in stores_in(inner.body))
    pending = list(found)
    while pending:
        x = pending.pop()
        new = [part for part in (x.arguments[2:3] if x.op == "when" else x.arguments) if part not in found]
        found.update(dict.fromkeys(new))
        pending += new
    return [x.access for x in found if isinstance(x, Load)]


def _reads(outer: For, inner: For) -> list[_Read]:
    """The transposed accesses that may be made ahead of time."""
    unfit = {store.access.buffer for store in stores_in(outer.body)}
    unfit.update(x.access.buffer for x in loads_in(inner.body) if x.arguments)
    return [
        _Read(access, inner.counter, inner.start, inner.extent)
        for access in dict.fromkeys(_always_read(inner))
        if access.buffer not in unfit and _is_transposed(access, outer, inner)
    ]


def _is_plain_row(inner: Statement, outer: For) -> bool:
    """Whether this is a cheap innermost loop, with the same iterations throughout `outer`."""
    if not isinstance(inner, For) or inner.lanes > 1 or loops_in(inner.body):
        return False
    if body_cost(inner.body) > _COSTLIEST:
        return False
    return sizes.symbols(inner.start, inner.extent, outer.start, outer.extent).isdisjoint(
        counters_in([outer])
    )


def _pitch(width: Size, dtype: str) -> Size:
    """An odd number of cache lines, so that a column of the tile is spread over all sets."""
    line = CACHE_LINE // item_bytes(dtype)
    return (2 * sizes.floor_divide(sizes.ceil_divide(width, line), 2) + 1) * line


def _transposing(outer: For, read: _Read, copy: Sequence[Statement], target: Target) -> For:
    """The loops of a copy, in the order in which it is emitted as a transpose in registers."""
    lanes = min(target.vector_bytes // item_bytes(read.access.buffer.dtype), _MOST_LANES)
    along = For(outer.counter, outer.extent, copy, start=outer.start)
    return For(read.counter, read.extent, [along], start=read.start, lanes=lanes)


def _through_tiles(
    outer: For, reads: Sequence[_Read], height: int, target: Target, width: int | None = None
) -> tuple[list[Statement], list[Buffer]]:
    """The copies and the loop that reads them, and the tiles. Without `width`, a tile has whole rows."""
    places: dict[_Read, Access] = {}
    copies: list[Statement] = []
    for read in reads:
        dtype = read.access.buffer.dtype
        pitch = _pitch(width or read.extent, dtype)
        row, column = outer.counter.size - outer.start, read.counter.size - read.start
        places[read] = Access.flat(Buffer(dtype, height * pitch), row * pitch + column)
        copies.append(_transposing(outer, read, [Store(Load(places[read]), Load(read.access))], target))

    def redirected(inner: Statement) -> Statement:
        if isinstance(inner, Store):
            return inner
        ours = [read for read in _reads(outer, inner) if read in places and _is_plain_row(inner, outer)]
        moved = {read.access: places[read] for read in ours}
        rewriter = Rewriter({}, {access.buffer for access in moved}, lambda access: moved.get(access, access))
        return replace(inner, body=rewriter.body(inner.body))

    loop = replace(outer, body=list(map(redirected, outer.body)))
    return [*copies, loop], [place.buffer for place in places.values()]


def _strip_length(loop: For, most: int) -> int:
    """The length of nearly equal strips, in whole vectors."""
    if sizes.at_most(loop.extent, most):
        return sizes.bounds(loop.extent)[1]
    if not isinstance(loop.extent, int):
        return most
    return min(most, round_up(divide_up(loop.extent, divide_up(loop.extent, most)), 2 * _MOST_LANES))


def _strip_count(loop: For, length: int) -> Size:
    return 1 if sizes.at_most(loop.extent, length) else sizes.ceil_divide(loop.extent, length)


def _strip(loop: For, length: int, number: Size) -> For:
    """One strip of a loop's iterations, whose number depends on that of the tile."""
    if _strip_count(loop, length) == 1:
        return loop

    def marked(store: Store) -> Store:
        carrying = store.carrying | {STRIP_NUMBER} if loop.counter in store.carrying else store.carrying
        return replace(store.also_overlapping(STRIP_NUMBER, like=loop.counter), carrying=carrying)

    return replace(strip_of(loop, length, number)[1], body=with_stores(loop.body, marked))


def _prefetches(outer: For, inner: For, reads: Sequence[_Read], width: int) -> list[Access]:
    """The next tile of what is transposed, and later rows of the rest. These are too short to be foreseen."""
    row, column = outer.counter.size - outer.start, inner.counter.size - inner.start
    turned = {outer.counter: outer.start + column, inner.counter: inner.start + width + row}
    found = [(read.access, turned) for read in reads]
    for access in dict.fromkeys(x.access for x in loads_in(inner.body) if not x.arguments):
        if stride(access.offset, inner.counter) == 1 and stride(access.offset, outer.counter) != 0:
            found.append((access, {outer.counter: outer.counter.size + _ROWS_AHEAD}))
    return [Access.flat(access.buffer, sizes.substitute(access.offset, moved)) for access, moved in found]


def _span(access: Access, inner: For) -> int:
    """The bytes from the first row that a loop reads across to the last."""
    step = stride(access.offset, inner.counter)
    assert step is not None
    return abs(sizes.hint(step)) * likely(inner.extent) * item_bytes(access.buffer.dtype)


def _gains_little_from_a_copy(access: Access, inner: For, target: Target) -> bool:
    """Whether a vector has few elements to fetch, from rows that are known to stay in the caches."""
    step, size = stride(access.offset, inner.counter), item_bytes(access.buffer.dtype)
    is_spread = isinstance(step, int) and step * size % _SAME_SETS != 0
    return is_spread and target.vector_bytes <= 4 * size and _span(access, inner) <= 8 * target.l2_bytes


def _copies_to_near_rows(outer: For, inner: For) -> bool:
    """Whether it is a plain copy that needs no tile. Rows pages apart are best written one by one."""
    if (store := only_store(inner)) is None or not is_plain_copy(store) or inner.locals:
        return False
    step = stride(store.access.offset, outer.counter)
    return step is not None and abs(sizes.hint(step)) * item_bytes(store.target.dtype) < _PAGE


def _in_tiles(loops: Sequence[For], outer: For, target: Target) -> For:
    """A perfect nest, in which `outer` and the innermost loop go over one tile, inside all the others."""
    inner = loops[-1]
    reads = _reads(outer, inner)
    transposed = {access for access in accesses_in(inner.body) if _is_transposed(access, outer, inner)}
    is_near = max(_span(access, inner) for access in transposed) <= 2 * target.l2_bytes
    if all(_gains_little_from_a_copy(access, inner, target) for access in transposed):
        if likely(inner.extent) * CACHE_LINE <= target.l1_bytes // 2:
            return loops[0]
        reads = []
    are_all_copied = len(reads) == len(transposed)
    is_direct = is_near and are_all_copied and _copies_to_near_rows(outer, inner)
    # Larger tiles have longer rows, which memory serves faster.
    room = target.l1_bytes // 2 if is_near else target.l2_bytes // 4
    element = sum(item_bytes(access.buffer.dtype) for access in transposed)
    side = min(power_of_two_at_most(max(math.isqrt(room // element), 2 * _MOST_LANES)), _LONGEST_SIDE)
    height, width = (side // 2, 4 * side) if is_direct else (side, side)
    if not are_all_copied:
        height, width = height if reads else _STRIP * side, _STRIP
    height, width = _strip_length(outer, height), _strip_length(inner, width)

    # One loop counts all the tiles, so that the threads can share them evenly.
    down, across, tile = _strip_count(outer, height), _strip_count(inner, width), STRIP_NUMBER.size
    row = 0 if down == 1 else sizes.floor_divide(tile, across)
    around = [*(loop for loop in loops[:-1] if loop is not outer), For(STRIP_NUMBER, down * across, ())]
    outer = _strip(replace(outer, body=[_strip(inner, width, tile - row * across)]), height, row)
    (inner,) = loops_in(outer.body)
    reads = [read._replace(start=inner.start, extent=inner.extent) for read in reads]
    if are_all_copied and not is_near:
        outer = replace(outer, body=[replace(inner, prefetches=_prefetches(outer, inner, reads, width))])
    if is_direct:
        nest = nested(around, [_transposing(outer, reads[0], inner.body, target)])
    else:
        nest = nested(around, *_through_tiles(outer, reads, height, target, width))
    return loops_in(nest)[0]


def _in_panels(outer: For, target: Target) -> For | None:
    """A loop that does several things to each row, with a few whole rows transposed at a time."""
    rows = [inner for inner in outer.body if isinstance(inner, For) and _is_plain_row(inner, outer)]
    reads = list(dict.fromkeys(read for inner in rows for read in _reads(outer, inner)))
    if not reads or not sizes.symbols(*(read.extent for read in reads)).isdisjoint(AXES):
        return None
    item_sizes = [item_bytes(read.access.buffer.dtype) for read in reads]
    row_bytes = sum(likely(read.extent) * size for read, size in zip(reads, item_sizes, strict=True))
    height = _strip_length(outer, CACHE_LINE // max(item_sizes))
    if height * row_bytes > target.l2_bytes:
        return None
    body, tiles = _through_tiles(_strip(outer, height, STRIP_NUMBER.size), reads, height, target)
    return For(STRIP_NUMBER, _strip_count(outer, height), body, tiles)


def tiled(nest: For, target: Target) -> For:
    if nest.lanes > 1 or not loops_in(nest.body):
        return nest
    loops = perfect_nest(nest)
    inner = loops[-1]
    for depth, outer in reversed(list(enumerate(loops[:-1]))):
        is_free = _is_plain_row(inner, outer) and not any(map(is_ordered, loops[depth:]))
        if is_free and any(_is_transposed(access, outer, inner) for access in accesses_in(inner.body)):
            return _in_tiles(loops, outer, target)
    return _in_panels(nest, target) or replace(
        nest, body=[tiled(part, target) if isinstance(part, For) else part for part in nest.body]
    )
