"""Activations for neural networks."""

from __future__ import annotations

import math
from types import EllipsisType

from graphc.ir.graph import TensorLike, Variable
from graphc.ir.scopes import traced_function
from graphc.ops import scalar
from graphc.ops.operands import as_operand
from graphc.ops.shape import insert_axes
from graphc.ops.softmax import LogSoftmax, Normalisation, Softmax
from graphc.ops.special import ndtr
from graphc.tensor.arguments import Axes, one_of, require_rank, sorted_axes
from graphc.tensor.conversion import as_tensor_variable
from graphc.tensor.elementwise import as_float


def sigmoid(x: TensorLike) -> Variable:
    """`1 / (1 + exp(-x))`."""
    return scalar.sigmoid(as_operand(x))


def softplus(x: TensorLike) -> Variable:
    """`log(1 + exp(x))`."""
    return scalar.softplus(as_operand(x))


def relu(x: TensorLike, alpha: TensorLike = 0) -> Variable:
    """`x` where it is positive, and `alpha * x` elsewhere. The slope at 0 is the mean of the two."""
    x, alpha = as_float(x), as_operand(alpha)
    if not isinstance(alpha, Variable) and alpha == 0:
        return scalar.relu(x)
    return scalar.relu(x) - scalar.mul(scalar.relu(-x), alpha)


def elu(x: TensorLike, alpha: TensorLike = 1) -> Variable:
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""
    x = as_float(x)
    return scalar.switch(x > 0, x, scalar.expm1(x) * alpha)


def selu(x: TensorLike) -> Variable:
    """The scaled `elu` that keeps a layer's mean near 0 and its variance near 1."""
    return elu(x, 1.6732632423543772) * 1.0507009873554805


def gelu(x: TensorLike, approximate: str = "none") -> Variable:
    """`x * ndtr(x)`. With `approximate="tanh"`, the approximation that GPT-2 has, and JAX by default."""
    one_of(approximate, ("none", "tanh"), "`approximate`")
    z = as_float(x)
    if approximate == "none":
        return scalar.mul(z, ndtr(z))
    # This is (1 + tanh(t)) / 2, without its cancellation for a negative t.
    rate = 2 * math.sqrt(2 / math.pi)
    return scalar.mul(z, scalar.sigmoid(z * (rate + 0.044715 * rate * (z * z))))


def silu(x: TensorLike) -> Variable:
    """`x * sigmoid(x)`, which is also called swish."""
    z = as_float(x)
    return scalar.mul(z, scalar.sigmoid(z))


def ultra_fast_sigmoid(x: TensorLike) -> Variable:
    """Theano's approximation of `sigmoid`, to within 0.03. The exact function is about as fast."""
    half = as_float(x) * 0.5
    side = scalar.switch(half < 0, -half, half)  # unlike `abs`, it has a slope at 0
    outer = scalar.switch(side >= 3, 0.99505475368673, (side - 1.7) * 0.0458812946797165 + 0.935409070603099)
    height = scalar.switch(side < 1.7, side * 1.5 / (side + 1), outer)
    return scalar.switch(half < 0, -height, height) * 0.5 + 0.5


def hard_sigmoid(x: TensorLike) -> Variable:
    """`0.2 * x + 0.5`, clipped to the range from 0 to 1."""
    return scalar.clip(as_float(x) * 0.2 + 0.5, 0, 1)


def softsign(x: TensorLike) -> Variable:
    """`x / (1 + abs(x))`."""
    x = as_float(x)
    # The slope of the quotient cancels for a large x, and the difference for a small one.
    size = 1 + abs(x)
    return scalar.switch(size < 2, x / size, scalar.sgn(x) * (1 - 1 / size))


def _normalised(kind: type[Normalisation], c: TensorLike, axis: Axes | EllipsisType) -> Variable:
    x = as_tensor_variable(c)
    require_rank(x, 1, "softmax")
    if isinstance(axis, EllipsisType):
        x, axis = insert_axes(x, [0]) if x.ndim == 1 and not traced_function() else x, -1
    return kind(sorted_axes(axis, x)).apply(as_float(x))


def softmax(c: TensorLike, axis: Axes | EllipsisType = ...) -> Variable:
    """`exp(c)`, scaled to sum to 1 over `axis`, by default the last.

    Without `axis`, a vector gives a matrix of one row, as in Theano, except inside `jit` or a transform.
    """
    return _normalised(Softmax, c, axis)


def log_softmax(c: TensorLike, axis: Axes | EllipsisType = ...) -> Variable:
    """The logarithm of `softmax(c, axis)`, which is finite wherever `c` is."""
    return _normalised(LogSoftmax, c, axis)


logsoftmax = log_softmax
