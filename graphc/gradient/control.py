"""Identities that change only the gradient, and the markers of a gradient that is missing."""

from graphc.ir.constants import as_variable
from graphc.ir.graph import TensorLike, Variable
from graphc.ir.origin import current_origin
from graphc.ir.types import DisconnectedType
from graphc.ops.call import DisconnectedGrad, GradClip, GradScale, UndefinedGrad, ZeroGrad, undefined
from graphc.ops.elementwise import cast

disconnected_type = DisconnectedType()


def zero_grad(x: TensorLike) -> Variable:
    """`x`, with a gradient of zero."""
    return ZeroGrad()(x)


def disconnected_grad(x: TensorLike) -> Variable:
    """`x`, as if it were a constant: what it is computed from has no influence through it."""
    return DisconnectedGrad()(x)


def undefined_grad(x: TensorLike) -> Variable:
    """`x`, through which it is an error to differentiate."""
    return UndefinedGrad()(x)


def grad_clip(x: TensorLike, lower_bound: float, upper_bound: float) -> Variable:
    """`x`, with each element of its gradient clipped to the bounds, which are numbers."""
    if (
        isinstance(lower_bound, Variable)
        or isinstance(upper_bound, Variable)
        or not lower_bound <= upper_bound
    ):
        raise ValueError(
            f"The bounds of `grad_clip` are two numbers in order, not {lower_bound!r} and {upper_bound!r}."
            f"\n{current_origin()}"
        )
    return GradClip(float(lower_bound), float(upper_bound))(x)


def grad_scale(x: TensorLike, multiplier: TensorLike) -> Variable:
    """`x`, with its gradient multiplied by a scalar."""
    factor = cast(multiplier, "float64")
    if factor.ndim:
        raise TypeError(f"The multiplier of `grad_scale` is a scalar, not {factor.type}.\n{current_origin()}")
    return GradScale()(as_variable(x), factor)


def _missing(op: object, x_pos: int, x: Variable, state: str, comment: str) -> Variable:
    reason = f"the gradient of {op} for its input {x_pos}, {x!r}, {state}"
    return undefined(f"{reason} ({comment})" if comment else reason)


def grad_undefined(op: object, x_pos: int, x: Variable, comment: str = "") -> Variable:
    """What an override returns for input `x_pos` of `op` if no gradient exists."""
    return _missing(op, x_pos, x, "does not exist", comment)


def grad_not_implemented(op: object, x_pos: int, x: Variable, comment: str = "") -> Variable:
    """What an override returns for input `x_pos` of `op` if the gradient has not been written."""
    return _missing(op, x_pos, x, "is not implemented", comment)
