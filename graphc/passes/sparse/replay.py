"""Gives a loop the rows of logged histories. A table's versions come from a carry that follows its log."""

from __future__ import annotations

from collections.abc import Sequence

from graphc.ir import sizes
from graphc.ir.graph import Apply, Variable
from graphc.ir.origin import inheriting
from graphc.ir.sizes import Size
from graphc.ir.types import Shaped
from graphc.ops.control import IfElse
from graphc.ops.elementwise import Elementwise
from graphc.ops.primitive import shape_of
from graphc.ops.shape import CheckLengths, integer
from graphc.ops.slicing import Slice, UpdateSlice, slice_axis, spans
from graphc.passes.shapes.editor import ProgramEditor, conditional_steps, holds, substituted
from graphc.passes.shapes.program import (
    Append,
    CarriedValue,
    Program,
    ProgramLoop,
    Step,
    all_steps,
    read_by,
    size_of,
)
from graphc.passes.simplify.table import stretched_to, uniform_element
from graphc.passes.sparse.logs import Histories, LoggedHistory, LoggedVersions


def _leading_rows(node: Apply) -> Size | None:
    """How many rows a slice or its update selects, if they are the first ones, and whole."""
    assert isinstance(node.op, Slice | UpdateSlice)
    shape = shape_of(node.inputs[0])
    first, *rest = spans(node.op.layout, map(size_of, node.inputs[node.op.first_size_input :]), shape)
    return first.length if first[:2] == (0, 1) and rest == [(0, 1, n) for n in shape[1:]] else None


def _row_sources(step: Step) -> Sequence[Variable]:
    """The inputs of a node of whose result each row is made from the same row of theirs."""
    if not isinstance(step, Apply) or not step.outputs[0].ndim:
        return ()
    op, shape = step.op, shape_of(step.outputs[0])
    if isinstance(op, CheckLengths) or (isinstance(op, Slice) and _leading_rows(step) is not None):
        return step.inputs[:1] if shape_of(step.inputs[0])[1:] == shape[1:] else ()
    if isinstance(op, UpdateSlice) and (rows := _leading_rows(step)) is not None:
        y = step.inputs[1]
        return step.inputs[:2] if not y.ndim or shape_of(y) == (rows, *shape[1:]) else ()
    operands = step.inputs if isinstance(op, Elementwise) else step.inputs[:2] * isinstance(op, IfElse)
    return operands if all(not x.ndim or shape_of(x) == shape for x in operands) else ()


def _is_item(step: Step, loop: ProgramLoop) -> bool:
    is_row = isinstance(step, Apply) and step.op == Slice(("index",))
    return is_row and size_of(step.inputs[1]) == loop.header.position.size  # type: ignore[union-attr]


def replayable_histories(program: Program) -> set[Variable]:
    """Those of which nothing reads more than later loops do, a row at each step."""
    whole, histories = set(program.outputs), set()

    def visit(steps: Sequence[Step], loop: ProgramLoop | None) -> None:
        for step in reversed(list(all_steps(steps, into_loops=False))):
            if isinstance(step, ProgramLoop):
                whole.update(x for carry in step.carries for x in (carry.initial, carry.next))
                visit(step.body, step)
                continue
            if isinstance(step, Append) and loop is not None and step.row == loop.header.position.size:
                histories.add(step.history)
            passes_on = _row_sources(step) and step.outputs[0] not in whole  # type: ignore[union-attr]
            if not passes_on and not (loop is not None and _is_item(step, loop)):
                whole.update(read_by(step))

    visit(program.steps, None)
    return histories - whole


class _Replayer:
    def __init__(self, loop: ProgramLoop, histories: Histories) -> None:
        self._loop, self._histories, self._position = loop, histories, loop.header.position.size
        self.editor, self.carries = ProgramEditor(), list[CarriedValue]()
        self._logged: dict[Variable, bool] = {}

    def is_logged(self, x: Variable) -> bool:
        """Whether its rows are made from those of a logged history."""
        if x not in self._logged:
            sources = _row_sources(x.owner) if x.owner is not None else ()
            self._logged[x] = x in self._histories or any(map(self.is_logged, sources))
        return self._logged[x]

    def row(self, x: Variable) -> Variable:
        editor, node = self.editor, x.owner
        if x in self._histories:
            return self._replayed(x, self._histories[x])
        if (element := uniform_element(x)) is not None:
            return editor.add(stretched_to(element, shape_of(x)[1:]))
        if node is None or not self.is_logged(x):
            return self._plain_row(x)
        if isinstance(node.op, Elementwise):
            return editor.add(node.op.apply(*(self.row(y) if y.ndim else y for y in node.inputs)))
        if isinstance(node.op, IfElse):
            return self._either(size_of(node.inputs[2]), node.inputs[0], node.inputs[1], shape_of(x)[1:])
        if not isinstance(node.op, UpdateSlice):
            return self.row(node.inputs[0])
        (old, new), rows = node.inputs[:2], _leading_rows(node)
        assert rows is not None
        if rows == self._loop.header.first:
            return self.row(old)
        if not node.op.adds:
            return self._either(sizes.less(self._position, rows), new, old, shape_of(x)[1:])
        zero = editor.add(integer(0).astype(x.dtype))
        added = self._either(sizes.less(self._position, rows), new, zero, shape_of(x)[1:])
        return editor.add(self.row(old) + added)

    def _plain_row(self, x: Variable) -> Variable:
        return self.editor.add(slice_axis(x, 0, self.editor.integer(self._position)))

    def _either(self, condition: Size, a: Variable, b: Variable, shape: sizes.Shape) -> Variable:
        rows = []
        for x, wanted in ((a, True), (b, False)):
            with self.editor.under(holds(condition, wanted)):
                rows.append(self.row(x) if x.ndim else self.editor.add(stretched_to(x, shape)))
        return self.editor.choose(condition, *rows)

    def _mark(self, marks: Variable, history: LoggedHistory, otherwise: Size) -> Size:
        """A step that the writer skipped has none."""
        skips = history.first not in (0, self._loop.header.first)
        with self.editor.under(holds(sizes.less(self._position, history.first), False) if skips else 1):
            return sizes.choose(self.editor.condition, self.editor.bind(self._plain_row(marks)), otherwise)

    def _replayed(self, x: Variable, history: LoggedHistory) -> Variable:
        editor, base = self.editor, history.base
        if isinstance(base, LoggedVersions):
            row = self._version(base, history)
        else:
            row = editor.add(stretched_to(base, shape_of(x)[1:]))
        if history.patches is None:
            return row
        log, *marks = history.patches
        start, stop = (self._mark(part, history, 0) for part in marks)
        region, values = log.entries(editor, start, editor.bind(stop - start, log.per_step), undo=False)
        return editor.add(region.write(row, values))

    def _version(self, versions: LoggedVersions, history: LoggedHistory) -> Variable:
        editor, (log, marks, source) = self.editor, versions
        undo = history.backwards != self._loop.header.backwards
        table, cursor = Variable(source.current.type), Variable(Shaped("int64", ()))
        condition, editor.condition = editor.condition, 1
        here = editor.bind(cursor)
        # The cursor counts from the end of the log that the replay starts at.
        here = log.length.size - here if undo else here
        with editor.under(condition):
            there = self._mark(marks, history, here)
        start, stop = (there, here) if undo else (here, there)
        count = editor.bind(stop - start, log.per_step)
        region, values = log.entries(editor, editor.bind(start), count, undo)
        moved, advanced = (
            editor.add(region.write(table, values)),
            editor.add(cursor + editor.integer(count)),
        )
        editor.condition = condition
        self.carries += [
            CarriedValue(source.final if undo else source.initial, table, moved, Variable(table.type)),
            CarriedValue(integer(0), cursor, advanced, Variable(cursor.type)),
        ]
        return moved


def with_replays(loop: ProgramLoop, histories: Histories) -> ProgramLoop:
    replayer, new = _Replayer(loop, histories), dict[Variable, Variable]()
    for condition, step in conditional_steps(loop.body):
        with replayer.editor.under(condition):
            if isinstance(step, Apply) and _is_item(step, loop) and replayer.is_logged(step.inputs[0]):
                with inheriting(step.origin):
                    new[step.outputs[0]] = replayer.row(step.inputs[0])
            else:
                replayer.editor.emit(substituted(step, new))
    if not new:
        return loop
    carries = [carry._replace(next=new.get(carry.next, carry.next)) for carry in loop.carries]
    return ProgramLoop(loop.header, [*carries, *replayer.carries], replayer.editor.steps)
