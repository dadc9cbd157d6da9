"""The axes of a product, each with its stride in both operands and in the result."""

from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

from graphc.ir import sizes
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
