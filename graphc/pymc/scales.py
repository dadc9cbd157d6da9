"""Standardises by a product, since a division takes ten times as long and its gradient needs two more."""

from collections.abc import Collection

from pytensor import scalar as ps
from pytensor.compile.builders import SymbolicOp
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.traversal import toposort
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.shape import Shape, Shape_i

from graphc.ir.graph import Variable
from graphc.ops.elementwise import cast
from graphc.pytensor.rules.elementwise import checked_alike
from graphc.pytensor.table import rule_for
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


def standardisations(total: Symbol, parameters: Collection[Symbol]) -> set[Node]:
    """The nodes `(x - mu) / sigma` of a log density in which `sigma` is data, or many elements share it.

    The product may differ from the quotient in its last bit, so one that is rounded or compared is left out.
    """
    nodes, varying, exact = list(toposort([total])), set(parameters), set[Symbol]()
    for node in nodes:
        if not varying.isdisjoint(node.inputs):
            varying.update(node.outputs)
    for node in reversed(nodes):
        if not isinstance(node.op, Shape | Shape_i) and (
            _may_jump(node) or not exact.isdisjoint(node.outputs)
        ):
            exact.update(node.inputs)

    def gains(scale: Symbol, quotient: Symbol) -> bool:
        is_shared = scale not in varying or scale.type.broadcastable != quotient.type.broadcastable
        return is_shared and quotient in varying and quotient not in exact

    return {
        n
        for n in nodes
        if _is(n, ps.TrueDiv) and _is(n.inputs[0].owner, ps.Sub) and gains(n.inputs[1], n.out)
    }


def by_reciprocal(t: Translator, node: Node, *xs: Variable) -> Variable:
    deviation, scale = (cast(x, node.out.type.dtype) for x in checked_alike(node, xs, node.out.type.ndim))
    return deviation * (1 / scale)
