"""PyMC's checks of parameters, which make the log density minus infinity where they fail."""

import math
from collections import Counter
from functools import reduce

from pymc.logprob.utils import CheckParameterValue
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import toposort
from pytensor.scalar import Add, Sub, Switch
from pytensor.tensor.basic import Alloc, Join
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.math import Sum
from pytensor.tensor.shape import Shape, Shape_i

import graphc.tensor as T
from graphc.ir.graph import Variable
from graphc.pytensor.table import Translation
from graphc.pytensor.translator import Translator
from graphc.pytensor.values import Node, Symbol, is_float, unshuffled


def _is_impossible(v: Symbol) -> bool:
    v = unshuffled(v)
    return isinstance(v, Constant) and bool((v.data == -math.inf).all())


def _summands(node: Node) -> list[Symbol]:
    """The inputs that pass minus infinity on to the result."""
    op = node.op.scalar_op if isinstance(node.op, Elemwise) else node.op
    if isinstance(op, Sum | Alloc | DimShuffle | CheckParameterValue | Sub):
        return [node.inputs[0]]
    if isinstance(op, Switch) and any(map(_is_impossible, node.inputs[1:])):
        return list(node.inputs[1:])
    return list(filter(is_float, node.inputs)) if isinstance(op, Add | Join) else []


def _terms(total: Symbol) -> dict[Node, list[Symbol]]:
    """The nodes whose only use is to be added into `total`, each with the tensors summed on the way."""
    uses = Counter(
        v for node in toposort([total]) if not isinstance(node.op, Shape | Shape_i) for v in node.inputs
    )
    found, pending = {}, [(total, list[Symbol]())]
    for v, summed in pending:
        if v.owner is not None and uses[v] <= 1:
            found[v.owner] = summed
            pending += [
                (x, [*summed, x] if isinstance(v.owner.op, Sum | Join) else summed)
                for x in _summands(v.owner)
            ]
    return found


class ParameterChecks:
    """A check on a term of `total` is made on the total instead.

    The loop over the term's elements then needs no earlier pass for the condition, and its gradient no mask.
    """

    def __init__(self, check_bounds: bool, total: Symbol | None = None) -> None:
        self._check_bounds = check_bounds
        self._terms = {} if total is None else _terms(total)
        self._moved: list[tuple[Variable, list[Symbol]]] = []

    def translation(self, node: Node) -> Translation | None:
        is_ours = isinstance(node.op, CheckParameterValue)
        return (
            self._check if is_ours and (node.op.can_be_replaced_by_ninf or not self._check_bounds) else None
        )

    def _check(self, t: Translator, node: Node, x: Variable, *conditions: Variable) -> Variable:
        if not self._check_bounds or not conditions:
            return x
        if node not in self._terms:
            return T.switch(reduce(T.and_, conditions), x, -math.inf)
        self._moved.append((reduce(T.and_, conditions), self._terms[node]))
        return x

    def applied_to(self, t: Translator, total: Variable) -> Variable:
        """A term with no elements adds nothing, whatever its parameters."""
        holds = [
            reduce(T.or_, [T.eq(t[v].size, 0) for v in summed], condition)
            for condition, summed in self._moved
        ]
        return T.switch(reduce(T.and_, holds), total, -math.inf) if holds else total
