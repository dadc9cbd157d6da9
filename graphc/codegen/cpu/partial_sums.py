"""Sums the columns of a float32 gradient a few rows at a time, and only then in float64."""

from dataclasses import replace

from graphc.codegen.fusion.nests import strip_of
from graphc.codegen.kernel.ir import (
    BLOCK_NUMBER,
    COLUMN,
    Buffer,
    For,
    Load,
    Store,
    convert,
    fill_loop,
    load_flat,
)
from graphc.codegen.kernel.traversal import counters_in, is_ordered, stores_in, with_stores
from graphc.ir.sizes import likely

_BLOCK_ROWS, _FEWEST_BLOCKS = 32, 8


def _is_column_sum(store: Store, rows: For) -> bool:
    by_column = not store.target.arguments and not store.target.symbols.isdisjoint(counters_in(rows.body))
    return store.in_blocks and store.value.op == "cast" and by_column and store.overlapping == {rows.counter}


def in_blocks(rows: For) -> For:
    if rows.lanes > 1 or likely(rows.extent) < _BLOCK_ROWS * _FEWEST_BLOCKS:
        return rows
    sums = [store.access.buffer for store in stores_in(rows.body) if _is_column_sum(store, rows)]
    if not sums or is_ordered(rows):
        return rows
    narrow = {wide: Buffer("float32", wide.size) for wide in sums}

    def narrowed(store: Store) -> Store:
        if store.access.buffer not in narrow:
            return store.also_overlapping(BLOCK_NUMBER, like=rows.counter)
        target = Load(replace(store.access, buffer=narrow[store.access.buffer]))
        return replace(store, target=target, value=store.value.arguments[0])

    def flush(wide: Buffer) -> For:
        total, partial = (load_flat(buffer, COLUMN.size) for buffer in (wide, narrow[wide]))
        store = Store(total, convert(partial, wide.dtype), "add", frozenset([BLOCK_NUMBER]))
        return For(COLUMN, wide.size, [store])

    blocks, block = strip_of(rows, _BLOCK_ROWS, BLOCK_NUMBER.size)
    clear = [fill_loop(buffer, 0, COLUMN) for buffer in narrow.values()]
    body = [*clear, *with_stores([block], narrowed), *map(flush, narrow)]
    return For(BLOCK_NUMBER, blocks, body, list(narrow.values()))
