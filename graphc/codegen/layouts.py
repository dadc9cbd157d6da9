"""Buffers whose axes lie in any order, so that a result can follow the layout of its operand."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce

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
) -> None:
    """A store for each element of `shape`. A counter that indexes no axis of the target alone may overlap."""
    index = index_in_order(shape, order)
    place = target(index)
    overlapping = [i for i in index if i not in place.detail.index] if combiner else []
    stages.add(_arranged(shape, order), place, value(index), combiner, overlapping)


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

    @staticmethod
    def full(stages: Stages, dtype: str, shape: Shape, order: Order, number: float) -> Laid:
        return Laid.of(stages, dtype, shape, order, lambda _: constant(number, dtype))

    def at(self, index: Shape) -> Expr:
        return load(Access(self.buffer, _arranged(index, self.order), _arranged(self.shape, self.order)))

    @property
    def tensor(self) -> Tensor:
        steps = Tensor.row_major(self.buffer, _arranged(self.shape, self.order)).view.strides
        strides = tuple([steps[self.order.index(axis)] for axis in range(len(steps))])
        return Tensor(View(self.buffer, 0, strides), self.shape)

    def inside(self, before: Sequence[Size]) -> Reader:
        """Reads it without this much padding before each of the last axes."""
        margins = (*[0] * (len(self.shape) - len(before)), *before)
        return lambda index: self.at(tuple([i + n for i, n in zip(index, margins, strict=True)]))


def padded_shape(shape: Shape, before: Sequence[Size], after: Sequence[Size]) -> Shape:
    kept = len(shape) - len(before)
    return (*shape[:kept], *map(sizes.total, zip(before, shape[kept:], after, strict=True)))


def padded(
    stages: Stages,
    reader: Reader,
    shape: Shape,
    before: Sequence[Size],
    after: Sequence[Size],
    fill: float = 0,
    order: Order | None = None,
) -> Laid:
    """A copy with padding around the last axes."""
    dtype, whole = reader(loop_index(shape)).dtype, padded_shape(shape, before, after)
    order = order or order_of(reader, shape)
    laid = Laid.new(dtype, whole, order) if whole == shape else Laid.full(stages, dtype, whole, order, fill)
    add_in_order(stages, shape, order, laid.inside(before), reader)
    return laid


def combined(combiner: str, terms: Sequence[Expr]) -> Expr:
    """In a balanced tree, so that the steps need not wait for one another."""
    combine: Callable[[Expr, Expr], Expr] = lambda a, b: Expr(combiner, a.dtype, [a, b])  # noqa: E731
    while len(terms) > 1:
        terms = [reduce(combine, terms[i : i + 2]) for i in range(0, len(terms), 2)]
    return terms[0]
