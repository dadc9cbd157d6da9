"""The LU factorisation in PyTensor's several forms, and the permutation that its pivots stand for."""

from collections.abc import Sequence

from pytensor.tensor.linalg.decomposition import lu

import graphc.tensor as T
from graphc.control.scan import scan
from graphc.ir.dtypes import FLOATS
from graphc.ir.graph import Variable
from graphc.ops.elementwise import cast
from graphc.ops.linalg.algebra import as_scale, diagonal, identity_like, triangle
from graphc.ops.linalg.triangular import LU
from graphc.ops.shape import lengths
from graphc.pytensor.table import rule
from graphc.pytensor.translator import Translator
from graphc.pytensor.values import Node


def _order(pivots: Variable) -> Variable:
    """The rows in the order that the swaps leave them."""

    def swap(row: Variable, pivot: Variable, order: Variable) -> Variable:
        return T.set_subtensor(T.set_subtensor(order[row], order[pivot])[pivot], order[row])

    rows = T.arange(lengths(pivots)[0])
    orders, _ = scan(swap, [rows, pivots], [rows])
    return T.concatenate([rows[None], orders])[-1]


@rule(lu.PivotToPermutations)
def _permutation(t: Translator, node: Node, pivots: Variable) -> Variable:
    return _order(pivots) if node.op.inverse else T.argsort(_order(pivots))


class _AnyFactors(lu.LUFactor):  # type: ignore[misc]
    """Those of a singular matrix too. `LU` borrows their pullback, since its own forgets to permute L."""


@rule(lu.LUFactor, _AnyFactors, stacks=True, own_gradient=True)
def _lu_factor(t: Translator, node: Node, a: Variable) -> Sequence[Variable] | None:
    if a.dtype not in FLOATS:
        return None
    factors, pivots = LU().apply(a)
    if isinstance(node.op, _AnyFactors):
        return factors, pivots
    return T.switch(as_scale(T.all(diagonal(factors), -1)), factors, float("nan")), pivots


@rule(lu.LU)
def _lu(t: Translator, node: Node, a: Variable) -> Sequence[Variable]:
    matrix = node.outputs[-1].type()
    factors, pivots = t.scope([matrix], [cast(a, matrix.dtype)])(_AnyFactors()(matrix))
    identity, rows = identity_like(factors), T.argsort(_order(pivots))
    lower, upper = triangle(factors, strict=True) + identity, triangle(factors, lower=False)
    if node.op.permute_l:
        return lower[rows], upper
    return rows if node.op.p_indices else identity[rows], lower, upper
