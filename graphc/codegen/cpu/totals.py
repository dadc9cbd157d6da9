"""Finds the running totals that can stay in registers for the whole of a loop."""

from typing import NamedTuple

from graphc.codegen.kernel.cost import body_cost
from graphc.codegen.kernel.ir import For, Store
from graphc.codegen.kernel.traversal import counters_in, locals_in, loops_in, paths
from graphc.codegen.rounding import divide_up

# A row of totals takes at most this many vector registers, and its loop this much code once unrolled.
_MOST_VECTORS, _LARGEST_UNROLLED = 8, 200


class Total(NamedTuple):
    store: Store
    # The loop around the store whose iterations fill the lanes, if that is within the loop in question.
    vector_loop: For | None
    # An innermost loop whose iterations each have a total of their own. It is unrolled.
    row: For | None


def _fits_registers(loop: For) -> bool:
    if not isinstance(loop.extent, int) or loop.start != 0 or loops_in(loop.body):
        return False
    vectors = divide_up(loop.extent, loop.lanes)
    cost = vectors * body_cost(loop.body)
    return vectors == 1 or (vectors <= _MOST_VECTORS and cost <= _LARGEST_UNROLLED)


def totals_of(loop: For) -> list[Total]:
    counters, local = counters_in([loop]), set(locals_in([loop]))
    found = []
    for store, around in paths([loop]):
        place = store.target
        if not store.combiner or loop.counter not in store.overlapping or place.arguments:
            continue
        if store.access.buffer in local:
            continue
        moving, innermost = place.symbols & counters, around[-1]
        vector_loop = next((inner for inner in reversed(around) if inner.lanes > 1), None)
        if not moving:
            found.append(Total(store, vector_loop, None))
        elif moving == {innermost.counter} - store.overlapping and _fits_registers(innermost):
            found.append(Total(store, vector_loop, innermost))
    return found
