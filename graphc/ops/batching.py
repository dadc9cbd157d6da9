"""What batching rules work on: the operands of a batch, and ways to line up their axes."""

from collections.abc import Iterable
from typing import NamedTuple

from graphc.ir.graph import Variable
from graphc.ops.shape import Broadcast, insert_axes, lengths, with_pattern


class Operand(NamedTuple):
    value: Variable
    # If so, the first axis has exactly the batch's length. If not, the value serves every example.
    batched: bool

    @property
    def rank(self) -> int:
        """That of one example."""
        return self.value.ndim - self.batched

    def stacked(self, size: Variable) -> Variable:
        """With a batch axis, which repeats an unbatched value."""
        return self.value if self.batched else Broadcast().apply(self.value, size, *lengths(self.value))

    def aligned(self, rank: int) -> Variable:
        """Ready to broadcast against a batch of examples of this rank."""
        return insert_axes(self.value, range(1, 1 + rank - self.rank)) if self.batched else self.value


def batch_size(operands: Iterable[Operand]) -> Variable:
    return next(lengths(x.value)[0] for x in operands if x.batched)


def example_of(x: Variable, name: str | None = None) -> Variable:
    """A placeholder for one row of `x`."""
    placeholder: Variable = x.type.clone(broadcastable=x.broadcastable[1:])(name or x.name)
    return placeholder


def batch_of(x: Variable) -> Variable:
    """A new variable for a batch of values like `x`."""
    return Variable(x.type.clone(broadcastable=(False, *x.broadcastable)), x.name)


def typed_like(batched: Variable, example: Variable) -> Variable:
    return with_pattern(batched, (False, *example.broadcastable))


def values_of(operands: Iterable[Operand]) -> list[Variable]:
    return [x.value for x in operands]


def all_stacked(operands: Iterable[Operand], size: Variable) -> list[Variable]:
    return [x.stacked(size) for x in operands]
