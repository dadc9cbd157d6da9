"""Sums a value over the examples, without forming a matrix product for each of them."""

from __future__ import annotations

from graphc.ir.graph import Apply, Variable
from graphc.ir.traversal import rebuild
from graphc.ops import scalar
from graphc.ops.matmul import Matmul, swap_last_axes
from graphc.ops.reduce import Reduce
from graphc.ops.shape import CheckLengths, DimShuffle, Reshape, SumTo, lengths
from graphc.passes.batching.driver import Batcher


def _rows(x: Variable) -> Variable:
    size, rows, columns = lengths(x)
    return Reshape().apply(x, size * rows, columns)


def _summands(node: Apply) -> int:
    """How many leading inputs the sum can be taken of in place of the output."""
    return 2 if node.op is scalar.add else isinstance(node.op, DimShuffle | Reshape | SumTo | CheckLengths)


def sum_over_batch(y: Variable, batcher: Batcher) -> Variable:
    """The sum of `y`, a variable of the graph that `batcher` has batched."""
    replacements: dict[Variable, Variable] = {}
    seen, pending = set(), [y]
    while pending:
        if (x := pending.pop()) in seen:
            continue
        seen.add(x)
        node = x.owner if batcher.was_batched_by_rule(x) else None
        if node is not None and (count := _summands(node)):
            pending += node.inputs[:count]
            replacements |= {size: batcher[size].value for size in node.inputs[count:]}
        elif (
            node
            and isinstance(node.op, Matmul)
            and all(z.ndim == 2 and batcher[z].batched for z in node.inputs)
        ):
            a, b = (batcher[z].value for z in node.inputs)
            replacements[x] = Matmul().apply(swap_last_axes(_rows(swap_last_axes(a))), _rows(b))
        else:
            replacements[x] = Reduce("add", (0,)).apply(batcher[x].stacked(batcher.size))
    return rebuild([y], replacements)[0]
