"""Standardises by a product, since a division takes ten times as long and its gradient needs two more."""

from collections.abc import Collection, Sequence

from pytensor.graph.traversal import toposort
from pytensor.scalar import Sub, TrueDiv
from pytensor.tensor.elemwise import Elemwise

from graphc.ir.graph import Variable
from graphc.ops.elementwise import cast
from graphc.pytensor.translator import Translator
from graphc.pytensor.values import Node, Symbol


def _is(node: Node | None, kind: type) -> bool:
    return node is not None and isinstance(node.op, Elemwise) and type(node.op.scalar_op) is kind


def standardisations(outputs: Sequence[Symbol], parameters: Collection[Symbol]) -> set[Node]:
    """The nodes `(x - mu) / sigma` in which many elements share a `sigma`, or it is a constant.

    The quotient may differ in its last bit. So work on data alone, which may need exact ones, is left out.
    """
    varying, found = set(parameters), set()
    for node in toposort(outputs):
        if varying.isdisjoint(node.inputs):
            continue
        varying.update(node.outputs)
        if _is(node, TrueDiv) and _is(node.inputs[0].owner, Sub):
            scale = node.inputs[1]
            if scale not in varying or scale.type.broadcastable != node.outputs[0].type.broadcastable:
                found.add(node)
    return found


def by_reciprocal(t: Translator, node: Node, deviation: Variable, scale: Variable) -> Variable:
    dtype = node.outputs[0].type.dtype
    return cast(deviation, dtype) * (1 / cast(scale, dtype))
