"""Runs a Python function on placeholders, to get the graph that it builds."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from inspect import Parameter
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
from graphc.runtime.traces import name_of, signature_or_any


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
        # The arguments that are structures with variables in them, by id: their leaves and their names.
        self._opened: dict[int, tuple[list[Any], trees.Structure, str]] = {}
        # Keywords are put in the order of the signature, which is the order of the gradients.
        try:
            bound = signature_or_any(function).bind(*args, **kwargs)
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
            found, structure, _ = self._opened[id(value)]
            return structure.build(map(self._argument, found))
        return seen_as(self._given_for[id(value)], value) if id(value) in self._given_for else value

    def _stand_in(self, value: Any, name: str) -> Any:
        if not self._keeps_shared and is_structure(value):
            found, structure = trees.flatten(value)
            if any(isinstance(x, Variable) for x in found):
                found = list(map(self._stand_in, found, structure.paths(name)))
                self._opened[id(value := structure.build(found))] = found, structure, name or "the argument"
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

    def _has_placeholders(self, argument: Any) -> bool:
        return id(argument) in self._given_for or id(argument) in self._opened

    def layouts(self) -> dict[int, list[int]]:
        """For each length that a list about the arguments may have, the positions of those that it is for."""
        arguments = dict(enumerate(self._arguments))
        own = [i for i, x in arguments.items() if self._has_placeholders(x)]
        found = {len(own): own}
        for count in (len(arguments), self._given):
            for skipped in range(1 + self._is_method):
                if all(position < count for position in own):
                    found.setdefault(count - skipped, list(range(skipped, count)))
        # A structure of arrays would be one of variables under `jit`. A dataclass may be left out.
        for chosen in (
            [i for i, x in arguments.items() if i in own or (i >= self._is_method and _holds_arrays(x))],
            [i for i in own if not trees.is_dataclass(arguments[i])],
        ):
            found.setdefault(len(chosen), chosen)
        return found

    def gradients_among(self, listed: Sequence[Any], author: str) -> dict[int, Any]:
        """What a backward function has returned for the placeholders, by number, in a list that has a layout.

        A dataclass that it has nothing for is left out, and so is differentiated as if it were captured.
        """
        given = dict(zip(self.layouts()[len(listed)], listed, strict=True))
        numbers, found = {id(x): number for number, x in enumerate(self.placeholders)}, {}
        for position, argument in enumerate(self._arguments):
            gradient = given.get(position)
            if id(argument) in numbers:
                found[numbers[id(argument)]] = gradient
            elif id(argument) in self._opened and not (gradient is None and trees.is_dataclass(argument)):
                own, structure, name = self._opened[id(argument)]
                subject = f"What {author[0].lower()}{author[1:]} returns"
                parts = zip(own, structure.leaves_of(gradient, subject, name, fills=True), strict=True)
                found |= {numbers[id(x)]: part for x, part in parts if id(x) in numbers}
        return found

    def is_lone_gradient(self, returned: Any) -> bool:
        """Whether it fits the only argument with tensors, which is a structure, rather than a list of all."""
        if len(self._opened) != 1 or self.layouts().get(1) != [
            i for i, x in enumerate(self._arguments) if self._has_placeholders(x)
        ]:
            return False
        ((_, structure, name),) = self._opened.values()
        with suppress(ValueError):
            return not any(
                isinstance(g, list | tuple | dict) for g in structure.leaves_of(returned, name, name, True)
            )
        return not trees.is_sequence(returned) or len(returned) not in self.layouts()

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


def _holds_arrays(argument: Any) -> bool:
    found = trees.flatten(argument)[0] if is_structure(argument) or trees.is_sequence(argument) else ()
    return any(isinstance(x, np.ndarray) for x in found)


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
