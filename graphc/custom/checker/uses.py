"""Runs a graph node by node, to find each use of a custom gradient and the values that reach it."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from graphc.custom.checker.evaluate import ArrayFunction, value_of_root
from graphc.custom.numpy_op import Forward
from graphc.custom.subgraph import Subgraph
from graphc.custom.theano_op import Op
from graphc.ir.dtypes import Array
from graphc.ir.graph import Apply, Constant, Variable
from graphc.ir.traversal import Graph
from graphc.ops.control import IfElse
from graphc.ops.loop import Loop
from graphc.passes.batching.calls import Batched
from graphc.passes.guards import guarded_nodes

# More steps are visited than checked, to reach ops in a branch that few of the steps take.
STEPS_VISITED, INNER_STEPS_VISITED, CHECKS_PER_LOOP, CHECKS_PER_NODE = 32, 4, 5, 20


class Evaluated(NamedTuple):
    array: Array
    # Computed from constants alone, so that nobody needs its gradient.
    is_constant: bool = False


class Use(NamedTuple):
    node: Apply
    inputs: Sequence[Evaluated]
    # The step of each loop around it, or the example of each batch, outermost first.
    steps: tuple[str, ...]


def is_custom(node: Apply) -> bool:
    op = node.op
    if isinstance(op, Subgraph):
        return op.has_forward_rule or op.has_reverse_rule
    return isinstance(op, Forward | Op)


def _spread(first: int, count: int, most: int) -> list[int]:
    """Steps from all over the range, in an order in which any first few are far apart too."""
    steps = [int(t) for t in np.linspace(first, count - 1, min(most, max(count - first, 0))).round()]
    halving = sorted(range(1, len(steps) - 1), key=lambda i: -(i & -i))
    return list(dict.fromkeys([*steps[:1], *steps[-1:], *(steps[i] for i in halving)]))


class Walk:
    def __init__(self, given: Mapping[Variable, Array], visit: Callable[[Use], None]) -> None:
        self._given, self._visit = given, visit
        self._opened: dict[Graph, Graph] = {}
        self._functions: dict[Apply, ArrayFunction] = {}
        self._checks: Counter[Apply] = Counter()
        self._checks_in_loop: Counter[tuple[Apply, tuple[str, ...]]] = Counter()

    def _open(self, graph: Graph) -> Graph:
        """Without the subgraphs that override nothing, so that an `ifelse` in one guards its operands too."""

        def contents(node: Apply) -> Sequence[Variable] | None:
            if isinstance(node.op, Subgraph) and not is_custom(node):
                return self._open(node.op.body)(*node.inputs)
            return None

        if graph not in self._opened:
            self._opened[graph] = graph.rewritten(contents)
        return self._opened[graph]

    def _custom_nodes(self, graph: Graph) -> Iterator[Apply]:
        for node in self._open(graph).nodes:
            if is_custom(node):
                yield node
            if isinstance(node.op, Subgraph | Loop | Batched):
                yield from self._custom_nodes(node.op.body)

    def unreached(self, graph: Graph) -> list[Apply]:
        return [node for node in self._custom_nodes(graph) if node not in self._checks]

    def run(self, graph: Graph, arguments: Sequence[Evaluated], steps: tuple[str, ...] = ()) -> None:
        graph = self._open(graph)
        values = dict(zip(graph.inputs, arguments, strict=True))

        def read(x: Variable) -> Evaluated:
            return values.get(x) or Evaluated(value_of_root(x, self._given), isinstance(x, Constant))

        for node, guard in guarded_nodes([(y, ()) for y in graph.outputs], set(graph.inputs)).items():
            if not all(read(condition).array == wanted for condition, wanted in guard):
                continue
            if isinstance(node.op, IfElse):
                arrays = [read(node.inputs[0 if read(node.inputs[2]).array else 1]).array]
                is_constant = False
            else:
                inputs = [read(x) for x in node.inputs]
                arrays, is_constant = self._evaluate(node, inputs), all(x.is_constant for x in inputs)
                self._enter(Use(node, inputs, steps), arrays)
            for y, array in zip(node.outputs, arrays, strict=True):
                values.setdefault(y, Evaluated(array, is_constant))

    def _evaluate(self, node: Apply, inputs: Sequence[Evaluated]) -> list[Array]:
        if node not in self._functions:
            self._functions[node] = ArrayFunction(node.inputs, node.outputs, self._given)
        return self._functions[node](*(x.array for x in inputs))

    def _enter(self, use: Use, outputs: Sequence[Array]) -> None:
        node, op, place = use.node, use.node.op, (use.node, use.steps[:-1])
        is_due = self._checks[node] < CHECKS_PER_NODE and self._checks_in_loop[place] < CHECKS_PER_LOOP
        if is_custom(node) and (is_due or not use.steps):
            self._checks[node] += 1
            self._checks_in_loop[place] += 1
            self._visit(use)
        if isinstance(op, Subgraph | Loop | Batched) and any(self._custom_nodes(op.body)):
            if isinstance(op, Loop):
                self._replay(op, use, outputs)
            elif isinstance(op, Batched):
                self._sample(op, use, len(outputs[0]))
            else:
                self.run(op.body, use.inputs, use.steps)

    def _replay(self, loop: Loop, use: Use, outputs: Sequence[Array]) -> None:
        """A loop's last histories are its carries before each step, so any step can be run again alone."""
        fixed, carried = len(loop.constants), len(loop.carries)
        *sequences, first, _ = use.inputs[fixed + carried :]
        rows = [*map(Evaluated, outputs[len(outputs) - carried :]), *sequences]
        most = INNER_STEPS_VISITED if use.steps else STEPS_VISITED
        for t in _spread(max(int(first.array), 0), int(outputs[carried]), most):
            items = [Evaluated(row.array[t, ...], row.is_constant) for row in rows]
            self.run(loop.body, [*use.inputs[:fixed], *items], (*use.steps, f"step {t} of a loop"))

    def _sample(self, op: Batched, use: Use, count: int) -> None:
        for i in _spread(0, count, INNER_STEPS_VISITED if use.steps else STEPS_VISITED):
            pairs = zip(use.inputs, op.flags, strict=True)
            example = [x._replace(array=x.array[i, ...]) if batched else x for x, batched in pairs]
            self.run(op.body, example, (*use.steps, f"example {i}"))
