"""If-conversion: a choice between versions of a large tensor becomes predicated updates, with no copy."""

from graphc.ir import sizes
from graphc.ir.dtypes import FLOATS
from graphc.ir.graph import Apply, Variable
from graphc.ir.sizes import Shape, Size
from graphc.ops.control import IfElse
from graphc.ops.indexing import Region, Update, updates_among, versions_of
from graphc.ops.primitive import shape_of
from graphc.ops.shape import is_zeros, pad_rank
from graphc.ops.slicing import split_key
from graphc.passes.shapes.program import size_of, size_variable
from graphc.passes.simplify.table import rewrites, spans_of, zeros

# A tensor of no more elements is as quick to copy.
_SMALL = 32


def _predicated(holds: Size, node: Apply, op: Update, table: Variable) -> Variable | None:
    """An update of `table` that is `node`'s if the condition holds, and otherwise changes nothing."""
    (old, y, *key), region = node.inputs, Region.of(node)

    def or_else(x: Variable, otherwise: Variable) -> Variable:
        return IfElse().apply(pad_rank(x, otherwise.ndim), otherwise, size_variable(holds))

    if (spans := spans_of(region, old)) is None:
        if not any(index.ndim for index in key):
            return None
        key = [or_else(index, zeros(index.dtype, (0,) * index.ndim)) for index in key]
        return op.apply(table, or_else(y, zeros(y.dtype, (1,) * y.ndim)), *key)
    if any(s.length is None and not sizes.at_most(1, n) for s, n in zip(spans, shape_of(old), strict=True)):
        return None

    def part(x: Variable | None, otherwise: int) -> Variable | None:
        return x and size_variable(sizes.choose(holds, size_of(x), otherwise))

    # Otherwise it selects the first element of an axis, or nothing, and adds -0 or writes what is there.
    _, key = split_key(
        slice(part(i.start, 0), part(i.stop, 0), part(i.step, 1)) if isinstance(i, slice) else part(i, 0)
        for i in region.subscript
    )
    neutral = pad_rank(-zeros(y.dtype, ()) if y.dtype in FLOATS else zeros(y.dtype, ()), y.ndim)
    neutral = neutral if op.adds else region.op.apply(table, *key)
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
            table = table and _predicated(holds, node, update, table)
    return table
