"""The one loop primitive. Taps, shared updates and gradients all become its carries and records."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, TypeAlias

from graphc.ir import sizes
from graphc.ir.facts import Facts
from graphc.ir.graph import Apply, Variable
from graphc.ir.op import Op
from graphc.ir.sizes import Shape, Size
from graphc.ir.traversal import Graph

# Conditions, outermost first, and the value that each must have.
Guard: TypeAlias = tuple[tuple[Variable, bool], ...]


class Carry(NamedTuple):
    """State that passes from each step to the next. Its dtype and shape never change."""

    current: Variable
    next: Variable
    label: str = "a carry"
    # Whether each step only adds to it, terms of its own shape.
    is_sum: bool = False
    # Whether it serves a tap, by taking over the value of the carry that follows it.
    is_delay: bool = False


class Record(NamedTuple):
    """A value of each step, whose history is an output. Row t belongs to step t, whatever the direction."""

    value: Variable
    label: str = "a value that is kept for the gradient"
    # Rows are written only where this holds, and read only there.
    guard: Guard = ()
    # If set, the history is just this many final rows.
    keep: int | None = None


class Operands(NamedTuple):
    constants: Sequence[Variable]
    initials: Sequence[Variable]
    sequences: Sequence[Variable]
    first: Variable
    count: Variable  # type: ignore[assignment]


@dataclass(frozen=True, eq=False)
class Loop(Op):
    """(*constants, *initials, *sequences, first, count) -> (*finals, steps, *histories).

    It runs step t for t in range(first, count), or the same backwards; `items` are row t of the sequences.
    After a step in which `stop` is true it ends, and `steps`, otherwise `count`, is then t + 1. Histories
    have `steps` rows, which are zero before `first`. The placeholders are roots, and the body has no others.
    """

    constants: tuple[Variable, ...]
    carries: tuple[Carry, ...]
    items: tuple[Variable, ...]
    records: tuple[Record, ...]
    stop: Variable | None = None
    backwards: bool = False
    # The gradient goes back through only this many final steps.
    truncate: int | None = None
    name: str = "scan"
    item_labels: tuple[str, ...] = ()
    # Passes keep this, so that two copies of a loop are still known to compute the same.
    family: object = field(default_factory=object)

    has_linear_derivatives = False

    @property
    def first_size_input(self) -> int:  # type: ignore[override]
        return len(self.body.inputs)

    @cached_property
    def roots(self) -> list[tuple[Variable, Guard]]:
        """What a step computes, and under which conditions: next carries, records, and then the stop."""
        always = [(carry.next, ()) for carry in self.carries]
        stop = [] if self.stop is None else [(self.stop, ())]
        return [*always, *((record.value, record.guard) for record in self.records), *stop]

    @cached_property
    def body(self) -> Graph:
        """Its outputs are those of `roots`, and then the conditions in the records' guards."""
        conditions = [condition for record in self.records for condition, _ in record.guard]
        inputs = [*self.constants, *(carry.current for carry in self.carries), *self.items]
        return Graph(inputs, [*(x for x, _ in self.roots), *conditions])

    def with_outputs(self, outputs: Sequence[Variable]) -> Loop:
        """The loop with other variables in the place of `body.outputs`."""
        new = iter(outputs)
        carries = tuple(carry._replace(next=next(new)) for carry in self.carries)
        values = [next(new) for _ in self.records]
        stop = None if self.stop is None else next(new)
        records = tuple(
            record._replace(value=value, guard=tuple((next(new), wanted) for _, wanted in record.guard))
            for record, value in zip(self.records, values, strict=True)
        )
        return replace(self, carries=carries, records=records, stop=stop)

    def operands(self, inputs: Sequence[Variable]) -> Operands:
        a, b = len(self.constants), len(self.constants) + len(self.carries)
        return Operands(inputs[:a], inputs[a:b], inputs[b:-2], inputs[-2], inputs[-1])

    def apply(self, operands: Operands) -> Apply:
        inputs = [
            *operands.constants,
            *operands.initials,
            *operands.sequences,
            operands.first,
            operands.count,
        ]
        histories = [r.value.type.clone(broadcastable=(False, *r.value.broadcastable)) for r in self.records]
        types = [
            *(carry.current.type for carry in self.carries),
            operands.count.type.clone("int64"),
            *histories,
        ]
        return Apply(self, inputs, [Variable(kind) for kind in types])

    def finals(self, node: Apply) -> Sequence[Variable]:
        return node.outputs[: len(self.carries)]

    def steps(self, node: Apply) -> Variable:
        return node.outputs[len(self.carries)]

    def histories(self, node: Apply) -> Sequence[Variable]:
        return node.outputs[len(self.carries) + 1 :]

    @cached_property
    def influences(self) -> list[int]:
        """For each output, a bit for each input that can influence it, over any number of steps."""
        offset, count, direct = len(self.constants), len(self.carries), self.body.influences

        carried, finals = (1 << count) - 1 << offset, [0] * count

        def through_carries(bits: int) -> int:
            done = 0
            while fresh := bits & carried & ~done:
                k = fresh.bit_length() - 1 - offset
                bits |= finals[k] or direct[k]
                done |= finals[k] | 1 << offset + k
            return bits

        # A tap takes over the carry after it, so in this order a long line of them costs no search.
        for k in reversed(range(count)):
            finals[k] = through_carries(1 << offset + k)
        return [*finals, 0, *map(through_carries, direct[count : count + len(self.records)])]

    def connects(self, node: Apply, input: int, output: int) -> bool:
        return bool(self.influences[output] >> input & 1)

    def checked_range(self, facts: Facts, operands: Operands) -> tuple[Size, Size]:
        first, count = facts.size(operands.first), facts.size(operands.count)
        facts.require(
            1 - sizes.less(count),
            ValueError,
            "The n_steps of {} is {}, but cannot be negative.",
            self.name,
            count,
        )
        for position, sequence in enumerate(operands.sequences):
            label = self.item_labels[position] if position < len(self.item_labels) else "a sequence"
            length = facts.shape(sequence)[0]
            message = "The n_steps of {} is {}, but {} has enough for only {}."
            facts.require(1 - sizes.less(length, count), ValueError, message, self.name, count, label, length)
        return sizes.maximum(first, 0), sizes.maximum(count, 0)

    def require_steady(self, facts: Facts, label: str, before: Shape, after: Shape, unless: Size = 0) -> None:
        for old, new in zip(before, after, strict=True):
            message = "In {}, {} changes shape, from {} to {}. It must keep its shape at every step."
            facts.require(
                sizes.maximum(sizes.equal(old, new), unless),
                ValueError,
                message,
                self.name,
                label,
                before,
                after,
            )

    def __str__(self) -> str:
        return self.name
