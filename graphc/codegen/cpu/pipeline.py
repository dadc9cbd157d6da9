"""From a specialised program to the LLVM module that runs it on a CPU."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from graphc.codegen.cpu import lapack, occurrences, sorting  # noqa: F401 (they fill the table of routines)
from graphc.codegen.cpu.core import Core, emit_core
from graphc.codegen.cpu.products import convolution  # noqa: F401 (so does this)
from graphc.codegen.cpu.products.matmul import schedule_product
from graphc.codegen.cpu.products.prepacking import packed_ahead
from graphc.codegen.cpu.routines import schedule_routine
from graphc.codegen.cpu.rows import across_rows
from graphc.codegen.cpu.schedule import schedule
from graphc.codegen.cpu.steps import CpuStep
from graphc.codegen.fusion.fuse import fuse
from graphc.codegen.fusion.nests import collapse_loops
from graphc.codegen.fusion.versioning import versioned
from graphc.codegen.kernel.ir import Block, Invoke, Opaque, Product, Statement
from graphc.codegen.kernel.scheduled import Schedule
from graphc.codegen.llvm.target import Target
from graphc.codegen.lowering.program import lower
from graphc.codegen.memory.in_place import overwritten
from graphc.ir.sizes import Symbol
from graphc.passes.probe import Probe, unprobed
from graphc.passes.shapes.program import Program


def generate(program: Program, lengths: Sequence[Symbol], target: Target, probe: Probe = unprobed) -> Core:
    """`lengths` are the symbols in the inputs' shapes, in the order that the caller will pass them."""
    stages, interface = probe("lower", lower(program))  # tensors end here; indices begin
    nests = probe("fuse", fuse(stages, interface))
    interface.hosts = overwritten(nests, interface)
    unscheduled: dict[CpuStep, Statement | Opaque] = {}
    steps = probe("schedule", Schedule(_scheduled(nests, target, unscheduled), interface, unscheduled)).steps
    return probe("emit", emit_core(steps, interface, lengths, target))  # plans the buffers, too


def _scheduled(
    steps: Sequence[Statement | Opaque], target: Target, unscheduled: dict[CpuStep, Statement | Opaque]
) -> list[CpuStep]:
    result: list[CpuStep] = []
    rows = partial(across_rows, target=target)
    for step in packed_ahead(steps, target):
        start = len(result)
        if isinstance(step, Statement) and (versions := versioned(step)):
            result += [
                replace(block, body=schedule(collapse_loops(block.body[0], rows), target))
                for block in versions
            ]
        elif isinstance(step, Statement):
            result += schedule(collapse_loops(step, rows), target)
        elif isinstance(step, Product):
            result += schedule_product(step, target)
        elif isinstance(step, Invoke):
            result += schedule_routine(step.op, step, target)
        elif isinstance(step, Block):
            result.append(replace(step, body=_scheduled(step.body, target, unscheduled)))
        else:
            result.append(step)
        unscheduled.update(dict.fromkeys(result[start:], step))
    return result
