"""Moves work on whole tables out of a loop, where only the known shapes show that it is an invariant."""

from __future__ import annotations

from dataclasses import replace

from graphc.ir import sizes
from graphc.ir.graph import Apply, Variable
from graphc.ops.elementwise import Elementwise
from graphc.ops.external import UserScalar
from graphc.ops.reduce import Cumulative, Reduce
from graphc.ops.shape import Broadcast, DimShuffle, Reshape
from graphc.ops.slicing import Slice
from graphc.passes.shapes.editor import ProgramEditor, holds
from graphc.passes.shapes.program import Append, ProgramLoop, SizeValue, Step, all_steps, read_by, sizes_in
from graphc.passes.sparse.analysis import bound_in
from graphc.passes.sparse.regions import is_small

# Each is then held throughout the loop.
_MOST_TABLES = 4
# These fail only by their shapes, which are checked before the loop.
_SAFE = (Elementwise, Reduce, Cumulative, Broadcast, DimShuffle, Reshape, Slice, SizeValue)


def with_invariants_before(loop: ProgramLoop, outside: ProgramEditor) -> ProgramLoop:
    inner = set(bound_in(loop))
    own = {carry.current for carry in loop.carries}
    for step in all_steps(loop.body, into_loops=False):
        own.update(_results(step))
    moved: dict[Step, None] = {}
    for node in loop.body:
        if isinstance(node, Apply) and isinstance(node.op, _SAFE) and not isinstance(node.op, UserScalar):
            lengths = sizes_in(node)
            if own.isdisjoint(node.inputs) and inner.isdisjoint(sizes.symbols(*lengths)):
                own.difference_update(node.outputs)
                moved[node] = None
    body = [step for step in loop.body if step not in moved]
    work = [node for node in moved if isinstance(node, Apply) and not node.op.picks_elements]
    read = {*(x for step in body for x in read_by(step)), *(carry.next for carry in loop.carries)}
    held = [x for x in read if x.owner in moved and x.ndim and not isinstance(x.owner.op, Broadcast)]
    if len(held) > _MOST_TABLES or not any(x.ndim and is_small(0, x) for node in work for x in node.inputs):
        return loop
    with outside.under(holds(sizes.less(loop.header.first, loop.header.count))):
        for node in moved:
            outside.emit(node)
    return replace(loop, body=body)


def _results(step: Step) -> list[Variable]:
    if not isinstance(step, ProgramLoop):
        return list(step.outputs) if isinstance(step, Apply) else []
    parts = all_steps(step.body)
    return [*(carry.final for carry in step.carries), *(p.history for p in parts if isinstance(p, Append))]
