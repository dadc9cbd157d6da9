"""From a graph to machine code. The code generator loads with this module, when the cache first misses."""

from collections.abc import Sequence

from graphc.codegen.cpu.core import OUT_OF_MEMORY
from graphc.codegen.cpu.pipeline import generate
from graphc.codegen.cpu.tasks import CHUNK_WORK, MOST_CHUNKS
from graphc.codegen.llvm.builder import Module
from graphc.codegen.llvm.jit import compile_object
from graphc.codegen.llvm.parts import compile_in_parts
from graphc.codegen.llvm.target import Target
from graphc.ir import sizes
from graphc.ir.traversal import Graph
from graphc.passes import pipeline
from graphc.passes.probe import Probe, unprobed
from graphc.runtime.cache.entries import CacheEntry
from graphc.runtime.cache.programs import Compiled
from graphc.runtime.native import allocator, callback, entry, pool
from graphc.runtime.variants.patterns import symbolic_shapes
from graphc.settings import thread_count


def compile_graph(
    graph: Graph,
    patterns: Sequence[Sequence[int]],
    hints: Sequence[int],
    target: Target,
    probe: Probe = unprobed,
) -> Compiled:
    """In the pattern of an input, ~k stands for a run-time length that is likely to be `hints[k]`."""
    symbols, shapes = symbolic_shapes(patterns, hints)
    program = pipeline.program_for(pipeline.CPU, graph, shapes, probe, cache_bytes=target.l2_bytes)
    core = generate(program, symbols, target, probe)
    return Compiled(
        objects=probe("LLVM", compile_in_parts(core.source, target, thread_count())),
        externals=core.externals,
        errors=core.errors,
        length_count=len(symbols),
        report_length=core.report_length,
        out_of_memory_status=OUT_OF_MEMORY,
        releases_gil=not sizes.at_most(core.work, CHUNK_WORK),
    )


def compile_runtime(threads: int, target: Target) -> CacheEntry:
    """The native code that all functions share. Like theirs, it may hold no address of this process."""
    module, workers = Module(target), min(threads, MOST_CHUNKS)
    allocator.define_allocator(module)
    pool.define_pool(module, workers)
    entry.define_entry(module)
    callback.define_callbacks(module)
    exports = allocator.EXPORTS + pool.EXPORTS + entry.EXPORTS + callback.EXPORTS
    header = {"workers": workers, "exports": exports, "numpy_handler": allocator.NUMPY_HANDLER}
    return CacheEntry(header | {"imports": module.undefined_symbols}, [compile_object(module.text(), target)])
