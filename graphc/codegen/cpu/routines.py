"""The table of the CPU's code for each op that is run on whole arrays."""

from collections.abc import Sequence
from functools import singledispatch

from graphc.codegen.cpu.tasks import Task
from graphc.codegen.kernel.ir import Invoke, Statement
from graphc.codegen.llvm.target import Target
from graphc.ir.op import Op


@singledispatch
def schedule_routine(op: Op, step: Invoke, target: Target) -> Sequence[Statement | Task]:
    raise NotImplementedError(f'{op} has no code for the CPU; it runs only with mode="reference".')
