"""Sums the terms that sparse updates add to one place, before they meet the value that is there.

Added one by one to a large value, small terms round away. The work here depends only on the rows touched.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np

from graphc.ir import sizes
from graphc.ir.dtypes import Array
from graphc.ir.facts import Facts
from graphc.ir.graph import Apply, Variable
from graphc.ir.origin import inheriting
from graphc.ir.sizes import Size
from graphc.ir.types import Shaped
from graphc.ops.checks import need_dtype, need_sizes
from graphc.ops.concatenate import Concatenate
from graphc.ops.gather import Scatter
from graphc.ops.indexing import Region
from graphc.ops.primitive import Primitive
from graphc.ops.shape import Broadcast, Reshape, filled_like, integer, lengths, size_of_shape
from graphc.ops.slicing import slice_axis

# A pass over a whole tensor costs about as much as coalescing this share of it, or this many elements.
_DENSE_RATIO, _SMALL = 4, 256


@dataclass(frozen=True)
class LastOccurrences(Primitive):
    """(positions, bound): for each element, an int64 in range(bound), the index of its last occurrence."""

    first_size_input = 1

    def infer(self, facts: Facts, *inputs: Variable) -> Shaped:
        return Shaped("int64", facts.shape(inputs[0]))

    def evaluate(self, *values: Array) -> Array:
        order = np.argsort(values[0], kind="stable")
        return order[np.searchsorted(values[0][order], values[0], "right") - 1]

    def check_operands(self, positions: Variable, bound: Variable) -> None:
        need_dtype(["int64"], positions)
        need_sizes([bound])


def is_mostly_touched(whole: Size, touched: Size) -> bool:
    """Whether to sum in a tensor of `whole` elements. A length found at run time may grow without limit."""
    if isinstance(whole, int):
        return whole <= _DENSE_RATIO * sizes.hint(touched) + _SMALL
    grow_together = not sizes.symbols(whole).isdisjoint(sizes.symbols(touched))
    return grow_together and sizes.hint(whole) <= _DENSE_RATIO * sizes.hint(touched)


def summed_by_position(rows: Variable, positions: Variable, bound: Variable) -> Variable:
    """`rows`, with the total for each position in the last row that has it, and zeros in the others."""
    return Scatter(0, adds=True).apply(filled_like(rows, 0), rows, LastOccurrences().apply(positions, bound))


class CoalescedRows:
    """What some updates of a tensor like `table` write, as rows of the axes that no key restricts."""

    def __init__(self, updates: Collection[Apply], table: Variable) -> None:
        shape, axes = lengths(table), max(Region.of(update).keyed_axes for update in updates)
        self._bound, self._width = size_of_shape(shape[:axes]), size_of_shape(shape[axes:])
        self._shapes: dict[Apply, Sequence[Variable]] = {}
        self._values: dict[Apply, Variable] = {}
        positions = []
        for update in updates:
            with inheriting(update.origin):
                region = Region.of(update)
                self._shapes[update] = selected = lengths(region.read(table))
                positions.append(
                    Reshape().apply(region.op.row_numbers(region.key, shape[:axes]), integer(-1))
                )
                values = Broadcast().apply(update.inputs[1], *selected) if selected else update.inputs[1]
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
        return Reshape().apply(slice_axis(compact, 0, self._spans[update]), *self._shapes[update])
