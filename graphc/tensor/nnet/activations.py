"""Activations and losses for neural networks.

The losses take logarithms of their argument as it is, so that the compiler sees a softmax or a sigmoid
behind it and uses the form that cannot overflow.
"""

from __future__ import annotations

from types import EllipsisType

from graphc.ir.dtypes import INTEGERS
from graphc.ir.graph import TensorLike, Variable
from graphc.ir.origin import misuse
from graphc.ops import scalar
from graphc.ops.gather import Gather
from graphc.ops.operands import as_operand, describe
from graphc.ops.shape import CheckLengths, insert_axes, lengths
from graphc.ops.softmax import LogSoftmax, Normalisation, Softmax
from graphc.tensor.arguments import Axes, require_rank, sorted_axes
from graphc.tensor.conversion import as_tensor_variable
from graphc.tensor.creation import arange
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
    return scalar.true_div(x, 1 + abs(x))


def _normalised(kind: type[Normalisation], c: TensorLike, axis: Axes | EllipsisType) -> Variable:
    x = as_tensor_variable(c)
    require_rank(x, 1, "softmax")
    if isinstance(axis, EllipsisType):
        x, axis = insert_axes(x, [0]) if x.ndim == 1 else x, -1
    return kind(sorted_axes(axis, x)).apply(as_float(x))


def softmax(c: TensorLike, axis: Axes | EllipsisType = ...) -> Variable:
    """`exp(c)`, scaled to sum to 1 over `axis`, by default the last.

    Without `axis`, a vector gives a matrix of one row, as in Theano.
    """
    return _normalised(Softmax, c, axis)


def log_softmax(c: TensorLike, axis: Axes | EllipsisType = ...) -> Variable:
    """The logarithm of `softmax(c, axis)`, which is finite wherever `c` is."""
    return _normalised(LogSoftmax, c, axis)


logsoftmax = log_softmax


def categorical_crossentropy(coding_dist: TensorLike, true_dist: TensorLike) -> Variable:
    """`-sum(true_dist * log(coding_dist))` over the last axis.

    `true_dist` has the rank of `coding_dist`, or has one axis fewer and holds each true class's index.
    """
    p, truth = as_tensor_variable(coding_dist), as_tensor_variable(true_dist)
    require_rank(p, 1, "categorical_crossentropy")
    if truth.ndim == p.ndim:
        if truth.dtype in INTEGERS or not truth.broadcastable[-1]:  # a column of labels must not stretch
            purpose = f"the classes of {p.label}; labels have one axis fewer"
            truth = CheckLengths((p.ndim - 1,), purpose=purpose).apply(truth, lengths(p)[-1])
        return -(truth * scalar.log(p)).sum(-1)
    if truth.ndim != p.ndim - 1 or truth.dtype not in INTEGERS:
        raise misuse(
            TypeError,
            f"The targets for {describe(p)} are distributions of the same rank, or integer labels with "
            f"one axis fewer, not {describe(truth)}.",
        )
    axes, shape = range(truth.ndim), lengths(p)[:-1]
    labels = CheckLengths(tuple(axes), purpose=f"the rows of {p.label}").apply(truth, *shape)
    rows = [insert_axes(arange(shape[axis]), range(1, truth.ndim - axis)) for axis in axes]
    return -scalar.log(Gather(0).apply(p, *rows, labels))


def _mixed(output: Variable, target: TensorLike, if_one: Variable, if_zero: Variable) -> Variable:
    weight = as_operand(target)
    if isinstance(weight, Variable) and weight.ndim != output.ndim:
        # Shapes (n, 1) and (n,) would otherwise score every output against every target.
        shared = range(-min(weight.ndim, output.ndim), 0)
        axes = [axis for axis in shared if not (weight.broadcastable[axis] or output.broadcastable[axis])]
        check = CheckLengths(
            tuple(axis % weight.ndim for axis in axes), purpose=f"the last axes of {output.label}"
        )
        weight = check.apply(weight, *(lengths(output)[axis] for axis in axes)) if axes else weight
    return scalar.mul(weight, if_one) + scalar.mul(1 - weight, if_zero)


def binary_crossentropy(output: TensorLike, target: TensorLike) -> Variable:
    """`-(target * log(output) + (1 - target) * log(1 - output))`, for each element."""
    p = as_float(output)
    return -_mixed(p, target, scalar.log(p), scalar.log(1 - p))


def sigmoid_binary_crossentropy(output: TensorLike, target: TensorLike) -> Variable:
    """`binary_crossentropy(sigmoid(output), target)`."""
    x = as_float(output)
    return _mixed(x, target, scalar.softplus(-x), scalar.softplus(x))
