"""`Elemwise`, scalar ops on scalars, and the elementwise functions that PyTensor defines by a graph."""

from collections.abc import Sequence
from functools import reduce

from pytensor.scalar import ScalarOp
from pytensor.scalar.basic import Composite
from pytensor.scalar.loop import ScalarLoop
from pytensor.tensor import special
from pytensor.tensor.elemwise import Elemwise

import graphc.tensor as T
from graphc.ir.graph import Constant, Variable
from graphc.ops.elementwise import cast
from graphc.ops.shape import CheckLengths, DimShuffle, pad_rank
from graphc.pytensor.rules.scalars import applied, has_translation
from graphc.pytensor.table import rule
from graphc.pytensor.translator import Translator
from graphc.pytensor.values import Node, Symbol, known_lengths

# The first words are those of PyTensor's own error.
_NO_BROADCAST = "Runtime broadcasting not allowed: PyTensor broadcasts only an axis whose type has length 1"


def checked_alike(node: Node, xs: Sequence[Variable], rank: int) -> list[Variable]:
    """The operands, with a check that none of their first axes broadcasts unless its type says so.

    PyTensor raises there, since its gradients assume that none does. It is usually a mistake in the data.
    """
    checked = list(xs)
    for axis in range(rank):
        declared = {i: v.type.shape[axis] for i, v in enumerate(node.inputs) if v.type.shape[axis] != 1}
        if len(declared) > 1 and None in declared.values():
            first, *others = sorted(declared, key=lambda i: declared[i] is None)
            length = known_lengths(node.inputs[first], xs[first])[axis]
            for i in others:
                check = CheckLengths((axis,), purpose=f"the other operands. {_NO_BROADCAST}")
                checked[i] = check.apply(checked[i], length)
    return checked


def checked_to_fill(v: Symbol, x: Variable, shape: Sequence[Variable]) -> Variable:
    """The same for one operand, which is to be broadcast to a shape."""
    fixed = tuple(axis for axis, length in enumerate(v.type.shape) if length != 1)
    if not fixed:
        return x
    check = CheckLengths(fixed, purpose=f"what it is to fill. {_NO_BROADCAST}")
    return check.apply(x, *(cast(shape[axis - x.ndim], "int64") for axis in fixed))


def _unpadded(x: Variable) -> Variable:
    """Without the leading axes that PyTensor adds to line operands up, which would hide stable forms."""
    if isinstance(x, Constant) and x.ndim and x.data.size == 1:
        return T.constant(x.data.reshape(()))
    if x.owner is not None and isinstance(x.owner.op, DimShuffle):
        (inner,) = x.owner.inputs
        if x.owner.op.order == ("x",) * (x.ndim - inner.ndim) + tuple(range(inner.ndim)):
            return _unpadded(inner)
    return x


@rule(Elemwise)
def _elemwise(t: Translator, node: Node, *xs: Variable) -> Sequence[Variable] | None:
    if not has_translation(node.op.scalar_op):
        return None
    rank = node.outputs[0].type.ndim
    operands = map(_unpadded, checked_alike(node, xs, rank))
    results = applied(node.op.scalar_op, [v.type.dtype for v in node.outputs], *operands)
    return [pad_rank(y, rank) for y in results]


@rule(ScalarOp, Composite, ScalarLoop)
def _scalar(t: Translator, node: Node, *xs: Variable) -> Sequence[Variable] | None:
    return applied(node.op, [v.type.dtype for v in node.outputs], *xs) if has_translation(node.op) else None


def _floats(node: Node, xs: Sequence[Variable]) -> list[Variable]:
    return [cast(x, node.outputs[0].type.dtype) for x in xs]


@rule(special.XLogY)
def _xlogy(t: Translator, node: Node, *xs: Variable) -> Variable:
    return T.xlogy(*_floats(node, xs))


@rule(special.XLog1PY)
def _xlog1py(t: Translator, node: Node, *xs: Variable) -> Variable:
    return T.xlog1py(*_floats(node, xs))


@rule(special.LogAddExp)
def _logaddexp(t: Translator, node: Node, *xs: Variable) -> Variable:
    return reduce(T.logaddexp, _floats(node, xs))
