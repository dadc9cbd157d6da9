"""Turns a choice between versions of a large tensor into updates of it, which need no copy."""

from __future__ import annotations

from graphc.ir import sizes
from graphc.ir.dtypes import FLOATS
from graphc.ir.graph import Apply, Variable
from graphc.ir.sizes import Shape, Size
from graphc.ops.control import IfElse
from graphc.ops.indexing import Update, updates_among, versions_of
from graphc.ops.primitive import shape_of
from graphc.ops.shape import is_zeros, pad_rank
from graphc.ops.slicing import UpdateSlice, join_key, spans, split_key
from graphc.passes.shapes.program import size_of, size_variables, zeros
from graphc.passes.simplify.table import rewrites

# A tensor of no more elements is as quick to copy.
_SMALL = 32


def _only_if(holds: Size, node: Apply, op: Update, table: Variable) -> Variable | None:
    """An update of `table` that is `node`'s if the condition holds, and otherwise changes nothing."""
    (old, y, *key), (condition,) = node.inputs, size_variables((holds,))

    def or_else(x: Variable, otherwise: Variable) -> Variable:
        return IfElse().apply(pad_rank(x, otherwise.ndim), otherwise, condition)

    if not isinstance(op, UpdateSlice):
        if not any(index.ndim for index in key):
            return None
        key = [or_else(index, zeros(index.dtype, (0,) * index.ndim)) for index in key]
        return op.apply(table, or_else(y, zeros(y.dtype, (1,) * y.ndim)), *key)
    selection = spans(op.layout, map(size_of, key), shape_of(old))
    if any(
        s.length is None and not sizes.at_most(1, n) for s, n in zip(selection, shape_of(old), strict=True)
    ):
        return None

    def part(x: Variable | None, otherwise: int) -> Variable | None:
        return x and size_variables((sizes.choose(holds, size_of(x), otherwise),))[0]

    # Otherwise it selects the first element of an axis, or nothing, and adds -0 or writes what is there.
    _, key = split_key(
        slice(part(item.start, 0), part(item.stop, 0), part(item.step, 1))
        if isinstance(item, slice)
        else part(item, 0)
        for item in join_key(op.layout, key)
    )
    neutral = pad_rank(-zeros(y.dtype, ()) if y.dtype in FLOATS else zeros(y.dtype, ()), y.ndim)
    neutral = neutral if op.adds else op.selection().apply(table, *key)
    return op.apply(table, or_else(y, neutral), *key)


@rewrites(IfElse)
def choice_as_updates(
    op: IfElse, shape: Shape, a: Variable, b: Variable, condition: Variable
) -> Variable | None:
    taken = size_of(condition)
    if isinstance(taken, int) or shape_of(a) != shape_of(b) or sizes.at_most(sizes.product(shape), _SMALL):
        return None
    left, right = versions_of(a), versions_of(b)
    table = next((x for x in left if x in right), None)
    if table is not None:
        left, right = left[: left.index(table) + 1], right[: right.index(table) + 1]
    elif is_zeros(left[-1]) and is_zeros(right[-1]):
        table = zeros(a.dtype, shape)
    for holds, versions in ((taken, left), (1 - taken, right)):
        for node, update in updates_among(x.owner for x in reversed(versions[:-1])).items():
            table = table and _only_if(holds, node, update, table)
    return table
