"""`require`: a check of values, made when the function runs."""

from graphc.ir.constants import as_variable
from graphc.ir.graph import TensorLike, Variable
from graphc.ir.origin import misuse
from graphc.ops.control import Require
from graphc.ops.elementwise import cast


def require(
    x: TensorLike, condition: TensorLike, message: str = "", error: type[Exception] = AssertionError
) -> Variable:
    """`x`, but a call that needs it or its derivative raises `error` if any of `condition` is false.

    Use the result in the place of `x`: a check that nothing depends on is not part of the function.
    """
    if not isinstance(message, str):
        raise misuse(TypeError, f"The message of `require` is a string, not {message!r}.")
    if not (isinstance(error, type) and issubclass(error, Exception)):
        raise misuse(TypeError, f"The error of `require` is a class of exceptions, not {error!r}.")
    value = as_variable(x)
    check = Require(error, message or f"A condition on {value.label} does not hold.")
    return check.apply(value, cast(condition, "bool"))
