"""Computes only one side of a switch between costly numbers, as in the mass of a truncated distribution."""

from pymc.logprob.utils import CheckParameterValue
from pytensor import scalar as ps
from pytensor.graph.traversal import toposort
from pytensor.tensor.basic import Alloc, Join, MakeVector
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.math import Sum
from pytensor.tensor.shape import Shape, Shape_i

from graphc.control.branch import ifelse
from graphc.ir.graph import Variable
from graphc.ops.elementwise import cast
from graphc.pytensor.table import Translation
from graphc.pytensor.translator import Translator
from graphc.pytensor.values import Node, Symbol

_SPECIAL = (ps.Erf, ps.Erfc, ps.Erfcx, ps.GammaLn, ps.GammaInc, ps.GammaIncC, ps.BetaInc)
# No stable form, which would see through a switch but not a branch, starts at these.
_PLAIN = (ps.Add, ps.Sub, ps.Switch, Sum, DimShuffle, Alloc, Join, MakeVector, CheckParameterValue)


def _operation(node: Node) -> object:
    return node.op.scalar_op if isinstance(node.op, Elemwise) else node.op


def _has_costly_sides(node: Node) -> bool:
    if any(v.owner is None for v in node.inputs):
        return False
    condition, first, second = (
        {each for each in toposort([v]) if isinstance(_operation(each), _SPECIAL)} for v in node.inputs
    )
    return bool(first - second - condition and second - first - condition)


def branches(total: Symbol) -> dict[Node, Translation]:
    """The switches of a log density that gain by it."""
    found: dict[Node, Translation] = {}
    in_formulas = set[Symbol]()
    for node in reversed(list(toposort([total]))):
        op = _operation(node)
        if isinstance(op, Shape | Shape_i):
            continue
        if not isinstance(op, _PLAIN) or not in_formulas.isdisjoint(node.outputs):
            in_formulas.update(node.inputs)
        elif isinstance(op, ps.Switch) and all(node.out.type.broadcastable) and _has_costly_sides(node):
            found[node] = _branch
    return found


def _branch(t: Translator, node: Node, condition: Variable, *sides: Variable) -> Variable:
    first, second = (cast(x, node.out.type.dtype) for x in sides)
    return ifelse(cast(condition.reshape(()), "bool"), first, second)
