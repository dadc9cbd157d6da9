"""Derivatives, and ways to change them."""

from graphc.custom.closure import grad_hook
from graphc.errors import DisconnectedInputError, GradientError, NullTypeGradError
from graphc.gradient.control import (
    disconnected_grad,
    disconnected_type,
    grad_clip,
    grad_not_implemented,
    grad_scale,
    grad_undefined,
    straight_through,
    undefined_grad,
    zero_grad,
)
from graphc.gradient.differentiate import Lop, Rop, grad, value_and_grad
from graphc.gradient.functions import jvp, vjp
from graphc.gradient.jacobian import hessian, hessian_vector_product, jacobian
from graphc.gradient.verify import verify_grad
from graphc.ir.types import DisconnectedType, NullType

__all__ = [
    "DisconnectedInputError",
    "DisconnectedType",
    "GradientError",
    "Lop",
    "NullType",
    "NullTypeGradError",
    "Rop",
    "disconnected_grad",
    "disconnected_type",
    "grad",
    "grad_clip",
    "grad_hook",
    "grad_not_implemented",
    "grad_scale",
    "grad_undefined",
    "hessian",
    "hessian_vector_product",
    "jacobian",
    "jvp",
    "straight_through",
    "undefined_grad",
    "value_and_grad",
    "verify_grad",
    "vjp",
    "zero_grad",
]
