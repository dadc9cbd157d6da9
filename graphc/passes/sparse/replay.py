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
from graphc.passes.shapes.program import Append, Iterate, Program, State, Step, all_steps, read_by, size_of
from graphc.passes.simplify.table import stretched_to, uniform_element
from graphc.passes.sparse.builder import Builder, conditional_steps, holds, substituted
from graphc.passes.sparse.logs import Histories, LoggedHistory, Versions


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


def _is_item(step: Step, loop: Iterate) -> bool:
    is_row = isinstance(step, Apply) and step.op == Slice(("index",))
    return is_row and size_of(step.inputs[1]) == loop.steps.position.size  # type: ignore[union-attr]


def replayable_histories(program: Program) -> set[Variable]:
    """Those of which nothing reads more than later loops do, a row at each step."""
    whole, histories = set(program.outputs), set()

    def visit(steps: Sequence[Step], loop: Iterate | None) -> None:
        for step in reversed(list(all_steps(steps, into_loops=False))):
            if isinstance(step, Iterate):
                whole.update(x for state in step.states for x in (state.initial, state.next))
                visit(step.body, step)
                continue
            if isinstance(step, Append) and loop is not None and step.row == loop.steps.position.size:
                histories.add(step.history)
            passes_on = _row_sources(step) and step.outputs[0] not in whole  # type: ignore[union-attr]
            if not passes_on and not (loop is not None and _is_item(step, loop)):
                whole.update(read_by(step))

    visit(program.steps, None)
    return histories - whole


class _Replayer:
    def __init__(self, loop: Iterate, histories: Histories) -> None:
        self._loop, self._histories, self._position = loop, histories, loop.steps.position.size
        self.builder, self.states = Builder(), list[State]()
        self._logged: dict[Variable, bool] = {}

    def is_logged(self, x: Variable) -> bool:
        """Whether its rows are made from those of a logged history."""
        if x not in self._logged:
            sources = _row_sources(x.owner) if x.owner is not None else ()
            self._logged[x] = x in self._histories or any(map(self.is_logged, sources))
        return self._logged[x]

    def row(self, x: Variable) -> Variable:
        builder, node = self.builder, x.owner
        if x in self._histories:
            return self._replayed(x, self._histories[x])
        if (element := uniform_element(x)) is not None:
            return builder.add(stretched_to(element, shape_of(x)[1:]))
        if node is None or not self.is_logged(x):
            return self._plain_row(x)
        if isinstance(node.op, Elementwise):
            return builder.add(node.op.apply(*(self.row(y) if y.ndim else y for y in node.inputs)))
        if isinstance(node.op, IfElse):
            return self._either(size_of(node.inputs[2]), node.inputs[0], node.inputs[1], shape_of(x)[1:])
        if not isinstance(node.op, UpdateSlice):
            return self.row(node.inputs[0])
        (old, new), rows = node.inputs[:2], _leading_rows(node)
        assert rows is not None
        if rows == self._loop.steps.first:
            return self.row(old)
        if not node.op.adds:
            return self._either(sizes.less(self._position, rows), new, old, shape_of(x)[1:])
        zero = builder.add(integer(0).astype(x.dtype))
        added = self._either(sizes.less(self._position, rows), new, zero, shape_of(x)[1:])
        return builder.add(self.row(old) + added)

    def _plain_row(self, x: Variable) -> Variable:
        return self.builder.add(slice_axis(x, 0, self.builder.integer(self._position)))

    def _either(self, condition: Size, a: Variable, b: Variable, shape: sizes.Shape) -> Variable:
        rows = []
        for x, wanted in ((a, True), (b, False)):
            with self.builder.under(holds(condition, wanted)):
                rows.append(self.row(x) if x.ndim else self.builder.add(stretched_to(x, shape)))
        return self.builder.choose(condition, *rows)

    def _mark(self, marks: Variable, history: LoggedHistory, otherwise: Size) -> Size:
        """A step that the writer skipped has none."""
        skips = history.first not in (0, self._loop.steps.first)
        with self.builder.under(holds(sizes.less(self._position, history.first), False) if skips else 1):
            return sizes.choose(self.builder.condition, self.builder.bind(self._plain_row(marks)), otherwise)

    def _replayed(self, x: Variable, history: LoggedHistory) -> Variable:
        builder, background = self.builder, history.background
        if isinstance(background, Versions):
            row = self._version(background, history)
        else:
            row = builder.add(stretched_to(background, shape_of(x)[1:]))
        if history.patches is None:
            return row
        log, *marks = history.patches
        start, stop = (self._mark(part, history, 0) for part in marks)
        region, values = log.entries(builder, start, builder.bind(stop - start, log.per_step), undo=False)
        return builder.add(region.write(row, values))

    def _version(self, versions: Versions, history: LoggedHistory) -> Variable:
        builder, (log, marks, source) = self.builder, versions
        undo = history.backwards != self._loop.steps.backwards
        table, cursor = Variable(source.current.type), Variable(Shaped("int64", ()))
        condition, builder.condition = builder.condition, 1
        here = builder.bind(cursor)
        # The cursor counts from the end of the log that the replay starts at.
        here = log.length.size - here if undo else here
        with builder.under(condition):
            there = self._mark(marks, history, here)
        start, stop = (there, here) if undo else (here, there)
        count = builder.bind(stop - start, log.per_step)
        region, values = log.entries(builder, builder.bind(start), count, undo)
        moved, advanced = (
            builder.add(region.write(table, values)),
            builder.add(cursor + builder.integer(count)),
        )
        builder.condition = condition
        self.states += [
            State(source.final if undo else source.initial, table, moved, Variable(table.type)),
            State(integer(0), cursor, advanced, Variable(cursor.type)),
        ]
        return moved


def with_replays(loop: Iterate, histories: Histories) -> Iterate:
    replayer, new = _Replayer(loop, histories), dict[Variable, Variable]()
    for condition, step in conditional_steps(loop.body):
        with replayer.builder.under(condition):
            if isinstance(step, Apply) and _is_item(step, loop) and replayer.is_logged(step.inputs[0]):
                with inheriting(step.origin):
                    new[step.outputs[0]] = replayer.row(step.inputs[0])
            else:
                replayer.builder.emit(substituted(step, new))
    if not new:
        return loop
    states = [state._replace(next=new.get(state.next, state.next)) for state in loop.states]
    return Iterate(loop.steps, [*states, *replayer.states], replayer.builder.steps)
