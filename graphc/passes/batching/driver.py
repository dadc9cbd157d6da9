"""Rebuilds a graph for a batch: by rule where it can, and elsewhere in one loop over the examples."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import singledispatch

from graphc.ir.graph import Apply, Constant, Variable
from graphc.ir.op import Effect, Op
from graphc.ir.origin import inheriting
from graphc.ir.traversal import Graph, rebuild, toposort
from graphc.ir.types import TensorType
from graphc.ops.batching import Operand, batch_size, typed_like
from graphc.ops.call import assignment_error
from graphc.ops.external import External
from graphc.ops.loop import Loop, Record
from graphc.ops.shape import Iota, integer
from graphc.ops.streams import fold_in, streams_since
from graphc.passes.autodiff.loops import Scan
from graphc.passes.batching.analysis import classify
from graphc.passes.loops.build import Results, build_loop


@singledispatch
def higher_order_rule(op: Op, node: Apply, size: Variable, *operands: Operand) -> Sequence[Variable]:
    """For the ops whose `batch_rule` returns None."""
    raise NotImplementedError(f"{op} has no batching rule.\n{node.origin}")


@higher_order_rule.register
def _run_for_each(op: External, node: Apply, size: Variable, *operands: Operand) -> Sequence[Variable]:
    node = node.with_inputs([Variable(x.type, x.name) for x in node.inputs])
    # By its family, the gradient of an enclosing loop finds these results and does not run the op again.
    family = (op, *(x.batched for x in operands))
    return map_examples(
        node.outputs, dict(zip(node.inputs, operands, strict=True)), batch_size(operands), family
    )


class Batcher:
    """Holds what stands for each variable of `graph`, given what stands for its inputs. One is batched."""

    def __init__(self, graph: Graph, operands: Sequence[Operand]) -> None:
        self.size = batch_size(operands)
        self._new = dict(zip(graph.inputs, operands, strict=True))
        self._given = set(graph.inputs)
        self._batched, self._mapped = classify(graph, [x for x, given in self._new.items() if given.batched])
        mapped = [node for node in graph.nodes if node in self._mapped]
        before = set(toposort([x for node in mapped for x in node.inputs], self._new)) - self._mapped
        after = [node for node in graph.nodes if node not in before and node not in self._mapped]
        for node in graph.nodes:
            if node in before:
                self._apply_rule(node)
        if mapped:
            self._map(mapped, {*graph.outputs, *(x for node in after for x in node.inputs)})
        for node in after:
            self._apply_rule(node)

    def __getitem__(self, x: Variable) -> Operand:
        return self._new.get(x) or Operand(x, False)

    def was_batched_by_rule(self, x: Variable) -> bool:
        """Whether a batching rule made it. If so, its node's inputs can be looked up too."""
        return x in self._batched and x not in self._given and x.owner not in self._mapped

    def was_mapped(self, x: Variable) -> bool:
        return x not in self._given and x.owner in self._mapped

    def _apply_rule(self, node: Apply) -> None:
        operands = [self[x] for x in node.inputs]
        with inheriting(node.origin):
            if any(x.batched for x in operands) or not self._batched.isdisjoint(node.outputs):
                results = node.op.batch_rule(node, self.size, *operands) or higher_order_rule(
                    node.op, node, self.size, *operands
                )
            else:
                inputs = tuple(x.value for x in operands)
                results = (node if inputs == node.inputs else node.with_inputs(inputs)).outputs
            for y, result in zip(
                node.outputs, [results] if isinstance(results, Variable) else results, strict=True
            ):
                batched = y in self._batched
                value = typed_like(result, y) if batched else result
                if y.name and value.owner is not None and all(value is not x.value for x in operands):
                    value.name = y.name
                self._new.setdefault(y, Operand(value, batched))

    def _map(self, nodes: Sequence[Apply], needed: set[Variable]) -> None:
        for node in nodes:
            if Effect.ASSIGNS in node.op.side_effects:
                target = self[node.inputs[1]].value.label if node.op.forwards_input else None
                raise assignment_error(node, target or f"a shared variable, in {node.op}")
        made = [y for node in nodes for y in node.outputs if y not in self._new]
        inner = set(made)
        read = (x for node in nodes for x in node.inputs if x not in inner)
        operands = {x: self[x] for x in read if not isinstance(x, Constant)}
        outputs = [y for y in made if y in needed]
        with inheriting(nodes[0].origin):
            results = map_examples(outputs, operands, self.size)
        self._new.update({y: Operand(result, True) for y, result in zip(outputs, results, strict=True)})


def batch(graph: Graph, operands: Sequence[Operand]) -> list[Variable]:
    """The outputs of `graph` for every example, all with the batch first."""
    batcher = Batcher(graph, operands)
    return [batcher[y].stacked(batcher.size) for y in graph.outputs]


def with_draws_for_each(
    graph: Graph, operands: Sequence[Operand], since: int
) -> tuple[Graph, Sequence[Operand]]:
    """What to batch, so that the draws made from node number `since` on are new for each example."""
    streams = streams_since([*graph.inputs, *(y for node in graph.nodes for y in node.outputs)], since)
    if not streams:
        return graph, operands
    position = TensorType("int64", ())()
    outputs = rebuild(
        graph.outputs, {x: x for x in graph.inputs} | {x: fold_in(x, position) for x in streams}
    )
    positions = Operand(Iota().apply(batch_size(operands)), True)
    return Graph([*graph.inputs, position], outputs), [*operands, positions]


def loop_over_examples(
    draft: Loop, initials: Sequence[Variable], operands: Mapping[Variable, Operand], size: Variable
) -> Results:
    """Applies a loop with no items or constants yet, whose body reads the keys of `operands`."""
    roots = {x: x.type.clone()(x.name) for x in operands}
    items = {roots[x]: given.value for x, given in operands.items() if given.batched}
    bound = {roots[x]: given.value for x, given in operands.items() if not given.batched}
    loop = replace(draft, items=tuple(items), name="the loop of `vectorize` over the examples")
    return build_loop(loop.substituted(roots), initials, list(items.values()), integer(0), size, bound=bound)


def map_examples(
    outputs: Sequence[Variable], operands: Mapping[Variable, Operand], size: Variable, family: Hashable = None
) -> Sequence[Variable]:
    """`outputs` for each example, computed from the variables that `operands` stand for."""
    draft = Scan((), (), (), tuple(Record(y, y.label) for y in outputs), family=family or object())
    return loop_over_examples(draft, [], operands, size).histories
