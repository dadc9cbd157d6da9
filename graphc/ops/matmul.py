"""The matrix product."""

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
from graphc.ir.types import Shaped
from graphc.ops import scalar
from graphc.ops.primitive import Primitive
from graphc.ops.shape import DimShuffle, dimshuffle, drop_axes, insert_axes, sum_like


def swap_last_axes(x: Variable) -> Variable:
    return dimshuffle(x, [*range(x.ndim - 2), x.ndim - 1, x.ndim - 2])


def as_matrices(a: Variable, b: Variable) -> tuple[Variable, Variable, list[int]]:
    """The operands with vectors as a row and a column, and the axes that this adds to their product."""
    ndim = max(a.ndim, b.ndim, 2)
    added = [axis for axis, x in ((ndim - 2, a), (ndim - 1, b)) if x.ndim == 1]
    return insert_axes(a, [0] * (a.ndim == 1)), insert_axes(b, [1] * (b.ndim == 1)), added


def _product_like(a: Variable, b: Variable, model: Variable) -> Variable:
    """a @ b. If `model` is a transpose then so is this, and the gradient of that transpose undoes it."""
    op = model.owner.op if model.owner else None
    if isinstance(op, DimShuffle) and op.order[-2:] == (model.ndim - 1, model.ndim - 2):
        return swap_last_axes(Matmul().apply(swap_last_axes(b), swap_last_axes(a)))
    return Matmul().apply(a, b)


@dataclass(frozen=True)
class Matmul(Primitive):
    """NumPy's `matmul`, for two operands of one dtype."""

    needs_memory = True

    def infer(self, facts: Facts, *inputs: Variable) -> Shaped:
        x, y = inputs
        a, b = facts.shape(x), facts.shape(y)
        message = "Shapes do not match in a matrix product: {} has shape {}, and {} has shape {}."
        details = (x.label, a, y.label, b)
        facts.require(sizes.equal(a[-1], b[-min(2, len(b))]), ValueError, message, *details)
        batch = facts.broadcast([a[:-2], b[:-2]], message, *details)
        return Shaped(x.dtype, batch + a[-2:-1] + (b[-1:] if len(b) > 1 else ()))

    def evaluate(self, *values: Array) -> Array:
        return np.asarray(np.matmul(*values))

    def gradients(self, node: Apply, g: Variable) -> Sequence[Derivative]:
        x, y = node.inputs
        a, b, added = as_matrices(x, y)
        g = insert_axes(g, added)
        da, db = _product_like(g, swap_last_axes(b), a), _product_like(swap_last_axes(a), g, b)
        if g.ndim > 2:
            da, db = sum_like(da, a), sum_like(db, b)
        return [drop_axes(da, [0] * (x.ndim == 1)), drop_axes(db, [1] * (y.ndim == 1))]

    def tangent(self, node: Apply, tangents: Sequence[Variable | None]) -> Derivative:
        (a, b), (da, db) = node.inputs, tangents
        return reduce(
            scalar.add, [self.apply(x, y) for x, y in ((da, b), (a, db)) if x is not None and y is not None]
        )

    def __str__(self) -> str:
        return "dot"
