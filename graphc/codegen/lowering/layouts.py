"""The order of a tensor's axes in memory. A temporary follows that of the arrays it is computed from."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from graphc.codegen.kernel.ir import AXES, Access, Buffer, Expr, Load, Tensor, View, stride, subexpressions
from graphc.ir import sizes
from graphc.ir.sizes import Shape, Size, likely

# The axes, from the one with the longest stride to the one with the shortest.
Order: TypeAlias = tuple[int, ...]
# A tensor, as a function from an index to the expression for that element.
Reader: TypeAlias = Callable[[Shape], Expr]
# One whose elements are in memory, so that they can also be written.
MemoryReader: TypeAlias = Callable[[Shape], Load]


def loop_index(shape: Shape) -> Shape:
    """The index that visits every element. An axis of length 1 gets no loop."""
    counters = iter(AXES)
    return tuple([0 if length == 1 else next(counters).size for length in shape])


def arranged(parts: Sequence[Size], order: Sequence[int]) -> Shape:
    return tuple([parts[axis] for axis in order])


def index_in_order(shape: Shape, order: Sequence[int]) -> Shape:
    """The index that visits every element, with the loops in this order."""
    counters = dict(zip(order, loop_index(arranged(shape, order)), strict=True))
    return tuple([counters[axis] for axis in range(len(shape))])


def order_of(reader: Reader, shape: Shape) -> Order:
    """The order of axes in most of the arrays that a tensor reads along all of its axes."""
    element = reader(loop_index(shape))
    counters = dict(zip((axis for axis, length in enumerate(shape) if length != 1), AXES, strict=False))
    votes = Counter({tuple(range(len(shape))): 0})
    for part in subexpressions([element]) if len(counters) > 1 else ():
        if isinstance(part, Load) and not part.arguments:
            steps = {axis: stride(part.access.offset, counter) for axis, counter in counters.items()}
            jumps = {axis: abs(sizes.hint(s)) for axis, s in steps.items() if s is not None and s != 0}
            if len(jumps) == len(counters):
                moving = iter(sorted(jumps, key=lambda axis: -jumps[axis]))
                votes[tuple([next(moving) if axis in jumps else axis for axis in range(len(shape))])] += 1
    return max(votes, key=votes.__getitem__)


def innermost(order: Order, shape: Shape) -> int | None:
    return next((axis for axis in reversed(order) if likely(shape[axis]) > 1), None)


@dataclass(frozen=True)
class Dense:
    """A tensor that fills a buffer, with its axes in some order."""

    buffer: Buffer
    shape: Shape
    order: Order

    @staticmethod
    def new(dtype: str, shape: Shape, order: Order) -> Dense:
        return Dense(Buffer(dtype, sizes.product(shape)), shape, order)

    def at(self, index: Shape) -> Load:
        return Load(Access(self.buffer, arranged(index, self.order), arranged(self.shape, self.order)))

    def view_inside(self, before: Sequence[Size]) -> View:
        steps = Tensor.row_major(self.buffer, arranged(self.shape, self.order)).view.strides
        strides = tuple([steps[self.order.index(axis)] for axis in range(len(steps))])
        return View(self.buffer, self.inside(before)((0,) * len(steps)).access.offset, strides)

    def inside(self, before: Sequence[Size]) -> MemoryReader:
        """Reads it without this much padding before each of the last axes."""
        margins = (*[0] * (len(self.shape) - len(before)), *before)
        return lambda index: self.at(tuple([i + n for i, n in zip(index, margins, strict=True)]))


def padded_shape(shape: Shape, before: Sequence[Size], after: Sequence[Size]) -> Shape:
    kept = len(shape) - len(before)
    return (*shape[:kept], *map(sizes.total, zip(before, shape[kept:], after, strict=True)))
