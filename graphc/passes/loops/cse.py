"""Common subexpressions of two loops: the values of a step that a copy of that step computes again."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

from graphc.ir.graph import Apply, Constant, Variable
from graphc.ir.op import Op
from graphc.ir.origin import inheriting
from graphc.ir.traversal import mapped, rebuild
from graphc.ops.loop import Loop, Record, loops_among
from graphc.passes.guards import guards_in


def _identity(x: Variable) -> Hashable:
    return (x.dtype, x.data.tobytes()) if isinstance(x, Constant) and not x.ndim else x


def _key(node: Apply, inputs: Sequence[Variable]) -> Hashable:
    """An inner loop that has been given more records is still the same computation."""
    return node.op.family if isinstance(node.op, Loop) else node.op, *map(_identity, inputs)


def _applied_like(loop: Loop, node: Apply) -> Sequence[Variable]:
    with inheriting(node.origin):
        return loop.outputs_for(*node.inputs)


class AvailableValues:
    """The available expressions of a loop's body, any of which it could record."""

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self.guards = guards_in(loop)
        self._nodes = {_key(node, node.inputs): node for node in self.guards}
        for node in list(self.guards):
            with inheriting(node.origin):
                byproduct = (value := node.op.byproduct(node)) and value.owner
            if byproduct and self._nodes.setdefault(_key(byproduct, node.inputs), byproduct) is byproduct:
                self.guards[byproduct] = self.guards[node]
        # For each inner loop that has to record more, and for each of its later forms, the original.
        self._originals: dict[Op, Loop] = {}
        self._latest: dict[Loop, Loop] = {}

    def equal_to(self, node: Apply, inputs: Sequence[Variable]) -> Apply | None:
        """The node that does to `inputs` what `node` does to its own."""
        return self._nodes.get(_key(node, inputs))

    def results(self, original: Apply, node: Apply) -> Sequence[Variable]:
        """What equals each output of `node`. Copies of a loop record what their own derivatives need."""
        if not (loops := loops_among([original, node])):
            return original.outputs
        first = loops[original]
        loop, numbers = _with_records_of(self._latest.get(first, first), loops[node])
        outputs = original.outputs
        if loop is not first:
            self._latest[first] = loop
            self._originals |= dict.fromkeys([first, loop], first)
            outputs = (*outputs, *_applied_like(loop, original)[len(outputs) :])
        count = len(loop.carries) + 1
        return [*outputs[:count], *(outputs[count + number] for number in numbers)]

    def with_records(self, records: Sequence[Record]) -> Loop:
        """The loop with these too. All forms of an inner loop become the last, so that it runs once."""
        loop = replace(self._loop, records=(*self._loop.records, *records))
        merged: dict[Hashable, Sequence[Variable]] = {}

        def latest(node: Apply) -> Sequence[Variable] | None:
            if node.op not in self._originals:
                return None
            inner = self._latest[self._originals[node.op]]
            return merged.setdefault((inner, *node.inputs), _applied_like(inner, node))[: len(node.outputs)]

        return loop.with_outputs(rebuild(loop.body.outputs, {}, latest)) if self._latest else loop


def _with_records_of(loop: Loop, other: Loop) -> tuple[Loop, list[int]]:
    """`loop`, recording also what `other` of its family does, and the number of each of those records."""
    step, new = AvailableValues(loop), dict(zip(other.body.inputs, loop.body.inputs, strict=True))

    def rule(node: Apply, inputs: list[Variable]) -> Sequence[Variable] | None:
        original = step.equal_to(node, inputs)
        return None if original is None else step.results(original, node)

    mapped(other.body.nodes, (), new, rule)
    known = {(_identity(record.value), record.guard): j for j, record in enumerate(loop.records)}
    added: list[Record] = []
    numbers = []
    for record in other.records:
        value = new.get(record.value, record.value)
        guard = tuple((new.get(condition, condition), wanted) for condition, wanted in record.guard)
        numbers.append(known.get((_identity(value), guard), len(loop.records) + len(added)))
        if numbers[-1] >= len(loop.records):
            added.append(record._replace(value=value, guard=guard))
    return step.with_records(added) if added else loop, numbers
