"""Keeps PyMC from compiling with Numba or a C compiler while graphc works for it."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pytensor
import pytensor.compile.mode as modes

from graphc.pytensor import mode as graphc_mode

# PyTensor's settings are global, so threads that overlapped would restore each other's.
_settings_lock = threading.RLock()


@contextmanager
def on_graphc(mode: Any = graphc_mode) -> Iterator[None]:
    """What PyMC compiles in its default mode goes to graphc.

    It interprets the initial point, in FAST_COMPILE. That mode would still compile the bodies of loops as C,
    and its BLAS rewrites would search for a library.
    """
    with _settings_lock:
        interpreter = modes.FAST_COMPILE
        try:
            modes.FAST_COMPILE = interpreter.excluding("BlasOpt")
            with pytensor.config.change_flags(mode=mode, cxx=""):
                yield
        finally:
            modes.FAST_COMPILE = interpreter
