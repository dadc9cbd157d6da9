"""Random numbers."""

from graphc.tensor.random.source import StreamState as StreamState
from graphc.tensor.random.streams import RandomStreams

__all__ = ["RandomStreams"]
