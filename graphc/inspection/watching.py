"""Running a function node by node, with a user's code around each node."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

from graphc.ir.dtypes import Array
from graphc.ir.graph import Apply
from graphc.ir.traversal import Graph, bodies
from graphc.passes import pipeline
from graphc.runtime.assemble import Assembly
from graphc.runtime.reference import Interpreter

# (position, node, input values, compute) -> what `compute()` returns, which is the output values.
Watcher: TypeAlias = Callable[[int, Apply, Sequence[Array], Callable[[], Sequence[Array]]], Sequence[Array]]


class _Watching(Interpreter):
    def __init__(self, graph: Graph, watcher: Watcher) -> None:
        self._watcher, graphs = watcher, [graph, *bodies(graph.nodes)]
        self._positions = {node: position for each in graphs for position, node in enumerate(each.nodes)}

    def node(self, node: Apply, values: Sequence[Array]) -> Sequence[Array]:
        return self._watcher(self._positions[node], node, values, partial(super().node, node, values))


def watched(assembly: Assembly, watcher: Watcher) -> Callable[[Sequence[Array]], list[Array]]:
    """The assembly's graph as a function of arrays, which hands `watcher` every node, those in loops too."""
    graph = pipeline.run(pipeline.STABLE_REFERENCE, assembly.graph)
    return partial(_Watching(graph, watcher), graph)
