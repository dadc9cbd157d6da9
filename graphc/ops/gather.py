"""Indexing by integer tensors, and its update."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from graphc.ir import sizes
from graphc.ir.dtypes import Array
from graphc.ir.facts import Facts
from graphc.ir.graph import Apply, Variable
from graphc.ir.op import Derivative
from graphc.ir.sizes import Shape
from graphc.ir.types import Shaped
from graphc.ops import scalar
from graphc.ops.primitive import Linear, Primitive
from graphc.ops.shape import Iota, Reshape, filled_like, integer, lengths
from graphc.ops.slicing import Update, require_fits_region, require_in_range


def _selected_shape(facts: Facts, axes: tuple[int, ...], x: Variable, indices: Sequence[Variable]) -> Shape:
    shape, shapes = facts.shape(x), [facts.shape(index) for index in indices]
    message = "Index arrays of shapes " + " and ".join(["{}"] * len(shapes)) + " do not broadcast together."
    picked = facts.broadcast(shapes, message, *shapes, error=IndexError)
    nothing = sizes.equal(sizes.product(picked))
    for axis, index in zip(axes, indices, strict=True):
        low, high = facts.extremes(index)
        require_in_range(
            facts, sizes.choose(nothing, 0, low), sizes.choose(nothing, -1, high), x, axis, shape
        )
    return shape[: axes[0]] + picked + shape[axes[-1] + 1 :]


@dataclass(frozen=True)
class Gather(Linear):
    """(x, *indices) -> x[:, ..., :, i, j, ...], where the index tensors start at `axis`."""

    axis: int
    picks_elements = True

    def infer(self, facts: Facts, *inputs: Variable) -> Shaped:
        x, *indices = inputs
        return Shaped(
            x.dtype, _selected_shape(facts, tuple(range(self.axis, self.axis + len(indices))), x, indices)
        )

    def evaluate(self, *values: Array) -> Array:
        return np.asarray(values[0][(slice(None),) * self.axis + values[1:]])

    def gradients(self, node: Apply, g: Variable) -> Sequence[Derivative]:
        x, *indices = node.inputs
        return [Scatter(self.axis, adds=True).apply(filled_like(x, 0, g.dtype), g, *indices)]


@dataclass(frozen=True)
class Scatter(Update):
    """Where an index repeats, the additions all count, or the last replacement does."""

    axis: int
    adds: bool

    def selection(self) -> Primitive:
        return Gather(self.axis)

    def infer(self, facts: Facts, *inputs: Variable) -> Shaped:
        x, y, *indices = inputs
        require_fits_region(facts, y, Gather(self.axis).infer(facts, x, *indices).shape)
        return Shaped(x.dtype, facts.shape(x))

    def evaluate(self, *values: Array) -> Array:
        result, key = values[0].copy(), (slice(None),) * self.axis + values[2:]
        if self.adds:
            np.add.at(result, key, np.broadcast_to(values[1], np.shape(result[key])))  # type: ignore[arg-type]
        else:
            result[key] = values[1]
        return result

    def _surviving(self, node: Apply, selected: Variable) -> Variable:
        if self.adds:
            return selected
        x, _, *indices = node.inputs
        shape = lengths(selected)
        turns = Reshape().apply(Iota().apply(reduce(scalar.mul, shape, integer(1))), *shape)
        last_turn = self.selection().apply(self.apply(filled_like(x, 0, "int64"), turns, *indices), *indices)
        return scalar.switch(scalar.eq(last_turn, turns), selected, 0)
