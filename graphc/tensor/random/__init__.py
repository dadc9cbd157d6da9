"""Random numbers."""

from graphc.tensor.random.streams import RandomStreams

__all__ = ["RandomStreams"]
