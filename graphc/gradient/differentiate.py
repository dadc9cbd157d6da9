"""`grad`, which takes an expression or a Python function. Pickles name this module for all of `__all__`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, overload

from graphc.gradient.expressions import Lop, Rop, gradients_of
from graphc.gradient.functions import Argnums, Function, grad_of, value_and_grad
from graphc.ir.forms import OneOrMany
from graphc.ir.graph import TensorLike, Variable
from graphc.ir.origin import misuse

__all__ = ["Lop", "Rop", "grad", "value_and_grad"]


def for_function(
    make: Callable[[Function, Any, bool], Function],
    fn: Function,
    second: Any,
    third: Any,
    argnums: Any,
    has_aux: Any,
) -> Function:
    """By position, `argnums` and `has_aux` come in the places of `wrt` and `consider_constant`."""
    if (second is not None and argnums is not None) or not isinstance(third, bool | None):
        raise misuse(TypeError, "For a function, the only other arguments are `argnums` and `has_aux`.")
    return make(fn, next(x for x in (second, argnums, 0) if x is not None), bool(third or has_aux))


def require_wrt(name: str, wrt: Any, argnums: Any, has_aux: bool) -> None:
    if wrt is None or argnums is not None or has_aux:
        raise misuse(
            TypeError,
            f"`{name}` takes an expression and the variables to differentiate it for, as in "
            f"`{name}(f(x), x)` with `x = T.vector()`; or else a function, as in `{name}(f, argnums=0)`.",
        )


@overload
def grad(
    cost: Variable | None,
    wrt: Variable,
    consider_constant: Iterable[Variable] | None = None,
    disconnected_inputs: str = "raise",
    add_names: bool = True,
    known_grads: Mapping[Variable, TensorLike] | None = None,
    return_disconnected: str = "zero",
    null_gradients: str = "raise",
) -> Variable: ...
@overload
def grad(
    cost: Variable | None,
    wrt: Sequence[Variable],
    consider_constant: Iterable[Variable] | None = None,
    disconnected_inputs: str = "raise",
    add_names: bool = True,
    known_grads: Mapping[Variable, TensorLike] | None = None,
    return_disconnected: str = "zero",
    null_gradients: str = "raise",
) -> list[Variable]: ...
@overload
def grad(
    cost: Variable | None,
    wrt: Any,
    consider_constant: Iterable[Variable] | None = None,
    disconnected_inputs: str = "raise",
    add_names: bool = True,
    known_grads: Mapping[Variable, TensorLike] | None = None,
    return_disconnected: str = "zero",
    null_gradients: str = "raise",
) -> Any: ...
@overload
def grad(cost: Function, /, argnums: Argnums = 0, has_aux: bool = False) -> Function: ...
def grad(  # type: ignore[misc]
    cost: Any,
    wrt: Any = None,
    consider_constant: Any = None,
    disconnected_inputs: str = "raise",
    add_names: bool = True,
    known_grads: Mapping[Variable, TensorLike] | None = None,
    return_disconnected: str = "zero",
    null_gradients: str = "raise",
    *,
    argnums: Argnums | None = None,
    has_aux: bool = False,
) -> OneOrMany:
    """The gradient of a scalar `cost` for a variable, or for each in a nested structure of them.

    Nothing flows back through the variables in `consider_constant`. `known_grads` fixes the gradients
    of some variables; with it, `cost` may be None. For a variable with no influence,
    `disconnected_inputs` is "raise", "warn" or "ignore", and the result is then, by `return_disconnected`,
    "zero", "None" or "Disconnected". An undefined gradient is raised, or with `null_gradients="return"`
    returned as a NullType variable.

    `grad(fn, argnums=0, has_aux=False)` is a function that returns the gradient of `fn` for the argument at
    that position, or for a tuple of them. With `has_aux`, `fn` returns `cost, others`, and the result is
    `gradient, others`.
    """
    if callable(cost):
        return for_function(grad_of, cost, wrt, consider_constant, argnums, has_aux)
    require_wrt("grad", wrt, argnums, has_aux)
    options = disconnected_inputs, add_names, known_grads, return_disconnected, null_gradients
    return gradients_of(cost, wrt, consider_constant, *options)


Lop.__module__ = Rop.__module__ = value_and_grad.__module__ = __name__
