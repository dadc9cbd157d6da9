"""Buffers whose axes lie in any order, so that a result can follow the layout of its operand."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from graphc.codegen.cost import likely
from graphc.codegen.kernel import Access, Buffer, Expr, Tensor, View, constant, load, stride, subexpressions
from graphc.codegen.stages import Reader, Stages, loop_index
from graphc.ir import sizes
from graphc.ir.sizes import Shape, Size

# The axes, from the one with the longest stride to the one with the shortest.
Order = tuple[int, ...]


def order_of(reader: Reader, shape: Shape) -> Order:
    """The order of the first array that is read along all the axes."""
    index = loop_index(shape)
    counters = {axis: sizes.symbols(i).pop() for axis, i in enumerate(index) if i != 0}
    for part in subexpressions([reader(index)]):
        if part.op == "load" and not part.arguments:
            steps = {axis: stride(part.detail.offset, counter) for axis, counter in counters.items()}
            jumps = {axis: abs(sizes.hint(step)) for axis, step in steps.items() if step not in (None, 0)}  # type: ignore[arg-type]
            if len(jumps) == len(counters):
                moving = iter(sorted(jumps, key=lambda axis: -jumps[axis]))
                return tuple([next(moving) if axis in jumps else axis for axis in range(len(shape))])
    return tuple(range(len(shape)))


def innermost(order: Order, shape: Shape) -> int | None:
    return next((axis for axis in reversed(order) if likely(shape[axis]) > 1), None)


def _arranged(parts: Sequence[Size], order: Sequence[int]) -> Shape:
    return tuple([parts[axis] for axis in order])


def index_in_order(shape: Shape, order: Sequence[int]) -> Shape:
    """The index that visits every element, with the loops in this order."""
    counters = dict(zip(order, loop_index(_arranged(shape, order)), strict=True))
    return tuple([counters[axis] for axis in range(len(shape))])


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
    stages.add(_arranged(shape, order), target(index), value(index), combiner, _arranged(index, overlapping))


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
        return load(Access(self.buffer, _arranged(index, self.order), _arranged(self.shape, self.order)))

    @property
    def view(self) -> View:
        steps = Tensor.row_major(self.buffer, _arranged(self.shape, self.order)).view.strides
        return View(self.buffer, 0, tuple([steps[self.order.index(axis)] for axis in range(len(steps))]))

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
