"""Keeps only what is read of histories and contexts, so that a long loop needs constant memory."""

import math
from collections.abc import Sequence
from dataclasses import replace

from graphc.ir.constants import scalar_value
from graphc.ir.graph import Apply, Variable
from graphc.ir.traversal import Graph
from graphc.ops.external import External
from graphc.ops.indexing import Region
from graphc.ops.loop import loops_among
from graphc.ops.shape import Length

# A history of which more rows are read is kept whole.
MOST_KEPT = 1 << 20


def rows_seen(node: Apply) -> float:
    """How many final rows of its first input a node can see."""
    if node.op.reads_shapes_only:
        return 0
    if not node.op.is_lookup or not (subscript := Region.of(node).subscript):
        return math.inf
    item = subscript[0]
    if isinstance(item, slice) and (item.start is None or item.step is not None):
        return math.inf
    ends = [item.start, *[item.stop] * (item.stop is not None)] if isinstance(item, slice) else [item]
    positions = [scalar_value(end) for end in ends]
    return -positions[0] if all(at is not None and at < 0 for at in positions) and positions[0] else math.inf


def drop_unread_contexts(graph: Graph) -> Graph:
    def rule(node: Apply, inputs: list[Variable]) -> Sequence[Variable] | None:
        return node.with_inputs(inputs).with_op(unread[node]).outputs if node in unread else None

    unread = {
        node: node.op.forgetful
        for node in graph.nodes
        if isinstance(node.op, External) and node.op.forgetful and node.outputs[-1] not in graph.readers
    }
    return graph.mapped(rule) if unread else graph


def readers_by_row(graph: Graph, history: Variable) -> list[Apply | None]:
    """The nodes that have a history as their first input alone, and None for any other use of it."""
    readers = graph.readers.get(history, ())
    return [node if node and history not in set(node.inputs[1:]) else None for node in readers]


def rows_read(graph: Graph, history: Variable) -> float:
    """How many final rows of a history are read."""
    return max((rows_seen(node) if node else math.inf for node in readers_by_row(graph, history)), default=0)


def trim_histories(graph: Graph) -> Graph:
    loops = loops_among(graph.nodes)

    def rule(node: Apply, inputs: list[Variable]) -> Sequence[Variable] | None:
        if (loop := loops.get(node)) and not loop.backwards and scalar_value(inputs[-2]) == 0:
            pairs = zip(
                loop.records, (max(rows_read(graph, y), 1) for y in loop.histories(node)), strict=True
            )
            records = tuple(r if n > MOST_KEPT else r._replace(keep=int(n)) for r, n in pairs)
            return node.with_inputs(inputs).with_op(replace(loop, records=records)).outputs
        source = node.inputs[0].owner if node.op == Length(0) else None
        if source in loops and node.inputs[0] in loops[source].histories(source) and inputs[0].owner:
            return [loops[source].steps(inputs[0].owner)]
        return None

    return graph.mapped(rule) if loops else graph
