"""The names that `graphc.tensor` shares with lower layers."""

from graphc.gradient import Lop, Rop, grad, hessian, jacobian, verify_grad
from graphc.ir.graph import Constant, Variable
from graphc.ir.types import DisconnectedType, NullType, TensorType

__all__ = [
    "Constant", "DisconnectedType", "Lop", "NullType", "Rop", "TensorConstant", "TensorType",
    "TensorVariable", "Variable", "grad", "hessian", "jacobian", "verify_grad",
]  # fmt: skip

TensorVariable = Variable
TensorConstant = Constant
