"""Better translations of `(x - mu) / sigma`, which nearly every density has."""

from collections.abc import Collection, Sequence

import numpy as np
from pytensor import scalar as ps
from pytensor.compile.builders import SymbolicOp
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.traversal import graph_inputs, toposort
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.shape import Shape, Shape_i

import graphc.tensor as T
from graphc.gradient import disconnected_grad
from graphc.ir.graph import Variable
from graphc.ops.elementwise import cast
from graphc.pytensor.rules.elementwise import checked_alike
from graphc.pytensor.table import Translation, rule_for
from graphc.pytensor.translator import Translator
from graphc.pytensor.values import Node, Symbol, is_float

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
        if _is(node, ps.TrueDiv) and _is(deviation := node.inputs[0].owner, ps.Sub) and node.out in varying:
            scale = node.inputs[1]
            is_shared = scale not in varying or scale.type.broadcastable != node.out.type.broadcastable
            if any(_has_infinities(v) for v in deviation.inputs if v not in varying):
                found[node] = _with_fixed_infinities
            elif is_shared and node.out not in exact:
                found[node] = _by_reciprocal
    return found


def _operands(node: Node, xs: Sequence[Variable]) -> list[Variable]:
    return [cast(x, node.out.type.dtype) for x in checked_alike(node, xs, node.out.type.ndim)]


def _by_reciprocal(t: Translator, node: Node, *xs: Variable) -> Variable:
    """A division takes ten times as long, and its gradient two more. The last bit may differ."""
    deviation, scale = _operands(node, xs)
    return deviation * (1 / scale)


def _with_fixed_infinities(t: Translator, node: Node, *xs: Variable) -> Variable:
    """An infinite bound does not move with the parameters. The chain rule would give 0 * inf for it."""
    deviation, scale = _operands(node, xs)
    return T.switch(T.isinf(deviation), disconnected_grad(deviation / scale), deviation / scale)
