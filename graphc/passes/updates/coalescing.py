"""Sums the terms that sparse updates add to one place, before they meet the value that is there.

Added one by one to a large value, small terms round away. The work here depends only on the rows touched.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import accumulate, pairwise

import numpy as np

from graphc.ir import sizes
from graphc.ir.dtypes import Array
from graphc.ir.facts import Facts
from graphc.ir.graph import Apply, Variable
from graphc.ir.origin import inheriting
from graphc.ir.sizes import Size
from graphc.ir.types import Shaped
from graphc.ops import scalar
from graphc.ops.elementwise import cast
from graphc.ops.gather import Scatter
from graphc.ops.primitive import Primitive
from graphc.ops.shape import Broadcast, Iota, Reshape, insert_axes, integer, lengths
from graphc.ops.slicing import Concatenate, Update, UpdateSlice, slice_axis

# A pass over a whole tensor costs about as much as coalescing this share of it, or this many elements.
_DENSE_RATIO, _SMALL = 4, 256


@dataclass(frozen=True)
class LastOccurrences(Primitive):
    """(positions, bound): for each element of an int64 vector in range(bound), where the last like it is."""

    first_size_input = 1

    def infer(self, facts: Facts, *inputs: Variable) -> Shaped:
        return Shaped("int64", facts.shape(inputs[0]))

    def evaluate(self, *values: Array) -> Array:
        order = np.argsort(values[0], kind="stable")
        return order[np.searchsorted(values[0][order], values[0], "right") - 1]


def is_mostly_touched(whole: Size, touched: Size) -> bool:
    """Whether to sum in a tensor of `whole` elements. A length found at run time may grow without limit."""
    if isinstance(whole, int):
        return whole <= _DENSE_RATIO * sizes.hint(touched) + _SMALL
    grow_together = not sizes.symbols(whole).isdisjoint(sizes.symbols(touched))
    return grow_together and sizes.hint(whole) <= _DENSE_RATIO * sizes.hint(touched)


def keyed_axes(update: Apply) -> int:
    """How many leading axes the key speaks of. The rest make a row."""
    op = update.op
    if isinstance(op, Scatter):
        return op.axis + len(update.inputs) - 2
    assert isinstance(op, UpdateSlice)
    return max((axis + 1 for axis, item in enumerate(op.layout) if item == "index" or any(item)), default=0)


def _count(shape: Sequence[Variable]) -> Variable:
    return reduce(scalar.mul, shape, integer(1))


def _positions(update: Apply, shape: Sequence[Variable]) -> Variable:
    """The number of each selected row, counting over all the axes of `shape`."""
    op, key = update.op, update.inputs[2:]
    if not isinstance(op, Scatter):
        assert isinstance(op, UpdateSlice)
        numbers = Reshape().apply(Iota().apply(_count(shape)), *shape)
        return UpdateSlice(op.layout[: len(shape)], op.adds).selection().apply(numbers, *key)
    rank = max(index.ndim for index in key)
    total = insert_axes(Iota().apply(_count(shape[: op.axis])), range(1, 1 + rank))
    for index, length in zip((cast(index, "int64") for index in key), shape[op.axis :], strict=False):
        total = total * length + scalar.clip(scalar.switch(index < 0, index + length, index), 0, length - 1)
    if rest := shape[keyed_axes(update) :]:
        return insert_axes(total, [total.ndim]) * _count(rest) + Iota().apply(_count(rest))
    return total


class Rows:
    """What some updates of a tensor like `table` write, as rows of all but its first `axes` axes."""

    def __init__(self, updates: Sequence[Apply], table: Variable, axes: int) -> None:
        shape = lengths(table)
        self._bound, self._width = _count(shape[:axes]), _count(shape[axes:])
        self._regions: dict[Apply, Sequence[Variable]] = {}
        self._values: dict[Apply, Variable] = {}
        positions = []
        for update in updates:
            assert isinstance(update.op, Update)
            with inheriting(update.origin):
                self._regions[update] = region = lengths(
                    update.op.selection().apply(table, *update.inputs[2:])
                )
                positions.append(Reshape().apply(_positions(update, shape[:axes]), integer(-1)))
                values = Broadcast().apply(update.inputs[1], *region) if region else update.inputs[1]
                self._values[update] = Reshape().apply(values, *lengths(positions[-1]), self._width)
        ends = accumulate((lengths(part)[0] for part in positions), initial=integer(0))
        self._spans = {update: slice(*span) for update, span in zip(updates, pairwise(ends), strict=True)}
        self.positions = Concatenate(0).apply(*positions)
        self._slots = LastOccurrences().apply(self.positions, self._bound)

    def of(self, update: Apply) -> Variable:
        return self._values[update]

    def zeros(self, zero: Variable) -> Variable:
        """A compact form of the tensor, with a row for each of `positions`. Repeats use only the last."""
        return Broadcast().apply(zero, *lengths(self.positions), self._width)

    def add(self, compact: Variable, update: Apply) -> Variable:
        with inheriting(update.origin):
            slots = slice_axis(self._slots, 0, self._spans[update])
            return Scatter(0, adds=True).apply(compact, self._values[update], slots)

    def share(self, compact: Variable, update: Apply) -> Variable:
        """The rows at one update's positions, in the shape of its selection."""
        return Reshape().apply(slice_axis(compact, 0, self._spans[update]), *self._regions[update])
