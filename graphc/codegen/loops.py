"""Reshapes loop nests so that the innermost loop is long: it is the one that fills the vectors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from graphc.codegen.kernel import Access, Loop, Statement, Store, stride
from graphc.codegen.traversal import Rewriter, loops_in, stores_in
from graphc.ir.sizes import Size


def lengthen(statement: Statement, across_rows: Callable[[Loop], Loop | None]) -> Statement:
    """`across_rows` vectorises a loop that has loops inside it, or declines."""
    if isinstance(statement, Store):
        return statement
    loop = replace(statement, body=[lengthen(inner, across_rows) for inner in statement.body])
    if not loops_in(loop.body):
        return loop
    return _collapsed(loop) or across_rows(statement) or loop


def _sizes_in(stores: Sequence[Store]) -> set[Size]:
    parts = [part for store in stores for part in (store.target, *store.parts)]
    return {
        part.detail.offset if part.op == "load" else part.detail
        for part in parts
        if part.op in ("load", "size")
    }


def _collapsed(outer: Loop) -> Loop | None:
    """One loop for two, if everything moves as far in a step of the outer as in a whole run of the inner."""
    inner = outer.body[0]
    if len(outer.body) > 1 or not isinstance(inner, Loop) or outer.locals or inner.lanes > 1:
        return None
    stores = stores_in(inner.body)
    if any(store.carrying & {outer.counter, inner.counter} for store in stores):
        return None
    for size in _sizes_in(stores):
        step = stride(size, inner.counter)
        if step is None or stride(size, outer.counter) != step * inner.extent:
            return None
    # The inner counter stands for both, also in what the stores say about overlap.
    merged = [_overlapping_in_both(statement, outer, inner) for statement in inner.body]
    body = Rewriter({outer.counter: 0}, lambda access: Access.flat(access.buffer, access.offset)).body(merged)
    return Loop(inner.counter, outer.extent * inner.extent, body, inner.locals)


def _overlapping_in_both(statement: Statement, outer: Loop, inner: Loop) -> Statement:
    if isinstance(statement, Loop):
        return replace(statement, body=[_overlapping_in_both(part, outer, inner) for part in statement.body])
    overlaps = outer.counter in statement.overlapping
    return replace(statement, overlapping=statement.overlapping | {inner.counter}) if overlaps else statement
