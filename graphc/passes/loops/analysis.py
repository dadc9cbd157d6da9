"""Which shapes may change when some values do: from one step of a loop to the next, or between examples."""

from collections.abc import Collection, Iterable, Sequence, Set

from graphc.ir.graph import Apply, Variable
from graphc.ir.traversal import Graph
from graphc.ops.call import Call
from graphc.ops.loop import Loop


def planned_count(count: Variable) -> Variable:
    """A trip count, traced back through the forward loops that it is taken from, if they cannot stop."""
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
    if isinstance(op, Call):
        # Its body is cheaper than an expansion. But that of a batched call lacks the batch axis.
        body = op.nested_graph
        if body is None or not ragged.isdisjoint(node.inputs):
            body = Graph(node.inputs, op.expand(node))
        pairs = list(zip(body.inputs, node.inputs, strict=True))
        sources = ([x for x, outer in pairs if outer in part] for part in (varying, ragged))
        _, inner = _spread(body.nodes, *sources)
        return [y in inner for y in body.outputs]
    if not varying.isdisjoint(op.shaping_inputs(node)):
        return [True] * count
    if op.dynamic_shapes:
        return op.dynamic_shapes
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
