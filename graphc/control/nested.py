"""Lets a loop's sequences, states and results be nested structures, of which it sees only the leaves."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import Any

from graphc.ir import trees
from graphc.ir.forms import is_structure, one_level

# The keys that a dictionary of taps may have, beside that of its tensor.
OPTIONS = {"taps", "inplace", "return_steps"}


def has_taps(spec: Any, key: str) -> bool:
    """Whether it is Theano's `dict(initial=x, taps=[...])`, rather than a dictionary of tensors."""
    return isinstance(spec, Mapping) and (
        not {"taps", "tap"}.isdisjoint(spec) or spec.keys() <= {key, *OPTIONS}
    )


def structure_of(spec: Any) -> trees.Structure | None:
    return trees.flatten(spec)[1] if is_structure(spec) else None


def leaves_of(entries: Iterable[Any]) -> list[Any]:
    return [x for entry in entries for x in (trees.flatten(entry)[0] if is_structure(entry) else [entry])]


def regrouped(structures: Iterable[trees.Structure | None], leaves: Iterable[Any]) -> list[Any]:
    """Undoes `leaves_of`. None stands for a single tensor."""
    supply = iter(leaves)
    return [next(supply) if own is None else own.build(islice(supply, own.count)) for own in structures]


def outputs_among(items: Sequence[Any], states: Sequence[trees.Structure | None]) -> list[Any]:
    """An entry for each output, from what a step returned apart from its updates and its `until`.

    A list among those items may be one output, or several.
    """
    spread = [x for item in items for x in one_level(item)]
    unpacked = [x for item in spread for x in (item if trees.is_named_tuple(item) else [item])]
    if not any(states):
        readings = [spread, items, unpacked]
    elif len(states) > 1:
        readings = [items, spread]
    else:
        (own,) = states
        assert own is not None
        is_whole = len(items) == 1 and (
            trees.is_sequence(items[0]) or is_structure(items[0]) or own.spec.type not in (list, tuple)
        )
        readings = [items if is_whole else [tuple(items)]]
    return list(next((reading for reading in readings if len(reading) == len(states)), readings[0]))
