"""`vectorize`: a function of one example, applied to a batch."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from graphc.custom.tracing import as_outputs, name_of
from graphc.ir.constants import as_variable
from graphc.ir.forms import OneOrMany, in_form_of
from graphc.ir.graph import Variable, next_node_number
from graphc.ir.origin import inheriting, misuse
from graphc.ir.traversal import Graph, captures
from graphc.ops.batching import Operand, example_of
from graphc.ops.promotion import as_weak_as
from graphc.ops.shape import CheckLengths, Length, lengths, move_axis
from graphc.passes.batching import batch, with_draws_for_each
from graphc.passes.stable.forms import stabilise


def _is_axis(item: object) -> bool:
    return item is None or (isinstance(item, int | np.integer) and not isinstance(item, bool))


def _mapped_axes(name: str, in_axes: Any, args: Sequence[Any]) -> dict[int, tuple[Variable, int]]:
    """Each mapped argument and its axis, by position."""
    axes = in_axes if isinstance(in_axes, list | tuple) else [in_axes] * len(args)
    if len(axes) != len(args):
        raise misuse(
            ValueError,
            f"`in_axes` has {len(axes)} entries, but {name!r} got {len(args)} positional arguments.",
        )
    mapped = {}
    for position, (argument, axis) in enumerate(zip(args, axes, strict=True)):
        if axis is not None:
            if isinstance(argument, list | tuple) and any(isinstance(x, Variable) for x in argument):
                raise misuse(
                    TypeError,
                    f"Cannot map {name!r} over argument {position}, which is a {type(argument).__name__} of "
                    "tensors. Pass them as separate arguments.",
                )
            x = as_variable(argument)
            if not -x.ndim <= axis < x.ndim:
                raise misuse(
                    ValueError,
                    f"Cannot map {name!r} over axis {axis} of argument {position}, {x.label}, which is "
                    f"{x.type}.",
                    "For an argument that all examples share, put None in `in_axes`.",
                )
            mapped[position] = x, int(axis) % x.ndim
    if not mapped:
        raise misuse(ValueError, f"`vectorize` needs an argument of {name!r} to map over.")
    return mapped


def _batches(mapped: Mapping[int, tuple[Variable, int]]) -> tuple[list[Variable], Variable]:
    """The arguments with the batch first, and its length, which exists only if they all agree on it."""
    (first, first_axis), *others = mapped.values()
    batches, size = [move_axis(first, first_axis, 0)], lengths(first)[first_axis]
    for x, axis in others:
        checked = CheckLengths((axis,), purpose=f"the batch of {first.label} in `vectorize`").apply(x, size)
        batches.append(move_axis(checked, axis, 0))
        size = Length(axis).apply(checked)
    return batches, size


def vectorize(
    fn: Callable[..., Any], in_axes: int | Sequence[int | None] | None = 0
) -> Callable[..., OneOrMany]:
    """A function of tensors that maps `fn` over an axis of its arguments, and stacks the results on axis 0.

    `in_axes` is the axis of every positional argument, or a list with one for each. An argument whose axis
    is None is the same for all examples, as are keyword arguments and the variables that `fn` captures.
    `fn` is called once, on placeholders for one example. It returns a tensor, or a list or tuple of them.
    A draw that it makes is new for each example.
    """
    if not callable(fn):
        raise misuse(TypeError, f"`vectorize` takes a function of tensors, not {fn!r}.")
    if not all(map(_is_axis, in_axes if isinstance(in_axes, list | tuple) else [in_axes])):
        raise misuse(TypeError, f"`in_axes` is an integer, None, or a list of those, not {in_axes!r}.")
    name = name_of(fn)

    # An op is callable too, and its attributes are not the wrapper's.
    @functools.wraps(fn, updated=())
    def apply(*args: Any, **kwargs: Any) -> Any:
        mapped = _mapped_axes(name, in_axes, args)
        batches, size = _batches(mapped)
        examples = {i: example_of(rows, mapped[i][0].name) for i, rows in zip(mapped, batches, strict=True)}
        shared = [
            as_variable(x) if isinstance(x, np.ndarray) and i not in mapped else x for i, x in enumerate(args)
        ]
        since = next_node_number()
        with inheriting(None):
            returned = fn(*(examples.get(i, x) for i, x in enumerate(shared)), **kwargs)
        outputs = as_outputs(name, returned)
        captured = captures(outputs, set(examples.values()), since)
        operands = {x: Operand(rows, True) for x, rows in zip(examples.values(), batches, strict=True)}
        operands |= {x: Operand(x, False) for x in captured}
        graph, given = with_draws_for_each(Graph([*operands], outputs), [*operands.values()], since)
        # Lining up axes could hide a stable form from the passes that look for it later.
        results = batch(stabilise(graph), given)
        if len(batches) > 1:  # even an argument that `fn` ignores is checked
            results = [CheckLengths((0,)).apply(y, size) for y in results]
        return in_form_of(returned, [*as_weak_as(outputs, results)])

    return apply
