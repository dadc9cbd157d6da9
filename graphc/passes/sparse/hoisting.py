"""LICM on a program, for work on whole tables that only the known shapes show to be invariant."""

from dataclasses import replace

from graphc.ir import sizes
from graphc.ir.dtypes import INTEGERS
from graphc.ir.graph import Apply
from graphc.passes.shapes.editor import ProgramEditor
from graphc.passes.shapes.program import ProgramLoop, defined_by, symbols_in, tensor_inputs
from graphc.passes.sparse.analysis import bound_in
from graphc.passes.sparse.chains import is_small

# Each is then held throughout the loop.
_MOST_TABLES = 4


def _can_speculate(node: Apply) -> bool:
    """Whether it may run ahead of the checks in a loop. Those of shapes are before the loop already."""
    op, operands = node.op, tensor_inputs(node)
    if op.side_effects or op.needs_memory:
        return False
    if op.is_elementwise or op.is_view or not node.inputs:
        return True
    # Integers may be indices, whose range is checked in the loop.
    return len(operands) == 1 and (operands[0].dtype not in INTEGERS or bool(op.linear_in(node)))


def with_invariants_before(loop: ProgramLoop, outside: ProgramEditor) -> ProgramLoop:
    inner, own = set(bound_in(loop)), {*(carry.current for carry in loop.carries), *defined_by(*loop.body)}
    moved: dict[Apply, None] = {}
    for node in (step for step in loop.body if isinstance(step, Apply)):
        if own.isdisjoint(node.inputs) and inner.isdisjoint(symbols_in(node)) and _can_speculate(node):
            own.difference_update(node.outputs)
            moved[node] = None
    rest = replace(loop, body=[step for step in loop.body if step not in moved])
    held = {x for x in rest.reads if x.owner in moved and x.ndim and not x.owner.op.is_generated}
    operands = (x for node in moved if not node.op.picks_elements for x in node.inputs)
    if len(held) > _MOST_TABLES or not any(x.ndim and is_small(0, x) for x in operands):
        return loop
    with outside.under(sizes.holds(sizes.less(loop.header.first, loop.header.count))):
        for node in moved:
            outside.emit(node)
    return rest
