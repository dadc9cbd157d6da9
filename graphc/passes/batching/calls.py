"""A batched call is still a call, whose derivatives are those of one example, batched.

So every kind of override is kept, by the one rule: the op is only ever asked about a single example.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from graphc.ir.graph import Apply, Variable, next_node_number
from graphc.ir.op import Derivative, Effect
from graphc.ir.origin import inheriting
from graphc.ir.traversal import Graph
from graphc.ir.types import TensorType
from graphc.ops.batching import Operand, batch_of, example_of
from graphc.ops.call import Call
from graphc.ops.checks import same_types
from graphc.passes.autodiff.common import is_undefined
from graphc.passes.batching.driver import Batcher, batch, higher_order_rule, with_draws_for_each
from graphc.passes.batching.sums import sum_over_batch


def _tensors(derivatives: Sequence[Derivative]) -> dict[int, Variable]:
    return {i: d for i, d in enumerate(derivatives) if isinstance(d, Variable) and not is_undefined(d)}


class _Example:
    """Placeholders for one example of a batched node, and what they stand for."""

    def __init__(self, op: Batched, node: Apply) -> None:
        self._since = next_node_number()
        self._operands: dict[Variable, Operand] = {}
        inputs = [self._stand_in(x, flag) for x, flag in zip(node.inputs, op.flags, strict=True)]
        self.node = Apply(op.call, inputs, [example_of(y) for y in node.outputs], node.origin)
        self._operands |= {
            y: Operand(rows, True) for y, rows in zip(self.node.outputs, node.outputs, strict=True)
        }

    def _stand_in(self, x: Variable, batched: bool) -> Variable:
        stand_in = example_of(x) if batched else x
        self._operands[stand_in] = Operand(x, batched)
        return stand_in

    def derivatives(self, given: Sequence[Derivative], flags: Sequence[bool]) -> list[Derivative]:
        found = {i: self._stand_in(d, flags[i]) for i, d in _tensors(given).items()}
        return [found.get(i, d) for i, d in enumerate(given)]

    def graph(self, outputs: Sequence[Variable]) -> tuple[Graph, Sequence[Operand]]:
        return with_draws_for_each(Graph([*self._operands], outputs), [*self._operands.values()], self._since)


@dataclass(frozen=True)
class Batched(Call):
    """`call` for each example. `flags` says which inputs are batched; all the outputs are."""

    call: Call
    flags: tuple[bool, ...]
    # A use of `call` on placeholders.
    model: Apply = field(compare=False)

    @property
    def side_effects(self) -> Effect:  # type: ignore[override]
        return self.call.side_effects

    @property
    def has_linear_derivatives(self) -> bool:  # type: ignore[override]
        return self.call.has_linear_derivatives

    @cached_property
    def body(self) -> Graph:
        """What it does to one example."""
        return Graph(self.model.inputs, self.model.outputs)

    @property
    def nested_graph(self) -> Graph:  # type: ignore[override]
        return self.body

    def check_operands(self, *inputs: Variable) -> None:
        wanted = [batch_of(x) if flag else x for x, flag in zip(self.model.inputs, self.flags, strict=True)]
        same_types(inputs, wanted, "operands")

    def static_types(self, inputs: Sequence[Variable]) -> Sequence[TensorType]:
        return [batch_of(y).type for y in self.model.outputs]

    def connects(self, node: Apply, input: int, output: int) -> bool:
        return self.call.connects(self.model, input, output)

    def expand(self, node: Apply) -> Sequence[Variable]:
        with inheriting(node.origin):
            example = _Example(self, node)
            return batch(*example.graph(self.call.expand(example.node)))

    def pull_back(self, node: Apply, gradients: Sequence[Derivative]) -> Sequence[Derivative]:
        example = _Example(self, node)
        results = list(
            self.call.pull_back(example.node, example.derivatives(gradients, [True] * len(gradients)))
        )
        tensors = _tensors(results)
        graph, operands = example.graph(list(tensors.values()))
        batcher = Batcher(graph, operands)
        for i, g in zip(tensors, graph.outputs, strict=True):
            results[i] = batcher[g].stacked(batcher.size) if self.flags[i] else sum_over_batch(g, batcher)
        return results

    def push_forward(self, node: Apply, tangents: Sequence[Derivative]) -> Sequence[Derivative]:
        example = _Example(self, node)
        results = self.call.push_forward(example.node, example.derivatives(tangents, self.flags))
        tensors = _tensors(results)
        found = dict(zip(tensors, batch(*example.graph(list(tensors.values()))), strict=True))
        return [found.get(j, t) for j, t in enumerate(results)]

    def __str__(self) -> str:
        return str(self.call)


@higher_order_rule.register
def call_for_each(op: Call, node: Apply, size: Variable, *operands: Operand) -> Sequence[Variable]:
    if not any(x.batched for x in operands):
        operands = (Operand(operands[0].stacked(size), True), *operands[1:])
    model = node.with_inputs([Variable(x.type, x.name) for x in node.inputs])
    batched = Batched(op, tuple(x.batched for x in operands), model)
    result = Apply(batched, [x.value for x in operands], [batch_of(y) for y in model.outputs])
    if Effect.ASSIGNS in op.side_effects:
        batched.expand(result)  # refuses a batched value now, rather than in `function`
    return result.outputs
