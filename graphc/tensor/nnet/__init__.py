"""Layers, activations and losses for neural networks."""

# ruff: noqa: F403
import typing as _typing

from graphc.tensor.nnet import activations, convolution, normalisation, pooling
from graphc.tensor.nnet.activations import *
from graphc.tensor.nnet.convolution import *
from graphc.tensor.nnet.normalisation import *
from graphc.tensor.nnet.pooling import *

# Type checkers follow the imports above, but would take a computed `__all__` to be empty.
if not _typing.TYPE_CHECKING:
    __all__ = sorted(
        name for topic in (activations, convolution, normalisation, pooling) for name in topic.__all__
    )
