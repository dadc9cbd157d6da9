"""Layers, activations and losses for neural networks."""

# ruff: noqa: F403
import typing as _typing

from graphc.advice import absent as _absent
from graphc.tensor.nnet import activations, classes, convolution, normalisation, pooling, upsampling
from graphc.tensor.nnet.activations import *
from graphc.tensor.nnet.classes import *
from graphc.tensor.nnet.convolution import *
from graphc.tensor.nnet.normalisation import *
from graphc.tensor.nnet.pooling import *
from graphc.tensor.nnet.upsampling import *

# Type checkers follow the imports above, but would take a computed `__all__` to be empty.
if not _typing.TYPE_CHECKING:
    _TOPICS = (activations, classes, convolution, normalisation, pooling, upsampling)
    __all__ = sorted(name for topic in _TOPICS for name in topic.__all__)

    def __getattr__(name: str) -> _typing.NoReturn:
        raise _absent(__name__, name)
