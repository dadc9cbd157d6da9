"""`mode="reference"`: the graph as it was written, evaluated node by node with NumPy."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext

import numpy as np

from graphc.ir.dtypes import Array
from graphc.ir.facts import DeferredError, Detail, Facts, saturate
from graphc.ir.graph import Apply, Constant, Variable
from graphc.ir.op import Effect
from graphc.ir.sizes import LARGEST, Shape, Size, hint
from graphc.ir.traversal import Graph
from graphc.ops.loop import Guard, Loop, loops_among
from graphc.passes.guards import guarded_nodes
from graphc.passes.shapes.specialise import shapes_without_values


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
            deferred = DeferredError(error, template, details, self._origin)
            raise deferred.exception(deferred.sizes)


class _Evaluator:
    def __init__(
        self, interpreter: Interpreter, inputs: Sequence[Variable], roots: Sequence[tuple[Variable, Guard]]
    ) -> None:
        self._inputs, self._roots, self._nodes = inputs, roots, guarded_nodes(roots, set(inputs))
        self._interpreter, self._loops = interpreter, loops_among(self._nodes)
        guards = [*self._nodes.values(), *(guard for _, guard in roots)]
        self._reads = Counter(x for node in self._nodes for x in node.inputs)
        self._reads.update(
            [*(x for x, _ in roots), *(condition for guard in guards for condition, _ in guard)]
        )

    def __call__(self, arguments: Sequence[Array]) -> list[Array | None]:
        """The value of each root whose guard holds."""
        given, interpreter = dict(zip(self._inputs, arguments, strict=True)), self._interpreter
        values, reads_left = dict(given), self._reads.copy()

        def read(x: Variable) -> Array:
            reads_left[x] -= 1
            if isinstance(x, Constant) and x not in values:
                return x.data
            return values[x] if reads_left[x] else values.pop(x)

        def holds(guard: Guard) -> bool:
            return all(interpreter.is_true(read(condition)) == wanted for condition, wanted in guard)

        for node, guard in self._nodes.items():
            if not holds(guard):
                continue
            if node.op.is_lazy:
                taken = 0 if interpreter.is_true(read(node.inputs[-1])) else 1
                results: Sequence[Array] = [read(node.inputs[taken])]
            elif node in self._loops:
                results = interpreter.loop(self._loops[node], node, [read(x) for x in node.inputs])
            else:
                results = interpreter.node(node, [read(x) for x in node.inputs])
            values.update(
                {y: value for y, value in zip(node.outputs, results, strict=True) if y not in given}
            )
        return [read(x) if holds(guard) else None for x, guard in self._roots]


class Interpreter:
    """Runs a graph that has no calls. A subclass can observe the values by overriding its methods."""

    def __call__(self, graph: Graph, arguments: Sequence[Array]) -> list[Array]:
        """The outputs, as new arrays."""
        results = _Evaluator(self, graph.inputs, [(y, ()) for y in graph.outputs])(arguments)
        return self.outputs(results)  # type: ignore[arg-type]

    def outputs(self, values: Sequence[Array]) -> list[Array]:
        return [np.array(value, order="C") for value in values]

    def node(self, node: Apply, values: Sequence[Array]) -> Sequence[Array]:
        """Evaluates a node that is neither a loop nor an `ifelse`."""
        facts = _ValueFacts(node, values)
        for shaped in node.op.infer_outputs(facts, node.inputs):
            facts.require_room(shaped.shape)
        with nullcontext() if Effect.CALLS_OUT in node.op.side_effects else np.errstate(all="ignore"):
            return node.op.evaluate_outputs(values)

    def is_true(self, condition: Array) -> bool:
        return bool(condition)

    def step(self, loop: Apply, position: int) -> AbstractContextManager[None]:
        return nullcontext()

    def row(self, sequence: Array, position: int) -> Array:
        return sequence[position, ...]

    def history(self, zeros: Array, rows: Mapping[int, Array]) -> Array:
        for position, row in rows.items():
            zeros[position] = row
        return zeros

    def loop(self, loop: Loop, node: Apply, values: Sequence[Array]) -> list[Array]:
        facts = _ValueFacts(node, values)
        first, count = map(hint, loop.checked_range(facts, loop.operands(node.inputs)))
        a, b = len(loop.constants), len(loop.constants) + len(loop.carries)
        constants, carried, sequences = values[:a], list(values[a:b]), values[b:-2]
        body = _Evaluator(self, loop.body.inputs, loop.roots)
        rows: list[dict[int, Array]] = [{} for _ in loop.records]
        for t in range(first, count)[:: -1 if loop.backwards else 1]:
            with self.step(node, t):
                results = body([*constants, *carried, *(self.row(sequence, t) for sequence in sequences)])
            for k, carry in enumerate(loop.carries):
                loop.require_steady(facts, carry.label, carried[k].shape, np.shape(results[k]))  # type: ignore[arg-type]
                carried[k] = np.asanyarray(results[k])
            for record, kept, value in zip(loop.records, rows, results[len(carried) :], strict=False):
                if value is not None:
                    loop.require_steady(
                        facts, record.label, next(iter(kept.values()), value).shape, value.shape
                    )
                    kept[t] = value
            if loop.stop is not None and self.is_true(results[-1]):  # type: ignore[arg-type]
                count = t + 1
                break
        if first >= count:
            rows = _shapes_without_a_step(loop, constants, carried, sequences)
        histories = []
        for record, kept in zip(loop.records, rows, strict=True):
            shape = next(iter(kept.values())).shape if kept else tuple(map(int, record.value.broadcastable))
            kept.pop(-1, None)
            histories.append(self.history(np.zeros((count, *shape), record.value.dtype), kept))
        return [*carried, np.array(count, np.int64), *histories]


def _shapes_without_a_step(
    loop: Loop, constants: Sequence[Array], carried: Sequence[Array], sequences: Sequence[Array]
) -> list[dict[int, Array]]:
    """A row of the right shape for each history. Lengths that only a step could reveal are zero."""
    known = [
        *(value.shape if value.ndim else value for value in constants),
        *(value.shape for value in carried),
        *(sequence.shape[1:] for sequence in sequences),
    ]
    shapes = shapes_without_values(Graph(loop.body.inputs, [record.value for record in loop.records]), known)
    steady = {carry.next: value.shape for carry, value in zip(loop.carries, carried, strict=True)}
    shapes = [steady.get(record.value, shape) for record, shape in zip(loop.records, shapes, strict=True)]
    return [{-1: np.empty([n if isinstance(n, int) else 0 for n in shape], bool)} for shape in shapes]


evaluate_graph = Interpreter()
