"""A static graph compiler: build typed expressions, differentiate them, and run them as native code."""

from graphc import gradient, tensor
from graphc.control.arguments import until
from graphc.control.branch import ifelse
from graphc.control.scan import foldl, foldr, map, reduce, scan
from graphc.control.vectorize import vectorize
from graphc.custom.checker.check import check_overrides
from graphc.custom.checkpoint import checkpoint
from graphc.custom.closure import custom_gradient
from graphc.custom.numba_elementwise import elementwise
from graphc.custom.numpy_op import CustomOp
from graphc.custom.op_from_graph import OpFromGraph
from graphc.custom.theano_op import Op, as_op
from graphc.errors import (
    DisconnectedInputError,
    GradientError,
    MissingInputError,
    NullTypeGradError,
    UnusedInputError,
)
from graphc.gradient import Lop, Rop, grad
from graphc.ir.graph import Apply, Variable
from graphc.runtime.arguments import In, Out
from graphc.runtime.function import function
from graphc.runtime.shared import assign, shared
from graphc.runtime.substitute import clone
from graphc.settings import config

__version__ = "0.1.0"

__all__ = [
    "Apply",
    "CustomOp",
    "DisconnectedInputError",
    "GradientError",
    "In",
    "Lop",
    "MissingInputError",
    "NullTypeGradError",
    "Op",
    "OpFromGraph",
    "Out",
    "Rop",
    "UnusedInputError",
    "Variable",
    "as_op",
    "assign",
    "check_overrides",
    "checkpoint",
    "clone",
    "config",
    "custom_gradient",
    "elementwise",
    "foldl",
    "foldr",
    "function",
    "grad",
    "gradient",
    "ifelse",
    "map",
    "reduce",
    "scan",
    "shared",
    "tensor",
    "until",
    "vectorize",
]
