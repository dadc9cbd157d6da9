"""`custom_gradient` and `grad_hook`: a gradient written as a closure."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, ParamSpec

from graphc.custom.references import referenced_tensors
from graphc.custom.results import as_derivatives, call_rule
from graphc.custom.subgraph import Overridden, Subgraph
from graphc.custom.tracing import Trace, as_outputs, name_of
from graphc.ir.constants import as_variable
from graphc.ir.forms import OneOrMany, in_form_of
from graphc.ir.graph import Apply, TensorLike, Variable
from graphc.ir.origin import misuse
from graphc.ir.traversal import rebuild

_Parameters = ParamSpec("_Parameters")


class Closure(Subgraph):
    """One call of a function that returned its own backward pass."""

    def __init__(self, trace: Trace, outputs: list[Variable], backward: Callable[..., Any]) -> None:
        # What only `backward` refers to is an input too, so that `clone`, `givens` and loops reach it.
        body, self.captured = trace.closed(outputs, referenced_tensors(backward))
        super().__init__(body, trace.name)
        self._outputs, self._backward = outputs, backward
        self._argument_count, self._layouts = len(trace.placeholders), trace.layouts()

    def overrides_gradient(self, position: int) -> bool:
        return position < self._argument_count

    def gradient_override(self, outputs: list[Variable], gradients: list[Variable]) -> Overridden:
        author = f"The backward function of {self.name!r}"
        expected = f"a gradient for each output, so with {len(gradients)}"
        returned = call_rule(self._backward, gradients, author, expected)
        listed = as_derivatives(returned, list(self._layouts), author, "tensor argument")
        results = dict(enumerate(listed[position] for position in self._layouts[len(listed)]))
        # A second derivative through a captured output must use this override again, not the body.
        own = {
            y: placeholder
            for y, placeholder in zip(self._outputs, outputs, strict=True)
            if y.owner is not None
        }
        tensors = {i: g for i, g in results.items() if isinstance(g, Variable)}
        return results | dict(zip(tensors, rebuild(list(tensors.values()), own | self.captured), strict=True))


def _applied(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> tuple[Apply, Any]:
    trace = Trace(function, args, kwargs)
    if not (isinstance(trace.result, tuple | list) and len(trace.result) >= 2 and callable(trace.result[-1])):
        raise misuse(
            TypeError,
            f"{trace.name!r} has a custom gradient, so it must return `outputs, backward`, where `backward` "
            "is a function of the outputs' gradients.",
        )
    if trace.has_nested_tensors:
        raise misuse(
            TypeError,
            f"{trace.name!r} got tensors inside a list, tuple or dictionary, where its custom gradient would "
            f"not reach them.",
            "Pass each as an argument of its own, as in `f(*tensors)`.",
        )
    *returned, backward = trace.result
    form = returned[0] if len(returned) == 1 else tuple(returned)
    op = Closure(trace, as_outputs(trace.name, form), backward)
    node = op.apply([*trace.operands, *op.captured])[0].owner
    assert node is not None
    return node, form


def custom_gradient(function: Callable[_Parameters, Any]) -> Callable[_Parameters, OneOrMany]:
    """A decorator for a function of tensors that returns `outputs, backward`. The result returns `outputs`.

    `backward` takes a gradient for each output and returns one for each tensor argument, or None for no
    gradient; it may also list the other arguments, with None. What it captures from the function is
    reused, and can be differentiated again. Variables that the function captures, shared ones included,
    get the ordinary gradient of its outputs.
    """

    @functools.wraps(function)
    def apply(*args: Any, **kwargs: Any) -> Any:
        node, form = _applied(function, args, kwargs)
        assert isinstance(node.op, Closure)
        node.op.claims_true_gradient = getattr(apply, "claims_true_gradient", True)
        return in_form_of(form, list(node.outputs))

    return apply


def _hooked(hook: Callable[[Variable], TensorLike], g: Variable) -> TensorLike:
    return g if (changed := hook(g)) is None else changed


def grad_hook(x: TensorLike, hook: Callable[[Variable], TensorLike]) -> Variable:
    """`x`, with the gradient `hook(g)` in place of the `g` that reaches it. None leaves it as it is."""
    if not callable(hook):
        raise misuse(TypeError, f"The hook is a function of the gradient, not {hook!r}.")
    backward = functools.partial(_hooked, hook)
    node, _ = _applied(lambda x: (x, backward), [as_variable(x)], {})
    assert isinstance(node.op, Closure)
    node.op.name, node.op.claims_true_gradient = f"grad_hook({name_of(hook)})", False
    return node.outputs[0]
