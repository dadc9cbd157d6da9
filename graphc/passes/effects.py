"""Makes every rank run the same collectives in the same order, whatever its shapes.

A token passes through the collectives in written order, and through loops as a carry, and the first output
waits for it. To the later passes that is ordinary data: none can merge two of them, or drop, hoist or swap
one. The token counts the collectives that the call has run, and the ranks compare it in each message.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from graphc.ir.graph import Apply, Variable
from graphc.ir.op import communicates
from graphc.ir.origin import inheriting
from graphc.ir.traversal import Graph
from graphc.ops.control import Require
from graphc.ops.loop import Carry, loops_among
from graphc.ops.shape import integer


def _threaded(graph: Graph, token: Variable, places: Iterator[int]) -> tuple[Sequence[Variable], Variable]:
    """A copy of the outputs, and the token after the last collective."""
    loops = loops_among(graph.nodes)

    def rule(node: Apply, inputs: list[Variable]) -> Sequence[Variable] | None:
        nonlocal token
        if not communicates([node]):
            return None
        if (old := loops.get(node)) is None:
            inputs[1:3] = token, integer(next(places))
            *_, token = outputs = list(node.with_inputs(inputs).outputs)
            return outputs
        current = token.type()
        results, last = _threaded(old.body, current, places)
        loop = old.with_outputs(results)
        loop = replace(loop, carries=(*loop.carries, Carry(current, last, "the count of collectives")))
        inputs.insert(len(old.constants) + len(old.carries), token)
        with inheriting(node.origin):
            outputs = [*loop.outputs_for(*inputs)]
        token = outputs.pop(len(old.carries))
        return outputs

    return graph.mapped(rule).outputs, token


def _count(graph: Graph) -> int:
    return sum(_count(body) if (body := n.op.nested_graph) else communicates([n]) for n in graph.nodes)


def order_collectives(graph: Graph) -> Graph:
    """For a whole function, the bodies of its loops included."""
    if not communicates(graph.nodes):
        return graph
    # Places count down, so ranks whose functions have different numbers of collectives differ at the first.
    (first, *others), token = _threaded(graph, integer(0), itertools.count(_count(graph), -1))
    # It always holds, but a check is never pruned.
    after_all = Require(ValueError, "The count of collectives has overflowed.").apply(first, token >= 0)
    return Graph(graph.inputs, [after_all, *others])
