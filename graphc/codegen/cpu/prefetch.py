"""Fetches the next row during the costliest loop over this one.

A nest that goes over each row several times otherwise takes turns at waiting for memory and at computing.
"""

from dataclasses import replace

from graphc.codegen.kernel.cost import body_cost
from graphc.codegen.kernel.ir import Access, For, Statement, Store, stride
from graphc.codegen.kernel.traversal import loads_in, loops_in
from graphc.codegen.llvm.builder import item_bytes
from graphc.ir import sizes
from graphc.ir.sizes import likely

# A smaller buffer stays in a core's caches. Shorter rows need no help, and longer ones would be evicted.
_LEAST_BYTES, _ROW_BYTES = 1 << 20, range(512, 1 << 16)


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


def prefetching(outer: Statement) -> Statement:
    if isinstance(outer, Store) or outer.lanes > 1:
        return outer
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
