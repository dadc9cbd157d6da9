"""A static graph compiler: build typed expressions, differentiate them, and run them as native code."""

from graphc import gradient, tensor
from graphc.custom.op_from_graph import OpFromGraph
from graphc.errors import (
    DisconnectedInputError,
    GradientError,
    MissingInputError,
    NullTypeGradError,
    UnusedInputError,
)
from graphc.gradient import Lop, Rop, grad
from graphc.ir.graph import Variable
from graphc.runtime.arguments import In, Out
from graphc.runtime.function import function
from graphc.runtime.shared import shared
from graphc.runtime.substitute import clone
from graphc.settings import config

__version__ = "0.1.0"

__all__ = [
    "DisconnectedInputError",
    "GradientError",
    "In",
    "Lop",
    "MissingInputError",
    "NullTypeGradError",
    "OpFromGraph",
    "Out",
    "Rop",
    "UnusedInputError",
    "Variable",
    "clone",
    "config",
    "function",
    "grad",
    "gradient",
    "shared",
    "tensor",
]
