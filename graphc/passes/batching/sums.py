"""Sums a value over the examples, without forming a matrix product or a whole table for each of them."""

from __future__ import annotations

from collections.abc import Sequence

from graphc.ir.constants import scalar_constant, scalar_value
from graphc.ir.graph import Apply, Constant, Variable
from graphc.ir.origin import inheriting
from graphc.ir.traversal import leaves, rebuild, toposort
from graphc.ops import scalar
from graphc.ops.call import Call
from graphc.ops.control import Barrier, IfElse
from graphc.ops.elementwise import cast
from graphc.ops.loop import Carry
from graphc.ops.matmul import Matmul, swap_last_axes
from graphc.ops.primitive import Linear, Primitive, operand_of
from graphc.ops.reduce import Cumulative, Reduce
from graphc.ops.shape import Broadcast, Reshape, integer, lengths, with_pattern
from graphc.ops.slicing import Update
from graphc.passes.autodiff.loops import Scan
from graphc.passes.batching.driver import Batcher
from graphc.passes.batching.indexing import added_for_all
from graphc.passes.loops.build import build_loop


def _rows(x: Variable) -> Variable:
    size, rows, columns = lengths(x)
    return Reshape().apply(x, size * rows, columns)


def _is_zeros(x: Variable) -> bool:
    return scalar_value(operand_of(x, Broadcast) or x) == 0


class _Summer:
    def __init__(self, batcher: Batcher) -> None:
        self._batcher = batcher

    def _summands(self, node: Apply) -> Sequence[Variable]:
        """The inputs that the sum can be taken of in place of the output."""
        op, batcher = node.op, self._batcher
        if not batcher.was_batched_by_rule(node.outputs[0]):
            return ()
        if op in (scalar.add, scalar.sub) or isinstance(op, IfElse):
            return node.inputs[:2]
        batched = [i for i, x in enumerate(node.inputs) if batcher[x].batched]
        if isinstance(op, Update):
            return node.inputs[:2] if batched[-1] < 2 else node.inputs[: op.adds]
        if op is scalar.mul or isinstance(op, Matmul):
            return [node.inputs[batched[0]]] if len(batched) == 1 else ()
        is_linear = (
            op in (scalar.neg, scalar.true_div)
            or (isinstance(op, Linear) and not isinstance(op, Barrier | Call) and not op.is_collective)
            or (isinstance(op, Reduce | Cumulative) and op.combiner == "add")
        )
        return node.inputs[:1] if is_linear and batched == [0] else ()

    def total(self, y: Variable) -> Variable:
        totals: dict[Variable, Variable] = {}

        def total_of(x: Variable) -> Variable:
            if x not in totals:
                totals[x] = self._directly(x)
            return totals[x]

        for node in toposort([y], (), self._summands):
            if not (summands := self._summands(node)):
                continue
            op, operands = node.op, [self._batcher[x] for x in node.inputs]
            assert isinstance(op, Primitive)
            with inheriting(node.origin):
                if isinstance(op, Update) and len(summands) == 1:
                    result = added_for_all(op, total_of(summands[0]), *operands[1:])
                else:
                    pairs = zip(node.inputs, operands, strict=True)
                    result = op.apply(*(total_of(x) if x in summands else own.value for x, own in pairs))
            totals[node.outputs[0]] = result
        return total_of(y)

    def _directly(self, x: Variable) -> Variable:
        batcher, node = self._batcher, x.owner
        if not batcher[x].batched and _is_zeros(x):
            return batcher[x].value
        is_product = node is not None and isinstance(node.op, Matmul) and batcher.was_batched_by_rule(x)
        if node is not None and is_product and all(z.ndim == 2 for z in node.inputs):
            a, b = (batcher[z].value for z in node.inputs)
            return Matmul().apply(swap_last_axes(_rows(swap_last_axes(a))), _rows(b))
        if tables := self._tables_behind(x):
            return self._in_a_loop(x, tables)
        return Reduce("add", (0,)).apply(batcher[x].stacked(batcher.size))

    def _tables_behind(self, x: Variable) -> set[Apply]:
        """The nodes by which each example makes `x` of a few additions to zeros, if it does."""
        batcher = self._batcher

        def is_own(node: Apply) -> bool:
            y = node.outputs[0]
            return isinstance(node.op, Primitive) and (
                batcher.was_batched_by_rule(y) or batcher.was_mapped(y)
            )

        def parts(node: Apply) -> Sequence[Variable]:
            if not is_own(node):
                return ()
            return (
                node.inputs[:1]
                if isinstance(node.op, Update)
                else [z for z in node.inputs if z.ndim == x.ndim]
            )

        tables: set[Apply] = set()
        for node in filter(is_own, toposort([x], (), parts)):
            is_sparse = isinstance(node.op, Update) and _is_zeros(node.inputs[0])
            if is_sparse or any(z.owner in tables for z in parts(node)):
                tables.add(node)
        if x.owner not in tables:
            return set()
        # What only a loop over the examples can compute may differ in shape between them.
        nodes = toposort(
            [x], (), lambda node: node.inputs * (node in tables or batcher.was_mapped(node.outputs[0]))
        )
        mapped = {node for node in nodes if batcher.was_mapped(node.outputs[0])}
        return tables | mapped if all(isinstance(node.op, Primitive) for node in mapped) else set()

    def _in_a_loop(self, x: Variable, nodes: set[Apply]) -> Variable:
        """A step that adds a few rows to a total costs only those rows."""
        batcher = self._batcher
        outside = {z for node in nodes for z in node.inputs if z.owner not in nodes}
        operands = {z: batcher[z] for z in leaves([x], outside) if not isinstance(z, Constant)}
        roots = {z: z.type.clone()(z.name) for z in operands}
        items = {roots[z]: own.value for z, own in operands.items() if own.batched}
        bound = {roots[z]: own.value for z, own in operands.items() if not own.batched}
        (term,) = rebuild([x], roots)
        total = x.type.clone("float64")()
        carry = Carry(total, total + cast(term, "float64"), "a gradient", is_sum=True)
        draft = Scan((), (carry,), tuple(items), (), name="the loop of `vectorize` over the examples")
        zeros = Broadcast().apply(scalar_constant(0, "float64"), *lengths(batcher[x].value)[1:])
        start = with_pattern(zeros, x.broadcastable)
        results = build_loop(draft, [start], list(items.values()), integer(0), batcher.size, bound=bound)
        return cast(results.finals[0], x.dtype)


def sum_over_batch(y: Variable, batcher: Batcher) -> Variable:
    """The sum of `y`, a variable of the graph that `batcher` has batched."""
    return _Summer(batcher).total(y)
