"""Basic indexing, its update, and concatenation."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from graphc.ir import sizes
from graphc.ir.dtypes import Array
from graphc.ir.facts import Facts
from graphc.ir.graph import Apply, Variable
from graphc.ir.op import Derivative
from graphc.ir.sizes import Shape, Size
from graphc.ir.types import Shaped, TensorType
from graphc.ops.primitive import Linear, Primitive, static_type
from graphc.ops.shape import best_known, filled_like, insert_axes, integer, lengths, sum_like

# For each leading axis: an integer index, or which of a slice's start, stop and step are given.
# The integers themselves are the node's inputs.
Layout: TypeAlias = "tuple[Literal['index'] | tuple[bool, ...], ...]"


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


class Span(NamedTuple):
    """The positions that a key selects on one axis. An integer index has no `count`, and drops the axis."""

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


def require_in_range(facts: Facts, low: Size, high: Size, x: Variable, axis: int, shape: Shape) -> None:
    message = "Index {} is out of range for axis {} of {}, which has shape {}."
    facts.require(sizes.less(high, shape[axis]), IndexError, message, high, axis, x.label, shape)
    facts.require(1 - sizes.less(low, -shape[axis]), IndexError, message, low, axis, x.label, shape)


def _region(facts: Facts, layout: Layout, x: Variable, operands: Sequence[Variable]) -> Shape:
    shape, parts = facts.shape(x), [facts.size(operand) for operand in operands]
    for axis, item in enumerate(join_key(layout, parts)):
        if not isinstance(item, slice):
            require_in_range(facts, item, item, x, axis, shape)
        elif item.step is not None:
            facts.require(1 - sizes.equal(item.step), ValueError, "The step of a slice cannot be zero.")
    return tuple([span.length for span in spans(layout, parts, shape) if span.length is not None])


def require_fits_region(facts: Facts, y: Variable, region: Shape) -> None:
    shape = facts.shape(y)
    message = "Cannot put {}, of shape {}, into a selection of shape {}."
    facts.require_fit(shape, region, message, y.label, shape, region)


@dataclass(frozen=True)
class Slice(Linear):
    """(x, *integers) -> x[key]."""

    layout: Layout
    first_size_input = 1
    picks_elements = True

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

    def gradients(self, node: Apply, g: Variable) -> Sequence[Derivative]:
        x, *parts = node.inputs
        return [UpdateSlice(self.layout, adds=True).apply(filled_like(x, 0, g.dtype), g, *parts)]


class Update(Primitive):
    """(x, y, *key): a copy of `x` in which `y` replaces, or is added to, a selection.

    `y` has the dtype of `x`, and broadcasts to the selection.
    """

    adds: bool

    def selection(self) -> Primitive:
        """The op that reads what this one writes."""
        raise NotImplementedError

    def connects(self, node: Apply, input: int, output: int) -> bool:
        return input < 2

    def gradients(self, node: Apply, g: Variable) -> Sequence[Derivative]:
        _, y, *key = node.inputs
        outside = g if self.adds else self.apply(g, filled_like(y, 0), *key)
        return [outside, sum_like(self._surviving(node, self.selection().apply(g, *key)), y)]

    def _surviving(self, node: Apply, selected: Variable) -> Variable:
        """`selected`, less the positions whose write is overwritten by a later one."""
        return selected

    def tangent(self, node: Apply, tangents: Sequence[Variable | None]) -> Derivative:
        return self.apply(*zeros_for_missing(node.inputs[:2], tangents), *node.inputs[2:])


def zeros_for_missing(inputs: Sequence[Variable], tangents: Sequence[Variable | None]) -> list[Variable]:
    return [filled_like(x, 0) if t is None else t for x, t in zip(inputs, tangents, strict=False)]


@dataclass(frozen=True)
class UpdateSlice(Update):
    layout: Layout
    adds: bool
    first_size_input = 2

    def selection(self) -> Primitive:
        return Slice(self.layout)

    def infer(self, facts: Facts, *inputs: Variable) -> Shaped:
        x, y, *parts = inputs
        require_fits_region(facts, y, _region(facts, self.layout, x, parts))
        return Shaped(x.dtype, facts.shape(x))

    def evaluate(self, *values: Array) -> Array:
        result, key = values[0].copy(), join_key(self.layout, map(int, values[2:]))
        result[key] = result[key] + values[1] if self.adds else values[1]
        return result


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


@dataclass(frozen=True)
class Concatenate(Primitive):
    """Joins tensors of one dtype and rank."""

    axis: int

    def infer(self, facts: Facts, *inputs: Variable) -> Shaped:
        shapes = [facts.shape(x) for x in inputs]
        for x, shape in zip(inputs[1:], shapes[1:], strict=True):
            message = "Cannot join {}, of shape {}, and {}, of shape {}, along axis {}."
            details = (inputs[0].label, shapes[0], x.label, shape, self.axis)
            for axis in set(range(x.ndim)) - {self.axis}:
                facts.require(sizes.equal(shape[axis], shapes[0][axis]), ValueError, message, *details)
        columns = enumerate(zip(*shapes, strict=True))
        joined = [
            sizes.total(column) if axis == self.axis else best_known(*column) for axis, column in columns
        ]
        return Shaped(inputs[0].dtype, tuple(joined))

    def evaluate(self, *values: Array) -> Array:
        return np.concatenate(values, self.axis)

    def gradients(self, node: Apply, g: Variable) -> Sequence[Derivative]:
        if all(x.broadcastable[self.axis] for x in node.inputs):  # as in a stack
            return [insert_axes(slice_axis(g, self.axis, i), [self.axis]) for i in range(len(node.inputs))]
        ends = [integer(0)]
        for x in node.inputs:
            ends.append(ends[-1] + lengths(x)[self.axis])
        return [slice_axis(g, self.axis, slice(*ends[i : i + 2])) for i in range(len(node.inputs))]

    def tangent(self, node: Apply, tangents: Sequence[Variable | None]) -> Derivative:
        return self.apply(*zeros_for_missing(node.inputs, tangents))
