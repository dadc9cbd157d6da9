"""Errors that are found while a graph is being built."""

from graphc.ir.origin import current_origin


class IndexTypeError(IndexError, TypeError):
    """An index that is not an integer: an IndexError to NumPy, and a TypeError to Theano."""


def misuse(error: type[Exception], message: str) -> Exception:
    """An exception whose message ends with the user's line."""
    return error(f"{message}\n{current_origin()}")
