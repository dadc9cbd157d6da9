"""Cuts a nest that reads a matrix across its rows into strips, so that each cache line is fetched once."""

from dataclasses import replace

from graphc.codegen.fusion.nests import strip_of
from graphc.codegen.kernel.ir import STRIP_NUMBER, For, Statement, Store, stride
from graphc.codegen.kernel.traversal import accesses_in, loops_in, stores_in
from graphc.codegen.llvm.builder import item_bytes
from graphc.codegen.memory.scratch import CACHE_LINE
from graphc.ir import sizes
from graphc.ir.sizes import likely

# This many lines, each on a page of its own, stay in the first cache and in the first table of pages.
_STRIP = 32
_FEWEST_STRIPS = 8


def _is_transposed(outer: For, inner: For) -> bool:
    for access in accesses_in(inner.body):
        if stride(access.offset, outer.counter) in (1, -1):
            step = stride(access.offset, inner.counter)
            if step is not None and abs(sizes.hint(step)) * item_bytes(access.buffer.dtype) >= CACHE_LINE:
                return True
    return False


def tiled(outer: Statement) -> Statement:
    if isinstance(outer, Store) or outer.lanes > 1:
        return outer
    inner = outer.body[0]
    if len(outer.body) > 1 or outer.locals or not isinstance(inner, For) or loops_in(inner.body):
        return replace(outer, body=list(map(tiled, outer.body)))
    ordered = any(x.carrying or (x.overlapping and not x.combiner) for x in stores_in(inner.body))
    if ordered or likely(inner.extent) < _FEWEST_STRIPS * _STRIP or not _is_transposed(outer, inner):
        return outer
    strips, strip = strip_of(inner, _STRIP, STRIP_NUMBER)
    return For(STRIP_NUMBER, strips, [replace(outer, body=[strip])])
