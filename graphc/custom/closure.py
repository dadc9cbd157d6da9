"""`custom_gradient` and `grad_hook`: a gradient written as a closure."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from inspect import Parameter
from typing import Any, ParamSpec, TypeGuard

from graphc.custom.results import as_derivative, as_listed, call_rule, code_of
from graphc.custom.subgraph import Overridden, derivative_placeholder
from graphc.custom.tracing import Trace, as_outputs
from graphc.custom.transposition import HOOK, CustomGradient
from graphc.ir import trees
from graphc.ir.constants import as_variable
from graphc.ir.forms import OneOrMany, in_form_of, is_flat
from graphc.ir.graph import TensorLike, Variable
from graphc.ir.origin import current_origin, inheriting, misuse
from graphc.ir.traversal import rebuild
from graphc.ops.elementwise import cast
from graphc.passes.autodiff.common import is_undefined
from graphc.runtime.traces import name_of, signature_or_any

_Parameters = ParamSpec("_Parameters")
# The closures whose backward functions are running, from the outermost.
_running: ContextVar[tuple[Closure, ...]] = ContextVar("running", default=())


class Closure(CustomGradient):
    """One call of a function that returned its own backward pass.

    `backward` is traced at once, while Python's variables have the values that the forward pass saw. What
    only it reads becomes an input too, so that `clone`, `givens` and loops reach it.

    Tracing a backward function that leads back to itself would never end. A call that repeats an enclosing
    one, or one in its forward pass, takes that one's gradient. Any other is traced when it is needed.
    """

    def __init__(self, trace: Trace, returned: Any, backward: Callable[..., Any]) -> None:
        self._trace, self._outputs, self._backward = trace, as_outputs(trace.name, returned), backward
        self._gradients = list(map(derivative_placeholder, self._outputs))
        self._arriving = self._gradients
        if not is_flat(returned):
            whole = in_form_of(returned, self._gradients)
            is_several = trees.is_sequence(whole) or (
                trees.is_named_tuple(whole) and not _takes_one(backward)
            )
            self._arriving = list(whole) if is_several else [whole]
        self._results: Overridden | Exception | None = None
        self._recurs = False
        self._close([])
        super().__init__(self.body, trace.name)
        running = _running.get()
        is_endless = any(code_of(outer._backward) is code_of(backward) for outer in running)
        earlier = [*running, *(node.op for node in running[-1].body.nodes)] if is_endless else running
        self._original: Closure | None = next(
            (op._original or op for op in earlier if self._repeats(op)), None
        )
        if self._original is not None:
            self._original._recurs = True
            self._close(list(self._original.captured))
        elif is_endless:
            for outer in running:
                outer._recurs = True
            self._close([x for outer in running for x in outer._in_scope])
        else:
            with self.tracing_eagerly():
                self._trace_at_once()

    @property
    def _in_scope(self) -> list[Variable]:
        """The variables that the graph of the backward function may read."""
        return [*self._trace.placeholders, *self.captured, *self._gradients]

    def _repeats(self, other: object) -> TypeGuard[Closure]:
        return (
            isinstance(other, Closure)
            and [y.type for y in self._outputs] == [y.type for y in other._outputs]
            and self._trace.repeats(other._trace)
        )

    def _close(self, also: Sequence[Variable]) -> None:
        self.body, self.captured = self._trace.closed(self._outputs, also)

    def _trace_at_once(self) -> None:
        # The calls inside `backward` need what it captures, which is known only when it has run.
        for _ in range(2):
            known, self._results = len(self.captured), self._traced()
            results = () if isinstance(self._results, Exception) else self._results.values()
            read = self._trace.captures([g for g in results if _is_tensor(g)], self._gradients)
            if not read.keys() <= self.captured.keys():
                self._close([*self.captured, *read])
            if not self._recurs or len(self.captured) == known:
                break

    def _traced(self) -> Overridden | Exception:
        """Traces `backward`. An error is returned, to be raised only if the gradient is ever wanted."""
        author, layouts = f"The backward function of {self._trace.name!r}", self._trace.layouts()
        expected = f"a gradient for each output, so with {len(self._arriving)}"
        token = _running.set((*_running.get(), self))
        try:
            with inheriting(current_origin()._replace(in_gradient=True)):
                returned = call_rule(self._backward, self._arriving, author, expected)
                results = [returned] if self._trace.is_lone_gradient(returned) else returned
                listed = as_listed(results, list(layouts), author, "tensor argument")
                found = {
                    i: as_derivative(g, author)
                    for i, g in self._trace.gradients_among(listed, author).items()
                }
        except Exception as error:
            if isinstance(error, NameError | AttributeError):
                error.add_note(f"{author} runs when the op is applied, so what it reads must exist by then.")
            return error
        finally:
            _running.reset(token)
        return found

    def overrides_gradient(self, position: int) -> bool:
        results = (self._original or self)._results
        return position in results if isinstance(results, dict) else position < len(self._trace.placeholders)

    def gradient_override(self, outputs: list[Variable], gradients: list[Variable]) -> Overridden:
        source = self._original or self
        if source in _running.get():
            raise misuse(ValueError, f"The backward function of {self.name!r} asks for its own gradient.")
        if source._results is None:
            source._results = source._traced()
        if isinstance(results := source._results, Exception):
            raise results
        given = self.captured | dict(zip(source._trace.placeholders, self._trace.placeholders, strict=True))
        given |= {old: cast(g, old.dtype) for old, g in zip(source._gradients, gradients, strict=True)}
        # A second derivative through a captured output must use this override again, not the body.
        own = {y: new for y, new in zip(source._outputs, outputs, strict=True) if y.owner is not None}
        tensors = {i: g for i, g in results.items() if isinstance(g, Variable)}
        return results | dict(zip(tensors, rebuild(list(tensors.values()), own | given), strict=True))


def _takes_one(function: Callable[..., Any]) -> bool:
    parameters = signature_or_any(function).parameters.values()
    return [p.kind for p in parameters if p.default is p.empty] == [Parameter.POSITIONAL_OR_KEYWORD]


def _is_tensor(result: object) -> TypeGuard[Variable]:
    return isinstance(result, Variable) and not is_undefined(result)


def _applied(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> tuple[Closure, Any]:
    trace = Trace(function, args, kwargs)
    if not (isinstance(trace.result, tuple | list) and len(trace.result) >= 2 and callable(trace.result[-1])):
        raise misuse(
            TypeError,
            f"{trace.name!r} has a custom gradient, so it must return `outputs, backward`, where `backward` "
            "is a function of the outputs' gradients.",
        )
    *returned, backward = trace.result
    form = returned[0] if len(returned) == 1 else tuple(returned)
    op = Closure(trace, form, backward)
    return op, in_form_of(form, list(op.outputs_for(*trace.operands, *op.captured)))


def custom_gradient(function: Callable[_Parameters, Any]) -> Callable[_Parameters, OneOrMany]:
    """A decorator for a function of tensors that returns `outputs, backward`. The result returns `outputs`.

    `backward` takes a gradient for each output and returns one for each tensor argument, or None for no
    gradient; it may also list the other arguments, with None. An output or an argument may be a nested
    structure with variables in it, and its gradient is then one too. What it captures from the function is
    reused, and can be differentiated again. Variables that the function captures, shared ones included,
    get the ordinary gradient of its outputs. `backward` runs as soon as the function returns, and an error
    in it is raised when its gradient is needed. Forward mode is its transpose, if it is linear.
    """

    @functools.wraps(function)
    def apply(*args: Any, **kwargs: Any) -> Any:
        op, outputs = _applied(function, args, kwargs)
        op.claims_true_gradient = getattr(apply, "claims_true_gradient", True)
        return outputs

    return apply


def grad_hook(x: TensorLike, hook: Callable[[Variable], TensorLike]) -> Variable:
    """`x`, with the gradient `hook(g)` in place of the `g` that reaches it. None leaves it as it is."""
    if not callable(hook):
        raise misuse(TypeError, f"The hook is a function of the gradient, not {hook!r}.")

    def backward(g: Variable) -> TensorLike:
        return g if (changed := hook(g)) is None else changed

    backward.__wrapped__ = hook  # type: ignore[attr-defined]
    op, output = _applied(lambda x: (x, backward), [as_variable(x)], {})
    op.name, op.claims_true_gradient = f"{HOOK}{name_of(hook)})", False
    return as_variable(output)
