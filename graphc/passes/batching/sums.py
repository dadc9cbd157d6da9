"""Sums a value over the examples, without forming a matrix product or a whole table for each of them."""

from collections.abc import Sequence

from graphc.ir.constants import scalar_constant
from graphc.ir.graph import Apply, Constant, Variable
from graphc.ir.origin import inheriting
from graphc.ir.traversal import leaves, toposort
from graphc.ops.elementwise import cast
from graphc.ops.indexing import updates_among
from graphc.ops.loop import Carry
from graphc.ops.matmul import matrix_factors, sum_of_products, swap_last_axes
from graphc.ops.reduce import Reduce
from graphc.ops.shape import Broadcast, is_zeros, lengths, with_pattern
from graphc.passes.autodiff.loops import Scan
from graphc.passes.batching.driver import Batcher, loop_over_examples


def _is_built_in(node: Apply) -> bool:
    return node.op.has_true_derivatives or node.op.forwards_input


class _Summer:
    def __init__(self, batcher: Batcher) -> None:
        self._batcher = batcher

    def _linear_positions(self, node: Apply) -> Sequence[int]:
        """The inputs that the sum can be taken of in place of the output."""
        op, batcher = node.op, self._batcher
        if not batcher.was_batched_by_rule(node.outputs[0]) or op.is_barrier or not op.has_true_derivatives:
            return ()
        # A sum that moved above a widening cast would be rounded sooner.
        if node.inputs[0].dtype != node.outputs[0].dtype and op.is_elementwise and len(node.inputs) == 1:
            return ()
        batched = {i for i, x in enumerate(node.inputs) if batcher[x].batched}
        # Additions at each example's own positions are all made to the sum of the tables.
        return next(
            (group for group in op.linear_in(node) if batched <= {*group}), (0,) * (op.update_mode == "add")
        )

    def total(self, y: Variable) -> Variable:
        totals: dict[Variable, Variable] = {}

        def total_of(x: Variable) -> Variable:
            if x not in totals:
                totals[x] = self._directly(x)
            return totals[x]

        for node in toposort([y], (), lambda node: [node.inputs[i] for i in self._linear_positions(node)]):
            if not (positions := self._linear_positions(node)):
                continue
            op, operands = node.op, [self._batcher[x] for x in node.inputs]
            inputs = [total_of(x) if i in positions else operands[i].value for i, x in enumerate(node.inputs)]
            with inheriting(node.origin):
                if len(positions) == 1 and (update := updates_among([node]).get(node)):
                    totals[node.outputs[0]] = update.added_for_all(inputs[0], *operands[1:])
                else:
                    (totals[node.outputs[0]],) = op.outputs_for(*inputs)
        return total_of(y)

    def _directly(self, x: Variable) -> Variable:
        batcher = self._batcher
        if not batcher[x].batched and is_zeros(x):
            return batcher[x].value
        if (factors := matrix_factors(x)) and batcher.was_batched_by_rule(x):
            a, b = (batcher[z].value for z in factors)
            return sum_of_products(swap_last_axes(a), b)
        if tables := self._tables_behind(x):
            return self._in_a_loop(x, tables)
        return Reduce("add", (0,)).apply(batcher[x].stacked(batcher.size))

    def _tables_behind(self, x: Variable) -> set[Apply]:
        """The nodes by which each example makes `x` of a few additions to zeros, if it does."""
        batcher = self._batcher

        def is_own(node: Apply) -> bool:
            y = node.outputs[0]
            return _is_built_in(node) and (batcher.was_batched_by_rule(y) or batcher.was_mapped(y))

        def parts(node: Apply) -> Sequence[Variable]:
            if not is_own(node):
                return ()
            return node.inputs[:1] if node.op.update_mode else [z for z in node.inputs if z.ndim == x.ndim]

        tables: set[Apply] = set()
        for node in filter(is_own, toposort([x], (), parts)):
            is_sparse = node.op.update_mode and is_zeros(node.inputs[0])
            if is_sparse or any(z.owner in tables for z in parts(node)):
                tables.add(node)
        if x.owner not in tables:
            return set()
        # What only a loop over the examples can compute may differ in shape between them.
        nodes = toposort(
            [x], (), lambda node: node.inputs * (node in tables or batcher.was_mapped(node.outputs[0]))
        )
        mapped = {node for node in nodes if batcher.was_mapped(node.outputs[0])}
        return tables | mapped if all(map(_is_built_in, mapped)) else set()

    def _in_a_loop(self, x: Variable, nodes: set[Apply]) -> Variable:
        """Sums `x` in a loop over the examples, in which adding a few rows to the total costs only those."""
        batcher = self._batcher
        outside = {z for node in nodes for z in node.inputs if z.owner not in nodes}
        operands = {z: batcher[z] for z in leaves([x], outside) if not isinstance(z, Constant)}
        total = x.type.clone("float64")()
        draft = Scan((), (Carry(total, total + cast(x, "float64"), "a gradient", is_sum=True),), (), ())
        zeros = Broadcast().apply(scalar_constant(0, "float64"), *lengths(batcher[x].value)[1:])
        results = loop_over_examples(draft, [with_pattern(zeros, x.broadcastable)], operands, batcher.size)
        return cast(results.finals[0], x.dtype)


def sum_over_batch(y: Variable, batcher: Batcher) -> Variable:
    """The sum of `y`, a variable of the graph that `batcher` has batched."""
    return _Summer(batcher).total(y)
