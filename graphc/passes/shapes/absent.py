"""Removes a gradient's dependence on variables that are not inputs, and of which it needs only the shape.

It needs that in case a length is 1. Without the variable, its static type decides, as in Theano.
"""

from collections.abc import Callable, Sequence

from graphc.ir.graph import Apply, Variable
from graphc.ir.origin import inheriting
from graphc.ir.traversal import Graph
from graphc.ops.reduce import Reduce
from graphc.ops.shape import Broadcast, SumTo, insert_axes, with_pattern


def _by_types_alone(node: Apply) -> Variable | None:
    x, pattern = node.inputs[0], node.outputs[0].broadcastable
    if node.op.picks_elements:
        return x if x.broadcastable == pattern else None
    extra, ones = x.ndim - len(pattern), [axis for axis, flag in enumerate(pattern) if flag]
    axes = (*range(extra), *(axis + extra for axis in ones))
    return with_pattern(insert_axes(Reduce("add", axes).apply(x), ones), pattern)


def drop_absent_shapes(graph: Graph, is_absent: Callable[[Variable], bool]) -> Graph:
    if not (needs_absent := set(filter(is_absent, graph.roots)).difference(graph.inputs)):
        return graph

    def rewrite(node: Apply) -> Sequence[Variable] | None:
        if needs_absent.isdisjoint(node.inputs):
            return None
        fits_shapes = node.origin.in_gradient and isinstance(node.op, Broadcast | SumTo)
        if fits_shapes and node.inputs[0] not in needs_absent:
            with inheriting(node.origin):
                if (result := _by_types_alone(node)) is not None:
                    return [result]
        needs_absent.update(node.outputs)
        return None

    return graph.rewritten(rewrite, keep_order=True)
