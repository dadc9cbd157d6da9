"""`mode="reference"`: the graph as it was written, evaluated node by node with NumPy."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np

from graphc.ir.dtypes import Array
from graphc.ir.facts import Complaint, Detail, Facts, saturate
from graphc.ir.graph import Apply, Constant, Variable
from graphc.ir.sizes import LARGEST, Shape, Size
from graphc.ir.traversal import Graph


class _ValueFacts(Facts):
    def __init__(self, node: Apply, values: Sequence[Array]) -> None:
        self._origin, self._values = node.origin, dict(zip(node.inputs, values, strict=True))

    def shape(self, x: Variable) -> Shape:
        return self._values[x].shape

    def size(self, x: Variable) -> Size:
        return saturate(self._values[x].item())

    def extremes(self, indices: Variable) -> tuple[Size, Size]:
        value = self._values[indices]
        return (saturate(value.min()), saturate(value.max())) if value.size else (LARGEST, -LARGEST)

    def require(self, condition: Size, error: type[Exception], template: str, *details: Detail) -> None:
        if condition != 1:
            complaint = Complaint(error, template, details, self._origin)
            raise complaint.exception(complaint.sizes)


def evaluate_node(node: Apply, values: Sequence[Array]) -> Sequence[Array]:
    facts = _ValueFacts(node, values)
    for shaped in node.op.infer_outputs(facts, node.inputs):
        facts.require_room(shaped.shape)
    with np.errstate(all="ignore"):
        return node.op.evaluate_outputs(values)


def evaluate_graph(graph: Graph, arguments: Sequence[Array]) -> list[Array]:
    """The outputs of a graph without calls, as new arrays."""
    values = dict(zip(graph.inputs, arguments, strict=True))
    reads_left = Counter([x for node in graph.nodes for x in node.inputs] + list(graph.outputs))

    def read(x: Variable) -> Array:
        reads_left[x] -= 1
        if isinstance(x, Constant) and x not in values:
            return x.data
        return values[x] if reads_left[x] else values.pop(x)

    for node in graph.nodes:
        results = evaluate_node(node, [read(x) for x in node.inputs])
        values.update(
            {y: value for y, value in zip(node.outputs, results, strict=True) if y not in graph.inputs}
        )
    return [np.array(read(x), order="C") for x in graph.outputs]
