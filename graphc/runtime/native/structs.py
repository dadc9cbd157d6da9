"""Named tuples as C structs of 64-bit words, for generated code to read.

An integer is stored as it is. A tuple or a list is stored as the address of its own words, which are
preceded by their count. Anything else is stored as a `PyObject *`.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from graphc.codegen.llvm.values import Value


class Object:
    """Marks a list as a PyObject rather than a table."""

    def __init__(self, value: object) -> None:
        self.value = value


def packed(record: tuple[Any, ...]) -> tuple[Any, ...]:
    """The record as an array of words, and then everything that those words point to."""
    tables = []

    def word(item: object) -> int:
        if isinstance(item, int):
            return item
        if not isinstance(item, tuple | list):
            return id(item.value if isinstance(item, Object) else item)
        tables.append(np.array([len(item), *map(word, item)], np.int64))
        return int(tables[-1].ctypes.data) + 8

    word(record)
    return tables[-1][1:], tables, record


class Struct:
    """Reads the fields of a packed named tuple."""

    def __init__(self, kind: Any, address: Value) -> None:
        self._fields, self._address = kind._fields, address

    def number(self, name: str) -> Value:
        return self._address.builder.get(self._address, self._fields.index(name))

    def pointer(self, name: str) -> Value:
        return self._address.builder.get(self._address, self._fields.index(name), "ptr")

    def count(self, name: str) -> Value:
        return self._address.builder.get(self.pointer(name), -1)

    @contextmanager
    def each(self, name: str, kind: Any) -> Iterator[tuple[Value, Struct]]:
        """Emits a loop over a list of structs, and yields the position and the struct."""
        with self._address.builder.loop(0, self.count(name)) as i:
            yield i, Struct(kind, self.item(name, i))

    def item(self, name: str, index: Value) -> Value:
        return self._address.builder.get(self.pointer(name), index, "ptr")


def field(thing: Value, offset: int, dtype: str = "ptr") -> Value:
    return thing.builder.load(thing.builder.offset(thing, offset), dtype)
