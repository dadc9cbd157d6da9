"""Replaces calls by the graphs they stand for, and merges equal nodes.

All gradients are built by now, so overrides can go. Merging is what makes a gradient reuse the forward
intermediates that its override wrote out again.
"""

from collections.abc import Generator, Hashable, Sequence

from graphc.ir.graph import Apply, Constant, Variable
from graphc.ir.limits import MOST_NODES, too_many_nodes
from graphc.ir.op import communicates
from graphc.ir.origin import inheriting
from graphc.ir.traversal import Graph, in_written_order
from graphc.ops.loop import on_bodies

# Yields each expansion that it needs inlined first.
_Walk = Generator[Sequence[Variable], None, None]


class Inliner:
    """Common subexpression elimination, over the expansions of calls too."""

    def __init__(self, inputs: Sequence[Variable]) -> None:
        self._new = {x: x for x in inputs}
        self._merged: dict[Hashable, Sequence[Variable]] = {}
        self._communicates = False

    def inline(self, outputs: Sequence[Variable]) -> list[Variable]:
        # The walks are generators on a stack of their own, so that nesting costs no recursion.
        stack = [self._walk(outputs)]
        while stack:
            if (expansion := next(stack[-1], None)) is None:
                stack.pop()
            else:
                stack.append(self._walk(expansion))
        return [self._lookup(x) for x in outputs]

    def _lookup(self, x: Variable) -> Variable:
        if x not in self._new and isinstance(x, Constant):
            key = (x.type, id(x.data)) if x.ndim else (x.dtype, x.data.tobytes())
            self._new[x] = self._merged.setdefault(key, [x])[0]
        return self._new.get(x, x)

    def _keep_constants_apart(self, nodes: Sequence[Apply]) -> None:
        """Two of the user's may be equal on one rank only, which would then run fewer collectives."""
        written = (x for node in nodes if not node.origin.in_gradient for x in node.inputs)
        self._new.update({x: x for x in written if isinstance(x, Constant) and x not in self._new})

    def _walk(self, outputs: Sequence[Variable]) -> _Walk:
        nodes = in_written_order(outputs, self._new)
        self._communicates = self._communicates or communicates(nodes)
        if self._communicates:
            self._keep_constants_apart(nodes)
        for old in nodes:
            inputs = [self._lookup(x) for x in old.inputs]
            key = (old.op, *inputs)
            if key not in self._merged:
                if len(self._merged) > MOST_NODES:
                    raise too_many_nodes(old.origin)
                node = old.with_inputs(inputs)
                with inheriting(node.origin):
                    expansion = node.op.expand(node)
                if expansion is not None:
                    yield expansion
                    self._merged[key] = [self._lookup(y) for y in expansion]
                else:
                    self._merged[key] = node.outputs
                    self._new.update({y: y for y in node.outputs})
            for output, result in zip(old.outputs, self._merged[key], strict=True):
                self._new.setdefault(output, result)


def inline_calls(graph: Graph) -> Graph:
    return Graph(graph.inputs, Inliner(graph.inputs).inline(graph.outputs))


def inline_loop_bodies(graph: Graph) -> Graph:
    return on_bodies(lambda body: inline_loop_bodies(inline_calls(body)), graph)
