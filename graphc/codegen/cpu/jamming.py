"""Unroll-and-jam: a reduction over a large matrix reads four distant rows at once.

A core fetches only so far ahead in one stream of addresses, so a single stream gets part of the bandwidth.
"""

from collections.abc import Sequence
from dataclasses import replace

from graphc.codegen.kernel.cost import body_cost
from graphc.codegen.kernel.ir import Buffer, For, Statement, Store, stride
from graphc.codegen.kernel.traversal import (
    Rewriter,
    is_ordered,
    loads_in,
    locals_in,
    loops_in,
    stores_in,
    with_stores,
)
from graphc.codegen.llvm.builder import item_bytes
from graphc.ir import sizes
from graphc.ir.sizes import Size, likely

_STREAMS, _FEWEST_ROWS = 4, 16
# A smaller matrix stays in a core's caches. The totals of a shorter row are kept in registers.
_LEAST_BYTES, _LEAST_ROW_BYTES = 1 << 21, 1024
# A costlier loop over a row does not wait for memory, and a costlier nest is too much code to copy.
_COSTLIEST_ROW, _COSTLIEST_NEST = 16, 120


def _reads_one_stream(rows: For, row: For) -> bool:
    moving = {x for x in loads_in(row.body) if {rows.counter, row.counter} <= x.symbols}
    return len({x.access.buffer for x in moving}) == 1 and all(
        not x.arguments
        and stride(x.access.offset, row.counter) == 1
        and likely(x.access.buffer.bytes) >= _LEAST_BYTES
        and likely(row.extent) * item_bytes(x.dtype) >= _LEAST_ROW_BYTES
        for x in moving
    )


def _gains(rows: For) -> bool:
    if len(inner := loops_in(rows.body)) != 1 or likely(rows.extent) < _FEWEST_ROWS:
        return False
    (row,) = inner
    return (
        body_cost(row.body) <= _COSTLIEST_ROW
        and body_cost(rows.body) <= _COSTLIEST_NEST
        and all(store.combiner and store.overlapping for store in stores_in(row.body))
        and _reads_one_stream(rows, row)
    )


def _is_legal(rows: For) -> bool:
    (row,) = loops_in(rows.body)
    return (
        not (is_ordered(rows) or is_ordered(row) or row.locals or row.lanes > 1)
        and rows.counter not in sizes.symbols(row.start, row.extent)
        and all(buffer.size == 1 for buffer in rows.locals)
    )


def _shifted(rows: For, distance: Size) -> For:
    """The loop with the body of a later iteration, and locals of its own."""
    own = {buffer: Buffer(buffer.dtype, buffer.size) for buffer in rows.locals}
    values = {rows.counter: rows.counter.size + distance}
    rewriter = Rewriter(values, own, lambda access: replace(access, buffer=own[access.buffer]))
    body = with_stores(rows.body, lambda x: replace(rewriter.store(x), overlapping=x.overlapping))
    return replace(rows, body=body, locals=list(own.values()))


def _interleaved(bodies: Sequence[Sequence[Statement]]) -> list[Statement]:
    merged: list[Statement] = []
    for parts in zip(*bodies, strict=True):
        loops = [part for part in parts if isinstance(part, For)]
        merged += [replace(loops[0], body=_interleaved([loop.body for loop in loops]))] if loops else parts
    return merged


def jammed(statement: Statement) -> list[Statement]:
    if isinstance(statement, Store) or statement.lanes > 1:
        return [statement]
    if not (_gains(statement) and _is_legal(statement)):
        return [replace(statement, body=[new for part in statement.body for new in jammed(part)])]
    share = sizes.floor_divide(statement.extent, _STREAMS)
    copies = [_shifted(statement, number * share) for number in range(_STREAMS)]
    body, done = _interleaved([copy.body for copy in copies]), _STREAMS * share
    together = replace(statement, extent=share, body=body, locals=locals_in(copies))
    rest = replace(statement, start=statement.start + done, extent=statement.extent - done)
    return [together] if rest.extent == 0 else [together, rest]
