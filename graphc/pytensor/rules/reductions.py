"""The ops that work along whole axes: reductions, running totals, sorts and searches."""

from collections.abc import Sequence

from pytensor import scalar as ps
from pytensor.tensor import extra_ops, math, special
from pytensor.tensor.elemwise import CAReduce
from pytensor.tensor.sort import ArgSortOp, SortOp

import graphc.tensor as T
from graphc.ir.graph import Variable
from graphc.ops.elementwise import cast
from graphc.ops.reduce import Reduce
from graphc.pytensor.table import rule
from graphc.pytensor.translator import Translator
from graphc.pytensor.values import Node


def _axes(node: Node, x: Variable) -> tuple[int, ...]:
    return tuple(
        range(x.ndim) if node.op.axis is None or not x.ndim else sorted(a % x.ndim for a in node.op.axis)
    )


@rule(CAReduce, math.NonZeroDimsCAReduce)
def _reduction(t: Translator, node: Node, x: Variable) -> Variable | None:
    op, dtype, axes = node.op, node.outputs[0].type.dtype, _axes(node, x)
    x, kind = cast(x, op.acc_dtype or dtype) if not isinstance(op, math.Sum) else x, type(op.scalar_op)
    if kind is ps.Add:
        return T.sum(x, axes, dtype, acc_dtype=op.acc_dtype)
    if kind in (ps.Mul, math.MulWithoutZeros):
        if kind is ps.Mul:
            return T.prod(x, axes)
        return T.prod(T.switch(T.eq(x, 0), 1, x), axes) * T.any(x, axes)
    if kind in (ps.Maximum, ps.Minimum):
        if getattr(op, "initial", False):  # then no elements give the identity
            return Reduce("maximum" if kind is ps.Maximum else "minimum", axes).apply(x)
        return (T.max if kind is ps.Maximum else T.min)(x, axes)
    if kind in (ps.AND, ps.OR) and x.dtype == "bool":
        return (T.all if kind is ps.AND else T.any)(x, axes)
    return None


@rule(math.Argmax)
def _argmax(t: Translator, node: Node, x: Variable) -> Variable:
    return T.argmax(x, _axes(node, x))


@rule(special.Softmax, special.LogSoftmax, special.LogSumExp)
def _exponential_sum(t: Translator, node: Node, x: Variable) -> Variable:
    x, axes = cast(x, node.outputs[0].type.dtype), _axes(node, x)
    if isinstance(node.op, special.LogSumExp):
        return T.logsumexp(x, axes)
    return (T.nnet.softmax if isinstance(node.op, special.Softmax) else T.nnet.log_softmax)(x, axis=axes)


@rule(extra_ops.CumOp)
def _running(t: Translator, node: Node, x: Variable) -> Variable:
    return (T.cumsum if node.op.mode == "add" else T.cumprod)(x, node.op.axis)


@rule(SortOp, ArgSortOp)
def _sort(t: Translator, node: Node, x: Variable) -> Variable:
    return (T.sort if isinstance(node.op, SortOp) else T.argsort)(x, node.op.axis)


@rule(extra_ops.SearchsortedOp)
def _searchsorted(t: Translator, node: Node, x: Variable, v: Variable, *sorter: Variable) -> Variable:
    return T.searchsorted(x, v, node.op.side, *sorter)


@rule(extra_ops.Unique)
def _unique(t: Translator, node: Node, x: Variable) -> Sequence[Variable]:
    op = node.op
    found = T.unique(x, op.return_index, op.return_inverse, op.return_counts, op.axis)
    results = [found] if isinstance(found, Variable) else found
    return [y if y.ndim == v.type.ndim else y.ravel() for v, y in zip(node.outputs, results, strict=True)]
