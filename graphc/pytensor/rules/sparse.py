"""Products of a constant sparse matrix and a dense operand, as spatial and mixed models have them."""

from typing import Any

from pytensor.graph.basic import Constant
from pytensor.sparse.math import Dot, StructuredDot

import graphc.tensor as T
from graphc.ir.graph import Variable
from graphc.ops.elementwise import cast
from graphc.ops.shape import CheckLengths, insert_axes, integer, lengths
from graphc.pytensor.table import rule
from graphc.pytensor.translator import Translator
from graphc.pytensor.values import Node, is_native


def _product(matrix: Any, x: Variable) -> Variable:
    entries, (rows, columns) = matrix.tocsr().tocoo(), matrix.shape
    x = CheckLengths((0,), purpose="the columns of a sparse matrix").apply(x, integer(columns))
    weights = insert_axes(T.constant(entries.data.astype(x.dtype)), range(1, x.ndim))
    zeros = T.zeros([rows, *lengths(x)[1:]], x.dtype)
    return T.inc_subtensor(zeros[entries.row], weights * x[entries.col])


@rule(Dot, StructuredDot, objects=True)
def _sparse_dot(t: Translator, node: Node, a: Variable, b: Variable) -> Variable | None:
    (left, right), (result,) = map(t.known, node.inputs), node.outputs
    if is_native(result) and isinstance(left, Constant) and not is_native(left) and is_native(right):
        return _product(left.data, cast(b, result.type.dtype))
    if is_native(result) and isinstance(right, Constant) and not is_native(right) and is_native(left):
        return _product(right.data.T, cast(a, result.type.dtype).T).T
    return None
