"""Maps loop nests to a CPU: innermost loops to vector lanes, and one outer loop to chunks for the threads.

Chunks depend on shapes alone, and their partial sums are combined in order, so a result has the same
bits whatever the number of threads.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from graphc.codegen.buffers import CACHE_LINE
from graphc.codegen.cost import likely, work
from graphc.codegen.cpu.partial_sums import in_blocks
from graphc.codegen.cpu.prefetch import prefetching
from graphc.codegen.cpu.tasks import CHUNK, CHUNK_WORK, MOST_CHUNKS, WORKER, WORKERS, Task, task_of
from graphc.codegen.cpu.tiling import tiled
from graphc.codegen.cpu.widths import MOST_LANES, vectorised
from graphc.codegen.kernel import AXES, Access, Buffer, Loop, Statement, Store, constant, load
from graphc.codegen.llvm.builder import item_bytes
from graphc.codegen.llvm.target import Target
from graphc.codegen.traversal import Rewriter, loops_in, stores_in
from graphc.ir import sizes
from graphc.ir.sizes import Size
from graphc.ops.reduce import identity

_LARGEST_STACK_BUFFER = 8192


def schedule(statement: Statement, target: Target) -> list[Statement | Task]:
    if isinstance(statement, Store):
        return [statement]
    statement = in_blocks(statement)
    split = _split(statement)
    if split is None:
        return [_for_caches(vectorised(_without_large_locals(statement, per_worker=False), target))]
    chunks, body, combine = split
    body = [vectorised(_without_large_locals(part, per_worker=True), target, likely(chunks)) for part in body]
    return [task_of(list(map(_for_caches, body)), chunks), *(vectorised(part, target) for part in combine)]


def _for_caches(statement: Statement) -> Statement:
    return prefetching(tiled(statement))


def _padded(buffer: Buffer) -> Size:
    """The size in whole cache lines, so that threads with a copy each do not share one."""
    line = CACHE_LINE // item_bytes(buffer.dtype)
    return sizes.ceil_divide(buffer.size, line) * line


def _copies(buffers: Sequence[Buffer], count: Size, which: Size) -> tuple[dict[Buffer, Buffer], Rewriter]:
    """Buffers of `count` copies each, and a rewriter that sends accesses to copy `which`."""
    copies = {buffer: Buffer(buffer.dtype, count * _padded(buffer)) for buffer in buffers}

    def redirect(access: Access) -> Access:
        if access.buffer not in copies:
            return access
        return Access.flat(copies[access.buffer], which * _padded(access.buffer) + access.offset)

    return copies, Rewriter({}, redirect)


def _without_large_locals(statement: Statement, per_worker: bool) -> Statement:
    """Moves the rows that do not fit on the stack to scratch memory."""
    local = [buffer for loop in loops_in([statement]) for buffer in loop.locals]
    large = [b for b in local if not (isinstance(b.bytes, int) and b.bytes <= _LARGEST_STACK_BUFFER)]
    if not large:
        return statement

    def released(part: Statement) -> Statement:
        if isinstance(part, Store):
            return part
        # An innermost loop keeps one element as a mark that its lanes would share the row.
        marks = [] if loops_in(part.body) or set(part.locals).isdisjoint(large) else [Buffer("uint8", 2)]
        kept = [buffer for buffer in part.locals if buffer not in large] + marks
        return replace(part, body=[released(inner) for inner in part.body], locals=kept)

    return (
        _copies(large, WORKERS.size, WORKER.size)[1].body([released(statement)])[0]
        if per_worker
        else released(statement)
    )


def _spine(loop: Loop) -> list[Loop]:
    """The loops that enclose the whole nest. Any of them can be the one that is split."""
    spine = [loop]
    while len(loop.body) == 1 and isinstance(loop.body[0], Loop) and not loop.locals and loop.lanes == 1:
        loop = loop.body[0]
        spine.append(loop)
    return spine


def _shared_totals(loop: Loop) -> dict[Buffer, str]:
    stores = stores_in(loop.body)
    return {
        store.access.buffer: store.combiner
        for store in stores
        if store.combiner and loop.counter in store.overlapping
    }


def _multiple(loop: Loop) -> int:
    """Every chunk's share of a vectorised loop is a whole number of vectors, and of cache lines."""
    return 1 if loops_in(loop.body) and loop.lanes == 1 else MOST_LANES


def _chunk_count(loop: Loop, total: Size) -> Size:
    if any(store.keeps_order(loop.counter) for store in stores_in(loop.body)):
        return 1
    # Each chunk clears its own partial totals, and they are combined on one thread.
    partials = sizes.total(buffer.bytes for buffer in _shared_totals(loop))
    affordable = sizes.floor_divide(total, CHUNK_WORK + 200 * partials)
    pieces = sizes.floor_divide(loop.extent, 1 if _multiple(loop) == 1 else 4 * MOST_LANES)
    return sizes.maximum(sizes.minimum(sizes.minimum(affordable, MOST_CHUNKS), pieces), 1)


def _split(nest: Loop) -> tuple[Size, list[Statement], list[Statement]] | None:
    """The number of chunks, the statements of one, and the statements that then combine their totals."""
    total = work([nest])
    if sizes.at_most(total, 2 * CHUNK_WORK):
        return None
    spine = _spine(nest)
    counts = [_chunk_count(loop, total) for loop in spine]
    position = max(range(len(spine)), key=lambda i: (counts[i] != 1, min(sizes.hint(counts[i]), 8)))
    loop, count = spine[position], counts[position]
    if count == 1:
        return None
    if isinstance(count, int):
        count = 1 << count.bit_length() - 1  # shares out evenly among 2, 4 or 8 threads
    multiple = _multiple(loop)
    share = sizes.maximum(sizes.ceil_divide(loop.extent, count * multiple), 1) * multiple
    chunks, start = sizes.ceil_divide(loop.extent, share), CHUNK.size * share
    even = chunks * share == loop.extent
    body: Statement = replace(
        loop, start=start, extent=share if even else sizes.minimum(share, loop.extent - start)
    )
    for outer in reversed(spine[:position]):
        body = replace(outer, body=[body])

    totals = _shared_totals(loop)
    partials, to_partials = _copies(list(totals), chunks, CHUNK.size)
    chunk, element = AXES[:2]
    clear: list[Statement] = []
    combine: list[Statement] = []
    for buffer, combiner in totals.items():
        place = load(Access.flat(buffer, element.size))
        neutral = constant(identity(combiner, buffer.dtype), buffer.dtype)
        clear.append(Loop(element, buffer.size, [Store(place, neutral)]))
        partial = load(Access.flat(partials[buffer], chunk.size * _padded(buffer) + element.size))
        combine.append(
            Loop(
                chunk,
                chunks,
                [Loop(element, buffer.size, [Store(place, partial, combiner, frozenset([chunk]))])],
            )
        )
    return chunks, to_partials.body([*clear, body]) if totals else [body], combine
