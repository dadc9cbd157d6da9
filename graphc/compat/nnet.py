"""The names of `theano.tensor.nnet` that `graphc.tensor.nnet` does not have."""

from __future__ import annotations

import graphc.tensor as T
from graphc.compat.ops import op_class
from graphc.ir.graph import TensorLike, Variable
from graphc.tensor import nnet

__all__ = [
    "LogSoftmax", "Softmax",
    "crossentropy_categorical_1hot", "crossentropy_softmax_1hot", "crossentropy_softmax_1hot_with_bias",
    "crossentropy_softmax_argmax_1hot_with_bias", "logsoftmax_op", "softmax_graph", "softmax_op",
    "softmax_with_bias",
]  # fmt: skip

softmax_op, logsoftmax_op = nnet.softmax, nnet.log_softmax
Softmax, LogSoftmax = op_class(softmax_op), op_class(logsoftmax_op)
crossentropy_categorical_1hot = nnet.categorical_crossentropy


def softmax_graph(c: TensorLike) -> Variable:
    return T.reshape(nnet.softmax(c), T.shape(c))


def softmax_with_bias(x: TensorLike, b: TensorLike) -> Variable:
    return nnet.softmax(T.add(x, b))


def crossentropy_softmax_argmax_1hot_with_bias(
    x: TensorLike, b: TensorLike, y_idx: TensorLike
) -> list[Variable]:
    labels, chances = T.as_tensor_variable(y_idx), softmax_with_bias(x, b)
    return [nnet.categorical_crossentropy(chances, labels), chances, chances.argmax(-1).astype(labels.dtype)]


def crossentropy_softmax_1hot_with_bias(x: TensorLike, b: TensorLike, y_idx: TensorLike) -> list[Variable]:
    return crossentropy_softmax_argmax_1hot_with_bias(x, b, y_idx)[:2]


def crossentropy_softmax_1hot(x: TensorLike, y_idx: TensorLike) -> list[Variable]:
    return crossentropy_softmax_1hot_with_bias(x, 0, y_idx)
