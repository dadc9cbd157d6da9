"""Batching rules for sorting and searching, which already work on any number of rows."""

from collections.abc import Sequence

from graphc.ir.graph import Variable
from graphc.ops.sorting import ArgSort, SearchSorted, Sort
from graphc.passes.batching.operands import Operand, move_axis
from graphc.passes.batching.table import Site, batches


@batches(Sort, ArgSort)
def order(op: Sort | ArgSort, site: Site, *operands: Operand) -> Sequence[Variable]:
    return op.apply(*(x.value for x in operands))


@batches(SearchSorted)
def search(op: SearchSorted, site: Site, tables: Operand, values: Operand) -> Sequence[Variable]:
    if tables.batched:
        return op.apply(tables.value, values.stacked(site.size))
    (found,) = op.apply(tables.value, move_axis(values.value, 0, tables.rank - 1))
    return [move_axis(found, tables.rank - 1, 0)]
