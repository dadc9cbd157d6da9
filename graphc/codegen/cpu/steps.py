"""The steps of a scheduled program: which get a function of their own, what they touch, what they cost."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeAlias

from graphc.codegen.cpu.tasks import Task, outer_buffers, task_of
from graphc.codegen.kernel.cost import SCALAR_PENALTY, body_cost, work
from graphc.codegen.kernel.ir import FAULT, Block, Buffer, Define, For, Foreign, Opaque, Statement, Store
from graphc.codegen.kernel.traversal import buffers_touched, locals_in, symbols_in
from graphc.ir import sizes
from graphc.ir.sizes import Size, likely
from graphc.passes.shapes.program import LoopHeader

CpuStep: TypeAlias = Statement | Task | Opaque | Block["CpuStep"]

# Code beyond this cost goes into functions of about this size: LLVM is slow on one large function, and
# equal functions are compiled once.
_FUNCTION_COST = 600
# A loop's body gets more, because its scalars can stay in registers only within one function.
_LOOP_COST = 4000
# A branch may keep this much in place, however much precedes it.
_BRANCH_COST = 60
# Beside this much work, a call costs nothing.
_WORTH_A_CALL = 300_000
# The locals of the nests that stay in place add up in one frame of the stack.
_MOST_INLINE_STACK_BYTES = 4096
# A loop looks at the clock, to see whether to ask about Ctrl-C, after about this much work.
POLL_WORK = 100_000_000
# The work of one step of a loop, beside its body.
STEP_WORK = 100


def _needs_own_function(nest: For) -> bool:
    stack_bytes = sum(sizes.hint(buffer.bytes) for buffer in locals_in([nest]))
    return stack_bytes > _MOST_INLINE_STACK_BYTES or likely(work([nest])) > _WORTH_A_CALL


def outlined(steps: Sequence[CpuStep], inline: int = _FUNCTION_COST) -> Sequence[CpuStep]:
    """Moves large nests, and code beyond the cost `inline`, into functions of their own."""
    result: list[CpuStep] = []
    pending: list[Statement] = []
    room = _FUNCTION_COST
    for step in steps:
        cost = body_cost([step]) if isinstance(step, Statement) else 0
        if isinstance(step, For) and _needs_own_function(step):
            step, cost = task_of([step]), 0
        inline, room = inline - cost, room - cost
        joins = isinstance(step, Store) and inline < 0
        if pending and not (joins and room > 0):
            result.append(task_of(pending))
            pending, room = [], _FUNCTION_COST
        if isinstance(step, Store) and joins:
            pending.append(step)
        elif isinstance(step, Block):
            budget = _LOOP_COST if isinstance(step.control, LoopHeader) else max(inline, _BRANCH_COST)
            result.append(replace(step, body=outlined(step.body, budget)))
        else:
            result.append(task_of([step]) if isinstance(step, For) and inline < 0 else step)
    return [*result, task_of(pending)] if pending else result


def buffers_used(step: CpuStep) -> Sequence[Buffer]:
    if isinstance(step, Task):
        return step.buffers
    assert not isinstance(step, Block)
    return outer_buffers([step]) if isinstance(step, Statement) else buffers_touched(step)


def may_fault(step: CpuStep) -> bool:
    """Whether it calls a user's scalar function."""
    match step:
        case Store() | For():
            return FAULT in symbols_in([step])
        case Task():
            return FAULT in step.symbols
        case Define():
            return FAULT in step.value.symbols
    return False


def step_work(step: CpuStep, with_inner_loops: bool = True) -> Size:
    match step:
        case Task():
            return step.work
        case Foreign():
            return 0 if step.op.native is None else POLL_WORK  # Python has the GIL, and sees Ctrl-C itself
        case Block(LoopHeader() as steps, body):
            return (steps.count if with_inner_loops else 0) * (STEP_WORK + sizes.total(map(step_work, body)))
        case Block(_, body):
            return sizes.total(step_work(part, with_inner_loops) for part in body)
        case Store():
            return SCALAR_PENALTY * work([step])
        case For():
            return work([step])
    return 0
