"""Cross-entropies. A term whose weight is zero adds nothing, even if its logarithm is infinite.

Those of probabilities take the logarithm of their argument as it is, so that the compiler sees a softmax or a
sigmoid behind it and uses the form that cannot overflow.
"""

from collections.abc import Callable

from graphc.ir.dtypes import INTEGERS
from graphc.ir.graph import TensorLike, Variable
from graphc.ir.origin import misuse
from graphc.ops import scalar
from graphc.ops.gather import Gather
from graphc.ops.operands import as_operand, describe
from graphc.ops.shape import CheckLengths, insert_axes, lengths, move_axis
from graphc.ops.softmax import LogSoftmax
from graphc.tensor.arguments import one_axis, require_rank
from graphc.tensor.conversion import as_tensor_variable
from graphc.tensor.creation import arange
from graphc.tensor.elementwise import as_float
from graphc.tensor.indices import class_labels
from graphc.tensor.statistics import unless_weightless


def _weighted(weight: Variable | float, term: Variable) -> Variable:
    return scalar.mul(weight, unless_weightless(term, weight))


def _against(x: Variable, truth: Variable, log: Callable[[Variable], Variable], label: str) -> Variable:
    """The cross-entropy over the last axis. `log` turns elements of `x` into logarithms of probabilities."""
    if truth.ndim == x.ndim:
        if truth.dtype in INTEGERS or not truth.broadcastable[-1]:  # a column of labels must not stretch
            purpose = f"the classes of {label}; labels have one axis fewer"
            truth = CheckLengths((x.ndim - 1,), purpose=purpose).apply(truth, lengths(x)[-1])
        return -_weighted(truth, log(x)).sum(-1)
    axes, shape = range(truth.ndim), lengths(x)[:-1]
    labels = CheckLengths(tuple(axes), purpose=f"the rows of {label}").apply(class_labels(truth), *shape)
    rows = [insert_axes(arange(shape[axis]), range(1, truth.ndim - axis)) for axis in axes]
    return -log(Gather(0).apply(x, *rows, labels))


def _targets(x: Variable, given: TensorLike, function: str) -> Variable:
    truth = as_tensor_variable(given)
    require_rank(x, 1, function)
    if truth.ndim != x.ndim and (truth.ndim != x.ndim - 1 or truth.dtype not in INTEGERS):
        raise misuse(
            TypeError,
            f"The targets for {describe(x)} are distributions of the same rank, or integer labels with "
            f"one axis fewer, not {describe(truth)}.",
        )
    return truth


def categorical_crossentropy(coding_dist: TensorLike, true_dist: TensorLike) -> Variable:
    """`-sum(true_dist * log(coding_dist))` over the last axis.

    `true_dist` has the rank of `coding_dist`, or has one axis fewer and holds each true class's number,
    counted from 0.
    """
    p = as_tensor_variable(coding_dist)
    return _against(p, _targets(p, true_dist, "categorical_crossentropy"), scalar.log, p.label)


def cross_entropy(logits: TensorLike, targets: TensorLike, axis: int = -1) -> Variable:
    """`-sum(targets * log_softmax(logits, axis), axis)`: a loss for each example, and not their mean.

    `targets` holds probabilities, or else lacks `axis` and holds each true class's number, counted from 0.
    """
    x = as_float(logits)
    truth, classes, last = _targets(x, targets, "cross_entropy"), one_axis(axis, x), x.ndim - 1
    logarithms = LogSoftmax((classes,)).apply(x)
    if classes != last:
        logarithms = move_axis(logarithms, classes, last)
        truth = move_axis(truth, classes, last) if truth.ndim == x.ndim else truth
    logarithms.name = x.name
    return _against(logarithms, truth, lambda y: y, x.label)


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
    return _weighted(weight, if_one) + _weighted(1 - weight, if_zero)


def binary_crossentropy(output: TensorLike, target: TensorLike) -> Variable:
    """`-(target * log(output) + (1 - target) * log(1 - output))`, for each element."""
    p = as_float(output)
    return -_mixed(p, target, scalar.log(p), scalar.log(1 - p))


def sigmoid_binary_crossentropy(output: TensorLike, target: TensorLike) -> Variable:
    """`binary_crossentropy(sigmoid(output), target)`."""
    x = as_float(output)
    return _mixed(x, target, scalar.softplus(-x), scalar.softplus(x))
