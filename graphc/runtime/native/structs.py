"""Named tuples as tables of words, for generated code to read.

Integers stand for themselves, tuples and lists for the address of another table, and the rest for PyObjects.
"""

from __future__ import annotations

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
        tables.append(np.array([word(part) for part in item], np.int64))
        return int(tables[-1].ctypes.data)

    word(record)
    return tables[-1], tables, record


class Struct:
    """Reads the fields of a packed named tuple."""

    def __init__(self, kind: Any, address: Value) -> None:
        self._fields, self._address = kind._fields, address

    def number(self, name: str) -> Value:
        return self._address.builder.get(self._address, self._fields.index(name))

    def pointer(self, name: str) -> Value:
        return self._address.builder.get(self._address, self._fields.index(name), "ptr")

    def item(self, name: str, index: Value) -> Value:
        return self._address.builder.get(self.pointer(name), index, "ptr")


def field(thing: Value, offset: int, dtype: str = "ptr") -> Value:
    return thing.builder.load(thing.builder.offset(thing, offset), dtype)
