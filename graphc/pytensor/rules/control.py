"""Identities, checks, branches and ops that are made from a graph."""

from collections.abc import Sequence

from pytensor import gradient
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import DeepCopyOp, TypeCastingOp
from pytensor.conditional.op import IfElse, LazyIfElse
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.basic import ScalarFromTensor, TensorFromScalar
from pytensor.tensor.extra_ops import CpuContiguous

from graphc.control.branch import ifelse
from graphc.gradient import disconnected_grad, grad_clip, grad_scale, undefined_grad, zero_grad
from graphc.ir.graph import Variable
from graphc.ops.control import Require
from graphc.pytensor.table import rule
from graphc.pytensor.translator import Translator
from graphc.pytensor.values import Node


@rule(TypeCastingOp, DeepCopyOp, TensorFromScalar, ScalarFromTensor, CpuContiguous)
def _identity(t: Translator, node: Node, x: Variable) -> Variable:
    return x


@rule(gradient.ZeroGrad)
def _zero_grad(t: Translator, node: Node, x: Variable) -> Variable:
    return zero_grad(x)


@rule(gradient.DisconnectedGrad)
def _disconnected_grad(t: Translator, node: Node, x: Variable) -> Variable:
    return disconnected_grad(x)


@rule(gradient.UndefinedGrad)
def _undefined_grad(t: Translator, node: Node, x: Variable) -> Variable:
    return undefined_grad(x)


@rule(gradient.GradClip)
def _grad_clip(t: Translator, node: Node, x: Variable) -> Variable:
    return grad_clip(x, node.op.clip_lower_bound, node.op.clip_upper_bound)


@rule(gradient.GradScale)
def _grad_scale(t: Translator, node: Node, x: Variable) -> Variable:
    return grad_scale(x, node.op.multiplier)


@rule(CheckAndRaise, objects=True)
def _check(t: Translator, node: Node, x: Variable, *conditions: Variable) -> Variable:
    for condition in conditions:
        x = Require(node.op.exc_type, node.op.msg).apply(x, condition)
    return x


@rule(IfElse, objects=True)
def _ifelse(t: Translator, node: Node, condition: Variable, *xs: Variable) -> Sequence[Variable]:
    return list(ifelse(condition, xs[: node.op.n_outs], xs[node.op.n_outs :]))


@rule(LazyIfElse, objects=True)
def _lazy_ifelse(t: Translator, node: Node, condition: Variable, *xs: Variable) -> Sequence[Variable]:
    taken, other = (t.inner(op.fgraph, xs) for op in (node.op.true_branch, node.op.false_branch))
    return list(ifelse(condition, taken, other))


@rule(OpFromGraph, objects=True)
def _op_from_graph(t: Translator, node: Node, *xs: Variable) -> Sequence[Variable]:
    return t.inner(node.op.fgraph, xs)
