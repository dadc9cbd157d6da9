"""Which shapes may change when some values do: from one step of a loop to the next, or between examples."""

from collections.abc import Collection, Iterable, Sequence, Set

from graphc.ir.graph import Apply, Variable
from graphc.ir.traversal import Graph
from graphc.ops.call import Call
from graphc.ops.external import External
from graphc.ops.loop import Loop


def planned_count(count: Variable) -> Variable:
    """What a loop's count was before the loops that it replays ran, if none of them can stop early."""
    while (node := count.owner) is not None and isinstance(node.op, Loop) and node.op.stop is None:
        if count is not node.op.steps(node):
            break
        count = node.inputs[-1]
    return count


def _ragged_histories(loop: Loop, flags: Sequence[bool]) -> list[bool]:
    sources = {x for x, flag in zip(loop.body.inputs, flags, strict=False) if flag}
    while True:
        varying, ragged = _spread(loop.body.nodes, sources)
        for carry in reversed(loop.carries):  # so that a line of taps takes one round
            if carry.next in varying or carry.next in sources:
                sources.add(carry.current)
        if sources <= varying:
            break
    ragged -= {carry.next for carry in loop.carries}
    return [loop.stop in varying or record.value in ragged for record in loop.records]


def _ragged_flags(node: Apply, varying: Set[Variable], ragged: Set[Variable]) -> Sequence[bool]:
    op, count = node.op, len(node.outputs)
    # A body spares the copy that an expansion is. But a batched call's leaves out the batch's axis.
    if isinstance(op, Call):
        body = (op.nested_graph if ragged.isdisjoint(node.inputs) else None) or Graph(
            node.inputs, op.expand(node)
        )
        pairs = list(zip(body.inputs, node.inputs, strict=True))
        _, inner = _spread(
            body.nodes, *([x for x, outer in pairs if outer in part] for part in (varying, ragged))
        )
        return [y in inner for y in body.outputs]
    if not varying.isdisjoint(op.shaping_inputs(node)):
        return [True] * count
    if isinstance(op, External):
        return [not sized for sized in op.sized]
    if not ragged.isdisjoint(node.inputs):
        return [not op.spells_shape(node)] * count
    if isinstance(op, Loop):
        histories = _ragged_histories(op, [x in varying for x in node.inputs])
        return [False] * (count - len(histories)) + histories
    return [False] * count


def ragged_outputs(node: Apply, varying: Set[Variable], ragged: Set[Variable]) -> list[Variable]:
    """Those whose shape may depend on the values of `varying`, or on the shapes of its subset `ragged`."""
    if varying.isdisjoint(node.inputs) or all(all(y.broadcastable) for y in node.outputs):
        return []
    pairs = zip(node.outputs, _ragged_flags(node, varying, ragged), strict=True)
    return [y for y, is_ragged in pairs if is_ragged and not all(y.broadcastable)]


def _spread(
    nodes: Iterable[Apply], sources: Collection[Variable], ragged_sources: Collection[Variable] = ()
) -> tuple[set[Variable], set[Variable]]:
    """The values that vary with `sources`, and those of them whose shape does."""
    varying, ragged = set(sources), set(ragged_sources)
    for node in nodes:
        if not (ragged if node.op.reads_shapes_only else varying).isdisjoint(node.inputs):
            ragged.update(ragged_outputs(node, varying, ragged))
            varying.update(node.outputs)
    return varying, ragged


def ragged_values(loop: Loop) -> set[Variable]:
    """The values whose shape may differ between steps, so that their history cannot be an array."""
    return _spread(loop.body.nodes, [*(carry.current for carry in loop.carries), *loop.items])[1]
