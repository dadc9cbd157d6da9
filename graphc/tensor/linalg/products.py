"""Kronecker products, powers, and products of many matrices."""

from collections.abc import Sequence
from functools import reduce

from numpy.linalg import LinAlgError

from graphc.ir.graph import TensorLike, Variable
from graphc.ir.origin import misuse
from graphc.ops import scalar
from graphc.ops.control import IfElse
from graphc.ops.elementwise import cast
from graphc.ops.linalg.algebra import identity_like, product
from graphc.ops.operands import describe, promoted
from graphc.ops.shape import Reshape, broadcast_like, insert_axes, integer, lengths, pad_rank
from graphc.tensor.arguments import fixed_integer, require_few_axes
from graphc.tensor.conversion import as_tensor_variable
from graphc.tensor.linalg.arguments import squares
from graphc.tensor.linalg.systems import inv
from graphc.tensor.products import dot
from graphc.tensor.shapes import anchored

# Every bracketing of a chain this long is written out, for its lengths to choose from.
_LONGEST_CHAIN = 6


def kron(a: TensorLike, b: TensorLike) -> Variable:
    """NumPy's Kronecker product: a block of `b` for each element of `a`, along every axis."""
    operands = promoted([a, b])
    ndim = max(x.ndim for x in operands)
    require_few_axes(2 * ndim)
    x, y = (pad_rank(x, ndim) for x in operands)
    blocks = insert_axes(x, range(1, 2 * ndim, 2)) * insert_axes(y, range(0, 2 * ndim, 2))
    return Reshape().apply(blocks, *map(scalar.mul, lengths(x), lengths(y)))


def matrix_power(a: TensorLike, n: int) -> Variable:
    """`a` multiplied by itself a fixed number of times, by squaring. A negative power inverts it."""
    x, exponent = squares(as_tensor_variable(a), "matrix_power"), fixed_integer(n, "the power of a matrix")
    if exponent == 0:
        return anchored(broadcast_like(identity_like(x), x), x)
    result = x = inv(x) if exponent < 0 else x
    for bit in bin(abs(exponent))[3:]:
        result = product(result, result, *[x] * int(bit))
    return result


def multi_dot(arrays: Sequence[TensorLike]) -> Variable:
    """The product of matrices, in the order that takes least work. The first and last may be vectors."""
    if not isinstance(arrays, list | tuple) or len(arrays) < 2:
        raise misuse(ValueError, "`multi_dot` takes a list of two or more matrices.")
    factors = promoted(arrays)
    for position, x in enumerate(factors):
        if x.ndim != 2 and not (x.ndim == 1 and position in (0, len(factors) - 1)):
            raise misuse(
                LinAlgError, f"`multi_dot` takes matrices, or vectors at the ends, not {describe(x)}."
            )
    if len(factors) > _LONGEST_CHAIN and factors[-1].ndim == 1:
        return reduce(lambda vector, matrix: dot(matrix, vector), reversed(factors))
    while len(factors) > 1:
        factors[:_LONGEST_CHAIN] = [_cheapest_product(factors[:_LONGEST_CHAIN])]
    return factors[0]


def _cheapest_product(factors: Sequence[Variable]) -> Variable:
    """The usual dynamic programme, on symbolic lengths. Known lengths fold it to one bracketing."""
    ends = [
        lengths(x)[axis] if x.ndim == 2 else integer(1) for x, axis in ((factors[0], 0), (factors[-1], 1))
    ]
    sides = [cast(n, "float64") for n in (ends[0], *(lengths(x)[0] for x in factors[1:]), ends[1])]
    best = {(i, i + 1): (x, cast(0, "float64")) for i, x in enumerate(factors)}
    for span in range(2, len(factors) + 1):
        for start in range(len(factors) - span + 1):
            stop = start + span
            for cut in range(start + 1, stop):
                (left, left_cost), (right, right_cost) = best[start, cut], best[cut, stop]
                value, cost = (
                    dot(left, right),
                    left_cost + right_cost + sides[start] * sides[cut] * sides[stop],
                )
                if (start, stop) in best:
                    rival, least = best[start, stop]
                    value, cost = IfElse().apply(value, rival, cost < least), scalar.minimum(cost, least)
                best[start, stop] = value, cost
    return best[0, len(factors)][0]
