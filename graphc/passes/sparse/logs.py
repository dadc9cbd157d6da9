"""Stores the history of a table as a log of the rows that change."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from graphc.ir import sizes
from graphc.ir.graph import Apply, Variable
from graphc.ir.sizes import MOST_ELEMENTS, Size, Symbol
from graphc.ir.types import Shaped
from graphc.ops.primitive import shape_of
from graphc.ops.shape import Reshape
from graphc.ops.slicing import flip, slice_axis
from graphc.passes.shapes.editor import ProgramEditor, conditional_steps
from graphc.passes.shapes.program import Append, Bind, CarriedValue, ProgramLoop, Step, size_variables
from graphc.passes.sparse.regions import Definition, Region, inner_chain, step_count


def new_counter() -> Symbol:
    return Symbol(0, MOST_ELEMENTS)


class Log:
    """An entry for each row that is written: its position, what it held, and what it holds now.

    A row is what lies at one index of the first `axes` axes. The parts that nothing reads are pruned.
    """

    def __init__(self, table: Variable, axes: int, per_step: Size, loop: ProgramLoop, length: Symbol) -> None:
        """`length` counts the entries, and `per_step` is a guess at the elements that a step writes."""
        self._lengths, self._row = shape_of(table)[:axes], shape_of(table)[axes:]
        self.length, self.per_step = length, max(sizes.hint(per_step) // _at_least_1(self._row), 1)
        self.total = self.per_step * _at_least_1([step_count(loop)])
        length.hint = self.total
        self._positions = Variable(Shaped("int64", (length.size,)))
        self._old, self._new = (Variable(Shaped(table.dtype, (length.size, *self._row))) for _ in range(2))

    def extend(self, editor: ProgramEditor, region: Region) -> tuple[Size, Size]:
        """Makes entries for a region. Returns the number of the first, and how many they are."""
        positions = editor.add(region.positions(self._lengths))
        # Fusion may put off a store until after the next count, so each store has a symbol of its own.
        start, count = editor.bind(self.length.size), sizes.product(shape_of(positions))
        editor.emit(Bind(self.length, editor.integer(start + count)))
        self._store(editor, self._positions, (start, count), positions)
        return start, count

    def store_old(self, editor: ProgramEditor, entries: tuple[Size, Size], values: Variable) -> None:
        self._store(editor, self._old, entries, values)

    def store_new(self, editor: ProgramEditor, entries: tuple[Size, Size], values: Variable) -> None:
        self._store(editor, self._new, entries, values)

    def _store(
        self, editor: ProgramEditor, part: Variable, entries: tuple[Size, Size], values: Variable
    ) -> None:
        start, count = entries
        rows = Reshape().apply(values, *size_variables((count, *shape_of(part)[1:])))
        editor.emit(Append(part, start, editor.add(rows)))

    def entries(self, editor: ProgramEditor, start: Size, count: Size, undo: bool) -> tuple[Region, Variable]:
        """Where to write which values, to do again or to undo what some entries record."""
        span = slice(*size_variables((start, start + count)))
        parts = [slice_axis(x, 0, span) for x in (self._positions, self._old if undo else self._new)]
        positions, values = (editor.add(flip(x, 0) if undo else x) for x in parts)
        region = Region.of_rows(positions, self._lengths)
        return region._replace(key=tuple(map(editor.add, region.key))), values


def _at_least_1(lengths: Sequence[Size]) -> int:
    return max(sizes.hint(sizes.product(lengths)), 1)


def with_log(loop: ProgramLoop, chain: Sequence[Definition], log: Log) -> ProgramLoop:
    """The loop, with each update of a chain entered in the log."""
    editor, links = ProgramEditor(), {link.step: link for link in chain}
    for condition, step in conditional_steps(loop.body):
        with editor.under(condition):
            _add_logged(editor, step, links.get(step), log)  # type: ignore[arg-type]
    return replace(loop, body=editor.steps)


def _add_logged(editor: ProgramEditor, step: Step, link: Definition | None, log: Log) -> None:
    if link is None:
        editor.emit(step)
    elif isinstance(step, ProgramLoop):
        editor.emit(with_log(step, inner_chain(link), log))
    else:
        assert isinstance(step, Apply)
        region = Region.updated_by(step)
        entries = log.extend(editor, region)
        log.store_old(editor, entries, region.read(link.before))
        editor.emit(step)
        log.store_new(editor, entries, region.read(link.after))


def counting(loop: ProgramLoop, counters: Sequence[Symbol]) -> ProgramLoop:
    return replace(loop, header=replace(loop.header, zeroed=[*loop.header.zeroed, *counters]))


class LoggedVersions(NamedTuple):
    """A version of a carry for each step. `marks` has the length that the log had then."""

    log: Log
    marks: Variable
    carry: CarriedValue


class LoggedRows(NamedTuple):
    """Rows for each step, which are the entries of the log from `starts` up to `stops`."""

    log: Log
    starts: Variable
    stops: Variable


class LoggedHistory(NamedTuple):
    """Each row is the base, a scalar or a version of a carry, with the patches written on it."""

    base: Variable | LoggedVersions
    patches: LoggedRows | None
    first: Size
    backwards: bool


Histories = Mapping[Variable, LoggedHistory]
