"""The ops that read and write chosen elements, and those that compute positions."""

from collections.abc import Sequence
from typing import Any

from pytensor.tensor import basic, extra_ops, subtensor

import graphc.tensor as T
from graphc.ir.graph import Variable
from graphc.ops.elementwise import cast
from graphc.ops.shape import lengths
from graphc.pytensor.rules.elementwise import checked_to_fill
from graphc.pytensor.table import rule
from graphc.pytensor.translator import Translator
from graphc.pytensor.values import Node


def _key(node: Node, indices: Sequence[Variable]) -> tuple[Any, ...]:
    return tuple(subtensor.indices_from_subtensor(indices, node.op.idx_list))


@rule(subtensor.Subtensor, subtensor.AdvancedSubtensor)
def _subtensor(t: Translator, node: Node, x: Variable, *indices: Variable) -> Variable:
    return x[_key(node, indices)]


@rule(subtensor.IncSubtensor, subtensor.AdvancedIncSubtensor)
def _update(t: Translator, node: Node, x: Variable, y: Variable, *indices: Variable) -> Variable:
    selected, y = x[_key(node, indices)], cast(y, x.dtype)
    # PyTensor lets `y` broadcast at run time, except over the rows that a vector of integers picks.
    if node.op.idx_list == (0,) and indices[0].ndim == 1 and indices[0].dtype != "bool" and y.ndim <= x.ndim:
        y = checked_to_fill(node.inputs[1], y, lengths(selected))
    if node.op.set_instead_of_inc:
        return T.set_subtensor(selected, y)
    if getattr(node.op, "ignore_duplicates", False):
        return T.set_subtensor(selected, selected + y)
    return T.inc_subtensor(selected, y)


@rule(basic.ExtractDiag)
def _diagonal(t: Translator, node: Node, x: Variable) -> Variable:
    return T.diagonal(x, node.op.offset, node.op.axis1, node.op.axis2)


@rule(extra_ops.FillDiagonal)
def _fill_diagonal(t: Translator, node: Node, x: Variable, value: Variable) -> Variable:
    return T.fill_diagonal(x, cast(value, x.dtype))


@rule(extra_ops.FillDiagonalOffset)
def _fill_offset(t: Translator, node: Node, x: Variable, value: Variable, offset: Variable) -> Variable:
    return T.fill_diagonal_offset(x, cast(value, x.dtype), offset)


@rule(basic.Nonzero)
def _nonzero(t: Translator, node: Node, x: Variable) -> Sequence[Variable]:
    return list(T.nonzero(x))


@rule(basic.Choose)
def _choose(t: Translator, node: Node, index: Variable, choices: Variable) -> Variable:
    return T.choose(index, choices, mode=node.op.mode)


@rule(basic.PermuteRowElements)
def _permute(t: Translator, node: Node, x: Variable, order: Variable) -> Variable:
    return T.permute_row_elements(x, order, node.op.inverse)


@rule(extra_ops.UnravelIndex)
def _unravel(t: Translator, node: Node, indices: Variable, dims: Variable) -> Sequence[Variable]:
    return T.unravel_index(indices, dims, node.op.order, len(node.outputs))


@rule(extra_ops.RavelMultiIndex)
def _ravel(t: Translator, node: Node, *xs: Variable) -> Variable:
    return T.ravel_multi_index(xs[:-1], xs[-1], node.op.mode, node.op.order)
