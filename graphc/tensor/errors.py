"""Errors that are found while a graph is being built."""

import re

from graphc.ir.origin import current_origin


class IndexTypeError(IndexError, TypeError):
    """An index that is not an integer: an IndexError to NumPy, and a TypeError to Theano."""


def misuse(error: type[Exception], message: str) -> Exception:
    """An exception whose message ends with the user's line."""
    return error(f"{message}\n{current_origin()}")


_COMPLEX_NAME = re.compile(r"[cz](scalar|vector|row|col|matrix|tensor\d)|complex.*|angle|r?fft")


def unsupported(name: str) -> str:
    """What to add to an error about a function or dtype of this name, if graphc leaves its kind out."""
    if _COMPLEX_NAME.fullmatch(name):
        return " There are no complex tensors: keep the real and imaginary parts as two."
    if name.startswith(("sparse", "csr_", "csc_")):
        return " There are no sparse tensors: use a dense one, or index rows with `W[indices]`."
    return ""
