"""`vectorize`: a function of one example, applied to a batch."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from graphc.control.nested import regrouped, structure_of
from graphc.custom.tracing import as_outputs
from graphc.ir import trees
from graphc.ir.constants import as_variable
from graphc.ir.forms import OneOrMany, in_form_of, is_structure
from graphc.ir.graph import Variable, next_node_number
from graphc.ir.origin import misuse
from graphc.ir.scopes import tracing
from graphc.ir.traversal import Graph, captures
from graphc.ops.batching import Operand, example_of
from graphc.ops.promotion import as_weak_as
from graphc.ops.shape import CheckLengths, Length, lengths, move_axis
from graphc.passes.batching import batch, with_draws_for_each
from graphc.passes.stable.forms import stabilise
from graphc.runtime.traces import checked_leaf, evaluated, gives_arrays, is_for_arrays, is_symbolic, name_of


def _is_axis(item: object) -> bool:
    return isinstance(item, int | np.integer) and not isinstance(item, bool)


def _require_axes(axes: Any, argument: str) -> None:
    if not all(
        axis is None or _is_axis(axis) for axis in ([axes] if _is_axis(axes) else trees.flatten(axes)[0])
    ):
        raise misuse(TypeError, f"`{argument}` is an integer, None, or a structure of those, not {axes!r}.")


def _with_axes(tree: Any, axes: Any, argument: str, root: str) -> list[tuple[Any, Any, str]]:
    """Each leaf, its axis and its path. An axis may stand for a whole part of the tree."""
    if not is_structure(tree):
        if axes is not None and not _is_axis(axes):
            raise misuse(ValueError, f"`{argument}` has {axes!r} for {root}, which is one tensor.")
        return [(tree, axes, root)]
    found, structure = trees.flatten(tree)
    own = structure.leaves_of(axes, f"`{argument}`", root, fills=True)
    return list(zip(found, own, structure.paths(root), strict=True))


def _leaves_with_axes(name: str, in_axes: Any, args: Sequence[Any]) -> list[list[tuple[Any, Any, str]]]:
    """Those of each argument. One that all examples share is a single leaf."""
    axes = in_axes if trees.is_sequence(in_axes) else [in_axes] * len(args)
    if len(axes) != len(args):
        raise misuse(
            ValueError,
            f"`in_axes` has {len(axes)} entries, but {name!r} got {len(args)} positional arguments.",
        )
    return [
        [(argument, None, "")] if axis is None else _with_axes(argument, axis, "in_axes", f"argument {i}")
        for i, (argument, axis) in enumerate(zip(args, axes, strict=True))
    ]


def _mapped_axes(name: str, found: Sequence[tuple[Any, Any, str]]) -> dict[int, tuple[Variable, int]]:
    """Each mapped leaf and its axis, by position."""
    mapped, remedy = {}, "For an argument that all examples share, put None in `in_axes`."
    for position, (leaf, axis, path) in enumerate(found):
        if axis is not None:
            x = as_variable(
                leaf
                if isinstance(leaf, Sequence) and not isinstance(leaf, str)
                else checked_leaf(leaf, path, remedy)
            )
            if not -x.ndim <= axis < x.ndim:
                message = f"Cannot map {name!r} over axis {axis} of {path}, {x.label}, which is {x.type}."
                raise misuse(ValueError, message, remedy)
            mapped[position] = x, int(axis) % x.ndim
    if not mapped:
        raise misuse(ValueError, f"`vectorize` needs an argument of {name!r} to map over.")
    return mapped


def _shared(argument: Any) -> Any:
    """Its arrays become constants, so that an example's own index can read them."""
    if isinstance(argument, np.ndarray):
        return as_variable(argument)
    found, structure = trees.flatten(argument) if is_structure(argument) else ([], None)
    if structure is None or not any(isinstance(x, np.ndarray) and x.dtype.kind in "biuf" for x in found):
        return argument
    return structure.build(
        as_variable(x) if isinstance(x, np.ndarray) and x.dtype.kind in "biuf" else x for x in found
    )


def _batches(mapped: Mapping[int, tuple[Variable, int]]) -> tuple[list[Variable], Variable]:
    """The arguments with the batch first, and its length, which exists only if they all agree on it."""
    (first, first_axis), *others = mapped.values()
    batches, size = [move_axis(first, first_axis, 0)], lengths(first)[first_axis]
    for x, axis in others:
        checked = CheckLengths((axis,), purpose=f"the batch of {first.label} in `vectorize`").apply(x, size)
        batches.append(move_axis(checked, axis, 0))
        size = Length(axis).apply(checked)
    return batches, size


def _moved(stack: Variable, axis: Any, path: str) -> Variable:
    if axis is None or not -stack.ndim <= axis < stack.ndim:
        raise misuse(ValueError, f"`out_axes` has {axis} for {path}, which with its batch is {stack.type}.")
    return as_weak_as([stack], [move_axis(stack, 0, axis % stack.ndim)])[0]


def vectorize(fn: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> Callable[..., OneOrMany]:
    """A function of tensors that maps `fn` over an axis of its arguments, and stacks the results on axis 0.

    `in_axes` is the axis of every positional argument, or a list with one for each. An argument whose axis
    is None is the same for all examples, as are keyword arguments and the variables that `fn` captures.
    Arguments and results may be nested structures, and so may their axes. `out_axes` puts the batch on
    another axis. `fn` is called once, on placeholders for one example. A draw that it makes is new for each.

    The results are variables; but if `fn` is from `jit`, `grad` or their kin, arrays give arrays.
    """
    if not callable(fn):
        raise misuse(TypeError, f"`vectorize` takes a function of tensors, not {fn!r}.")
    for axes in in_axes if trees.is_sequence(in_axes) else [in_axes]:
        if axes is not None:
            _require_axes(axes, "in_axes")
    _require_axes(out_axes, "out_axes")
    name = name_of(fn)

    # An op is callable too, and its attributes are not the wrapper's.
    @functools.wraps(fn, updated=())
    def apply(*args: Any, **kwargs: Any) -> Any:
        parts = _leaves_with_axes(name, in_axes, args)
        found = [item for part in parts for item in part]
        mapped = _mapped_axes(name, found)
        batches, size = _batches(mapped)
        examples = {i: example_of(rows, mapped[i][0].name) for i, rows in zip(mapped, batches, strict=True)}
        structures = [
            structure_of(x) if not part or part[0][2] else None for x, part in zip(args, parts, strict=True)
        ]
        seen = regrouped(
            structures, [examples[i] if i in examples else _shared(x) for i, (x, _, _) in enumerate(found)]
        )
        since = next_node_number()
        with tracing():
            returned = fn(*seen, **kwargs)
        outputs = as_outputs(name, returned)
        captured = captures(outputs, set(examples.values()), since)
        operands = {x: Operand(rows, True) for x, rows in zip(examples.values(), batches, strict=True)}
        operands |= {x: Operand(x, False) for x in captured}
        graph, given = with_draws_for_each(Graph([*operands], outputs), [*operands.values()], since)
        # Lining up axes could hide a stable form from the passes that look for it later.
        results = batch(stabilise(graph), given)
        if len(batches) > 1:  # even an argument that `fn` ignores is checked
            results = [CheckLengths((0,)).apply(y, size) for y in results]
        stacks = in_form_of(returned, as_weak_as(outputs, results))
        if out_axes != 0:
            stacks = in_form_of(
                stacks, [_moved(*item) for item in _with_axes(stacks, out_axes, "out_axes", f"{name}(...)")]
            )
        if is_for_arrays(fn) and not is_symbolic((args, kwargs)):
            return evaluated(stacks, name, [x for x, _ in mapped.values()])
        return stacks

    return gives_arrays(apply) if is_for_arrays(fn) else apply
