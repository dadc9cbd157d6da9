"""Reshapes loop nests so that the innermost loop is long: it is the one that fills the vectors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from graphc.codegen.cost import is_short, store_cost
from graphc.codegen.kernel import (
    Access,
    Buffer,
    Loop,
    Rewriter,
    Statement,
    Store,
    loops_in,
    stores_in,
    stride,
)
from graphc.ir.sizes import Size

_LARGEST_UNROLLED = 1000


def lengthen(statement: Statement) -> Statement:
    if isinstance(statement, Store):
        return statement
    loop = replace(statement, body=[lengthen(inner) for inner in statement.body])
    return _collapsed(loop) or _with_short_loops_unrolled(loop) or loop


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
    if len(outer.body) > 1 or not isinstance(inner, Loop) or outer.locals:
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


def _with_short_loops_unrolled(loop: Loop) -> Loop | None:
    inner = loops_in(loop.body)
    if not inner or is_short(loop.extent) or not all(is_short(short.extent) for short in inner):
        return None
    if any(
        store.keeps_order(short.counter) and not store.carrying
        for short in inner
        for store in stores_in(short.body)
    ):
        return None
    if _unrolled_cost(loop.body) > _LARGEST_UNROLLED:
        return None
    own = list(loop.locals)
    body = _unrolled(loop.body, own)
    # Each element of a local row becomes a local of its own, which can then be a vector.
    parts = [part for store in stores_in(body) for part in (store.target, *store.parts) if part.op == "load"]
    if any(
        part.detail.buffer in own and (part.arguments or not isinstance(part.detail.offset, int))
        for part in parts
    ):
        return None
    elements: dict[tuple[Buffer, Size], Buffer] = {}

    def split(access: Access) -> Access:
        if access.buffer not in own:
            return access
        return Access.flat(
            elements.setdefault((access.buffer, access.offset), Buffer(access.buffer.dtype, 1)), 0
        )

    body = Rewriter({}, split).body(body)
    return replace(loop, body=body, locals=list(elements.values()))


def _unrolled_cost(body: Sequence[Statement]) -> int:
    return sum(store_cost(s) if isinstance(s, Store) else _steps(s) * _unrolled_cost(s.body) for s in body)


def _steps(loop: Loop) -> int:
    assert isinstance(loop.extent, int)
    return loop.extent


def _unrolled(body: Sequence[Statement], own: list[Buffer]) -> list[Statement]:
    """The body without its loops. Their locals, a copy for each step, are added to `own`."""
    flat: list[Statement] = []
    for statement in body:
        if isinstance(statement, Store):
            flat.append(statement)
            continue
        inner_locals = list(statement.locals)
        inner = _unrolled(statement.body, inner_locals)
        for step in range(_steps(statement)):
            copies = {buffer: replace(buffer) for buffer in inner_locals}
            own += copies.values()

            def renamed(access: Access, copies: dict[Buffer, Buffer] = copies) -> Access:
                return replace(access, buffer=copies[access.buffer]) if access.buffer in copies else access

            flat += Rewriter({statement.counter: step}, renamed).body(inner)
    return flat
