"""`vectorize`: a function of one example, applied to a batch."""

import functools
from collections.abc import Callable, Mapping, Sequence
from itertools import starmap
from typing import Any, NamedTuple

import numpy as np

from graphc.control.nested import regrouped
from graphc.custom.tracing import as_outputs
from graphc.ir import trees
from graphc.ir.constants import as_variable
from graphc.ir.forms import OneOrMany, in_form_of, is_flat, is_structure, one_level
from graphc.ir.graph import Variable, next_node_number
from graphc.ir.origin import misuse
from graphc.ir.scopes import Scope, tracing
from graphc.ir.traversal import Graph, captures
from graphc.ops.batching import Operand, example_of
from graphc.ops.promotion import as_weak_as
from graphc.ops.shape import CheckLengths, Length, lengths, move_axis
from graphc.passes.batching import batch, with_draws_for_each
from graphc.passes.stable.forms import stabilise
from graphc.runtime.traces import (
    Transformed,
    as_results,
    checked_leaf,
    evaluated,
    gives_arrays,
    is_symbolic,
    name_of,
)


def _is_axis(item: object) -> bool:
    return isinstance(item, int | np.integer) and not isinstance(item, bool)


def _require_axes(axes: Any, argument: str) -> None:
    if not all(
        axis is None or _is_axis(axis) for axis in ([axes] if _is_axis(axes) else trees.flatten(axes)[0])
    ):
        raise misuse(TypeError, f"`{argument}` is an integer, None, or a structure of those, not {axes!r}.")


class _Leaf(NamedTuple):
    value: Any
    axis: Any
    path: str


def _with_axes(
    tree: Any, structure: trees.Structure | None, axes: Any, argument: str, root: str
) -> list[_Leaf]:
    """An axis may stand for a whole part of the tree."""
    if structure is None:
        if axes is not None and not _is_axis(axes):
            raise misuse(ValueError, f"`{argument}` has {axes!r} for {root}, which is one tensor.")
        return [_Leaf(tree, axes, root)]
    own = structure.leaves_of(axes, f"`{argument}`", root, fills=True)
    return list(map(_Leaf, structure.leaves_of(tree, root, root), own, structure.paths(root)))


def _axes_for(name: str, in_axes: Any, count: int) -> Sequence[Any]:
    axes: Sequence[Any] = in_axes if trees.is_sequence(in_axes) else [in_axes] * count
    if len(axes) != count:
        message = f"`in_axes` has {len(axes)} entries, but {name!r} got {count} positional arguments."
        raise misuse(ValueError, message)
    return axes


def _structure(argument: Any, is_strict: bool) -> trees.Structure | None:
    """A function of expressions takes a list of arrays that stack as one tensor."""
    is_nested = argument is None or is_structure(argument) or (is_strict and trees.is_sequence(argument))
    return trees.flatten(argument)[1] if is_nested else None


def _mapped_axes(name: str, found: Sequence[_Leaf]) -> dict[int, tuple[Variable, int]]:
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


def _results(name: str, returned: Any) -> tuple[list[Variable], trees.Structure | None]:
    if isinstance(returned, Variable):
        return [returned], None
    items = one_level(returned)
    if not is_flat(returned) or (len(items) > 1 and any(x is None or isinstance(x, tuple) for x in items)):
        return as_results(returned, name)
    return as_outputs(name, returned), None


def _applied(
    fn: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any], in_axes: Any, out_axes: Any
) -> Any:
    name = name_of(fn)
    axes, is_one_off = (
        _axes_for(name, in_axes, len(args)),
        gives_arrays(fn) and not is_symbolic((args, kwargs)),
    )
    structures = [
        None if axis is None else _structure(x, gives_arrays(fn)) for x, axis in zip(args, axes, strict=True)
    ]
    found = [
        leaf
        for i, (x, own, axis) in enumerate(zip(args, structures, axes, strict=True))
        for leaf in _with_axes(x, own, axis, "in_axes", f"argument {i}")
    ]
    mapped = _mapped_axes(name, found)
    batches, size = _batches(mapped)
    examples = {i: example_of(rows, mapped[i][0].name) for i, rows in zip(mapped, batches, strict=True)}
    seen = [
        examples[i] if i in examples else as_variable(x) if isinstance(x, np.ndarray) else x
        for i, (x, _, _) in enumerate(found)
    ]
    since = next_node_number()
    with tracing(Scope(is_one_off=is_one_off)):
        returned = fn(*regrouped(structures, seen), **kwargs)
    outputs, structure = _results(name, returned)
    captured = captures(outputs, set(examples.values()), since)
    operands = {x: Operand(rows, True) for x, rows in zip(examples.values(), batches, strict=True)}
    operands |= {x: Operand(x, False) for x in captured}
    graph, given = with_draws_for_each(Graph([*operands], outputs), [*operands.values()], since)
    # Lining up axes could hide a stable form from the passes that look for it later.
    results = batch(stabilise(graph), given)
    if len(batches) > 1:  # even an argument that `fn` ignores is checked
        results = [CheckLengths((0,)).apply(y, size) for y in results]
    stacks = (structure.build if structure else functools.partial(in_form_of, returned))(
        as_weak_as(outputs, results)
    )
    if out_axes != 0:
        structure = trees.flatten(stacks)[1]
        stacks = structure.build(
            starmap(_moved, _with_axes(stacks, structure, out_axes, "out_axes", f"{name}(...)"))
        )
    return evaluated(stacks, name, [x for x, _ in mapped.values()]) if is_one_off else stacks


class _Vectorized(Transformed):
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return _applied(self._fn, args, kwargs, **self._options)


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
    if gives_arrays(fn):
        return _Vectorized(fn, vectorize, in_axes=in_axes, out_axes=out_axes)

    # An op is callable too, and its attributes are not the wrapper's.
    @functools.wraps(fn, updated=())
    def apply(*args: Any, **kwargs: Any) -> Any:
        return _applied(fn, args, kwargs, in_axes, out_axes)

    return apply


vectorize.__module__ = "graphc"  # the name that pickles use
