"""The passes that do not depend on shapes. They run once for a function; `specialise` runs for each variant."""

from graphc.ir.traversal import Graph
from graphc.passes.inline import inline_calls
from graphc.passes.stable import stabilise

PIPELINE = (
    inline_calls,  # all gradients are built, so overrides can go
    stabilise,  # after inlining, so that a form is found across the edge of a call
)


def prepare(graph: Graph) -> Graph:
    for step in PIPELINE:
        graph = step(graph)
    return graph
