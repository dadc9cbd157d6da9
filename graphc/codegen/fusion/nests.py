"""Reshapes loop nests: it joins loops so that the innermost is long, and cuts a loop into strips."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from graphc.codegen.kernel.ir import For, Index, Statement, Store, stride
from graphc.codegen.kernel.traversal import (
    Rewriter,
    accesses_in,
    buffers_touched,
    expressions_in,
    loops_in,
    stores_in,
    with_stores,
)
from graphc.ir import sizes
from graphc.ir.sizes import Size


def collapse_loops(statement: Statement, across_rows: Callable[[For], For | None]) -> Statement:
    """`across_rows` vectorises a loop that has loops inside it, or declines."""
    if isinstance(statement, Store):
        return statement
    loop = replace(statement, body=[collapse_loops(inner, across_rows) for inner in statement.body])
    if not loops_in(loop.body):
        return loop
    return _collapsed(loop) or across_rows(statement) or loop


def _sizes_in(body: Sequence[Statement]) -> set[Size]:
    values = {x.size for x in expressions_in(body) if isinstance(x, Index)}
    return values | {access.offset for access in accesses_in(body)}


def _collapsed(outer: For) -> For | None:
    """One loop for two, if everything moves as far in a step of the outer as in a whole run of the inner."""
    inner = outer.body[0]
    if len(outer.body) > 1 or not isinstance(inner, For) or outer.locals or inner.lanes > 1:
        return None
    if any(store.carrying & {outer.counter, inner.counter} for store in stores_in(inner.body)):
        return None
    for size in _sizes_in(inner.body):
        step = stride(size, inner.counter)
        if step is None or stride(size, outer.counter) != step * inner.extent:
            return None
    # The inner counter stands for both, also in what the stores say about overlap.
    merged = with_stores(inner.body, lambda store: store.also_overlapping(inner.counter, like=outer.counter))
    body = Rewriter({outer.counter: 0}, set(buffers_touched(inner))).body(merged)
    return For(inner.counter, outer.extent * inner.extent, body, inner.locals)


def strip_of(loop: For, length: Size, number: Size) -> tuple[Size, For]:
    """How many strips of this length cover a loop's iterations, and the loop over the one of this number."""
    count, first = sizes.ceil_divide(loop.extent, length), number * length
    extent = length if count * length == loop.extent else sizes.minimum(length, loop.extent - first)
    return count, replace(loop, start=loop.start + first, extent=extent)
