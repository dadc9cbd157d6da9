"""Makes a step that touches a few rows of a large table cost only those rows, in time and in memory.

As written, such a step may form whole tables: zeros with a few rows added, a choice between two versions, or
a row of a history for a derivative. This pass runs on a specialised program, where it is known what is
large and what is read.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from graphc.ir.graph import Apply, Variable
from graphc.ir.origin import inheriting
from graphc.ops import scalar
from graphc.ops.control import IfElse
from graphc.ops.indexing import Update
from graphc.ops.primitive import operand_of
from graphc.passes.shapes.dce import eliminate_dead_code
from graphc.passes.shapes.editor import ProgramEditor, conditional_steps
from graphc.passes.shapes.program import Program, ProgramLoop, Step, all_steps
from graphc.passes.sparse.analysis import TableAnalysis
from graphc.passes.sparse.hoisting import with_invariants_before
from graphc.passes.sparse.logs import LoggedHistory
from graphc.passes.sparse.regions import is_small
from graphc.passes.sparse.replay import replayable_histories, with_replays
from graphc.passes.sparse.rewriting import LoopRewriter


def _has_a_table(loop: ProgramLoop) -> bool:
    """Whether it updates or chooses a large tensor, or may carry one along unchanged."""
    for carry in loop.carries:
        is_kept = carry.next is carry.current or operand_of(carry.next, scalar.switch) is not None
        if is_kept and is_small(0, carry.current):
            return True
    return any(
        _has_a_table(step)
        if isinstance(step, ProgramLoop)
        else isinstance(step, Apply) and isinstance(step.op, Update | IfElse) and is_small(0, step.outputs[0])
        for step in all_steps(loop.body, into_loops=False)
    )


def _rewritten(
    steps: Sequence[Step], replayable: Collection[Variable], histories: dict[Variable, LoggedHistory]
) -> list[Step]:
    editor = ProgramEditor()
    for condition, step in conditional_steps(steps):
        with editor.under(condition):
            if isinstance(step, ProgramLoop):
                with inheriting(step.header.source.origin):
                    step = with_replays(step, histories) if histories else step
                    step = replace(step, body=_rewritten(step.body, replayable, histories))
                    if histories or _has_a_table(step):
                        step = with_invariants_before(step, editor)
                        step = LoopRewriter(step, TableAnalysis(step, replayable), editor).rewritten(
                            histories
                        )
            editor.emit(step)
    return editor.steps


def sparsify_loops(program: Program) -> Program:
    loops = (step for step in all_steps(program.steps, into_loops=False) if isinstance(step, ProgramLoop))
    if not any(map(_has_a_table, loops)):
        return program
    return eliminate_dead_code(
        replace(program, steps=_rewritten(program.steps, replayable_histories(program), {}))
    )
