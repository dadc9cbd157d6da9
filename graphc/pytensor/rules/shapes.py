"""The ops that measure, make, rearrange and join tensors."""

from collections.abc import Sequence

from pytensor.graph.basic import Constant
from pytensor.tensor import basic, extra_ops
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.reshape import JoinDims, SplitDims
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape

import graphc.tensor as T
from graphc.ir.graph import Variable
from graphc.ops.elementwise import cast
from graphc.ops.shape import CheckLengths, dimshuffle, integer, lengths, size_of_shape, with_pattern
from graphc.pytensor.rules.elementwise import checked_to_fill
from graphc.pytensor.table import rule
from graphc.pytensor.translator import Translator
from graphc.pytensor.values import Node, known_lengths


def _vector(xs: Sequence[Variable], dtype: str) -> Variable:
    return T.stack([cast(x, dtype) for x in xs]) if xs else T.zeros((0,), dtype)


def _entries(t: Translator, node: Node, position: int, count: int) -> list[Variable]:
    """The elements of an input that is a vector of `count` lengths."""
    v = node.inputs[position]
    if isinstance(v, Constant) and len(v.data) == count:
        return [integer(int(length)) for length in v.data]
    if v.owner is not None and type(v.owner.op) is basic.MakeVector and len(v.owner.inputs) == count:
        return t(v.owner.inputs)
    vector = CheckLengths((0,), purpose=f"the axes of {node.op}").apply(t[v], integer(count))
    return [vector[i] for i in range(count)]


@rule(Shape)
def _shape(t: Translator, node: Node, x: Variable) -> Variable:
    return _vector(known_lengths(node.inputs[0], x), "int64")


@rule(Shape_i)
def _length(t: Translator, node: Node, x: Variable) -> Variable:
    return known_lengths(node.inputs[0], x)[int(node.op.i)]


@rule(SpecifyShape)
def _specify_shape(t: Translator, node: Node, x: Variable, *wanted: Variable | None) -> Variable:
    given = {axis: cast(length, "int64") for axis, length in enumerate(wanted) if length is not None}
    return CheckLengths(tuple(given), AssertionError).apply(x, *given.values())


@rule(Reshape)
def _reshape(t: Translator, node: Node, x: Variable, _: Variable) -> Variable:
    return T.reshape(x, _entries(t, node, 1, node.op.ndim))


@rule(JoinDims)
def _join_dims(t: Translator, node: Node, x: Variable) -> Variable:
    start, stop, old = node.op.start_axis, node.op.start_axis + node.op.n_axes, lengths(x)
    return T.reshape(x, [*old[:start], size_of_shape(old[start:stop]), *old[stop:]])


@rule(SplitDims)
def _split_dims(t: Translator, node: Node, x: Variable, _: Variable) -> Variable:
    parts = _entries(t, node, 1, node.outputs[0].type.ndim - x.ndim + 1)
    return T.reshape(x, [*lengths(x)[: node.op.axis], *parts, *lengths(x)[node.op.axis + 1 :]])


@rule(DimShuffle)
def _dimshuffle(t: Translator, node: Node, x: Variable) -> Variable:
    pattern = [one or axis in node.op.drop for axis, one in enumerate(x.broadcastable)]
    return dimshuffle(with_pattern(x, pattern), node.op.new_order)


@rule(basic.Alloc)
def _alloc(t: Translator, node: Node, x: Variable, *wanted: Variable) -> Variable:
    return T.alloc(checked_to_fill(node.inputs[0], x, wanted), *wanted)


@rule(basic.AllocEmpty)
def _alloc_empty(t: Translator, node: Node, *wanted: Variable) -> Variable:
    return T.zeros(wanted, node.op.dtype)


@rule(basic.MakeVector)
def _make_vector(t: Translator, node: Node, *xs: Variable) -> Variable:
    return _vector(xs, node.op.dtype)


@rule(basic.Join)
def _join(t: Translator, node: Node, *xs: Variable) -> Variable:
    return T.concatenate([cast(x, node.outputs[0].type.dtype) for x in xs], node.op.axis)


@rule(basic.Split)
def _split(t: Translator, node: Node, x: Variable, _: Variable) -> Sequence[Variable]:
    return T.split(x, _entries(t, node, 1, node.op.len_splits), axis=node.op.axis)


@rule(basic.ARange)
def _arange(t: Translator, node: Node, start: Variable, stop: Variable, step: Variable) -> Variable:
    return T.arange(start, stop, step, dtype=node.op.dtype)


@rule(basic.Eye)
def _eye(t: Translator, node: Node, rows: Variable, columns: Variable, offset: Variable) -> Variable:
    return T.eye(rows, columns, offset, dtype=node.op.dtype)


@rule(extra_ops.Bartlett)
def _bartlett(t: Translator, node: Node, count: Variable) -> Variable:
    return T.bartlett(count)


@rule(extra_ops.Repeat)
def _repeat(t: Translator, node: Node, x: Variable, repeats: Variable) -> Variable:
    return T.repeat(x, repeats, node.op.axis)
