"""Matrices that are made of blocks."""

from functools import reduce
from itertools import accumulate

from graphc.ir.graph import TensorLike, Variable
from graphc.ops import scalar
from graphc.ops.operands import promoted
from graphc.ops.shape import integer, lengths, pad_rank
from graphc.tensor.conversion import as_tensor_variable
from graphc.tensor.creation import zeros
from graphc.tensor.indexing import set_subtensor


def block_diag(*arrs: TensorLike) -> Variable:
    """The matrices along a diagonal, with zeros elsewhere. A vector is one row, and stacks broadcast."""
    if not arrs:
        return zeros((1, 0), "float64")
    blocks = [pad_rank(x, max(x.ndim, 2)) for x in promoted([as_tensor_variable(x) for x in arrs])]
    stack = lengths(reduce(scalar.eq, (x[..., :0, :0].sum((-2, -1)) for x in blocks)))
    rows, columns = (
        [*accumulate((lengths(x)[axis] for x in blocks), initial=integer(0))] for axis in (-2, -1)
    )
    result = zeros((*stack, rows[-1], columns[-1]), blocks[0].dtype)
    for i, x in enumerate(blocks):
        result = set_subtensor(result[..., rows[i] : rows[i + 1], columns[i] : columns[i + 1]], x)
    return result
