"""Layers, activations and losses for neural networks."""

import typing as _typing

from graphc.advice import absent as _absent
from graphc.tensor.nnet.activations import (
    elu,
    gelu,
    hard_sigmoid,
    log_softmax,
    logsoftmax,
    relu,
    selu,
    sigmoid,
    silu,
    softmax,
    softplus,
    softsign,
    ultra_fast_sigmoid,
)
from graphc.tensor.nnet.classes import confusion_matrix, h_softmax
from graphc.tensor.nnet.convolution import (
    causal_conv1d,
    conv2d,
    conv2d_grad_wrt_inputs,
    conv2d_grad_wrt_weights,
    conv2d_transpose,
    conv3d,
    conv3d_grad_wrt_inputs,
    conv3d_grad_wrt_weights,
    separable_conv2d,
    separable_conv3d,
)
from graphc.tensor.nnet.dot_attention import attention
from graphc.tensor.nnet.losses import (
    binary_crossentropy,
    categorical_crossentropy,
    cross_entropy,
    sigmoid_binary_crossentropy,
)
from graphc.tensor.nnet.noise import dropout
from graphc.tensor.nnet.normalisation import (
    batch_normalization,
    batch_normalization_test,
    batch_normalization_train,
    layer_norm,
    rms_norm,
)
from graphc.tensor.nnet.pooling import max_pool_2d_same_size, pool_2d, pool_3d
from graphc.tensor.nnet.upsampling import bilinear_upsampling

__all__ = [
    "attention", "batch_normalization", "batch_normalization_test", "batch_normalization_train",
    "bilinear_upsampling", "binary_crossentropy", "categorical_crossentropy", "causal_conv1d",
    "confusion_matrix", "conv2d", "conv2d_grad_wrt_inputs", "conv2d_grad_wrt_weights", "conv2d_transpose",
    "conv3d", "conv3d_grad_wrt_inputs", "conv3d_grad_wrt_weights", "cross_entropy", "dropout", "elu", "gelu",
    "h_softmax", "hard_sigmoid", "layer_norm", "log_softmax", "logsoftmax", "max_pool_2d_same_size",
    "pool_2d", "pool_3d", "relu", "rms_norm", "selu", "separable_conv2d", "separable_conv3d", "sigmoid",
    "sigmoid_binary_crossentropy", "silu", "softmax", "softplus", "softsign", "ultra_fast_sigmoid",
]  # fmt: skip

if not _typing.TYPE_CHECKING:

    def __getattr__(name: str) -> _typing.NoReturn:
        raise _absent(__name__, name)
