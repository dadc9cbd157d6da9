"""The steps of a scheduled program: which get a function of their own, what they touch, what they cost."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeAlias

from graphc.codegen.cost import SCALAR_PENALTY, likely, store_cost, work
from graphc.codegen.cpu.tasks import Task, outer_buffers, task_of
from graphc.codegen.kernel import FAULT, Block, Buffer, Define, Foreign, Loop, Opaque, Statement, Store
from graphc.codegen.traversal import buffers_of, stores_in
from graphc.ir import sizes
from graphc.ir.sizes import Size
from graphc.passes.program import Steps

Step: TypeAlias = Statement | Task | Opaque

# Code beyond this cost goes into functions of about this size: LLVM is slow on one large function, and
# equal functions are compiled once.
_FUNCTION_COST = 600
# A loop's body gets more, because its scalars can stay in registers only within one function.
_LOOP_COST = 4000
# Beside this much work, a call costs nothing.
_WORTH_A_CALL = 300_000
# A loop looks at the clock, to see whether to ask about Ctrl-C, after about this much work.
POLL_WORK = 100_000_000


def outlined(steps: Sequence[Step], inline: int = _FUNCTION_COST) -> list[Step]:
    result: list[Step] = []
    pending: list[Statement] = []
    room = _FUNCTION_COST
    for step in steps:
        cost = sum(map(store_cost, stores_in([step]))) if isinstance(step, Statement) else 0
        if isinstance(step, Loop) and likely(work([step])) > _WORTH_A_CALL:
            step, cost = task_of([step]), 0
        inline, room = inline - cost, room - cost
        joins = isinstance(step, Store) and inline < 0
        if pending and not (joins and room > 0):
            result.append(task_of(pending))
            pending, room = [], _FUNCTION_COST
        if isinstance(step, Store) and joins:
            pending.append(step)
        elif isinstance(step, Block):
            budget = _LOOP_COST if isinstance(step.control, Steps) else max(inline, _FUNCTION_COST // 10)
            result.append(replace(step, body=outlined(step.body, budget)))
        else:
            result.append(task_of([step]) if isinstance(step, Loop) and inline < 0 else step)
    return [*result, task_of(pending)] if pending else result


def buffers_used(step: Step) -> Sequence[Buffer]:
    """Of a step that is not a block."""
    if isinstance(step, Task):
        return step.buffers
    return (
        outer_buffers([step])
        if isinstance(step, Statement)
        else [b for part in buffers_of(step) for b in part]
    )


def may_fault(step: Step) -> bool:
    """Whether it calls a user's scalar function."""
    if isinstance(step, Statement):
        return any(
            FAULT in part.symbols for store in stores_in([step]) for part in (store.target, store.value)
        )
    return FAULT in (
        step.symbols if isinstance(step, Task) else step.value.symbols if isinstance(step, Define) else ()
    )


def step_work(step: Step, with_inner_loops: bool = True) -> Size:
    match step:
        case Task():
            return step.work
        case Foreign():
            return 0 if step.op.native is None else POLL_WORK  # Python has the GIL, and sees Ctrl-C itself
        case Block(Steps() as steps, body):
            return (steps.count if with_inner_loops else 0) * (100 + sizes.total(map(step_work, body)))
        case Block(_, body):
            return sizes.total(step_work(part, with_inner_loops) for part in body)
        case Store():
            return SCALAR_PENALTY * work([step])
        case Loop():
            return work([step])
    return 0
