"""Indexing by integer tensors, and its update."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from graphc.ir import sizes
from graphc.ir.dtypes import DTYPES, Array
from graphc.ir.facts import Facts
from graphc.ir.graph import Apply, Variable
from graphc.ir.op import Derivative
from graphc.ir.sizes import Shape
from graphc.ir.types import Shaped
from graphc.ops import scalar
from graphc.ops.primitive import Linear, Primitive
from graphc.ops.shape import Iota, Reshape, filled_like, integer, lengths
from graphc.ops.slicing import Update, require_fits_region, require_in_range

# The error of a float32 total grows with its terms. From these numbers on, it is worth keeping in float64:
# for single elements, where that costs little, and for rows, where it halves the speed.
_MANY_ELEMENTS, _MANY_ROWS = 1 << 10, 1 << 18


def total_dtype(dtype: str, terms: int, row: int) -> str:
    """That in which a scatter sums up to this many terms for a place, each of `row` elements."""
    return DTYPES[dtype].accumulates_in if terms > (_MANY_ELEMENTS if row == 1 else _MANY_ROWS) else dtype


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
    """Where an index repeats, the last replacement counts, or all the additions.

    Those are summed first, so that small terms do not round away one by one against a large element.
    """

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
        if not self.adds:
            result[key] = values[1]
            return result
        terms = np.broadcast_to(values[1], np.shape(result[key]))
        count = math.prod(np.broadcast_shapes(*(index.shape for index in values[2:])))
        totals = np.full(
            result.shape, -0.0, total_dtype(result.dtype.name, count, terms.size // max(count, 1))
        )
        np.add.at(totals, key, terms)  # type: ignore[arg-type]
        result[key] += totals[key].astype(result.dtype)
        return result

    def _surviving(self, node: Apply, selected: Variable) -> Variable:
        if self.adds:
            return selected
        x, _, *indices = node.inputs
        shape = lengths(selected)
        turns = Reshape().apply(Iota().apply(reduce(scalar.mul, shape, integer(1))), *shape)
        last_turn = self.selection().apply(self.apply(filled_like(x, 0, "int64"), turns, *indices), *indices)
        return scalar.switch(scalar.eq(last_turn, turns), selected, 0)
