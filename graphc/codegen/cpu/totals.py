"""Finds the running totals that can stay in registers for the whole of a loop."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from graphc.codegen.cost import store_cost
from graphc.codegen.kernel import Loop, Store
from graphc.codegen.traversal import loops_in, stores_in

# A row of totals takes at most this many vector registers, and its loop this much code once unrolled.
_MOST_VECTORS, _LARGEST_UNROLLED = 8, 200


class Total(NamedTuple):
    store: Store
    # The loop around the store whose iterations fill the lanes, if that is within the loop in question.
    vector_loop: Loop | None
    # An innermost loop whose iterations each have a total of their own. It is unrolled.
    row: Loop | None


def _stores(loop: Loop, vector_loop: Loop | None = None) -> Iterator[tuple[Store, Loop | None, Loop]]:
    vector_loop = loop if loop.lanes > 1 else vector_loop
    for part in loop.body:
        yield from [(part, vector_loop, loop)] if isinstance(part, Store) else _stores(part, vector_loop)


def _fits_registers(loop: Loop) -> bool:
    if not isinstance(loop.extent, int) or loop.start != 0 or loops_in(loop.body):
        return False
    vectors = -(-loop.extent // loop.lanes)
    cost = vectors * sum(map(store_cost, stores_in(loop.body)))
    return vectors == 1 or (vectors <= _MOST_VECTORS and cost <= _LARGEST_UNROLLED)


def totals_of(loop: Loop) -> list[Total]:
    nest = loops_in([loop])
    counters, local = {inner.counter for inner in nest}, {b for inner in nest for b in inner.locals}
    found = []
    for store, vector_loop, innermost in _stores(loop):
        place = store.target
        if not store.combiner or loop.counter not in store.overlapping or place.arguments:
            continue
        if store.access.buffer in local:
            continue
        moving = place.symbols & counters
        if not moving:
            found.append(Total(store, vector_loop, None))
        elif moving == {innermost.counter} - store.overlapping and _fits_registers(innermost):
            found.append(Total(store, vector_loop, innermost))
    return found
