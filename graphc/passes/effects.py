"""Makes every rank run the same collectives in the same order, whatever its shapes.

A token passes through the collectives in written order, and through loops as a carry, and the first output
waits for it. To the later passes that is ordinary data: none can merge two of them, or drop, hoist or swap
one. The token counts the collectives that the call has run, and the ranks compare it in each message.
"""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from graphc.ir.graph import Variable
from graphc.ir.origin import inheriting
from graphc.ir.traversal import Graph, communicates
from graphc.ops.control import Require
from graphc.ops.loop import Carry, Loop
from graphc.ops.shape import integer


def _threaded(graph: Graph, token: Variable, places: Iterator[int]) -> tuple[list[Variable], Variable]:
    """A copy of the outputs, and the token after the last collective."""
    new: dict[Variable, Variable] = {}
    for node in graph.nodes:
        op, inputs = node.op, [new.get(x, x) for x in node.inputs]
        if op.is_collective:
            inputs[1:3] = token, integer(next(places))
            outputs = [*node.with_inputs(inputs).outputs]
            token = outputs[-1]
        elif isinstance(op, Loop) and communicates([node]):
            current = token.type()
            results, last = _threaded(op.body, current, places)
            loop = op.with_outputs(results)
            loop = replace(loop, carries=(*loop.carries, Carry(current, last, "the count of collectives")))
            inputs.insert(len(op.constants) + len(op.carries), token)
            with inheriting(node.origin):
                outputs = [*loop.apply(loop.operands(inputs)).outputs]
            token = outputs.pop(len(op.carries))
        else:
            outputs = [*node.with_inputs(inputs).outputs]
        new.update(zip(node.outputs, outputs, strict=True))
    return [new.get(y, y) for y in graph.outputs], token


def _count(graph: Graph) -> int:
    return sum(_count(n.op.body) if isinstance(n.op, Loop) else n.op.is_collective for n in graph.nodes)


def order_collectives(graph: Graph) -> Graph:
    """For a whole function, the bodies of its loops included."""
    if not communicates(graph.nodes):
        return graph
    # Places count down, so ranks whose functions have different numbers of collectives differ at the first.
    (first, *others), token = _threaded(graph, integer(0), itertools.count(_count(graph), -1))
    # It always holds, but a check is never pruned.
    after_all = Require(ValueError, "The count of collectives has overflowed.").apply(first, token >= 0)
    return Graph(graph.inputs, [after_all, *others])
