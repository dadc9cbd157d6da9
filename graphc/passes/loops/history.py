"""Keeps only what is read of histories and contexts, so that a long loop needs constant memory."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from graphc.ir.constants import scalar_value
from graphc.ir.graph import Apply, Variable
from graphc.ir.traversal import Graph
from graphc.ops.external import External
from graphc.ops.loop import Loop
from graphc.ops.shape import Length
from graphc.ops.slicing import Slice, join_key

# A history of which more rows are read is kept whole.
MOST_KEPT = 1 << 20


def rows_seen(node: Apply) -> float:
    """How many final rows of its first input a node can see."""
    if isinstance(node.op, Length):
        return 0
    if not isinstance(node.op, Slice) or not node.op.layout:
        return math.inf
    item = join_key(node.op.layout, node.inputs[1:])[0]
    if isinstance(item, slice) and (item.start is None or item.step is not None):
        return math.inf
    ends = [item.start, *[item.stop] * (item.stop is not None)] if isinstance(item, slice) else [item]
    positions = [scalar_value(end) for end in ends]
    return -positions[0] if all(at is not None and at < 0 for at in positions) and positions[0] else math.inf


def _without_unread_contexts(graph: Graph) -> Graph:
    read = {*graph.outputs, *(x for node in graph.nodes for x in node.inputs)}
    unread = {
        node: node.op.forgetful
        for node in graph.nodes
        if isinstance(node.op, External) and node.op.forgetful and node.outputs[-1] not in read
    }
    if not unread:
        return graph
    new: dict[Variable, Variable] = {}
    for node in graph.nodes:
        copy = node.with_inputs([new.get(x, x) for x in node.inputs])
        new.update(
            zip(node.outputs, (copy.with_op(unread[node]) if node in unread else copy).outputs, strict=True)
        )
    return Graph(graph.inputs, [new.get(y, y) for y in graph.outputs])


def rows_read(graph: Graph) -> defaultdict[Variable, float]:
    """How many final rows are read of each output of a loop that is in use."""
    rows: defaultdict[Variable, float] = defaultdict(float, dict.fromkeys(graph.outputs, math.inf))
    for node in graph.nodes:
        for position, x in enumerate(node.inputs):
            if x.owner is not None and isinstance(x.owner.op, Loop):
                rows[x] = max(rows[x], math.inf if position else rows_seen(node))
    return rows


def trim_histories(graph: Graph) -> Graph:
    graph = _without_unread_contexts(graph)
    rows = rows_read(graph)
    # By op, since rewriting sees copies of the nodes.
    keep: dict[Loop, list[float]] = {}
    for node in graph.nodes:
        if isinstance(loop := node.op, Loop) and not loop.backwards and scalar_value(node.inputs[-2]) == 0:
            wanted = [max(rows[y], 1) for y in loop.histories(node)]
            keep[loop] = list(map(max, wanted, keep.get(loop, wanted)))

    def rewrite(node: Apply) -> Sequence[Variable] | None:
        op = node.op
        if isinstance(op, Loop) and op in keep:
            pairs = zip(op.records, keep[op], strict=True)
            trimmed = replace(
                op, records=tuple(r if n > MOST_KEPT else r._replace(keep=int(n)) for r, n in pairs)
            )
            return node.with_op(trimmed).outputs
        source = node.inputs[0].owner if op == Length(0) else None
        if (
            source is not None
            and isinstance(source.op, Loop)
            and node.inputs[0] in source.op.histories(source)
        ):
            return [source.op.steps(source)]
        return None

    return graph.rewritten(rewrite, keep_order=True) if keep else graph
