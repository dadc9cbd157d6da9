"""Decides which values of a graph are batched, and which nodes must run example by example.

Those are the nodes whose shapes or branches are the example's own, as in `x[:n]` or a Python op that
declares no shape, with what reads their results.
They share one loop, so values whose shapes differ between examples never have to be stacked.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from graphc.ir.graph import Apply, Variable
from graphc.ir.op import Effect, Op
from graphc.ir.traversal import Graph, toposort
from graphc.ops.loop import Loop
from graphc.passes.guards import guarded_nodes
from graphc.passes.loops.analysis import ragged_outputs


class Classification(NamedTuple):
    batched: set[Variable]
    # The nodes that run example by example.
    mapped: set[Apply]


def _edits_gradient(op: Op) -> bool:
    """Whether it holds a nonlinear hook, which must see each example's gradient even of a shared value."""
    body = op.nested_graph
    return op.edits_gradient or (body is not None and any(_edits_gradient(node.op) for node in body.nodes))


def batched_in_loop(loop: Loop, flags: Sequence[bool]) -> set[Variable]:
    """The batched values of a step. A carry is batched from the start if any step can make it so."""
    inputs = {x for x, flag in zip(loop.body.inputs, flags, strict=False) if flag}
    while True:
        batched = classify(loop.body, inputs).batched
        spreading = {carry.current for carry in loop.carries if carry.next in batched} - inputs
        if not spreading:
            return batched
        inputs |= spreading


def _batched_outputs(node: Apply, flags: Sequence[bool]) -> Sequence[bool] | None:
    """A flag for each output, or None if no rule can batch the node."""
    op = node.op
    is_shared = not any(flags) or op.reads_shapes_only
    if not isinstance(op, Loop):
        return [_edits_gradient(op) if is_shared else flags[0] or not op.is_marker] * len(node.outputs)
    if is_shared:
        return None if _edits_gradient(op) else [False] * len(node.outputs)
    inner = batched_in_loop(op, flags)
    finals = [carry.current in inner for carry in op.carries]
    return None if op.stop in inner else [*finals, False, *(record.value in inner for record in op.records)]


def _spread(graph: Graph, inputs: Collection[Variable], mapped: set[Apply]) -> set[Variable]:
    """The batched values. Adds to `mapped` the nodes that no rule can batch."""
    batched = set(inputs)
    ragged: set[Variable] = set()
    given = set(graph.inputs)
    for node in graph.nodes:
        uneven = ragged_outputs(node, batched, ragged)
        regular = (
            not uneven and ragged.isdisjoint(node.inputs) and batched.isdisjoint(node.op.shaping_inputs(node))
        )
        flags = _batched_outputs(node, [x in batched for x in node.inputs]) if regular else None
        if flags is None:
            mapped.add(node)
            ragged.update(y for y in uneven if y not in given)
        if flags is None or node in mapped:
            flags = [True] * len(node.outputs)
        batched.update(y for y, flag in zip(node.outputs, flags, strict=True) if flag and y not in given)
    return batched


def _whole_branches(graph: Graph, mapped: set[Apply]) -> set[Apply]:
    """The nodes under the same conditions as mapped ones. A branch is lazy only beside its `ifelse`."""
    always = [
        *graph.outputs,
        *(node.outputs[0] for node in graph.nodes if Effect.ASSIGNS in node.op.side_effects),
    ]
    guards = guarded_nodes([(y, ()) for y in always], set(graph.inputs), add_conditions=False)
    conditions = {node: {*dict(guard), *node.inputs[2:] * node.op.is_lazy} for node, guard in guards.items()}
    split = {condition for node in mapped for condition in conditions[node]}
    return {node for node, own in conditions.items() if own & split}


def _between(graph: Graph, mapped: set[Apply]) -> set[Apply]:
    """The nodes that can come neither before the loop nor after it."""
    given, later = set(graph.inputs), set(mapped)
    for node in graph.nodes:
        if any(x.owner in later and x not in given for x in node.inputs):
            later.add(node)
    return later.intersection(toposort([x for node in mapped for x in node.inputs], given))


def _lookups_of_edits(graph: Graph, batched: set[Variable]) -> set[Apply]:
    """The edits of a shared table's gradient, and the lookups that alone read their result.

    By rule, each example's gradient would be a whole table. In a loop it is a few rows.
    """
    edits = [node for node in graph.nodes if batched.isdisjoint(node.inputs) and _edits_gradient(node.op)]
    found: set[Apply] = set()
    for edit in (node for node in edits if Effect.ASSIGNS not in node.op.side_effects):
        uses = (n for y in edit.outputs for n in graph.readers.get(y, ()))
        readers = {n for n in uses if n is None or not n.op.reads_shapes_only}
        lookups = {n for n in readers if n and n.op.is_lookup and batched.intersection(n.inputs[1:])}
        if lookups and lookups == readers:
            found.update([edit, *lookups])
    return found


def classify(graph: Graph, batched_inputs: Collection[Variable]) -> Classification:
    mapped: set[Apply] = set()
    while True:
        batched = _spread(graph, batched_inputs, mapped)
        mapped |= _lookups_of_edits(graph, batched)
        missing = (_whole_branches(graph, mapped) | _between(graph, mapped)) - mapped if mapped else None
        if not missing:
            return Classification(batched, mapped)
        mapped |= missing
