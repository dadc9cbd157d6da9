"""Finds, in a loop's step, the values that a copy of that step computes again."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace

from graphc.ir.graph import Apply, Constant, Variable
from graphc.ir.origin import inheriting
from graphc.ir.traversal import rebuild
from graphc.ops.loop import Loop, Record
from graphc.ops.scalar import BYPRODUCTS
from graphc.ops.softmax import LogSoftmax, LogSumExp
from graphc.passes.guards import guarded_nodes


def _identity(x: Variable) -> Hashable:
    return (x.dtype, x.data.tobytes()) if isinstance(x, Constant) and not x.ndim else x


def _key(node: Apply, inputs: Sequence[Variable]) -> Hashable:
    """An inner loop that has been given more records is still the same computation."""
    return node.op.family if isinstance(node.op, Loop) else node.op, *map(_identity, inputs)


def _applied_like(loop: Loop, node: Apply) -> Sequence[Variable]:
    with inheriting(node.origin):
        return loop.apply(loop.operands(node.inputs)).outputs


def _byproduct(node: Apply) -> Apply | None:
    """What the node's gradient needs, and costs little where the node is computed."""
    if isinstance(node.op, LogSumExp | LogSoftmax):
        return node.op.weights(node).owner
    slope = BYPRODUCTS.get(node.op)
    return None if slope is None else slope.apply(*node.inputs).owner


class Step:
    """The step of a loop that is about to get more records."""

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self.guards = guarded_nodes(loop.roots, set(loop.body.inputs))
        self._nodes = {_key(node, node.inputs): node for node in self.guards}
        for node in list(self.guards):
            with inheriting(node.origin):
                byproduct = _byproduct(node)
            if byproduct and self._nodes.setdefault(_key(byproduct, node.inputs), byproduct) is byproduct:
                self.guards[byproduct] = self.guards[node]
        # For each inner loop that has to record more, and for each of its later forms, the original.
        self._originals: dict[Loop, Loop] = {}
        self._latest: dict[Loop, Loop] = {}

    def twin(self, node: Apply, inputs: Sequence[Variable]) -> Apply | None:
        """The node that does to `inputs` what `node` does to its own."""
        return self._nodes.get(_key(node, inputs))

    def results(self, twin: Apply, node: Apply) -> Sequence[Variable]:
        """What equals each output of `node`. Copies of a loop record what their own derivatives need."""
        if not isinstance(twin.op, Loop) or not isinstance(node.op, Loop):
            return twin.outputs
        loop, numbers = _with_records_of(self._latest.get(twin.op, twin.op), node.op)
        outputs = twin.outputs
        if loop is not twin.op:
            self._latest[twin.op] = loop
            self._originals |= dict.fromkeys([twin.op, loop], twin.op)
            outputs = (*outputs, *_applied_like(loop, twin)[len(outputs) :])
        count = len(loop.carries) + 1
        return [*outputs[:count], *(outputs[count + number] for number in numbers)]

    def with_records(self, records: Sequence[Record]) -> Loop:
        """The loop with these too. All forms of an inner loop become the last, so that it runs once."""
        loop = replace(self._loop, records=(*self._loop.records, *records))
        merged: dict[Hashable, Sequence[Variable]] = {}

        def latest(node: Apply) -> Sequence[Variable] | None:
            if not isinstance(node.op, Loop) or node.op not in self._originals:
                return None
            inner = self._latest[self._originals[node.op]]
            return merged.setdefault((inner, *node.inputs), _applied_like(inner, node))[: len(node.outputs)]

        return loop.with_outputs(rebuild(loop.body.outputs, {}, latest)) if self._latest else loop


def _with_records_of(loop: Loop, other: Loop) -> tuple[Loop, list[int]]:
    """`loop`, recording also what `other` of its family does, and the number of each of those records."""
    step, new = Step(loop), dict(zip(other.body.inputs, loop.body.inputs, strict=True))
    for node in other.body.nodes:
        inputs = [new.get(x, x) for x in node.inputs]
        twin = step.twin(node, inputs)
        results = node.with_inputs(inputs).outputs if twin is None else step.results(twin, node)
        new.update(zip(node.outputs, results, strict=True))
    known = {(_identity(record.value), record.guard): j for j, record in enumerate(loop.records)}
    added: list[Record] = []
    numbers = []
    for record in other.records:
        value, guard = (
            new.get(record.value, record.value),
            tuple((new.get(c, c), on) for c, on in record.guard),
        )
        numbers.append(known.get((_identity(value), guard), len(loop.records) + len(added)))
        if numbers[-1] >= len(loop.records):
            added.append(record._replace(value=value, guard=guard))
    return step.with_records(added) if added else loop, numbers
