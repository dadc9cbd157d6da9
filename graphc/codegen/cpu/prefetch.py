"""Fetches the next row during the costliest loop over this one, and 16-bit floats ahead of their use.

A nest that goes over each row several times otherwise takes turns at waiting for memory and at computing.
"""

from dataclasses import replace

from graphc.codegen.kernel.cost import body_cost
from graphc.codegen.kernel.ir import Access, For, Statement, Store, stride
from graphc.codegen.kernel.traversal import loads_in, loops_in
from graphc.codegen.llvm.builder import item_bytes
from graphc.ir import sizes
from graphc.ir.dtypes import HALVES
from graphc.ir.sizes import likely

# A smaller buffer stays in a core's caches. Shorter rows need no help, and longer ones would be evicted.
_LEAST_BYTES, _ROW_BYTES = 1 << 20, range(512, 1 << 16)
_HALVES_AHEAD = 1024


def _next_rows(outer: For, inner: For) -> list[Access]:
    found = []
    for part in loads_in(inner.body):
        if part.arguments or likely(part.access.buffer.bytes) < _LEAST_BYTES:
            continue
        offset, row = part.access.offset, likely(inner.extent) * item_bytes(part.dtype)
        step = stride(offset, outer.counter)
        if stride(offset, inner.counter) == 1 and step not in (None, 0) and row in _ROW_BYTES:
            following = sizes.substitute(offset, {outer.counter: outer.counter.size + 1})
            found.append(Access.flat(part.access.buffer, following))
    return found


def _further_on(loop: For) -> list[Access]:
    """Widening 16-bit floats takes instructions, so the processor by itself has too few lines on the way."""
    return [
        Access.flat(part.access.buffer, part.access.offset + _HALVES_AHEAD)
        for part in dict.fromkeys(loads_in(loop.body))
        if part.dtype in HALVES and not part.arguments and likely(part.access.buffer.bytes) >= _LEAST_BYTES
        if stride(part.access.offset, loop.counter) == 1
    ]


def prefetching(outer: Statement) -> Statement:
    if isinstance(outer, Store):
        return outer
    if outer.lanes > 1:
        return outer if loops_in(outer.body) else replace(outer, prefetches=_further_on(outer))
    outer = replace(outer, body=list(map(prefetching, outer.body)))
    passes = [
        part for part in outer.body if isinstance(part, For) and part.lanes > 1 and not loops_in(part.body)
    ]
    if len(passes) < 2:
        return outer
    busiest = max(passes, key=lambda loop: likely(loop.extent) * body_cost(loop.body))
    alike = [loop for loop in passes if (loop.counter, loop.extent) == (busiest.counter, busiest.extent)]
    ahead = list({access.buffer: access for loop in alike for access in _next_rows(outer, loop)}.values())
    return replace(
        outer, body=[replace(busiest, prefetches=ahead) if part is busiest else part for part in outer.body]
    )
