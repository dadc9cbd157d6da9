"""PyMC's checks of parameters, which make the log density minus infinity where they fail."""

import math
from functools import reduce

from pymc.logprob.utils import CheckParameterValue
from pytensor.graph.traversal import walk
from pytensor.scalar import Add
from pytensor.tensor.basic import Alloc
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.math import Sum

import graphc.tensor as T
from graphc.ir.graph import Variable
from graphc.pytensor.table import Translation
from graphc.pytensor.translator import Translator
from graphc.pytensor.values import Node, Symbol


def _summands(v: Symbol) -> list[Symbol]:
    op = v.owner.op if v.owner else None
    if isinstance(op, Sum | Alloc | DimShuffle | CheckParameterValue):
        return [v.owner.inputs[0]]
    return list(v.owner.inputs) if isinstance(op, Elemwise) and isinstance(op.scalar_op, Add) else []


class ParameterChecks:
    """A check on a term of `total` is moved to the total, so that terms and gradient wait for none."""

    def __init__(self, are_made: bool, total: Symbol | None = None) -> None:
        self._are_made = are_made
        self._on_terms = set() if total is None else {v.owner for v in walk([total], _summands)}
        self._conditions: list[Variable] = []

    def translation(self, node: Node) -> Translation | None:
        is_ours = isinstance(node.op, CheckParameterValue)
        return self._check if is_ours and (node.op.can_be_replaced_by_ninf or not self._are_made) else None

    def _check(self, t: Translator, node: Node, x: Variable, *conditions: Variable) -> Variable:
        if not self._are_made or not conditions:
            return x
        if node in self._on_terms:
            self._conditions += conditions
            return x
        return T.switch(reduce(T.and_, conditions), x, -math.inf)

    def applied_to(self, total: Variable) -> Variable:
        return T.switch(reduce(T.and_, self._conditions), total, -math.inf) if self._conditions else total
