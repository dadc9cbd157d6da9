"""Basic indexing, by integers and slices, and its update."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from graphc.ir import sizes
from graphc.ir.axes import AxisMap, Labels, labelled
from graphc.ir.dtypes import Array
from graphc.ir.facts import Facts
from graphc.ir.fields import FLAG, either, list_of, need
from graphc.ir.graph import Apply, Variable
from graphc.ir.op import Reads
from graphc.ir.sizes import Shape, Size
from graphc.ir.types import Shaped, TensorType, static_type
from graphc.ops.batching import Operand
from graphc.ops.checks import need_sizes
from graphc.ops.gather import Gather, Scatter, aligned_indices, with_rows
from graphc.ops.indexing import Lookup, Update, require_fits_region, require_in_range
from graphc.ops.loop import Loop
from graphc.ops.primitive import operand_of, shape_of
from graphc.ops.shape import (
    DimShuffle,
    Iota,
    Reshape,
    dimshuffle,
    filled_like,
    integer,
    move_axis,
    size_of_shape,
)

# For each leading axis: an integer index, or which of a slice's start, stop and step are given.
# The integers themselves are the node's inputs.
Layout: TypeAlias = "tuple[Literal['index'] | tuple[bool, ...], ...]"
_LAYOUT = list_of(either(list_of(FLAG), index="index"))
_ALL = slice(None)


def split_key(key: Iterable[Any]) -> tuple[Layout, list[Variable]]:
    """A key of integers and slices, constant or symbolic, as a layout and its inputs."""
    layout: list[Literal["index"] | tuple[bool, ...]] = []
    parts: list[Any] = []
    for item in key:
        if isinstance(item, slice):
            layout.append(tuple(part is not None for part in (item.start, item.stop, item.step)))
            parts += [part for part in (item.start, item.stop, item.step) if part is not None]
        else:
            layout.append("index")
            parts.append(item)
    limit = sizes.LARGEST
    return tuple(layout), [
        p if isinstance(p, Variable) else integer(max(-limit, min(p, limit))) for p in parts
    ]


def join_key(layout: Layout, parts: Iterable[Any]) -> tuple[Any, ...]:
    supply = iter(parts)
    return tuple(
        next(supply) if item == "index" else slice(*(next(supply) if given else None for given in item))
        for item in layout
    )


def _key_text(layout: Layout, parts: Sequence[str]) -> str:
    return ", ".join(
        i if isinstance(i, str) else f"{i.start or ''}:{i.stop or ''}{f':{i.step}' if i.step else ''}"
        for i in join_key(layout, parts)
    )


class Span(NamedTuple):
    """The positions that a key selects on one axis. An integer index has no `length`, and drops the axis."""

    start: Size
    step: Size
    length: Size | None


def _from_front(position: Size, length: Size) -> Size:
    return sizes.choose(sizes.less(position), position + length, position)


def _span(item: slice, length: Size) -> Span:
    step = 1 if item.step is None else item.step
    start, stop = (None if end is None else _from_front(end, length) for end in (item.start, item.stop))
    backwards = sizes.less(step)

    def within(end: Size | None, forwards: Size, reverse: Size, is_start: bool) -> Size:
        # Each end is clamped on one side only. Beyond the other side, the slice is empty anyway.
        if end is None:
            return sizes.choose(backwards, reverse, forwards)
        inward, outward = (sizes.maximum, sizes.minimum) if is_start else (sizes.minimum, sizes.maximum)
        return sizes.choose(backwards, outward(end, reverse), inward(end, forwards))

    start, stop = within(start, 0, length - 1, True), within(stop, length, -1, False)
    distance, stride = sizes.choose(backwards, start - stop, stop - start), sizes.maximum(step, -step)
    return Span(start, step, sizes.ceil_divide(sizes.maximum(distance, 0), sizes.maximum(stride, 1)))


def spans(layout: Layout, parts: Iterable[Size], shape: Shape) -> list[Span]:
    """What a key selects on every axis, by Python's rules."""
    key = join_key(layout, parts)
    named = [
        _span(item, length) if isinstance(item, slice) else Span(_from_front(item, length), 0, None)
        for item, length in zip(key, shape, strict=False)
    ]
    return named + [Span(0, 1, length) for length in shape[len(key) :]]


def _region(facts: Facts, layout: Layout, x: Variable, operands: Sequence[Variable]) -> Shape:
    shape, parts = facts.shape(x), [facts.size(operand) for operand in operands]
    for axis, item in enumerate(join_key(layout, parts)):
        if not isinstance(item, slice):
            require_in_range(facts, item, item, x, axis, shape)
        elif item.step is not None:
            facts.require(1 - sizes.equal(item.step), ValueError, "The step of a slice cannot be zero.")
    return tuple([span.length for span in spans(layout, parts, shape) if span.length is not None])


def _slice_bounds(layout: Layout, parts: Sequence[Variable]) -> list[Variable]:
    slices = [item for item in join_key(layout, parts) if isinstance(item, slice)]
    return [part for item in slices for part in (item.start, item.stop, item.step) if part is not None]


def _untouched_axes(layout: Layout, rank: int) -> tuple[Labels, Labels]:
    """The labels of a tensor and of its selection. Only the axes that the key takes whole have any."""
    items = [*layout, *[()] * (rank - len(layout))]
    whole = labelled(None if item == "index" or any(item) else axis for axis, item in enumerate(items))
    return whole, tuple([labels for labels, item in zip(whole, items, strict=True) if item != "index"])


class _BatchedKey(NamedTuple):
    """A key, split into the part that all examples share and the batched integer indices, `own`."""

    layout: Layout
    parts: list[Variable]
    own: list[Operand]
    # Orders the axes of what the shared part selects: the batch, those that `own` indexes, then the rest.
    order: list[int]


def _split(layout: Layout, parts: Sequence[Operand], x: Operand) -> _BatchedKey:
    batched = {part.value for part in parts if part.batched}
    shared: list[Any] = [_ALL] * x.batched
    own, axes = [], [0] * x.batched
    for item in join_key(layout, (part.value for part in parts)):
        if isinstance(item, Variable) and item in batched:
            own.append(Operand(item, True))
            axes.append(sum(isinstance(earlier, slice) for earlier in shared))
            item = _ALL
        shared.append(item)
    ndim = x.value.ndim - sum(isinstance(item, Variable) for item in shared)
    return _BatchedKey(*split_key(shared), own, axes + [axis for axis in range(ndim) if axis not in axes])


def _shared_selection(x: Variable, key: _BatchedKey) -> Variable:
    return dimshuffle(Slice(key.layout).apply(x, *key.parts) if key.parts else x, key.order)


def _with_selection(x: Variable, key: _BatchedKey, selection: Variable) -> Variable:
    """`x` with a new value for its `_shared_selection`."""
    written = dimshuffle(selection, [key.order.index(axis) for axis in range(selection.ndim)])
    return UpdateSlice(key.layout, adds=False).apply(x, written, *key.parts) if key.parts else written


def history_behind(x: Variable) -> Variable | None:
    """The history of a batched loop, if `x` is that with the batch axis moved first."""
    source = operand_of(x, DimShuffle((1, 0, *range(2, x.ndim))))
    return source if source is not None and source.owner and isinstance(source.owner.op, Loop) else None


@dataclass(frozen=True)
class Slice(Lookup):
    """(x, *integers) -> x[key]."""

    layout: Layout
    first_size_input = 1
    stored_as = "slice", {"layout": _LAYOUT}

    def static_type(self, inputs: Sequence[Variable]) -> TensorType:
        x = inputs[0]
        if any(
            item != "index" and any(item) and x.broadcastable[axis] for axis, item in enumerate(self.layout)
        ):
            return super().static_type(inputs)
        dropped = [axis for axis, item in enumerate(self.layout) if item == "index"]
        return static_type(
            x.dtype, tuple([one for axis, one in enumerate(x.broadcastable) if axis not in dropped])
        )

    def infer(self, facts: Facts, *inputs: Variable) -> Shaped:
        return Shaped(inputs[0].dtype, _region(facts, self.layout, inputs[0], inputs[1:]))

    def evaluate(self, *values: Array) -> Array:
        return np.asarray(values[0][join_key(self.layout, map(int, values[1:]))])

    def update(self, adds: bool) -> UpdateSlice:
        return UpdateSlice(self.layout, adds)

    def subscript(self, key: Sequence[Any]) -> tuple[Any, ...]:
        return join_key(self.layout, key)

    def spans(self, key: Iterable[Size], shape: Shape) -> list[Span]:
        return spans(self.layout, key, shape)

    def row_numbers(self, key: Sequence[Variable], shape: Sequence[Variable]) -> Variable:
        numbers = Reshape().apply(Iota().apply(size_of_shape(shape)), *shape)
        return Slice(self.layout[: len(shape)]).apply(numbers, *key)

    def check_operands(self, x: Variable, *key: Variable) -> None:
        need(len(self.layout) <= x.ndim, "no more indices than axes")
        need(all(item == "index" or len(item) == 3 for item in self.layout), "three flags for each slice")
        need_sizes(key, sum(1 if item == "index" else sum(item) for item in self.layout))

    def batch_rule(self, node: Apply, size: Variable, x: Operand, *parts: Operand) -> Variable:
        # A loop keeps only the last rows of a history if that itself is sliced, and not a view of it.
        if self.layout and not any(part.batched for part in parts) and (history := history_behind(x.value)):
            first, *rest = join_key(self.layout, (part.value for part in parts))
            layout, integers = split_key([first, _ALL, *rest])
            rows = Slice(layout).apply(history, *integers)
            return move_axis(rows, 1, 0) if isinstance(first, slice) else rows
        key = _split(self.layout, parts, x)
        selected = _shared_selection(x.value, key)
        if not key.own:
            return selected
        return Gather(0).apply(
            selected, *aligned_indices(with_rows(x.value, key.own) if x.batched else key.own)
        )

    def shaping_inputs(self, node: Apply) -> Sequence[Variable]:
        return _slice_bounds(self.layout, node.inputs[self.first_size_input :])

    def reads_of(self, node: Apply, position: int, output: Reads) -> Reads:
        return Reads(output.times, output.repeated)

    def as_formula(self, operands: Sequence[str]) -> str:
        return f"{operands[0]}[{_key_text(self.layout, operands[1:])}]"

    def axis_maps(self, node: Apply) -> Sequence[AxisMap]:
        whole, part = _untouched_axes(self.layout, node.inputs[0].ndim)
        return [AxisMap([whole], part)]


@dataclass(frozen=True)
class UpdateSlice(Update):
    layout: Layout
    adds: bool
    first_size_input = 2
    stored_as = "update_slice", {"layout": _LAYOUT, "adds": FLAG}

    def selection(self) -> Slice:
        return Slice(self.layout)

    def infer(self, facts: Facts, *inputs: Variable) -> Shaped:
        x, y, *parts = inputs
        require_fits_region(facts, y, _region(facts, self.layout, x, parts))
        return Shaped(x.dtype, facts.shape(x))

    def evaluate(self, *values: Array) -> Array:
        result, key = values[0].copy(), join_key(self.layout, map(int, values[2:]))
        result[key] = result[key] + values[1] if self.adds else values[1]
        return result

    def batch_rule(self, node: Apply, size: Variable, x: Operand, y: Operand, *parts: Operand) -> Variable:
        base, values = x.stacked(size), y.aligned(x.rank - self.layout.count("index"))
        key = _split(self.layout, parts, Operand(base, True))
        if not key.own:
            return UpdateSlice(key.layout, self.adds).apply(base, values, *key.parts)
        indices = aligned_indices(with_rows(base, key.own))
        return _with_selection(
            base, key, Scatter(0, self.adds).apply(_shared_selection(base, key), values, *indices)
        )

    def added_for_all(self, x: Variable, y: Operand, *key: Operand) -> Variable:
        split, values = (
            _split(self.layout, key, Operand(x, False)),
            y.aligned(x.ndim - self.layout.count("index")),
        )
        added = Scatter(0, True).apply(_shared_selection(x, split), values, *aligned_indices(split.own))
        return _with_selection(x, split, added)

    def shaping_inputs(self, node: Apply) -> Sequence[Variable]:
        return _slice_bounds(self.layout, node.inputs[self.first_size_input :])

    def as_caption(self, node: Apply, operands: Sequence[str]) -> str:
        return f"[{_key_text(self.layout, operands[2:]) or '...'}] {'+' * self.adds}= {operands[1]}"

    def axis_maps(self, node: Apply) -> Sequence[AxisMap]:
        (x, y), (whole, part) = node.inputs[:2], _untouched_axes(self.layout, node.inputs[0].ndim)
        lengths = dict(zip(whole, shape_of(x), strict=True))
        pairs = list(zip(part[len(part) - y.ndim :], shape_of(y), strict=False))
        if y.ndim > len(part) or any(axis and n not in (1, lengths[axis]) for axis, n in pairs):
            return ()
        return [AxisMap([whole, tuple([() if n == 1 else axis for axis, n in pairs])], whole)]


def slice_axis(x: Variable, axis: int, item: Any) -> Variable:
    """`x` indexed by an integer or a slice on one axis."""
    layout, parts = split_key([slice(None)] * axis + [item])
    return Slice(layout).apply(x, *parts)


def flip(x: Variable, axis: int) -> Variable:
    return slice_axis(x, axis, slice(None, None, -1))


def shift(x: Variable, axis: int, fill: float = 0) -> Variable:
    """`x` moved one place along an axis, with `fill` in the first place."""
    layout, parts = split_key([slice(None)] * axis + [slice(1, None)])
    return UpdateSlice(layout, adds=False).apply(filled_like(x, fill), slice_axis(x, axis, slice(-1)), *parts)
