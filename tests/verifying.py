"""Checks each IR after every pass."""

from graphc.codegen.kernel.ir import KernelProgram, Schedule
from graphc.codegen.kernel.verify import verify_kernels
from graphc.ir.traversal import Graph
from graphc.passes.probe import OBSERVERS
from graphc.passes.shapes.program import Program
from graphc.passes.verify import verify_graph, verify_program


def verify(name, result):
    try:
        if isinstance(result, Graph):
            verify_graph(result)
        elif isinstance(result, Program):
            verify_program(result)
        elif isinstance(result, KernelProgram | Schedule):
            verify_kernels(result)
    except AssertionError as error:
        raise AssertionError(f"After {name}: {error}") from error


def after_every_pass():
    if verify not in OBSERVERS:
        OBSERVERS.append(verify)
