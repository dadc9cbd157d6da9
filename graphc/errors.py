"""The exceptions that are graphc's own. Their names and bases are Theano's."""


class MissingInputError(Exception):
    """A graph needs a variable that is not among its inputs."""


class UnusedInputError(Exception):
    """An input of a function takes no part in its outputs or updates."""


class DisconnectedInputError(ValueError):
    """A gradient was asked for a variable that has no influence on the cost."""


class NullTypeGradError(TypeError):
    """A gradient was asked for that passes through an op which does not define it."""


class GradientError(Exception):
    """A symbolic gradient disagrees with finite differences."""


class IndexTypeError(IndexError, TypeError):
    """An index that is not an integer: an IndexError to NumPy, and a TypeError to Theano."""
