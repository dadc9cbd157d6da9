"""Takes a factorisation's values from a fuller one, such as their gradient needs, rather than make both."""

from graphc.ir.graph import Variable
from graphc.ir.origin import inheriting
from graphc.ir.traversal import Graph
from graphc.ops.linalg.stacks import MatrixRoutine
from graphc.passes.inline import inline_calls


def share_factorisations(graph: Graph) -> Graph:
    present = {(node.op, node.inputs) for node in graph.nodes if isinstance(node.op, MatrixRoutine)}
    fuller = {
        node: op
        for node in graph.nodes
        if isinstance(node.op, MatrixRoutine)
        for op in node.op.supersets[::-1]
        if (op, node.inputs) in present
    }
    if not fuller:
        return graph
    new: dict[Variable, Variable] = {}
    for node in graph.nodes:
        inputs = [new.get(x, x) for x in node.inputs]
        with inheriting(node.origin):
            outputs = fuller[node].apply(*inputs) if node in fuller else node.with_inputs(inputs).outputs
        new.update(zip(node.outputs, outputs, strict=False))
    # Inlining merges the twins.
    return inline_calls(Graph(graph.inputs, [new.get(y, y) for y in graph.outputs]))
