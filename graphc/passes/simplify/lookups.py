"""Rewrites that keep the gradient of a few elements from costing as much as a whole row or table."""

from __future__ import annotations

from graphc.ir import sizes
from graphc.ir.graph import Variable
from graphc.ir.sizes import Shape
from graphc.ops.primitive import operand_of, shape_of
from graphc.ops.reduce import Reduce
from graphc.ops.shape import Broadcast, is_zeros, pad_rank
from graphc.ops.slicing import UpdateSlice
from graphc.passes.simplify.table import padded_shape, rewrites, stretched_to


@rewrites(UpdateSlice)
def addition_within_a_row(
    op: UpdateSlice, shape: Shape, x: Variable, y: Variable, *key: Variable
) -> Variable | None:
    """x.at[i].add(zeros.at[j].add(z)) -> x.at[i, j].add(z)."""
    if not op.adds or any(item != "index" for item in op.layout) or shape_of(y) != shape[len(op.layout) :]:
        return None
    node = y.owner
    if (
        node is None
        or not isinstance(node.op, UpdateSlice)
        or not node.op.adds
        or not is_zeros(node.inputs[0])
    ):
        return None
    return UpdateSlice((*op.layout, *node.op.layout), adds=True).apply(
        x, node.inputs[1], *key, *node.inputs[2:]
    )


@rewrites(Reduce)
def any_of_copies(op: Reduce, shape: Shape, x: Variable) -> Variable | None:
    """A gradient's mask is often one condition, stretched over a table."""
    source = operand_of(x, Broadcast)
    if source is None or x.dtype != "bool":
        return None
    old = padded_shape(source, x.ndim)
    if old == shape_of(x):
        return None
    if not all(old[axis] == shape_of(x)[axis] or sizes.at_most(1, shape_of(x)[axis]) for axis in op.axes):
        return None
    return stretched_to(op.apply(pad_rank(source, x.ndim)), shape)
