"""Lowers pooling. Results keep the order of axes that the pooled tensor has in memory."""

import itertools
from collections.abc import Sequence
from functools import partial

from graphc.codegen.kernel.cost import instructions
from graphc.codegen.kernel.ir import Expr, Index, Number, convert, subexpressions
from graphc.codegen.lowering.layouts import (
    Dense,
    Order,
    Reader,
    innermost,
    loop_index,
    order_of,
    padded_shape,
)
from graphc.codegen.lowering.primitives import lowered
from graphc.codegen.lowering.stages import Stages, Term
from graphc.ir import sizes
from graphc.ir.graph import Variable
from graphc.ir.sizes import Shape, Size
from graphc.ops.primitive import shape_of
from graphc.ops.reduce import accumulator_dtype, identity
from graphc.ops.windows import Spread, SpreadToMaxima, SumAtMaxima, Windowed, WindowMax, WindowSum
from graphc.passes.shapes.program import size_of

# A window of at most this many elements is one expression, rather than a loop.
_MOST_UNROLLED = 27


def unrolled_taps(widths: Shape) -> list[Shape] | None:
    count = sizes.product(widths)
    if not isinstance(count, int) or not 0 < count <= _MOST_UNROLLED:
        return None
    return list(itertools.product(*(range(sizes.hint(width)) for width in widths)))


def combined(combiner: str, terms: Sequence[Expr]) -> Expr:
    """Combines the terms in a balanced tree, so that the steps need not wait for one another."""
    half = len(terms) // 2
    if not half:
        return terms[0]
    return Expr(
        combiner, terms[0].dtype, [combined(combiner, terms[:half]), combined(combiner, terms[half:])]
    )


class _Windows:
    """The windows over a tensor of `shape`. A term takes an element's index, with padding, and a window's."""

    def __init__(self, op: Windowed, stages: Stages, shape: Shape, settings: Sequence[Variable]) -> None:
        self._stages, self._shape, self._kept = stages, shape, len(shape) - op.rank
        self._axes = axes = op.slidings(shape, list(map(size_of, settings)))
        self._before, self._after = [axis.before for axis in axes], [axis.after for axis in axes]
        self._whole = padded_shape(shape, self._before, self._after)
        self._pooled = (*shape[: self._kept], *(axis.number for axis in axes))
        self._widths = tuple([axis.width for axis in axes])
        self._overlap = not all(sizes.at_most(axis.width, axis.stride) for axis in axes)

    def order(self, x: Variable) -> Order:
        return order_of(partial(self._stages.read, x), shape_of(x))

    def elements(self, x: Variable, combiner: str) -> Reader:
        """A reader of `x`, padded with the combiner's identity."""
        reader, fill = partial(self._stages.read, x), identity(combiner, x.dtype)
        element = reader(loop_index(self._shape))
        costly = sum(instructions(part.op) for part in subexpressions([element])) > instructions("exp") / 2
        if self._whole == self._shape and not (self._overlap and costly):
            return reader
        if isinstance(element, Number) and fill == 0:
            return lambda index: _unless(self._margins_at(index), element)
        copies: list[Dense] = self._stages.notes((x, fill, self._whole, *self._before))
        if not copies:
            dense = Dense.new(x.dtype, self._whole, self.order(x))
            copies.append(self._stages.pad(dense, reader, self._shape, self._before, fill))
        return copies[0].at

    def _margins_at(self, index: Shape) -> list[Size]:
        """Conditions, of which one holds where an element is padding."""
        pairs = [(i - axis.before, axis) for i, axis in zip(index[self._kept :], self._axes, strict=True)]
        return [
            sizes.less(i) + (0 if axis.after == 0 else sizes.less(axis.length - 1, i)) for i, axis in pairs
        ]

    def _element(self, window: Shape, taps: Shape) -> Shape:
        parts = zip(window[self._kept :], self._axes, taps, strict=True)
        return (*window[: self._kept], *(i * axis.stride + tap for i, axis, tap in parts))

    def _loop_order(self, order: Order) -> Order:
        """The windows in this order, and then their taps likewise."""
        return (*order, *(len(order) + axis - self._kept for axis in order if axis >= self._kept))

    def reduced(self, dtype: str, order: Order, combiner: str, term: Term) -> Reader:
        def at_tap(window: Shape, tap: Shape) -> Expr:
            return term(self._element(window, tap), window)

        if taps := unrolled_taps(self._widths):
            return self._stages.materialise(
                dtype, self._pooled, order, lambda i: combined(combiner, [at_tap(i, tap) for tap in taps])
            ).at
        wide = accumulator_dtype(combiner, dtype)
        totals = self._stages.reduce(
            combiner, wide, self._pooled, self._widths, at_tap, self._loop_order(order)
        )
        return lambda index: convert(totals(index), dtype)

    def spread(self, dtype: str, order: Order, term: Term) -> Reader:
        tiled = all(axis.width == axis.stride for axis in self._axes) and 0 not in self._pooled
        inner = innermost(order, self._shape)
        if tiled and inner is not None and inner < self._kept and self._has_windows():
            return self._stages.materialise(
                dtype, self._shape, order, partial(self._from_own_window, term)
            ).at
        totals = self._stages.clear(Dense.new(dtype, self._whole, order))
        rank, shape = len(order), (*self._pooled, *self._widths)
        self._stages.add_in_order(
            shape,
            self._loop_order(order),
            lambda i: totals.at(self._element(i[:rank], i[rank:])),
            lambda i: term(self._element(i[:rank], i[rank:]), i[:rank]),
            "add",
            range(self._kept, len(shape)) if self._overlap else (),
        )
        return totals.inside(self._before)

    def _has_windows(self) -> bool:
        return all(sizes.at_most(1, axis.number) for axis in self._axes)

    def _from_own_window(self, term: Term, index: Shape) -> Expr:
        """Where windows tile the tensor, an element has one window, or none in the margin that they leave."""
        element, window, left_out = list(index), list(index), []
        for number, axis in enumerate(self._axes, self._kept):
            element[number] += axis.before
            window[number] = sizes.floor_divide(element[number], axis.stride)
            if not sizes.at_most(axis.before + axis.length, axis.number * axis.stride):
                left_out.append(sizes.less(axis.number - 1, window[number]))
                window[number] = sizes.minimum(window[number], axis.number - 1)
        return _unless(left_out, term(tuple(element), tuple(window)))


def _where(condition: Expr, value: Expr) -> Expr:
    return Expr("switch", value.dtype, [condition, value, Number(0, value.dtype)])


def _unless(conditions: Sequence[Size], value: Expr) -> Expr:
    none = sizes.equal(sizes.total(conditions))
    return value if none == 1 else _where(convert(Index(none), "bool"), value)


def _shares(stages: Stages, g: Variable, order: Order) -> Term:
    """Each element of a window reads its share, which is therefore put in memory first."""
    shares = stages.materialise(g.dtype, shape_of(g), order, partial(stages.read, g))
    return lambda _, window: shares.at(window)


def _at_maxima(windows: _Windows, stages: Stages, x: Variable, maxima: Variable, value: Term) -> Term:
    elements = windows.elements(x, "maximum")
    return lambda at, window: _where(
        Expr("eq", "bool", [elements(at), stages.read(maxima, window)]), value(at, window)
    )


def _pool(combiner: str, op: Windowed, stages: Stages, y: Variable, x: Variable, *rest: Variable) -> Reader:
    windows = _Windows(op, stages, shape_of(x), rest)
    elements = windows.elements(x, combiner)
    stages.notes((Spread, shape_of(x))).append(windows.order(x))
    return windows.reduced(y.dtype, windows.order(x), combiner, lambda at, _: elements(at))


lowered.register(WindowMax, partial(_pool, "maximum"))
lowered.register(WindowSum, partial(_pool, "add"))


@lowered.register
def _sum_at_maxima(
    op: SumAtMaxima, stages: Stages, y: Variable, t: Variable, x: Variable, maxima: Variable, *rest: Variable
) -> Reader:
    windows = _Windows(op, stages, shape_of(x), rest)
    values = windows.elements(t, "add")
    term = _at_maxima(windows, stages, x, maxima, lambda at, _: values(at))
    return windows.reduced(y.dtype, windows.order(x), "add", term)


@lowered.register
def _spread(op: Spread, stages: Stages, y: Variable, g: Variable, *settings: Variable) -> Reader:
    windows = _Windows(op, stages, shape_of(y), settings)
    # A gradient will meet the tensor that was pooled, so it is best in the same order.
    order = [windows.order(g), *stages.notes((Spread, shape_of(y)))][-1]
    return windows.spread(y.dtype, order, _shares(stages, g, order))


@lowered.register
def _spread_to_maxima(
    op: SpreadToMaxima,
    stages: Stages,
    y: Variable,
    g: Variable,
    x: Variable,
    maxima: Variable,
    *rest: Variable,
) -> Reader:
    windows = _Windows(op, stages, shape_of(x), rest)
    order = windows.order(x)
    return windows.spread(y.dtype, order, _at_maxima(windows, stages, x, maxima, _shares(stages, g, order)))
