"""`theano.scan` and its kin: graphc's, with carried random states, test values and updates that add."""

from __future__ import annotations

import functools
import inspect
from collections import OrderedDict
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import graphc
import graphc.tensor as T
from graphc.compat import test_values
from graphc.compat.flags import config
from graphc.control import updates as control_updates
from graphc.control.arguments import as_returned, as_sequences, as_states, listed, structures_of, until
from graphc.control.nested import leaves_of, regrouped
from graphc.ir.forms import as_list, in_form_of
from graphc.ir.graph import TensorLike, Variable
from graphc.ir.origin import misuse
from graphc.ops.call import Identity
from graphc.runtime.shared import SharedVariable

__all__ = ["clone", "foldl", "foldr", "map", "reduce", "scan", "scan_checkpoints", "until"]


class OrderedUpdates(control_updates.OrderedUpdates, OrderedDict[Variable, Any]):
    """Shared variables and their next values. `update` and `+` refuse to replace an entry."""

    def __setitem__(self, key: Variable, value: Any) -> None:
        if not isinstance(key, SharedVariable):
            raise misuse(TypeError, f"Only a shared variable can be updated, not {key!r}.")
        super().__setitem__(key, value)

    def update(self, other: Any = None) -> None:
        for key, value in dict(other or ()).items():
            if self.setdefault(key, value) is not value:
                raise KeyError(f"There are two updates for {key.label}.")

    def __add__(self, other: Any) -> OrderedUpdates:
        both = OrderedUpdates(self)
        both.update(other)
        return both

    def __radd__(self, other: Any) -> OrderedUpdates:
        return OrderedUpdates(other) + self


def _first_step(arguments: dict[str, Any], backwards: bool) -> list[Variable]:
    """The expressions that the step's arguments equal in the first iteration."""
    rows = [
        sequence.value[tap - max(0, *sequence.taps) - 1 if backwards else tap - min(0, *sequence.taps)]
        for sequence in as_sequences(arguments.get("sequences"))
        for tap in sequence.taps
    ]
    states = [
        state.value if state.taps == [-1] else state.value[tap - min(state.taps)]
        for state in as_states(arguments.get("outputs_info"))
        if state is not None
        for tap in state.taps
    ]
    return rows + states


def _with_test_values(step: Callable[..., Any], models: Sequence[Variable]) -> Callable[..., Any]:
    def first(*placeholders: Variable) -> Any:
        for placeholder, model in zip(placeholders, models, strict=False):
            with suppress(AttributeError):
                placeholder.tag.test_value = test_values.get_test_value(model)
        return step(*placeholders)

    return first


def _carrying_draws(step: Callable[..., Any], fixed_count: int, outputs_info: Any) -> Callable[..., Any]:
    """Wraps a step to update the state of every draw that it uses, wherever that was made, as in Theano."""

    def with_states(*arguments: Variable) -> Any:
        returned = as_returned(step(*arguments), [*structures_of(as_states(outputs_info), False)])
        roots = [x for x in (*returned.outputs, returned.stop) if isinstance(x, Variable)]
        fixed = leaves_of(arguments[len(arguments) - fixed_count :])
        updates = control_updates.step_updates(returned.updates, roots, fixed, carries_draws=True)
        return [
            *regrouped(returned.structures, returned.outputs),
            updates,
            *(until(stop) for stop in listed(returned.stop)),
        ]

    with suppress(ValueError):  # some built-in callables have no signature
        vars(with_states)["__signature__"] = inspect.signature(step, follow_wrapped=False)
    return with_states


def _depending_on(results: Any, non_sequences: Any) -> Any:
    """Makes the results depend on every non-sequence, since Theano counts even an ignored one as used."""
    used = {x for y in leaves_of(listed(results)) for x in (y.owner.inputs if y.owner else ())}
    ignored = [x for x in listed(non_sequences) if isinstance(x, Variable) and x not in used]
    if not ignored or results is None:
        return results
    return in_form_of(results, [Identity().apply(y, *ignored) for y in as_list(results)])


def _theano_loop(loop: Callable[..., Any]) -> Callable[..., tuple[Any, OrderedUpdates]]:
    signature = inspect.signature(loop)

    @functools.wraps(loop, assigned=("__name__", "__qualname__", "__doc__"))
    def run(*args: Any, **kwargs: Any) -> tuple[Any, OrderedUpdates]:
        arguments = dict(signature.bind(*args, **kwargs).arguments)
        if callable(arguments["fn"]):
            arguments["fn"] = _carrying_draws(
                arguments["fn"], len(listed(arguments.get("non_sequences"))), arguments.get("outputs_info")
            )
        if config.compute_test_value != "off":
            models = _first_step(arguments, arguments.get("go_backwards", loop is graphc.foldr))
            arguments["fn"] = _with_test_values(arguments["fn"], models)
        results, updates = loop(**arguments)
        return _depending_on(results, arguments.get("non_sequences")), OrderedUpdates(updates)

    return run


scan, map, reduce, foldl, foldr = (
    _theano_loop(loop) for loop in (graphc.scan, graphc.map, graphc.reduce, graphc.foldl, graphc.foldr)
)


def clone(
    output: Any, replace: Any = None, strict: bool = True, share_inputs: bool = True, copy_inputs: Any = None
) -> Any:
    """`graphc.clone`. `copy_inputs` is the older name of `share_inputs`."""
    copies = graphc.clone(output, replace, strict, share_inputs if copy_inputs is None else copy_inputs)
    if config.compute_test_value != "off":
        test_values.fill(listed(copies))
    return copies


def scan_checkpoints(
    fn: Callable[..., Any],
    sequences: Any = None,
    outputs_info: Any = None,
    non_sequences: Any = None,
    name: str = "checkpointscan_fn",
    n_steps: TensorLike = None,
    save_every_N: int = 10,
    padding: bool = True,
) -> tuple[Any, OrderedUpdates]:
    """`scan`, keeping the outputs only after every `save_every_N` steps and after the last.

    The gradient computes the steps between them again. Sequences need no padding.
    """
    states, rows = as_states(outputs_info), as_sequences(sequences)
    if any(x.taps != [0] for x in rows) or any(x.taps != [-1] for x in states if x is not None):
        raise misuse(ValueError, "`scan_checkpoints` does not take taps.")
    if n_steps is None and not rows:
        raise misuse(ValueError, "A loop needs `n_steps`, or a sequence to step through.")
    count = functools.reduce(T.minimum, [x.value.shape[0] for x in rows]) if n_steps is None else n_steps

    def stretch(start: Variable, *carried: Variable) -> Any:
        length, supply = T.minimum(count - start, save_every_N), iter(carried)
        parts = [x.value[start : start + length] for x in rows]
        initials = [None if state is None else next(supply) for state in states]
        results, updates = scan(fn, parts, initials, non_sequences, length, name=name, return_list=True)
        return [history[-1] for history in results], updates

    # Passing these keeps the outer loop from drawing them again.
    fixed = [x for x in (count, *(x.value for x in rows), *listed(non_sequences)) if isinstance(x, Variable)]
    return scan(stretch, T.arange(0, count, save_every_N), outputs_info, fixed, name=name)
