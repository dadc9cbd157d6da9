"""Computes functions such as `exp` of a step's scalars for all steps at once, where they can be vectorised.

That is before the loop for those that depend on no carry, and after it for those on which no carry depends.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce

from graphc.ir.constants import scalar_constant, scalar_value
from graphc.ir.dtypes import FLOATS
from graphc.ir.graph import Apply, Constant, Variable
from graphc.ir.origin import inheriting
from graphc.ir.traversal import Graph, in_written_order, leaves, mapped, toposort
from graphc.ops import scalar
from graphc.ops.control import IfElse
from graphc.ops.loop import Loop, Operands, with_loops_rewritten
from graphc.ops.shape import Broadcast, lengths
from graphc.ops.slicing import slice_axis
from graphc.passes.guards import LoopGuard, guards_in
from graphc.passes.loops.build import applied_recording, with_sequences
from graphc.passes.loops.history import rows_read
from graphc.passes.shapes.memory import TradeoffPolicy, allow_all


def is_scalar_arithmetic(node: Apply) -> bool:
    """Whether it is elementwise on scalars, and cannot fail."""
    return node.op.is_elementwise and not node.op.side_effects and not node.outputs[0].ndim


def _scalar_nodes(loop: Loop) -> list[Apply]:
    """The scalar arithmetic that runs in every iteration."""
    return [node for node, guard in guards_in(loop).items() if not guard and is_scalar_arithmetic(node)]


def _costly_results(nodes: Sequence[Apply]) -> set[Variable]:
    """The values for which some of these nodes do enough work to be worth a pass over memory."""
    costly: set[Variable] = set()
    for node in nodes:
        if node.op.is_costly or not costly.isdisjoint(node.inputs):
            costly.update(node.outputs)
    return costly


def _for_all_steps(
    values: Sequence[Variable], given: Mapping[Variable, Variable], operands: Operands, length: Variable
) -> list[Variable]:
    """Vectors of the values at every step. They are under the loop guard, as hoisted operands must be."""

    def rule(node: Apply, inputs: list[Variable]) -> Sequence[Variable]:
        with inheriting(node.origin):
            return node.op.outputs_for(*inputs)

    loop_guard = LoopGuard().apply(operands.first, operands.count)
    results = mapped(in_written_order(values, given), values, dict(given), rule)
    pairs = ((x, scalar_constant(0, x.dtype)) for x in results)
    return [IfElse().apply(*(Broadcast().apply(x, length) for x in pair), loop_guard) for pair in pairs]


def _with_work_before(loop: Loop, operands: Operands, may: Callable[[], bool]) -> tuple[Loop, Operands]:
    # A sequence of integers is usually a range, which takes no memory.
    pairs = zip(loop.items, operands.sequences, strict=True)
    sequences = {item: x for item, x in pairs if not item.ndim and item.dtype in FLOATS}
    known, early = {*sequences, *loop.constants}, []
    for node in _scalar_nodes(loop):
        if all(x in known or isinstance(x, Constant) for x in node.inputs):
            known.update(node.outputs)
            early.append(node)
    costly = _costly_results(early)
    moved = [x for x in leaves(loop.body.outputs, known) if x in costly]
    used = [x for x in leaves(moved) if x in sequences]
    if not used or not may():
        return loop, operands
    # If one is too short, that is for the loop to report.
    length = scalar.maximum(
        reduce(scalar.minimum, [lengths(sequences[x])[0] for x in used], operands.count), 0
    )
    given = dict(zip(loop.constants, operands.constants, strict=True))
    given |= {x: slice_axis(sequences[x], 0, slice(length)) for x in used}
    vectors = _for_all_steps(moved, given, operands, length)
    return with_sequences(loop, operands, dict(zip(moved, vectors, strict=True)))


def _applied_with_work_after(
    loop: Loop, operands: Operands, rows: Mapping[int, float], may: Callable[[], bool]
) -> Sequence[Variable]:
    """`rows` has how many rows are read of each live history. Only a whole one can be computed later."""
    whole = [j for j, count in rows.items() if count == math.inf and not loop.records[j].guard]
    others = [loop.records[j].value for j in rows if j not in whole]
    controls = loop.body.outputs[len(loop.carries) + len(loop.records) :]
    scalars, inputs = _scalar_nodes(loop), set(loop.body.inputs)
    behind = set(toposort([loop.records[j].value for j in whole], inputs))
    others += [y for node in behind.difference(scalars) for y in node.outputs]
    staying = set(toposort([*(carry.next for carry in loop.carries), *others, *controls], inputs))
    costly = _costly_results([node for node in scalars if node not in staying])
    moved = [j for j in whole if loop.records[j].value in costly]
    if not moved or not may():
        return loop.apply(operands).outputs
    values = [loop.records[j].value for j in moved]
    given = dict(zip(loop.constants, operands.constants, strict=True))
    sources = leaves(values, {y for node in staying for y in node.outputs})
    recorded = [x for x in sources if x not in given and not isinstance(x, Constant)]
    outputs, histories = applied_recording(loop, operands, recorded)
    vectors = _for_all_steps(values, given | histories, operands, outputs[len(loop.carries)])
    for j, history in zip(moved, vectors, strict=True):
        outputs[len(loop.carries) + 1 + j] = history
    return outputs


def vectorise_scalars(graph: Graph, allows: TradeoffPolicy = allow_all) -> Graph:
    def rewrite(node: Apply, loop: Loop, operands: Operands) -> Sequence[Variable] | None:
        if scalar_value(operands.first) != 0:
            return None
        rows = {j: rows_read(graph, y) for j, y in enumerate(loop.histories(node)) if y in graph.readers}
        may = partial(allows, "scalars", node)
        # With a stop, most of the sequences may never be reached.
        changed = _with_work_before(loop, operands, may) if loop.stop is None else (loop, operands)
        return _applied_with_work_after(*changed, rows, may)

    return with_loops_rewritten(graph, rewrite)
