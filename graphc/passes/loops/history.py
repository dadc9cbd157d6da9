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
from graphc.ops.loop import loops_among
from graphc.ops.shape import Length
from graphc.ops.slicing import Slice, join_key

# A history of which more rows are read is kept whole.
MOST_KEPT = 1 << 20


def rows_seen(node: Apply) -> float:
    """How many final rows of its first input a node can see."""
    if node.op.reads_shapes_only:
        return 0
    if not isinstance(node.op, Slice) or not node.op.layout:
        return math.inf
    item = join_key(node.op.layout, node.inputs[1:])[0]
    if isinstance(item, slice) and (item.start is None or item.step is not None):
        return math.inf
    ends = [item.start, *[item.stop] * (item.stop is not None)] if isinstance(item, slice) else [item]
    positions = [scalar_value(end) for end in ends]
    return -positions[0] if all(at is not None and at < 0 for at in positions) and positions[0] else math.inf


def drop_unread_contexts(graph: Graph) -> Graph:
    read = {*graph.outputs, *(x for node in graph.nodes for x in node.inputs)}
    unread = {
        node: node.op.forgetful
        for node in graph.nodes
        if isinstance(node.op, External) and node.op.forgetful and node.outputs[-1] not in read
    }
    return (
        graph.mapped(
            lambda node, inputs: (
                node.with_inputs(inputs).with_op(unread[node]).outputs if node in unread else None
            )
        )
        if unread
        else graph
    )


def rows_read(graph: Graph) -> defaultdict[Variable, float]:
    """How many final rows are read of each output of a loop that is in use."""
    rows: defaultdict[Variable, float] = defaultdict(float, dict.fromkeys(graph.outputs, math.inf))
    loops = loops_among(graph.nodes)
    for node in graph.nodes if loops else ():
        for position, x in enumerate(node.inputs):
            if x.owner in loops:
                rows[x] = max(rows[x], math.inf if position else rows_seen(node))
    return rows


def trim_histories(graph: Graph) -> Graph:
    rows, loops = rows_read(graph), loops_among(graph.nodes)

    def rule(node: Apply, inputs: list[Variable]) -> Sequence[Variable] | None:
        if (loop := loops.get(node)) and not loop.backwards and scalar_value(inputs[-2]) == 0:
            pairs = zip(loop.records, (max(rows[y], 1) for y in loop.histories(node)), strict=True)
            records = tuple(r if n > MOST_KEPT else r._replace(keep=int(n)) for r, n in pairs)
            return node.with_inputs(inputs).with_op(replace(loop, records=records)).outputs
        source = node.inputs[0].owner if node.op == Length(0) else None
        if source in loops and node.inputs[0] in loops[source].histories(source) and inputs[0].owner:
            return [loops[source].steps(inputs[0].owner)]
        return None

    return graph.mapped(rule) if loops else graph
