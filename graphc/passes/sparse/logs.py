"""Stores the history of a table as a log of the rows that change."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from graphc.ir import sizes
from graphc.ir.graph import Apply, Variable
from graphc.ir.sizes import MOST_ELEMENTS, Size, Symbol
from graphc.ir.types import Shaped
from graphc.ops.gather import Gather
from graphc.ops.indexing import Region
from graphc.ops.primitive import shape_of
from graphc.ops.shape import Reshape
from graphc.ops.slicing import flip, slice_axis
from graphc.passes.shapes.editor import ProgramEditor
from graphc.passes.shapes.program import Append, Bind, CarriedValue, ProgramLoop, size_variables
from graphc.passes.sparse.chains import chain_of, definitions_in, elements_written, trip_count, updates_in

# The number of the first, and how many they are.
Entries = tuple[Size, Size]


def new_counter() -> Symbol:
    return Symbol(0, MOST_ELEMENTS)


class Log:
    """An entry for each row that is written: its position, what it held, and what it holds now.

    A row is what lies at one index of the leading axes that the keys restrict. Unread parts are dead code.
    """

    def __init__(
        self, table: Variable, regions: Sequence[Region], per_step: Size, loop: ProgramLoop, length: Symbol
    ) -> None:
        """`length` counts the entries, and `per_step` is a guess at the elements that a step writes."""
        axes = max([1, *(region.keyed_axes for region in regions)])
        self.is_empty = not regions
        self._lengths, self._row = shape_of(table)[:axes], shape_of(table)[axes:]
        self.length, self.per_step = length, max(sizes.hint(per_step) // _at_least_1(self._row), 1)
        self.total = self.per_step * _at_least_1([trip_count(loop)])
        length.hint = self.total
        self._positions = Variable(Shaped("int64", (length.size,)))
        self.old, self.new = (Variable(Shaped(table.dtype, (length.size, *self._row))) for _ in range(2))

    def extend(self, editor: ProgramEditor, region: Region) -> Entries:
        """Appends an entry for each row of a region, with its position."""
        positions = editor.add(region.op.row_numbers(region.key, size_variables(self._lengths)))
        # Fusion may put off a store until after the next count, so each store has a symbol of its own.
        start, count = editor.bind(self.length.size), sizes.product(shape_of(positions))
        editor.emit(Bind(self.length, editor.integer(start + count)))
        self.store(editor, self._positions, (start, count), positions)
        return start, count

    def store(self, editor: ProgramEditor, part: Variable, entries: Entries, values: Variable) -> None:
        """Writes some entries of one part of the log, such as `old` or `new`."""
        start, count = entries
        rows = Reshape().apply(values, *size_variables((count, *shape_of(part)[1:])))
        editor.emit(Append(part, start, editor.add(rows)))

    def entries(self, editor: ProgramEditor, start: Size, count: Size, undo: bool) -> tuple[Region, Variable]:
        """Where to write which values, to do again or to undo what some entries record."""
        span = slice(*size_variables((start, start + count)))
        parts = [slice_axis(x, 0, span) for x in (self._positions, self.old if undo else self.new)]
        positions, values = (editor.add(flip(x, 0) if undo else x) for x in parts)
        key = []
        for length in size_variables(self._lengths[:0:-1]):
            key.append(editor.add(positions % length))
            positions = editor.add(positions // length)
        return Region(Gather(0), (positions, *key[::-1])), values


def _at_least_1(lengths: Sequence[Size]) -> int:
    return max(sizes.hint(sizes.product(lengths)), 1)


def with_log(loop: ProgramLoop, current: Variable, length: Symbol) -> tuple[ProgramLoop, Log]:
    """The loop with a log of the updates of the carry `current`, which must be made by updates alone."""
    chain = chain_of(next(c for c in loop.carries if c.current is current), definitions_in(loop))
    assert chain is not None
    updates = updates_in(chain)
    log = Log(current, [*map(Region.of, updates)], elements_written(chain), loop, length)
    return with_counters(_logging(loop, updates, log), [length]), log


def _logging(loop: ProgramLoop, updates: Collection[Apply], log: Log) -> ProgramLoop:
    editor = ProgramEditor()
    for step in editor.visit(loop.body):
        if isinstance(step, Apply) and step in updates:
            entries = log.extend(editor, region := Region.of(step))
            log.store(editor, log.old, entries, region.read(step.inputs[0]))
            editor.emit(step)
            log.store(editor, log.new, entries, region.read(step.outputs[0]))
        else:
            editor.emit(_logging(step, updates, log) if isinstance(step, ProgramLoop) else step)
    return replace(loop, body=editor.steps)


def with_counters(loop: ProgramLoop, counters: Sequence[Symbol]) -> ProgramLoop:
    return replace(loop, header=replace(loop.header, zeroed=[*loop.header.zeroed, *counters]))


class LoggedVersions(NamedTuple):
    """A version of a carry for each iteration, as the length that its log had then, in `marks`."""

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
