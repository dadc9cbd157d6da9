"""Replaces calls by the graphs they stand for. All gradients are built by now, so overrides can go."""

from collections.abc import Generator, Sequence

from graphc.ir.graph import Variable
from graphc.ir.traversal import Graph, toposort
from graphc.ops.call import Call

# Yields each expansion that it needs inlined, with the variables that bound it, and is sent the result.
_Walk = Generator[tuple[Sequence[Variable], Sequence[Variable]], list[Variable], list[Variable]]


def inline_calls(graph: Graph) -> Graph:
    # Without this, a gradient that repeats a nested call would double the work at every level.
    expanded: dict[tuple[Call, tuple[Variable, ...]], Sequence[Variable]] = {}

    def walk(outputs: Sequence[Variable], boundary: Sequence[Variable]) -> _Walk:
        new = {x: x for x in boundary}
        for node in toposort(outputs, set(boundary)):
            inputs = tuple([new.get(x, x) for x in node.inputs])
            results: Sequence[Variable]
            if not isinstance(node.op, Call):
                results = node.outputs if inputs == node.inputs else node.with_inputs(inputs).outputs
            elif (node.op, inputs) in expanded:
                results = expanded[node.op, inputs]
            else:
                results = expanded[node.op, inputs] = yield node.op.expand(inputs), inputs
            for old, result in zip(node.outputs, results, strict=True):
                new.setdefault(old, result)
        return [new.get(x, x) for x in outputs]

    # The walks are generators on a stack of their own, so that nesting costs no recursion.
    stack = [walk(graph.outputs, graph.inputs)]
    finished: list[Variable] | None = None
    while stack:
        try:
            request = next(stack[-1]) if finished is None else stack[-1].send(finished)
        except StopIteration as stop:
            stack.pop()
            finished = stop.value
        else:
            stack.append(walk(*request))
            finished = None
    assert finished is not None
    return Graph(graph.inputs, finished)
