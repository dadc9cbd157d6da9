"""The routines that only lowering invokes, and that each back end implements in its own way."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from graphc.ir import sizes
from graphc.ir.op import Op
from graphc.ir.sizes import Size


class Axis(NamedTuple):
    """A length, and how many elements a step along it moves in each tensor."""

    length: Size
    left: Size
    right: Size
    result: Size


Axes: TypeAlias = tuple[Axis, ...]


def count(axes: Iterable[Axis]) -> Size:
    return sizes.product(axis.length for axis in axes)


def merged(axes: Iterable[Axis]) -> Axes:
    """As few axes as visit the same elements in the same order."""
    found: list[Axis] = []
    for axis in axes:
        if found and found[-1][1:] == tuple([axis.length * step for step in axis[1:]]):
            found[-1] = axis._replace(length=found[-1].length * axis.length)
        elif axis.length != 1:
            found.append(axis)
    return tuple(found)


class Overlap(NamedTuple):
    """Which rows may share elements of the result: those of one `period`.

    Each period has a `slab` of the result to itself. If there is only one, they are at most `reach` apart.
    """

    period: Size
    reach: Size
    slab: Size


@dataclass(frozen=True)
class StridedProduct(Op):
    """A matrix product whose rows, columns and inner length each run over several strided axes.

    The operands may overlap themselves, which is how one is read as the patches of images. The columns lie
    side by side in the result. With an `overlap`, each element of the result is the sum of all that any
    row puts there in any of the `passes`, or zero.
    """

    batch: Axes
    rows: Axes
    inner: Axes
    columns: Axes
    passes: Axes = ()
    overlap: Overlap | None = None

    @property
    def has_adjacent_columns(self) -> bool:
        """Whether they lie side by side in the right operand too."""
        return [axis.right for axis in self.columns] in ([], [1])


@dataclass(frozen=True)
class FindLast(Op):
    """For each element of an int64 vector in range(`bound`), the position of its last occurrence."""

    bound: Size

    def __str__(self) -> str:
        return "find repeats"
