"""Says which axes of a node's tensors correspond, as the subscripts of `einsum` do."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from graphc.ir.sizes import Shape

# For each axis, its labels: one as a rule, several if a reshape merges them, and none if it is needed whole.
Labels: TypeAlias = tuple[tuple[int, ...], ...]


class AxisMap(NamedTuple):
    """The op, on a block of each input along any labels, gives that block of its output."""

    inputs: Sequence[Labels]
    output: Labels
    # How the results are combined for the blocks along a label that the output lacks.
    combiner: str | None = None
    # The axes of the output whose lengths are the size inputs. If None, a block has the same inputs.
    sized: Sequence[int] | None = None
    # The inputs that count along one of their axes, and so count from 0 again in each block.
    counting: Mapping[int, int] = {}


def labelled(labels: Iterable[int | None]) -> Labels:
    return tuple([() if label is None else (label,) for label in labels])


def broadcasting(result: Shape, *shapes: Shape, first: int = 0) -> tuple[list[Labels], Labels]:
    """The labels, from `first` on, of operands that broadcast to a result, and the result's.

    An axis gets none if a length on it may or may not turn out to be 1.
    """
    padded = [(1,) * (len(result) - len(shape)) + shape for shape in shapes]
    labels = [
        first + axis if all(shape[axis] in (1, length) for shape in padded) else None
        for axis, length in enumerate(result)
    ]

    def own(shape: Shape) -> Labels:
        last = labels[len(result) - len(shape) :]
        return labelled(None if length == 1 else label for length, label in zip(shape, last, strict=True))

    return list(map(own, shapes)), labelled(labels)


def apart_from(axis: int, rank: int, operands: int) -> AxisMap:
    """For an op whose tensors correspond along every axis but one."""
    labels = labelled(None if other == axis else other for other in range(rank))
    return AxisMap([labels] * operands, labels)
