"""Makes an iteration that touches a few rows of a large tensor, a table, cost only those rows.

As written, it may materialise whole tables: zeros with a few rows added, a choice between two versions, or
a row of a history for a derivative. This pass runs on a specialised program, where it is known what is
large and what is read.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

from graphc.ir.graph import Apply, Variable
from graphc.ir.origin import inheriting
from graphc.ops import scalar
from graphc.ops.primitive import operand_of
from graphc.passes.shapes.dce import eliminate_dead_code
from graphc.passes.shapes.editor import ProgramEditor
from graphc.passes.shapes.program import Program, ProgramLoop, Step, loops_in
from graphc.passes.sparse.analysis import TableAnalysis
from graphc.passes.sparse.chains import is_small
from graphc.passes.sparse.hoisting import with_invariants_before
from graphc.passes.sparse.logs import LoggedHistory
from graphc.passes.sparse.replay import replayable_histories, with_replays
from graphc.passes.sparse.rewriting import LoopRewriter


def _has_a_table(loop: ProgramLoop) -> bool:
    """Whether it updates or chooses a large tensor, or may carry one along unchanged."""
    for carry in loop.carries:
        is_kept = carry.next is carry.current or operand_of(carry.next, scalar.switch) is not None
        if is_kept and is_small(0, carry.current):
            return True
    nodes = (step for step in loop.flat_body if isinstance(step, Apply))
    results = (node.outputs[0] for node in nodes if node.op.update_mode or node.op.is_lazy)
    return any(is_small(0, y) for y in results) or any(map(_has_a_table, loops_in(loop.body)))


def _rewritten(
    steps: Sequence[Step], replayable: Collection[Variable], histories: dict[Variable, LoggedHistory]
) -> list[Step]:
    editor = ProgramEditor()
    for step in editor.visit(steps):
        if isinstance(step, ProgramLoop):
            with inheriting(step.header.source.origin):
                step = with_replays(step, histories) if histories else step
                step = replace(step, body=_rewritten(step.body, replayable, histories))
                if histories or _has_a_table(step):
                    step = with_invariants_before(step, editor)
                    step = LoopRewriter(step, TableAnalysis(step, replayable), editor).rewritten(histories)
        editor.emit(step)
    return editor.steps


def sparsify_loops(program: Program) -> Program:
    if not any(map(_has_a_table, loops_in(program.steps))):
        return program
    steps = _rewritten(program.steps, replayable_histories(program), {})
    return eliminate_dead_code(replace(program, steps=steps))
