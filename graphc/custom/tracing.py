"""Runs a Python function on placeholders, to get the graph that it builds."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from inspect import Parameter, Signature, signature
from typing import Any

import numpy as np

from graphc.ir import trees
from graphc.ir.arrays import remedy_for
from graphc.ir.constants import as_variable
from graphc.ir.forms import as_list, is_flat, is_structure, paths_in
from graphc.ir.graph import Variable, next_node_number
from graphc.ir.origin import misuse
from graphc.ir.scopes import tracing
from graphc.ir.traversal import Graph, captures, rebuild
from graphc.ops.promotion import seen_as, unrounded
from graphc.runtime.shared import SharedVariable
from graphc.runtime.traces import name_of


def _signature(function: Callable[..., Any]) -> Signature:
    try:
        return signature(function)
    except ValueError:  # some built-in callables have none
        return signature(lambda *args, **kwargs: None)


class Trace:
    """One call of a function. Variables and arrays among its arguments are replaced; the rest are not.

    With `keeps_shared`, nor are shared variables, or what structures hold. Those are then captured.
    """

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
        # The arguments that are structures with variables in them, by id.
        self._opened: dict[int, tuple[list[Any], trees.Structure]] = {}
        self._names: dict[int, str] = {}
        # Keywords are put in the order of the signature, which is the order of the gradients.
        try:
            bound = _signature(function).bind(*args, **kwargs)
        except TypeError as error:
            raise misuse(TypeError, f"Bad arguments for {self.name!r}: {error}.") from None
        self._given, passed = len(args) + len(kwargs), set(bound.arguments)
        bound.apply_defaults()
        parameters, values = bound.signature.parameters, bound.arguments
        self._is_method = next(iter(parameters), None) in ("self", "cls")
        for name, value in values.items():
            if parameters[name].kind is Parameter.VAR_POSITIONAL:
                values[name] = tuple(self._stand_in(item, "") for item in value)
            elif parameters[name].kind is Parameter.VAR_KEYWORD:
                values[name] = {key: self._stand_in(item, key) for key, item in value.items()}
            elif name not in ("self", "cls"):
                values[name] = self._stand_in(value, name)
        self._arguments = [*bound.args, *bound.kwargs.values()]
        self._keywords = list(bound.kwargs)
        # The other defaults are left to the function, since a decorator on it may have its own.
        for name in parameters.keys() - passed:
            if (
                not self._has_placeholders(values[name])
                and parameters[name].kind is not Parameter.POSITIONAL_ONLY
            ):
                del values[name]
        self._since = next_node_number()
        with tracing():
            self.result = function(
                *map(self._argument, bound.args), **{k: self._argument(x) for k, x in bound.kwargs.items()}
            )

    def _argument(self, value: Any) -> Any:
        if id(value) in self._opened:
            found, structure = self._opened[id(value)]
            return structure.build(map(self._argument, found))
        return seen_as(self._given_for[id(value)], value) if id(value) in self._given_for else value

    def _stand_in(self, value: Any, name: str) -> Any:
        if not self._keeps_shared and is_structure(value):
            found, structure = trees.flatten(value)
            if any(isinstance(x, Variable) for x in found):
                found = list(map(self._stand_in, found, structure.paths(name)))
                self._opened[id(value := structure.build(found))] = found, structure
                self._names[id(value)] = name or "the argument"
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

    def gradients_among(self, listed: Sequence[Any], author: str) -> list[Any]:
        """What a backward function has returned for each placeholder, given a list that has a layout."""
        arguments, found = [x for x in self._arguments if self._has_placeholders(x)], []
        for argument, position in zip(arguments, self.layouts()[len(listed)], strict=True):
            if id(argument) not in self._opened:
                found.append(listed[position])
                continue
            own, structure = self._opened[id(argument)]
            given = structure.leaves_of(
                listed[position],
                f"What {author[0].lower()}{author[1:]} returns",
                self._names[id(argument)],
                fills=True,
            )
            found += [g for g, x in zip(given, own, strict=True) if isinstance(x, Variable)]
        return found

    @property
    def lone_structure(self) -> trees.Structure | None:
        """That of the only argument with tensors, if it is a structure."""
        arguments = [x for x in self._arguments if self._has_placeholders(x)]
        return self._opened[id(arguments[0])][1] if len(arguments) == 1 and self._opened else None

    def _has_placeholders(self, argument: Any) -> bool:
        return id(argument) in self._given_for or id(argument) in self._opened

    def layouts(self) -> dict[int, list[int]]:
        """For each length that a list about the arguments may have, where those with tensors are in it."""
        positions = [i for i, x in enumerate(self._arguments) if self._has_placeholders(x)]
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
    if a is not b and is_structure(a):
        (these, own), (those, other) = trees.flatten(a), trees.flatten(b)
        return own == other and all(map(_alike, these, those))
    return a is b or (isinstance(a, int | float | str | np.generic) and bool(a == b))


def as_outputs(name: str, returned: Any) -> list[Variable]:
    """What the function `name` returned, as a list of tensors."""
    listed = as_list(returned)
    for position, y in enumerate(listed or [None]):
        if y is None or callable(y) or isinstance(y, dict | str):
            found = (
                repr(returned)
                if is_flat(returned) or not listed
                else f"{y!r} at {paths_in(returned, f'{name}(...)')[position]}"
            )
            raise misuse(
                TypeError,
                f"{name!r} must return a tensor, or a structure of them, not {found}{remedy_for(returned)}.",
            )
    return [as_variable(y) for y in listed]
