"""Adds the gradient of indexing to a tensor without an array of zeros, and with the same roundings."""

from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from itertools import combinations

from graphc.ir import sizes
from graphc.ir.constants import scalar_constant
from graphc.ir.dtypes import FLOATS
from graphc.ir.graph import Apply, Variable
from graphc.ir.sizes import Shape
from graphc.ops import scalar
from graphc.ops.indexing import Region, Update, updates_among, versions_of
from graphc.ops.primitive import shape_of
from graphc.ops.scalar_function import ScalarFunction
from graphc.ops.shape import is_zeros
from graphc.ops.slicing import Span, UpdateSlice, split_key
from graphc.passes.simplify.table import rewrites, selected_shape, spans_of, stretched_to
from graphc.passes.updates.coalescing import CoalescedRows, is_mostly_touched

# More updates than this take longer to compare and to compile than a pass over the tensor is likely to save.
_MOST_UPDATES = 64


def additions_to_zeros(x: Variable) -> dict[Apply, Update]:
    """The updates that make `x`, first to last, if it is nothing but additions to parts of zeros."""
    base, *versions = versions_of(x)[::-1]
    updates = updates_among(version.owner for version in versions)
    return updates if is_zeros(base) and all(op.adds for op in updates.values()) else {}


def _precedes(a: Span, b: Span) -> bool:
    if not all(span.length is None or sizes.at_most(1, span.step) for span in (a, b)):
        return False
    return sizes.at_most(a.start + (1 if a.length is None else (a.length - 1) * a.step + 1), b.start)


def _are_disjoint(updates: Iterable[Apply]) -> bool:
    return all(
        a and b and any(_precedes(x, y) or _precedes(y, x) for x, y in zip(a, b, strict=True))
        for a, b in combinations([spans_of(Region.of(node), node.outputs[0]) for node in updates], 2)
    )


def _terms(updates: Mapping[Apply, Update], table: Variable) -> Sequence[Variable] | None:
    """What each update is to add, such that no element gets more than one term. None if that costs more."""
    if table.dtype not in FLOATS or (len(updates) <= _MOST_UPDATES and _are_disjoint(updates)):
        return [update.inputs[1] for update in updates]
    touched = sizes.total(sizes.product(selected_shape(Region.of(node), table)) for node in updates)
    if len(updates) > _MOST_UPDATES or is_mostly_touched(sizes.product(shape_of(table)), touched):
        return None
    rows = CoalescedRows(updates, table)
    totals = reduce(rows.add, updates, rows.zeros(scalar_constant(0, table.dtype)))
    return [rows.share(totals, update) for update in updates]


@rewrites(UpdateSlice)
def addition_within_a_row(
    op: UpdateSlice, shape: Shape, x: Variable, y: Variable, *key: Variable
) -> Variable | None:
    """x.at[i].add(zeros.at[j].add(z)) -> x.at[i, j].add(z)."""
    is_row = op.adds and set(op.layout) <= {"index"} and shape_of(y) == shape[len(op.layout) :]
    if (
        not is_row
        or (node := y.owner) is None
        or node.op.update_mode != "add"
        or not is_zeros(node.inputs[0])
    ):
        return None
    if not (inner := Region.of(node)).op.is_view:
        return None
    layout, parts = split_key([*key, *inner.subscript])
    return UpdateSlice(layout, adds=True).apply(x, node.inputs[1], *parts)


@rewrites(scalar.add)
def add_into_update(op: ScalarFunction, shape: Shape, *terms: Variable) -> Variable | None:
    """x + zeros.at[key].add(y) -> x.at[key].add(y). Several updates that may meet are summed first."""
    ways = [
        (updates, dense)
        for sparse, dense in (terms[::-1], terms)
        if shape_of(sparse) == shape and (updates := additions_to_zeros(sparse))
    ]
    if not ways:
        return None
    updates, dense = min(ways, key=lambda way: len(way[0]))
    if (values := _terms(updates, next(iter(updates)).outputs[0])) is None:
        return None
    total = stretched_to(dense, shape)
    for (node, update), value in zip(updates.items(), values, strict=True):
        total = update.apply(total, value, *node.inputs[2:])
    return total
