"""Layers, activations and losses for neural networks."""

# ruff: noqa: F403
import typing as _typing

from graphc.tensor.nnet import activations
from graphc.tensor.nnet.activations import *

# Type checkers follow the imports above, but would take a computed `__all__` to be empty.
if not _typing.TYPE_CHECKING:
    __all__ = sorted(activations.__all__)
