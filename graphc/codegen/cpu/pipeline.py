"""From a specialised program to the LLVM module that runs it on a CPU."""

from collections.abc import Sequence

from graphc.codegen.cpu.core import Core, Step, emit_core
from graphc.codegen.cpu.matmul import schedule_product
from graphc.codegen.cpu.schedule import schedule
from graphc.codegen.fuse import fuse
from graphc.codegen.kernel import Product, Statement
from graphc.codegen.llvm.target import Target
from graphc.codegen.loops import lengthen
from graphc.codegen.lower import lower
from graphc.ir.sizes import Symbol
from graphc.passes.program import Program


def generate(program: Program, lengths: Sequence[Symbol], target: Target) -> Core:
    """`lengths` are the symbols in the inputs' shapes, in the order that the caller will pass them."""
    stages, interface = lower(program)  # tensors end here; indices begin
    steps: list[Step] = []
    for step in fuse(stages, interface):
        if isinstance(step, Statement):
            steps += schedule(lengthen(step), target)
        else:
            steps += schedule_product(step, target) if isinstance(step, Product) else [step]
    return emit_core(steps, interface, lengths, target)  # plans the buffers, too
