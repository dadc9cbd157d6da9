"""The table of the kinds of record. The modules beside this one fill it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from graphc.ir.fields import Field, group

VERSION = 1


@dataclass(frozen=True, eq=False)
class Kind:
    """Its name and its fields are the format, and never change. `describe` and `build` follow the code."""

    name: str
    fields: dict[str, Field]
    # A thing -> the value of each field, and back.
    describe: Callable[[Any], Sequence[Any]]
    build: Callable[..., Any]
    # A thing -> the records that complete it. They come later, so they can refer back to it.
    additions: Callable[[Any], Iterable[Pending]] = lambda thing: ()
    # Whether equal records may be written once, since what they make has no identity that matters.
    is_value: bool = False

    @cached_property
    def form(self) -> Field:
        return group(**self.fields)


class Pending(NamedTuple):
    """A record that is not that of an object."""

    kind: Kind
    values: Sequence[Any]


KINDS: dict[str, Kind] = {}
# A subclass has the kind of its nearest base here, unless it is an op of graphc's own.
BY_CLASS: dict[type, Kind] = {}


def kind(
    name: str,
    classes: Iterable[type],
    fields: dict[str, Field],
    describe: Callable[[Any], Sequence[Any]],
    build: Callable[..., Any],
    **more: Any,
) -> Kind:
    KINDS[name] = Kind(name, fields, describe, build, **more)
    BY_CLASS.update(dict.fromkeys(classes, KINDS[name]))
    return KINDS[name]


def addition(name: str, build: Callable[..., None], **fields: Field) -> Kind:
    return kind(name, (), fields, lambda pending: pending.values, build)
