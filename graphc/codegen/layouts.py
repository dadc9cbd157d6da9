"""Buffers whose axes lie in any order, so that a result can follow the layout of its operand."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from graphc.codegen.cost import likely
from graphc.codegen.kernel import Access, Buffer, Expr, Tensor, View, constant, load
from graphc.codegen.order import Order, arranged, index_in_order, loop_index, usual_order
from graphc.codegen.stages import Reader, Stages
from graphc.ir import sizes
from graphc.ir.sizes import Shape, Size


def order_of(reader: Reader, shape: Shape) -> Order:
    return usual_order(reader(loop_index(shape)), shape)


def innermost(order: Order, shape: Shape) -> int | None:
    return next((axis for axis in reversed(order) if likely(shape[axis]) > 1), None)


def add_in_order(
    stages: Stages,
    shape: Shape,
    order: Sequence[int],
    target: Reader,
    value: Reader,
    combiner: str | None = None,
    overlapping: Sequence[int] = (),
) -> None:
    """A store for each element of `shape`. Along the `overlapping` axes, they may meet in the target."""
    index = index_in_order(shape, order)
    place = target(index)
    # Fusion takes a counter that indexes an axis alone to keep apart, so the schedule must agree.
    meeting = [i for i in arranged(index, overlapping) if i not in place.detail.index]
    stages.add(arranged(shape, order), place, value(index), combiner, meeting)


@dataclass(frozen=True)
class Laid:
    """A tensor in a buffer of its own."""

    buffer: Buffer
    shape: Shape
    order: Order

    @staticmethod
    def new(dtype: str, shape: Shape, order: Order) -> Laid:
        return Laid(Buffer(dtype, sizes.product(shape)), shape, order)

    @staticmethod
    def of(stages: Stages, dtype: str, shape: Shape, order: Order, reader: Reader) -> Laid:
        laid = Laid.new(dtype, shape, order)
        add_in_order(stages, shape, order, laid.at, reader)
        return laid

    def fill(self, stages: Stages, number: float) -> Laid:
        add_in_order(stages, self.shape, self.order, self.at, lambda _: constant(number, self.buffer.dtype))
        return self

    def surround(
        self, stages: Stages, reader: Reader, shape: Shape, before: Sequence[Size], fill: float = 0
    ) -> Laid:
        """Copies in a tensor that may be smaller, with padding around its last axes."""
        if shape != self.shape:
            self.fill(stages, fill)
        add_in_order(stages, shape, self.order, self.inside(before), reader)
        return self

    def at(self, index: Shape) -> Expr:
        return load(Access(self.buffer, arranged(index, self.order), arranged(self.shape, self.order)))

    def view_inside(self, before: Sequence[Size]) -> View:
        steps = Tensor.row_major(self.buffer, arranged(self.shape, self.order)).view.strides
        strides = tuple([steps[self.order.index(axis)] for axis in range(len(steps))])
        return View(self.buffer, self.inside(before)((0,) * len(steps)).detail.offset, strides)

    def inside(self, before: Sequence[Size]) -> Reader:
        """Reads it without this much padding before each of the last axes."""
        margins = (*[0] * (len(self.shape) - len(before)), *before)
        return lambda index: self.at(tuple([i + n for i, n in zip(index, margins, strict=True)]))


def padded_shape(shape: Shape, before: Sequence[Size], after: Sequence[Size]) -> Shape:
    kept = len(shape) - len(before)
    return (*shape[:kept], *map(sizes.total, zip(before, shape[kept:], after, strict=True)))


def combined(combiner: str, terms: Sequence[Expr]) -> Expr:
    """In a balanced tree, so that the steps need not wait for one another."""
    half = len(terms) // 2
    if not half:
        return terms[0]
    return Expr(
        combiner, terms[0].dtype, [combined(combiner, terms[:half]), combined(combiner, terms[half:])]
    )
