"""Chooses how many iterations of an innermost loop run at once."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from graphc.codegen.cost import instructions, is_short, likely, store_cost
from graphc.codegen.kernel import Buffer, Expr, Loop, Statement, Store, stride
from graphc.codegen.llvm.builder import item_bytes
from graphc.codegen.llvm.target import Target
from graphc.codegen.traversal import loops_in, stores_in
from graphc.ir import sizes

MOST_LANES = 64
# A processor overlaps iterations by itself, unless each is a chain of more dependent instructions than this.
_LONG_CHAIN = 20
# Beyond this cost, more vectors at once would spill, and take long to compile.
_LARGEST_INTERLEAVED = 200
# Nor is it worth more code in a loop that does less work than this in all.
_LEAST_INTERLEAVED_WORK = 200_000


def parts_of(stores: Sequence[Store]) -> list[Expr]:
    return [part for store in stores for part in (store.target, *store.parts)]


def natural_lanes(stores: Sequence[Store], target: Target) -> int:
    """As many as fill a register with the narrowest float, or else with the widest integer."""
    parts = parts_of(stores)
    floats = [item_bytes(part.dtype) for part in parts if part.dtype[0] == "f"]
    return target.vector_bytes // (min(floats) if floats else max(item_bytes(part.dtype) for part in parts))


def vectorised(statement: Statement, target: Target, runs: int = 1) -> Statement:
    """`runs` is how often the statement is likely to run."""
    if isinstance(statement, Store) or statement.lanes > 1:
        return statement
    if loops_in(statement.body):
        runs *= likely(statement.extent)
        return replace(statement, body=[vectorised(part, target, runs) for part in statement.body])
    stores = stores_in(statement.body)
    lanes = _lanes(statement, stores, target)
    return replace(statement, lanes=lanes, vectors=_vectors(statement, stores, lanes, runs))


def _scattered(loop: Loop, stores: Sequence[Store]) -> list[Expr]:
    """The accesses that memory serves one element at a time."""
    return [
        part
        for part in dict.fromkeys(parts_of(stores))
        if part.op == "load" and loop.counter in part.symbols
        if any(loop.counter in x.symbols or not x.reads.isdisjoint(loop.locals) for x in part.arguments)
        or stride(part.detail.offset, loop.counter) not in range(-4, 5)
    ]


def _lanes(loop: Loop, stores: Sequence[Store], target: Target) -> int:
    if any(loop.counter in store.carrying for store in stores) or any(b.size != 1 for b in loop.locals):
        return 1
    cost = sum(map(store_cost, stores))
    # Its neighbours are likely to be scalar, and going between the two costs more than a few lanes save.
    if is_short(loop.extent) and cost < instructions("exp"):
        return 1
    if cost < sum(16 if part.arguments else 4 for part in _scattered(loop, stores)):
        return 1
    # The cost of calling a user's function is spread over as many lanes as can be.
    lanes = (
        MOST_LANES if any(part.op == "user" for part in parts_of(stores)) else natural_lanes(stores, target)
    )
    return min(lanes, MOST_LANES, 1 << max(sizes.bounds(loop.extent)[1] - 1, 0).bit_length())


def _longest_chain(stores: Sequence[Store]) -> int:
    written: dict[Buffer, int] = {}
    depths: dict[Expr, int] = {}

    def depth(x: Expr) -> int:
        if x not in depths:
            earlier = written.get(x.detail.buffer, 0) if x.op == "load" else instructions(x.op)
            depths[x] = earlier + max(map(depth, x.arguments), default=0)
        return depths[x]

    for store in stores:
        written[store.access.buffer] = depth(store.value)
    return max(written.values())


def _vectors(loop: Loop, stores: Sequence[Store], lanes: int, runs: int) -> int:
    """Several vectors at once hide the latency of a long chain, or of a running total."""
    cost, extent = sum(map(store_cost, stores)), likely(loop.extent)
    if lanes == 1 or cost > _LARGEST_INTERLEAVED or _scattered(loop, stores):
        return 1
    waits = cost < 24 and any(loop.counter in store.overlapping for store in stores)
    if not waits and (
        _longest_chain(stores) < _LONG_CHAIN or runs * extent * cost < _LEAST_INTERLEAVED_WORK * lanes
    ):
        return 1
    return next((count for count in (4, 2) if count * lanes <= min(extent // 3, MOST_LANES)), 1)
