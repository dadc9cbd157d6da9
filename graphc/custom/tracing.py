"""Runs a Python function on placeholders, to get the graph that it builds."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from inspect import Parameter, Signature, signature
from typing import Any

import numpy as np

from graphc.ir.arrays import remedy_for
from graphc.ir.constants import as_variable
from graphc.ir.forms import as_list
from graphc.ir.graph import Variable, next_node_number
from graphc.ir.origin import inheriting, misuse
from graphc.ir.traversal import Graph, captures, rebuild
from graphc.ops.promotion import seen_as, unrounded
from graphc.runtime.shared import SharedVariable


def name_of(function: Callable[..., Any]) -> str:
    return str(getattr(function, "__name__", type(function).__name__))


def _signature(function: Callable[..., Any]) -> Signature:
    try:
        return signature(function)
    except ValueError:  # some built-in callables have none
        return signature(lambda *args, **kwargs: None)


class Trace:
    """One call of a function. Variables and arrays among its arguments are replaced; the rest are not."""

    def __init__(
        self,
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: dict[str, Any],
        keeps_shared: bool = False,
    ) -> None:
        self.name, self._function, self._keeps_shared = name_of(function), function, keeps_shared
        self.operands: list[Variable] = []
        self.placeholders: list[Variable] = []
        self._given_for: dict[int, Variable] = {}
        # Keywords are put in the order of the signature, which is the order of the gradients.
        try:
            bound = _signature(function).bind(*args, **kwargs)
        except TypeError as error:
            raise misuse(TypeError, f"Bad arguments for {self.name!r}: {error}.") from None
        self._given, passed = len(args) + len(kwargs), set(bound.arguments)
        bound.apply_defaults()
        parameters, values = bound.signature.parameters, bound.arguments
        for name, value in values.items():
            if parameters[name].kind is Parameter.VAR_POSITIONAL:
                values[name] = tuple(self._stand_in(item, "") for item in value)
            elif parameters[name].kind is Parameter.VAR_KEYWORD:
                values[name] = {key: self._stand_in(item, key) for key, item in value.items()}
            else:
                values[name] = self._stand_in(value, name)
        self._arguments = [*bound.args, *bound.kwargs.values()]
        self._keywords = list(bound.kwargs)
        self._is_method = next(iter(parameters), None) in ("self", "cls")
        # The other defaults are left to the function, since a decorator on it may have its own.
        for name in parameters.keys() - passed:
            if (
                not isinstance(values[name], Variable)
                and parameters[name].kind is not Parameter.POSITIONAL_ONLY
            ):
                del values[name]
        self._since = next_node_number()
        with inheriting(None):
            self.result = function(
                *map(self._argument, bound.args), **{k: self._argument(x) for k, x in bound.kwargs.items()}
            )

    def _argument(self, value: Any) -> Any:
        return seen_as(self._given_for[id(value)], value) if id(value) in self._given_for else value

    def _stand_in(self, value: Any, name: str) -> Any:
        if not isinstance(value, Variable | np.ndarray):
            return value
        if self._keeps_shared and isinstance(value, SharedVariable):
            return value
        given = as_variable(value)
        operand = unrounded(given)
        # A shared variable's stand-in is shared too, so that the function can `assign` to it.
        placeholder = operand.clone() if isinstance(operand, SharedVariable) else operand.type()
        placeholder.name, placeholder.weak = name or None, operand.weak
        self.operands.append(operand)
        self.placeholders.append(placeholder)
        self._given_for[id(placeholder)] = given
        return placeholder

    @property
    def has_nested_tensors(self) -> bool:
        """Whether an argument is a container with variables in it."""
        return _holds_tensors(x for x in self._arguments if not isinstance(x, Variable))

    def layouts(self) -> dict[int, list[int]]:
        """For each length that a list about the arguments may have, where the tensors are in it."""
        own = set(self.placeholders)
        positions = [i for i, x in enumerate(self._arguments) if isinstance(x, Variable) and x in own]
        found = {len(positions): list(range(len(positions)))}
        for count in (len(self._arguments), self._given):
            for skipped in range(1 + self._is_method):
                if all(position < count for position in positions):
                    found.setdefault(count - skipped, [position - skipped for position in positions])
        return found

    def repeats(self, other: Trace) -> bool:
        """Whether it called the same function, on tensors of the same types and equal other arguments."""
        return (
            (self._function, self._keywords) == (other._function, other._keywords)
            and len(self._arguments) == len(other._arguments)
            and all(map(_alike, self._arguments, other._arguments))
        )

    def captures(self, outputs: Sequence[Variable], own: Sequence[Variable] = ()) -> dict[Variable, Variable]:
        """What `outputs` take from around the function, apart from `own`, and a root for each."""
        return captures(outputs, {*self.placeholders, *own}, self._since)

    def closed(
        self, outputs: Sequence[Variable], also: Sequence[Variable] = ()
    ) -> tuple[Graph, dict[Variable, Variable]]:
        """The graph, whose inputs are the placeholders and then a root for each variable that it captured."""
        captured = self.captures([*outputs, *also])
        return Graph([*self.placeholders, *captured.values()], rebuild(outputs, captured)), captured


def _alike(a: Any, b: Any) -> bool:
    if type(a) is not type(b):
        return False
    if isinstance(a, Variable):
        return (a.type, a.weak) == (b.type, b.weak)
    if isinstance(a, list | tuple):
        return len(a) == len(b) and all(map(_alike, a, b))
    return a is b or (isinstance(a, int | float | str | np.generic) and bool(a == b))


def as_outputs(name: str, returned: Any) -> list[Variable]:
    """What the function `name` returned, as a list of tensors."""
    listed = as_list(returned)
    for y in listed or [None]:
        if (
            y is None
            or callable(y)
            or isinstance(y, dict)
            or (isinstance(y, list | tuple) and _holds_tensors(y))
        ):
            raise misuse(
                TypeError,
                f"{name!r} must return a tensor, or a list or tuple of them, not {returned!r}"
                f"{remedy_for(returned)}.",
            )
    return [as_variable(y) for y in listed]


def _holds_tensors(items: Iterable[Any]) -> bool:
    pending = list(items)
    while pending:
        item = pending.pop()
        if isinstance(item, Variable):
            return True
        if isinstance(item, dict | list | tuple):
            pending += item.values() if isinstance(item, dict) else item
    return False
