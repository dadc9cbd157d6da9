"""`grad`, `jacobian` and `hessian`, which take either an expression or a Python function."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, overload

from graphc.gradient.differentiate import gradients_of
from graphc.gradient.functions import Argnums, Function, grad_of, hessian_of, jacobian_of, value_and_grad
from graphc.gradient.jacobians import hessians_of, jacobians_of
from graphc.ir.forms import OneOrMany
from graphc.ir.graph import TensorLike, Variable
from graphc.ir.origin import misuse


def _for_function(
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


def _require_wrt(name: str, wrt: Any, argnums: Any, has_aux: bool) -> None:
    if wrt is None or argnums is not None or has_aux:
        raise misuse(
            TypeError,
            f"`{name}` takes an expression and the variables to differentiate it for, as in "
            f"`{name}(f(x), x)` with `x = T.vector()`; or else a function, as in `{name}(f, argnums=0)`.",
        )


@overload
def grad(cost: Function, /, argnums: Argnums = 0, has_aux: bool = False) -> Function: ...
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
        return _for_function(grad_of, cost, wrt, consider_constant, argnums, has_aux)
    _require_wrt("grad", wrt, argnums, has_aux)
    options = disconnected_inputs, add_names, known_grads, return_disconnected, null_gradients
    return gradients_of(cost, wrt, consider_constant, *options)


def jacobian(
    expression: Variable | Function,
    wrt: Any = None,
    consider_constant: Any = None,
    disconnected_inputs: str = "raise",
    *,
    argnums: Argnums | None = None,
    has_aux: bool = False,
) -> OneOrMany:
    """The gradient of each element of `expression`, for a variable or for each in a structure of them.

    A result has the axes of `expression` and then those of its variable. The options are those of `grad`.

    `jacobian(fn, argnums=0, has_aux=False)` is a function that returns the structure of the result of `fn`,
    with that of the argument in place of each leaf. It takes forward mode if the arguments have fewer
    elements than the results, unless an override has changed a gradient on the way.
    """
    if callable(expression):
        return _for_function(jacobian_of, expression, wrt, consider_constant, argnums, has_aux)
    _require_wrt("jacobian", wrt, argnums, has_aux)
    return jacobians_of(expression, wrt, consider_constant, disconnected_inputs)


def hessian(
    cost: Variable | Function,
    wrt: Any = None,
    consider_constant: Any = None,
    disconnected_inputs: str = "raise",
    *,
    argnums: Argnums | None = None,
    has_aux: bool = False,
) -> OneOrMany:
    """The Jacobian of the gradient of a scalar `cost`. It has the axes of its variable twice.

    For several variables, each gets its own Hessian, with no terms that mix them.

    `hessian(fn, argnums=0, has_aux=False)` is the `jacobian` of the `jacobian` of a function, and so has a
    block for each pair of leaves.
    """
    if callable(cost):
        return _for_function(hessian_of, cost, wrt, consider_constant, argnums, has_aux)
    _require_wrt("hessian", wrt, argnums, has_aux)
    return hessians_of(cost, wrt, consider_constant, disconnected_inputs)


# The name that pickles use.
grad.__module__ = jacobian.__module__ = hessian.__module__ = value_and_grad.__module__ = "graphc.gradient"
