"""Writing things as a table of records, each of which refers only to earlier ones, and reading it back.

Nothing here recurses. A table can grow, so that things which are reached one at a time keep their identity.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import Any, TypeAlias

import numpy as np

from graphc.ir.dtypes import DTYPES, Array
from graphc.ir.graph import Apply, Variable
from graphc.ir.traversal import in_written_order
from graphc.saving import collectives, functions, primitives  # noqa: F401 (they fill the table of kinds)
from graphc.saving.bodies import FamilyOf
from graphc.saving.fields import expect
from graphc.saving.graphs import kind_of
from graphc.saving.kinds import KINDS, VERSION, Pending
from graphc.saving.python_ops import PYTHON_CLASSES

# {"kind": its name, and a value for each of the kind's fields}
Record: TypeAlias = dict[str, Any]
# The number of a record, or that of a node and then the position of one of its outputs.
Reference: TypeAlias = int | list[int]


def _key(thing: Any) -> Hashable:
    return thing if type(thing) is FamilyOf else id(thing)


class Writer:
    def __init__(self) -> None:
        self._count = 0
        # Each thing is kept with its number, so that no other takes its id.
        self._numbers: dict[Hashable, tuple[int, Any]] = {}
        self._values: dict[str, int] = {}
        self._before = (0, 0, 0)
        # What the last `write` wrote records for.
        self.written: list[Any] = []

    def __contains__(self, x: Any) -> bool:
        return self.reference(x) is not None

    def reference(self, thing: Any) -> Reference | None:
        if found := self._numbers.get(_key(thing)):
            return found[0]
        if isinstance(thing, Variable) and thing.owner and (found := self._numbers.get(id(thing.owner))):
            return [found[0], thing.index]
        return None

    def adopt(self, thing: Any) -> None:
        """Gives the next number to something that the reader has already."""
        self._numbers[_key(thing)] = self._count, thing
        self._count += 1

    def write(self, root: Any) -> list[Record]:
        """The records that `root` adds to the table."""
        self._before, self.written = (self._count, len(self._numbers), len(self._values)), []
        records: list[Record] = []
        try:
            waiting = [root]
            while waiting:
                start = len(self.written)
                self._write_all(waiting, records)
                waiting = [more for thing in self.written[start:] for more in self._additions(thing)]
        except BaseException:
            self.take_back()
            raise
        return records

    def take_back(self) -> None:
        """Forgets the last `write`."""
        self._count, *lengths = self._before
        tables: list[dict[Any, Any]] = [self._numbers, self._values]
        for table, length in zip(tables, lengths, strict=True):
            while len(table) > length:
                table.popitem()

    @staticmethod
    def _additions(thing: Any) -> Any:
        return () if type(thing) is Pending else kind_of(thing).additions(thing)

    def _write_all(self, things: list[Any], records: list[Record]) -> None:
        stack, unfinished = [self._in_order(things)], set()
        while stack:
            for thing in stack[-1]:
                if _key(thing) in unfinished and thing not in self:
                    raise ValueError(f"Cannot store a {type(thing).__name__} that contains itself.")
                if thing not in self:
                    unfinished.add(_key(thing))
                    stack.append(self._steps(thing, records))
                    break
            else:
                stack.pop()

    def _in_order(self, things: list[Any]) -> Iterator[Any]:
        """Nodes keep the order in which they were made, since that is the order in which they run."""
        yield from in_written_order([x for x in things if isinstance(x, Variable)], self)
        yield from things

    def _steps(self, thing: Any, records: list[Record]) -> Iterator[Any]:
        """Yields what has to be written before `thing`, and then writes it."""
        kind = thing.kind if type(thing) is Pending else kind_of(thing)
        values, missing = kind.describe(thing), []

        def refer(other: Any) -> Reference | None:
            if (found := self.reference(other)) is None:
                missing.append(other)
            return found

        fields = kind.form.encode(values, refer)
        if missing:
            yield from self._in_order(missing)
            fields = kind.form.encode(values, self.reference)
        record = {"kind": kind.name, **fields}
        number = self._values.setdefault(repr(record), self._count) if kind.is_value else self._count
        self._numbers[_key(thing)] = number, thing
        if number == self._count:
            self._count += 1
            self.written.append(thing)
            records.append(record)


class Reader:
    """Reads records that hold their arrays and Python ops themselves."""

    def __init__(self, version: Any = VERSION) -> None:
        expect(type(version) is int and version > 0, "the version of the format", version)
        if version > VERSION:
            raise ValueError(
                f"it is in version {version} of the format, from a newer graphc. This release reads versions "
                f"up to {VERSION}, so upgrade it"
            )
        self.things: list[Any] = []

    def read(self, records: Any) -> None:
        expect(type(records) is list, "a list of records", records)
        for record in records:
            expect(type(record) is dict and type(record.get("kind")) is str, "a record", record)
            fields = dict(record)
            name = fields.pop("kind")
            expect(name in KINDS, "a kind of record that this release has (is it from a newer one?)", name)
            try:
                self.things.append(KINDS[name].build(*KINDS[name].form.decode(fields, self)))
            except MemoryError:
                raise
            except Exception as error:  # whatever the same mistake raises in a graph built by hand
                raise ValueError(
                    f"record {len(self.things)}, of kind {name!r}, is invalid: {error}"
                ) from error

    def referred(self, reference: Any) -> Any:
        if type(reference) is list and len(reference) == 2 and type(reference[0]) is int:
            node, index = self.referred(reference[0]), reference[1]
            is_output = isinstance(node, Apply) and type(index) is int and 0 <= index < len(node.outputs)
            expect(is_output, "a reference to an output of a node", reference)
            return node.outputs[index]
        is_earlier = type(reference) is int and 0 <= reference < len(self.things)
        expect(is_earlier, "a reference to an earlier record", reference)
        return self.things[reference]

    def array(self, stored: Any) -> Array:
        if type(stored) is np.memmap:  # which is how joblib sends a large array
            stored = np.asarray(stored)
        expect(type(stored) is np.ndarray and stored.dtype.name in DTYPES, "an array of real numbers", stored)
        array: Array = stored
        return array

    def python_op(self, stored: Any) -> Any:
        expect(isinstance(stored, PYTHON_CLASSES), "an op written in Python", type(stored))
        return stored

    def file_name(self, stored: str) -> str:
        return stored
