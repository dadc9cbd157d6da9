"""Random numbers."""

import typing as _typing

from graphc.advice import absent as _absent
from graphc.tensor.random.streams import RandomStreams

__all__ = ["RandomStreams"]

if not _typing.TYPE_CHECKING:

    def __getattr__(name: str) -> _typing.NoReturn:
        raise _absent(__name__, name)
