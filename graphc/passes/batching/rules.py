"""Batching rules for arithmetic, shapes, reductions and the ops that only mark a value."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from graphc.ir.constants import scalar_constant, scalar_value
from graphc.ir.graph import Apply, Variable
from graphc.ops import scalar
from graphc.ops.call import Assign, GradClip, StraightThrough
from graphc.ops.control import IfElse, Require
from graphc.ops.elementwise import Elementwise
from graphc.ops.matmul import Matmul, swap_last_axes
from graphc.ops.primitive import Primitive, operand_of
from graphc.ops.reduce import Cumulative, Recurrence, Reduce
from graphc.ops.shape import (
    Broadcast,
    CheckLengths,
    DimShuffle,
    Length,
    Reshape,
    SumTo,
    dimshuffle,
    drop_axes,
    insert_axes,
    integer,
    lengths,
)
from graphc.ops.slicing import Concatenate
from graphc.ops.softmax import Normalisation
from graphc.passes.batching.operands import Operand
from graphc.passes.batching.plan import MARKS
from graphc.passes.batching.table import Site, batches


def _values(operands: Sequence[Operand]) -> list[Variable]:
    return [x.value for x in operands]


@batches(Elementwise)
def elementwise(op: Elementwise, site: Site, *operands: Operand) -> Variable:
    return op.apply(*(x.aligned(site.node.outputs[0].ndim) for x in operands))


@batches(Reduce, Normalisation, CheckLengths)
def over_axes(op: Reduce | Normalisation | CheckLengths, site: Site, *operands: Operand) -> Variable:
    return replace(op, axes=tuple(axis + 1 for axis in op.axes)).apply(*_values(operands))


@batches(Cumulative, Recurrence, Concatenate, Length)
def along_axis(
    op: Cumulative | Recurrence | Concatenate | Length, site: Site, *operands: Operand
) -> Variable:
    return replace(op, axis=op.axis + 1).apply(*(x.stacked(site.size) for x in operands))


@batches(IfElse)
def common_choice(op: IfElse, site: Site, a: Operand, b: Operand, condition: Operand) -> Variable:
    return op.apply(a.stacked(site.size), b.stacked(site.size), condition.value)


@batches(Require)
def require_of_all(op: Require, site: Site, x: Operand, condition: Operand) -> Variable:
    return op.apply(x.stacked(site.size), condition.value)


# Shapes


@batches(DimShuffle)
def shuffle(op: DimShuffle, site: Site, x: Operand) -> Variable:
    return dimshuffle(x.value, [0, *(axis if axis == "x" else axis + 1 for axis in op.order)])


def _is_a_length(n: Variable) -> bool:
    return operand_of(n, Length) is not None or (scalar_value(n) or 0) > 0


@batches(Reshape)
def reshape(op: Reshape, site: Site, x: Operand, *operands: Operand) -> Variable:
    size, *old = lengths(x.value)
    shape: Sequence[Variable] = _values(operands)
    if not all(map(_is_a_length, shape)):
        # An empty batch would leave a length of -1 open, so it is worked out for one example.
        model = Broadcast().apply(scalar_constant(0, "bool"), *old)
        model.name = site.node.inputs[0].name
        shape = lengths(op.apply(model, *shape))
    return op.apply(x.value, size, *shape)


@batches(Broadcast)
def broadcast(op: Broadcast, site: Site, x: Operand, *shape: Operand) -> Variable:
    return op.apply(x.aligned(len(shape)), lengths(x.value)[0], *_values(shape))


@batches(SumTo)
def sum_to(op: SumTo, site: Site, x: Operand, *shape: Operand) -> Variable:
    extra = range(1, 1 + x.rank - len(shape))
    summed = op.apply(x.value, lengths(x.value)[0], *(integer(1) for _ in extra), *_values(shape))
    return drop_axes(summed, extra)


# Products


def _tall_product(x: Variable, y: Variable) -> Variable:
    """x @ y for a matrix or vector `y`, with all the rows of `x` in one product."""
    if x.ndim == 2:
        return Matmul().apply(x, y)
    *leading, inner = lengths(x)
    product = Matmul().apply(Reshape().apply(x, reduce(scalar.mul, leading), inner), y)
    return Reshape().apply(product, *leading, *lengths(product)[1:])


@batches(Matmul)
def matmul(op: Matmul, site: Site, a: Operand, b: Operand) -> Variable:
    if not b.batched and b.rank <= 2:
        return _tall_product(a.value, b.value)
    if not a.batched and a.rank <= 2:
        left, right = (swap_last_axes(x.value) if x.rank > 1 else x.value for x in (b, a))
        product = _tall_product(left, right)
        return swap_last_axes(product) if min(a.rank, b.rank) > 1 else product
    rank = max(a.rank, b.rank, 2)
    added = [axis for axis, x in ((rank - 1, a), (rank, b)) if x.rank == 1]
    if a.rank == 1:
        a = a._replace(value=insert_axes(a.value, [a.batched]))
    if b.rank == 1:
        b = b._replace(value=insert_axes(b.value, [b.batched + 1]))
    return drop_axes(op.apply(a.aligned(rank), b.aligned(rank)), added)


# Marks


@batches(*MARKS)
def mark(op: Primitive, site: Site, *operands: Operand) -> Variable:
    return op.apply(*_values(operands))


@batches(StraightThrough)
def surrogate_of_each(op: StraightThrough, site: Site, *operands: Operand) -> Variable:
    return op.apply(*(x.stacked(site.size) for x in operands))


@batches(GradClip)
def clip_each(op: GradClip, site: Site, x: Operand) -> Variable:
    return op.apply(x.stacked(site.size))


def assignment_error(node: Apply, operands: Sequence[Operand]) -> ValueError:
    target = operands[1].value.label if isinstance(node.op, Assign) else f"a shared variable, in {node.op}"
    return ValueError(
        f"Under `vectorize`, each example would assign its own value to {target}.\n{node.origin}\n"
        "Return the values, and assign their sum or mean outside."
    )


@batches(Assign)
def refuse_assignment(op: Assign, site: Site, *operands: Operand) -> Variable:
    raise assignment_error(site.node, operands)
