"""Reads the many forms of `scan`'s arguments, and of what its step function returns."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice, zip_longest
from typing import Any, NamedTuple

import numpy as np

from graphc.control.nested import OPTIONS, has_taps, outputs_among, structure_of
from graphc.ir import trees
from graphc.ir.constants import as_variable
from graphc.ir.forms import is_keyed_by_variables, is_structure, one_level
from graphc.ir.graph import TensorLike, Variable
from graphc.ir.origin import misuse, warn_user
from graphc.ir.traversal import rebuild
from graphc.ops.elementwise import cast
from graphc.ops.promotion import as_weak_as
from graphc.runtime.shared import SharedVariable
from graphc.runtime.substitute import as_pairs
from graphc.runtime.traces import STATIC_FIELD, checked_leaves


class until:
    """What a step returns to end the loop after the first step in which the scalar `condition` holds."""

    def __init__(self, condition: TensorLike) -> None:
        if isinstance(condition, bool):
            warn_user(f"The condition of `until` is always {condition}. Use `&`, `|` and `~` on tensors.")
        test = as_variable(condition)
        if test.ndim:
            raise misuse(
                TypeError,
                f"The condition of `until` is a scalar, but {test.label} is {test.type}. Reduce it with "
                "`.any()` or `.all()`.",
            )
        self.condition = cast(test, "bool")


class TappedValue(NamedTuple):
    """A sequence or an initial state, and the offsets in time at which a step sees it."""

    value: Variable
    taps: list[int]
    label: str
    # If it is the first leaf of a structure, that structure.
    structure: trees.Structure | None = None


def listed(items: Any) -> list[Any]:
    return [] if items is None else one_level(items)


def is_count(value: object) -> bool:
    return hasattr(value, "__index__") and not isinstance(value, Variable)


def _tapped(spec: Any, key: str, default: int, role: str) -> TappedValue:
    value, taps = (spec.get(key), spec.get("taps")) if isinstance(spec, Mapping) else (spec, None)
    if isinstance(spec, Mapping) and (value is None or spec.keys() - {key, *OPTIONS}):
        raise misuse(
            ValueError, f"A dictionary for {role} has the keys {key!r} and 'taps', not {list(spec)}."
        )
    offsets = (
        [default]
        if taps is None
        else listed(np.array(taps).tolist() if isinstance(taps, range | np.ndarray) else taps)
    )
    if not offsets or not all(map(is_count, offsets)):
        raise misuse(TypeError, f"The taps of {role} are a list of integers, not {taps!r}.")
    x = as_variable(value)
    return TappedValue(x, [int(tap) for tap in offsets], f"{role} ({x.name!r})" if x.name else role)


def _leaves(spec: Any, key: str, default: int, role: str) -> list[TappedValue]:
    # A state such as `(0.0, 1.0)` is a pair, whereas a sequence needs an axis.
    is_pair = key == "initial" and isinstance(spec, tuple)
    if has_taps(spec, key) or not (is_pair or is_structure(spec)):
        return [_tapped(spec, key, default, role)]
    found, paths, structure = checked_leaves(spec, role, f"Let the step capture it; {STATIC_FIELD}.")
    if not found:
        raise misuse(ValueError, f"There is no tensor in {role}, {spec!r}.")
    first, *others = (
        TappedValue(as_variable(x), [default], path) for x, path in zip(found, paths, strict=True)
    )
    return [first._replace(structure=structure), *others]


def structures_of(
    values: Sequence[TappedValue | None], for_each_tap: bool
) -> Iterator[trees.Structure | None]:
    """That of each entry that the user gave, or of each argument that the step gets for those."""
    position = 0
    while position < len(values):
        own = (value := values[position]) and value.structure
        yield from [own] * ((len(value.taps) if value else 0) if for_each_tap else 1)
        position += own.count if own else 1


def aligned(
    states: Sequence[TappedValue | None], outputs: Sequence[trees.Structure | None]
) -> list[TappedValue | None]:
    """For each leaf of the outputs, the state that it feeds."""
    supply, found = iter(states), list[TappedValue | None]()
    for own in outputs:
        first, count = next(supply, None), own.count if own else 1
        found += [first, *islice(supply, count - 1)] if first else [None] * count
    return found


def as_sequences(sequences: Any) -> list[TappedValue]:
    found = [
        x for i, spec in enumerate(listed(sequences)) for x in _leaves(spec, "input", 0, f"sequence {i}")
    ]
    for sequence in found:
        if not sequence.value.ndim:
            raise misuse(
                TypeError,
                f"A loop cannot step through {sequence.label}, which is a scalar. Each entry of `sequences` "
                "is a whole sequence; an initial state goes in `outputs_info`, and a value for all steps in "
                "`non_sequences`.",
            )
    return found


def as_states(outputs_info: Any) -> list[TappedValue | None]:
    """None stands for an output that is not fed back."""
    states: list[TappedValue | None] = []
    for i, spec in enumerate(listed(outputs_info)):
        if spec is None or (
            has_taps(spec, "initial") and spec.get("initial") is None and not spec.get("taps")
        ):
            states.append(None)
            continue
        state, *others = _leaves(spec, "initial", -1, f"output {i}")
        if max(state.taps) >= 0:
            raise misuse(
                ValueError, f"A step can see only the past of {state.label}, but its taps are {state.taps}."
            )
        if state.taps != [-1] and not state.value.ndim:
            raise misuse(
                TypeError,
                f"With taps {state.taps}, the initial value of {state.label} needs a leading axis of "
                f"{-min(state.taps)} past states, but it is a scalar.",
            )
        states += [state, *others]
    return states


@dataclass
class StepResult:
    outputs: list[TensorLike]
    updates: list[tuple[Variable, TensorLike]]
    stop: Variable | None
    # That of each output as the user sees it. `outputs` has their leaves.
    structures: list[trees.Structure | None] = field(default_factory=list)

    def replace(self, replacements: Mapping[Variable, Variable]) -> None:
        """Substitutes variables in all that the step returned."""
        values = [*self.outputs, *(value for _, value in self.updates), self.stop]
        tensors = [x for x in values if isinstance(x, Variable)]
        copies = iter(as_weak_as(tensors, rebuild(tensors, replacements)))
        *new, self.stop = [next(copies) if isinstance(x, Variable) else x for x in values]
        self.outputs, updated = new[: len(self.outputs)], new[len(self.outputs) :]
        self.updates = [(x, value) for (x, _), value in zip(self.updates, updated, strict=True)]


def _is_updates(item: Any) -> bool:
    def is_pair(entry: Any) -> bool:
        return isinstance(entry, list | tuple) and len(entry) == 2 and isinstance(entry[0], SharedVariable)

    return is_keyed_by_variables(item) or (
        isinstance(item, list | tuple) and bool(item) and all(map(is_pair, item))
    )


def as_returned(result: Any, states: Sequence[trees.Structure | None] = ()) -> StepResult:
    """Outputs, updates and a stop, each of them optional, with the outputs in a list or not.

    `states` has the structure of each entry of `outputs_info`.
    """
    returned, items = StepResult([], [], None), []
    for item in [result] if _is_updates(result) else listed(result):
        if isinstance(item, until):
            if returned.stop is not None:
                raise misuse(ValueError, "A step can return only one `until`. Join the conditions with `|`.")
            returned.stop = item.condition
        elif _is_updates(item):
            returned.updates += as_pairs(item, "updates")
        else:
            items.append(item)
    entries = outputs_among(items, states)
    if states and len(entries) != len(states):
        raise misuse(
            ValueError,
            f"The step returns {len(entries)} outputs, but `outputs_info` has {len(states)} "
            "entries. Give it one for each output, with None for those that are not fed back.",
            "JAX's `scan(f, init, xs)` is `scan(step, xs, [init, None])`, where the step takes `x, carry`.",
        )
    for i, (entry, state) in enumerate(zip_longest(entries, states)):
        own = state or structure_of(entry)
        found = own.leaves_of(entry, "The step's result", f"output {i}") if own else [entry]
        for output, path in zip(found, own.paths(f"output {i}") if own else [f"output {i}"], strict=True):
            if (
                output is None
                or isinstance(output, until | Mapping)
                or is_structure(output)
                or _is_updates(entry)
            ):
                raise misuse(TypeError, f"The step returns {output!r} for {path}, which must be a tensor.")
        returned.outputs += found
        returned.structures.append(own)
    return returned
