"""The records of users' named tuples and dataclasses, and of a `RandomStreams`."""

import dataclasses
import pkgutil
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphc.ir import trees
from graphc.ir.fields import ANYTHING, COUNT, TENSOR, TEXT, group, list_of, need, one_of, optional, reference
from graphc.saving.graphs import SHARED, STREAMS
from graphc.saving.kinds import kind


def _field_names(own: Any) -> list[str]:
    if issubclass(own, tuple):
        return list(getattr(own, "_fields", ()))
    return [field.name for field in dataclasses.fields(own)]


def _instance(own: type, items: Sequence[tuple[str, Any]]) -> Any:
    """No code of the class runs."""
    names, values = _field_names(own), dict(items)
    need(sorted(names) == sorted(name for name, _ in items), f"a class with the fields {list(values)}")
    if issubclass(own, tuple):
        return tuple.__new__(own, [values[name] for name in names])
    return trees.with_fields(own, items)


kind(
    "instance",
    (),
    {"type": reference("a class", type), "items": list_of(group(name=TEXT, value=ANYTHING))},
    lambda thing: [type(thing), [(name, getattr(thing, name)) for name in _field_names(type(thing))]],
    _instance,
)


def _is_seed(thing: Any) -> bool:
    return all(isinstance(word, int | np.integer) for word in (thing if type(thing) is list else [thing]))


_SEED = reference("an integer, or a list of them", _is_seed)


def _describe_streams(streams: Any) -> Sequence[Any]:
    seeds = [np.array(seed, object).tolist() for seed in (streams.default_instance_seed, streams._entropy)]
    path = f"{type(streams).__module__}:{type(streams).__name__}"
    return [path, *seeds, streams.state_updates, streams._one_offs]


def _streams(path: str, seed: Any, entropy: Any, updates: Sequence[Any], one_offs: int) -> Any:
    streams = pkgutil.resolve_name(path)(entropy)
    streams.default_instance_seed, streams.state_updates = seed, list(updates)
    streams._one_offs = one_offs
    return streams


kind(
    "random_streams",
    (),
    {
        "type": one_of(**STREAMS),
        "seed": optional(_SEED),
        "entropy": _SEED,
        "updates": list_of(group(variable=SHARED, value=TENSOR)),
        "one_offs": COUNT,
    },
    _describe_streams,
    _streams,
)
