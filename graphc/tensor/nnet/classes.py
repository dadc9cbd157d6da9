"""For classifiers: a softmax over very many classes, and the tally of mistakes."""

from graphc.ir.graph import TensorLike, Variable
from graphc.ir.origin import misuse
from graphc.ops.control import Require
from graphc.ops.gather import Gather
from graphc.ops.operands import describe
from graphc.ops.shape import CheckLengths, Iota, insert_axes, lengths
from graphc.tensor.arguments import integer_scalar, integer_tensor
from graphc.tensor.conversion import as_tensor_variable
from graphc.tensor.counting import bincount, unique
from graphc.tensor.indices import class_labels
from graphc.tensor.joining import concatenate
from graphc.tensor.nnet.activations import softmax
from graphc.tensor.products import dot, tensordot


def h_softmax(
    x: TensorLike,
    batch_size: TensorLike,
    n_outputs: TensorLike,
    n_classes: TensorLike,
    n_outputs_per_class: TensorLike,
    W1: TensorLike,
    b1: TensorLike,
    W2: TensorLike,
    b2: TensorLike,
    target: TensorLike | None = None,
) -> Variable:
    """A softmax in two levels: over classes, by `W1` and `b1`, and within class `i`, by `W2[i]` and `b2[i]`.

    Returns the probabilities of all `n_outputs` for each row of `x`, or, more cheaply, that of its `target`.
    """
    x, weights, biases = map(as_tensor_variable, (x, W2, b2))
    if (x.ndim, weights.ndim, biases.ndim) != (2, 3, 2):
        found = ", ".join(map(describe, (x, weights, biases)))
        raise misuse(TypeError, f"`h_softmax` needs 2, 3 and 2 axes in x, W2 and b2, but got {found}.")
    count, size = (
        integer_scalar(n_classes, "n_classes"),
        integer_scalar(n_outputs_per_class, "n_outputs_per_class"),
    )
    weights = CheckLengths((0, 2), purpose="n_classes and n_outputs_per_class").apply(weights, count, size)
    classes, examples = softmax(dot(x, W1) + b1), lengths(x)[0]
    if target is None:
        joint = insert_axes(classes, [2]) * softmax(tensordot(x, weights, (1, 1)) + biases)
        probabilities: Variable = joint.flatten(2)[:, :n_outputs]
        return probabilities
    labels = class_labels(integer_tensor(target, "the target")).flatten()
    labels = CheckLengths((0,), purpose=f"the rows of {x.label}").apply(labels, examples)
    message = f"A class label in {labels.label} is not less than `n_outputs`."
    labels = Require(IndexError, message).apply(labels, labels < n_outputs)
    rows, own = Iota().apply(examples), labels // size
    within = softmax((insert_axes(x, [2]) * weights[own]).sum(1) + biases[own])
    return Gather(0).apply(classes, rows, own) * Gather(0).apply(within, rows, labels % size)


def confusion_matrix(actual: TensorLike, pred: TensorLike) -> list[Variable]:
    """How often each label, by row, is predicted as each, by column; and the labels that occur, in order."""
    truth, guesses = as_tensor_variable(actual), as_tensor_variable(pred)
    if (truth.ndim, guesses.ndim) != (1, 1):
        message = f"`confusion_matrix` needs two vectors, but got {describe(truth)} and {describe(guesses)}."
        raise misuse(ValueError, message)
    (count,) = lengths(truth)
    guesses = CheckLengths((0,), purpose=truth.label).apply(guesses, count)
    labels, numbers = unique(concatenate([truth, guesses]), return_inverse=True)
    (side,) = lengths(labels)
    cells = bincount(numbers[:count] * side + numbers[count:], minlength=side * side)
    return [cells.reshape((side, side)), labels]
