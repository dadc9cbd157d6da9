"""Takes a factorisation's values from a fuller one, such as their gradient needs, rather than make both."""

from collections.abc import Sequence

from graphc.ir.graph import Apply, Variable
from graphc.ir.origin import inheriting
from graphc.ir.traversal import Graph
from graphc.passes.inline import inline_calls


def share_factorisations(graph: Graph) -> Graph:
    present = {(node.op, node.inputs) for node in graph.nodes if node.op.needs_memory}
    fuller = {
        node: op for node in graph.nodes for op in node.op.supersets[::-1] if (op, node.inputs) in present
    }

    def rule(node: Apply, inputs: list[Variable]) -> Sequence[Variable] | None:
        with inheriting(node.origin):
            return fuller[node].outputs_for(*inputs) if node in fuller else None

    # Inlining merges the factorisations that are now equal.
    return inline_calls(graph.mapped(rule)) if fuller else graph
