"""Better translations of quotients and powers, such as the `(x - mu) / sigma` of nearly every density."""

from collections.abc import Collection, Sequence

import numpy as np
from pytensor import scalar as ps
from pytensor.compile.builders import SymbolicOp
from pytensor.graph.basic import Constant
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.traversal import graph_inputs, toposort
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.math import Sum
from pytensor.tensor.shape import Shape, Shape_i

import graphc.tensor as T
from graphc.gradient import disconnected_grad
from graphc.ir.graph import Variable
from graphc.ops.elementwise import cast
from graphc.pytensor.rules.elementwise import checked_alike
from graphc.pytensor.table import Translation, rule_for
from graphc.pytensor.translator import Translator
from graphc.pytensor.values import Node, Symbol, is_float, unshuffled

_STEP_FUNCTIONS = (
    ps.Floor,
    ps.Ceil,
    ps.Trunc,
    ps.RoundHalfToEven,
    ps.RoundHalfAwayFromZero,
    ps.IntDiv,
    ps.Mod,
    ps.Sign,
)


def _is(node: Node | None, *kinds: type) -> bool:
    return node is not None and isinstance(node.op, Elemwise) and isinstance(node.op.scalar_op, kinds)


def _may_jump(node: Node) -> bool:
    """Whether a change in the last bit of an input might change its result by more than rounding."""
    is_opaque = rule_for(node.op) is None or (
        isinstance(node.op, HasInnerGraph) and not isinstance(node.op, SymbolicOp)
    )
    return is_opaque or not all(map(is_float, node.outputs)) or _is(node, *_STEP_FUNCTIONS)


def _has_infinities(v: Symbol) -> bool:
    leaves = [
        x.get_value(borrow=True) if hasattr(x, "get_value") else x.data
        for x in graph_inputs([v])
        if is_float(x)
    ]
    return any(np.isinf(value).any() for value in leaves)


def _is_sum(v: Symbol) -> bool:
    node = unshuffled(v).owner
    return node is not None and (isinstance(node.op, Sum) or _is(node, ps.Add))


def _is_positive(v: Symbol, depth: int = 3) -> bool:
    """Whether it is so by its form, which also gives it a finite logarithm where it underflows."""
    v = unshuffled(v)
    if isinstance(v, Constant):
        return bool(((v.data > 0) & np.isfinite(v.data)).all())
    if depth and _is(v.owner, ps.Mul, ps.TrueDiv):
        return all(_is_positive(x, depth - 1) for x in v.owner.inputs)
    return _is(v.owner, ps.Exp, ps.Sigmoid)


def standardisations(total: Symbol, parameters: Collection[Symbol]) -> dict[Node, Translation]:
    """The nodes of a log density that gain by one."""
    nodes, varying, exact = list(toposort([total])), set(parameters), set[Symbol]()
    for node in nodes:
        if not varying.isdisjoint(node.inputs):
            varying.update(node.outputs)
    for node in reversed(nodes):
        if not isinstance(node.op, Shape | Shape_i) and (
            _may_jump(node) or not exact.isdisjoint(node.outputs)
        ):
            exact.update(node.inputs)

    found: dict[Node, Translation] = {}
    for node in nodes:
        if not _is(node, ps.TrueDiv, ps.Pow) or node.out not in varying or not is_float(node.out):
            continue
        (x, y), may_round = node.inputs, node.out not in exact
        is_number = y not in varying and all(y.type.broadcastable)
        is_shared = y not in varying or y.type.broadcastable != node.out.type.broadcastable
        if _is(node, ps.Pow):
            if may_round and not is_number and _is_positive(x):
                found[node] = _by_logarithm
        elif _is(x.owner, ps.Sub) and any(_has_infinities(v) for v in x.owner.inputs if v not in varying):
            found[node] = _with_fixed_infinities
        # Other quotients by a number or a sum may be part of a stable form, such as a softmax.
        elif may_round and is_shared and (_is(x.owner, ps.Sub) or not (is_number or _is_sum(y))):
            found[node] = _by_reciprocal
    return found


def _operands(node: Node, xs: Sequence[Variable]) -> list[Variable]:
    return [cast(x, node.out.type.dtype) for x in checked_alike(node, xs, node.out.type.ndim)]


def _by_reciprocal(t: Translator, node: Node, *xs: Variable) -> Variable:
    """A division takes ten times as long, and its gradient two more. The last bit may differ."""
    x, scale = _operands(node, xs)
    return x * (1 / scale)


def _by_logarithm(t: Translator, node: Node, *xs: Variable) -> Variable:
    """A power takes several times as long, and its gradient another power and this logarithm."""
    base, exponent = _operands(node, xs)
    return T.exp(exponent * T.log(base))


def _with_fixed_infinities(t: Translator, node: Node, *xs: Variable) -> Variable:
    """An infinite bound does not move with the parameters. The chain rule would give 0 * inf for it."""
    deviation, scale = _operands(node, xs)
    return T.switch(T.isinf(deviation), disconnected_grad(deviation / scale), deviation / scale)
