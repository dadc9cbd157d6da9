"""Loop-invariant code motion, also of the matrix products that can be done for all steps at once."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial, reduce

from graphc.ir.graph import Apply, Constant, Variable
from graphc.ir.origin import inheriting
from graphc.ir.traversal import Graph, leaves, rebuild
from graphc.ops.elementwise import cast
from graphc.ops.loop import Loop, Operands, with_loops_rewritten
from graphc.ops.matmul import Matmul, as_rows, matrix_factors, sum_of_products, swap_last_axes
from graphc.ops.primitive import operand_of
from graphc.ops.shape import DimShuffle, Length, Reshape, lengths
from graphc.ops.slicing import slice_axis
from graphc.passes.guards import Hoisted, LoopGuard, guards_in
from graphc.passes.loops.analysis import planned_count, ragged_values
from graphc.passes.loops.build import applied_recording, with_sequences
from graphc.passes.loops.nested import reads_in, summands, thread_sums, with_wide_sums
from graphc.passes.loops.scalars import is_scalar_arithmetic
from graphc.passes.shapes.memory import TradeoffPolicy, allow_all

_FEW_TENSORS = 8


def _computed_among(loop: Loop, values: Collection[Variable]) -> list[Variable]:
    """Those of `values` that the body computes, and that the rest of it reads."""
    return [x for x in leaves(loop.body.outputs, values) if x in values and x.owner is not None]


def _hoist_invariants(
    loop: Loop, operands: Operands, loop_guard: Variable, may: Callable[[], bool]
) -> tuple[Loop, Operands]:
    outside = dict(zip(loop.constants, operands.constants, strict=True))
    shapes = {c.current: lengths(x) for c, x in zip(loop.carries, operands.initials, strict=True)}
    shapes |= {item: lengths(x)[1:] for item, x in zip(loop.items, operands.sequences, strict=True)}
    invariant, guards = set(loop.constants), guards_in(loop)
    for node, guard in guards.items():
        if isinstance(node.op, Length) and node.inputs[0] in shapes:
            outside[node.outputs[0]] = shapes[node.inputs[0]][node.op.axis]
            invariant.update(node.outputs)
        # What has left an inner loop may leave this one too, and takes its guard along.
        elif all(x in invariant or isinstance(x, Constant) for x in node.inputs) and all(
            x in invariant and operand_of(x, LoopGuard) is not None for x, _ in guard
        ):
            invariant.update(node.outputs)
    invariant -= {x for x in invariant if operand_of(x, LoopGuard) is not None}
    hoisted = _computed_among(loop, invariant)
    # They are all held at once, where a step as written may hold only one at a time.
    if sum(x.ndim > 0 for x in hoisted) > _FEW_TENSORS and not may():
        hoisted = _computed_among(loop, {x for x in invariant if not x.ndim})
    # Lengths and scalar arithmetic cannot fail, and may spell the shape of an empty history.
    safe = set(outside)
    for node in guards:
        harmless = node.op.reads_shapes_only or is_scalar_arithmetic(node)
        if harmless and all(x in safe or isinstance(x, Constant) for x in node.inputs):
            safe.update(node.outputs)

    def guarded(x: Variable) -> Variable:
        assert x.owner is not None
        conditions = [loop_guard, *(condition for condition, _ in guards[x.owner])]
        return x if x in safe else reduce(Hoisted().apply, reversed(conditions), x)

    values = rebuild([*map(guarded, hoisted)], outside | {loop_guard: loop_guard})
    roots = {x: x.clone() for x in hoisted}
    loop = replace(loop, constants=(*loop.constants, *roots.values())).substituted(roots)
    return loop, operands._replace(constants=[*operands.constants, *values])


def _hoist_projections(
    loop: Loop, operands: Operands, loop_guard: Variable, may: Callable[[], bool]
) -> tuple[Loop, Operands]:
    """item @ constant, at every step -> sequence @ constant, once."""
    sequences = dict(zip(loop.items, operands.sequences, strict=True))
    matrices = {x: value for x, value in zip(loop.constants, operands.constants, strict=True) if x.ndim == 2}
    projected: dict[Variable, Variable] = {}
    for node, guard in guards_in(loop).items():
        if guard or not isinstance(node.op, Matmul):
            continue
        for item, matrix in (node.inputs, node.inputs[::-1]):
            on_right = matrix is node.inputs[1]
            weights = matrix if isinstance(matrix, Constant) and matrix.ndim == 2 else matrices.get(matrix)
            if item in sequences and weights is not None and item.ndim <= 1 + on_right and may():
                with inheriting(node.origin):
                    used = slice_axis(sequences[item], 0, slice(operands.count))
                    rows = Matmul().apply(as_rows(used), weights if on_right else swap_last_axes(weights))
                    whole = Reshape().apply(rows, *lengths(used)[:-1], lengths(rows)[1])
                    projected[node.outputs[0]] = Hoisted().apply(whole, loop_guard)
    return with_sequences(loop, operands, projected)


def _applied_with_sums_after(
    loop: Loop, operands: Operands, needed: Collection[int], may: Callable[[], bool]
) -> Sequence[Variable]:
    """total += a @ b, at every step -> one product of their histories. `needed` numbers those in use."""
    reads, ragged, carries = reads_in(loop, needed), ragged_values(loop), list(loop.carries)
    sunk: dict[int, list[Variable]] = {}

    def is_worth_recording(x: Variable) -> bool:
        """An invariant may be a whole data set, and its history would be a copy for every step."""
        return x not in ragged and x not in loop.constants and not isinstance(x, Constant)

    for k, carry in enumerate(carries):
        terms = summands(carry.next, reads) if carry.is_sum and reads[carry.current] == 1 else []
        single = [x for x in terms if reads[x] == 1 and matrix_factors(x)]
        products = [x for x in single if all(map(is_worth_recording, matrix_factors(x)))]
        if products and may():
            rest = [x for x in terms if x not in set(products)]
            sunk[k], carries[k] = products, carry._replace(next=sum(rest[1:], rest[0]))

    def rows_of(product: Variable) -> tuple[Variable, Variable]:
        """a.T and b, for a @ b."""
        a, b = matrix_factors(product)
        return operand_of(a, DimShuffle((1, 0))) or swap_last_axes(a), b

    factors = {product: rows_of(product) for products in sunk.values() for product in products}
    recorded = dict.fromkeys(x for pair in factors.values() for x in pair if x not in loop.items)
    outputs, histories = applied_recording(replace(loop, carries=tuple(carries)), operands, list(recorded))
    histories.update(zip(loop.items, operands.sequences, strict=True))
    span = slice(operands.first, outputs[len(carries)])
    for k, products in sunk.items():
        if carries[k].next is carries[k].current:
            outputs[k] = operands.initials[k]
        for product in products:
            left, right = (slice_axis(histories[x], 0, span) for x in factors[product])
            outputs[k] = outputs[k] + sum_of_products(left, right)
    return outputs


def hoist_loop_invariants(graph: Graph, allows: TradeoffPolicy = allow_all) -> Graph:
    def rewrite(node: Apply, loop: Loop, operands: Operands) -> Sequence[Variable]:
        needed = {j for j, y in enumerate(loop.histories(node)) if y in graph.readers}
        loop, operands = with_wide_sums(loop, operands, needed)
        loop_guard = LoopGuard().apply(operands.first, planned_count(operands.count))
        loop = thread_sums(loop, needed)
        loop, operands = _hoist_invariants(loop, operands, loop_guard, partial(allows, "invariants", node))
        if loop.stop is None:  # otherwise most of the sequence may never be reached
            loop, operands = _hoist_projections(
                loop, operands, loop_guard, partial(allows, "projections", node)
            )
        outputs = _applied_with_sums_after(loop, operands, needed, partial(allows, "sums", node))
        return [cast(new, old.dtype) for new, old in zip(outputs, node.outputs, strict=True)]

    return with_loops_rewritten(graph, rewrite)
