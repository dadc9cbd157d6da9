"""Runs a graph node by node, to find each use of a custom gradient and the values that reach it."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from graphc.custom.checker.evaluate import ArrayFunction, value_of_root
from graphc.custom.user_op import UserOp
from graphc.ir.dtypes import Array
from graphc.ir.graph import Apply, Constant, Variable
from graphc.ir.traversal import Graph
from graphc.ops.loop import Loop, loops_among
from graphc.passes.batching.calls import Batched
from graphc.passes.guards import guarded_nodes

# More steps are visited than checked, to reach ops in a branch that few of the steps take.
STEPS_VISITED, INNER_STEPS_VISITED, CHECKS_PER_LOOP, CHECKS_PER_NODE = 32, 4, 5, 20


class Evaluated(NamedTuple):
    array: Array
    # Computed from constants alone, so that nobody needs its gradient.
    is_constant: bool = False

    def at(self, row: int) -> "Evaluated":
        return self._replace(array=self.array[row, ...])


class Use(NamedTuple):
    op: UserOp
    node: Apply
    inputs: Sequence[Evaluated]
    # The step of each loop around it, or the example of each batch, outermost first.
    steps: tuple[str, ...]


def _user_ops(graph: Graph) -> dict[Apply, UserOp]:
    return {node: node.op for node in graph.nodes if isinstance(node.op, UserOp)}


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
        """Inlines the subgraphs that override nothing, so that an `ifelse` in one guards its operands too."""
        if graph not in self._opened:
            ops = _user_ops(graph).items()
            inlined = {node: op.nested_graph for node, op in ops if not op.is_reported_by_checker}
            self._opened[graph] = graph.mapped(
                lambda node, inputs: self._open(body)(*inputs) if (body := inlined.get(node)) else None
            )
        return self._opened[graph]

    def _custom_nodes(self, graph: Graph) -> Iterator[tuple[Apply, UserOp]]:
        ops = _user_ops(graph := self._open(graph))
        for node in graph.nodes:
            if node in ops and ops[node].is_reported_by_checker:
                yield node, ops[node]
            if node.op.nested_graph is not None:
                yield from self._custom_nodes(node.op.nested_graph)

    def unreached(self, graph: Graph) -> list[tuple[Apply, UserOp]]:
        return [(node, op) for node, op in self._custom_nodes(graph) if node not in self._checks]

    def run(self, graph: Graph, arguments: Sequence[Evaluated], steps: tuple[str, ...] = ()) -> None:
        graph = self._open(graph)
        values = dict(zip(graph.inputs, arguments, strict=True))
        ops, loops = _user_ops(graph), loops_among(graph.nodes)

        def read(x: Variable) -> Evaluated:
            return values.get(x) or Evaluated(value_of_root(x, self._given), isinstance(x, Constant))

        for node, guard in guarded_nodes([(y, ()) for y in graph.outputs], set(graph.inputs)).items():
            if not all(read(condition).array == wanted for condition, wanted in guard):
                continue
            if node.op.is_lazy:
                arrays = [read(node.inputs[0 if read(node.inputs[-1]).array else 1]).array]
                is_constant = False
            else:
                inputs = [read(x) for x in node.inputs]
                arrays, is_constant = self._evaluate(node, inputs), all(x.is_constant for x in inputs)
                if node in ops and ops[node].is_reported_by_checker:
                    self._check(Use(ops[node], node, inputs, steps))
                if (body := node.op.nested_graph) is not None and any(self._custom_nodes(body)):
                    for step, given in _body_runs(node, loops.get(node), inputs, arrays, bool(steps)):
                        self.run(body, given, (*steps, *step))
            for y, array in zip(node.outputs, arrays, strict=True):
                values.setdefault(y, Evaluated(array, is_constant))

    def _evaluate(self, node: Apply, inputs: Sequence[Evaluated]) -> list[Array]:
        if node not in self._functions:
            self._functions[node] = ArrayFunction(node.inputs, node.outputs, self._given)
        return self._functions[node](*(x.array for x in inputs))

    def _check(self, use: Use) -> None:
        node, place = use.node, (use.node, use.steps[:-1])
        is_due = self._checks[node] < CHECKS_PER_NODE and self._checks_in_loop[place] < CHECKS_PER_LOOP
        if is_due or not use.steps:
            self._checks[node] += 1
            self._checks_in_loop[place] += 1
            self._visit(use)


def _body_runs(
    node: Apply, loop: Loop | None, inputs: Sequence[Evaluated], outputs: Sequence[Array], is_inner: bool
) -> Iterator[tuple[list[str], Sequence[Evaluated]]]:
    """A sample of the runs of a node's body: the name of the step or example, if any, and the arguments."""
    most = INNER_STEPS_VISITED if is_inner else STEPS_VISITED
    if loop is not None:
        # A loop's last histories are its carries before each step, so any step can be run again alone.
        fixed, carried = len(loop.constants), len(loop.carries)
        *sequences, first, _ = inputs[fixed + carried :]
        rows = [*map(Evaluated, outputs[len(outputs) - carried :]), *sequences]
        for t in _spread(max(int(first.array), 0), int(outputs[carried]), most):
            yield [f"step {t} of a loop"], [*inputs[:fixed], *(row.at(t) for row in rows)]
    elif isinstance(node.op, Batched):
        for i in _spread(0, len(outputs[0]), most):
            pairs = zip(inputs, node.op.flags, strict=True)
            yield [f"example {i}"], [x.at(i) if is_batched else x for x, is_batched in pairs]
    else:
        yield [], inputs
