"""Sums the columns of a float32 gradient a few rows at a time, and only then in float64."""

from __future__ import annotations

from dataclasses import replace

from graphc.codegen.cost import likely
from graphc.codegen.kernel import AXES, Access, Buffer, Loop, Statement, Store, constant, convert, load
from graphc.codegen.traversal import loops_in, stores_in
from graphc.ir import sizes

_BLOCK_ROWS, _FEWEST_BLOCKS = 32, 8


def _is_column_sum(store: Store, rows: Loop) -> bool:
    inner = {loop.counter for loop in loops_in(rows.body)}
    by_column = not store.target.arguments and not store.target.symbols.isdisjoint(inner)
    return store.in_blocks and store.value.op == "cast" and by_column and store.overlapping == {rows.counter}


def in_blocks(rows: Loop) -> Loop:
    if rows.lanes > 1 or likely(rows.extent) < _BLOCK_ROWS * _FEWEST_BLOCKS:
        return rows
    stores = stores_in(rows.body)
    narrow = {
        s.access.buffer: Buffer("float32", s.access.buffer.size) for s in stores if _is_column_sum(s, rows)
    }
    if not narrow or any(store.keeps_order(rows.counter) for store in stores):
        return rows
    block, column = AXES[-3], AXES[-1]

    def narrowed(part: Statement) -> Statement:
        if isinstance(part, Loop):
            return replace(part, body=list(map(narrowed, part.body)))
        if part.access.buffer in narrow:
            target = load(replace(part.access, buffer=narrow[part.access.buffer]))
            return replace(part, target=target, value=part.value.arguments[0])
        return (
            replace(part, overlapping=part.overlapping | {block})
            if rows.counter in part.overlapping
            else part
        )

    clear: list[Statement] = []
    flush: list[Statement] = []
    for wide, buffer in narrow.items():
        total, partial = (load(Access.flat(b, column.size)) for b in (wide, buffer))
        clear.append(Loop(column, wide.size, [Store(partial, constant(0, buffer.dtype))]))
        flush.append(
            Loop(column, wide.size, [Store(total, convert(partial, wide.dtype), "add", frozenset([block]))])
        )
    first, blocks = block.size * _BLOCK_ROWS, sizes.ceil_divide(rows.extent, _BLOCK_ROWS)
    extent = (
        _BLOCK_ROWS
        if blocks * _BLOCK_ROWS == rows.extent
        else sizes.minimum(_BLOCK_ROWS, rows.extent - first)
    )
    body = [*clear, narrowed(replace(rows, start=first, extent=extent)), *flush]
    return Loop(block, blocks, body, list(narrow.values()))
