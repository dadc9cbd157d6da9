"""Rematerialises the rows of logged histories in the loops that read them, by redoing or undoing the log."""

from collections.abc import Sequence
from functools import partial

from graphc.ir import sizes
from graphc.ir.graph import Apply, Variable
from graphc.ir.origin import inheriting
from graphc.ir.sizes import Size
from graphc.ir.types import Shaped
from graphc.ops.indexing import Region
from graphc.ops.primitive import shape_of
from graphc.ops.shape import integer
from graphc.ops.slicing import Slice, slice_axis
from graphc.passes.shapes.editor import ProgramEditor, substituted
from graphc.passes.shapes.program import (
    Append,
    CarriedValue,
    Program,
    ProgramLoop,
    Step,
    all_steps,
    read_by,
    size_of,
    tensor_inputs,
)
from graphc.passes.simplify.table import spans_of, stretched_to, uniform_element, zeros
from graphc.passes.sparse.logs import Histories, LoggedHistory, LoggedVersions


def _leading_rows(node: Apply) -> Size | None:
    """How many rows a lookup or an update selects, if they are the first ones, and whole."""
    if not (spans := spans_of(Region.of(node), node.inputs[0])):
        return None
    whole = [(0, 1, length) for length in shape_of(node.inputs[0])]
    return spans[0].length if spans[0][:2] == (0, 1) and spans[1:] == whole[1:] else None


def _row_sources(node: Apply) -> Sequence[Variable]:
    """The tensor inputs of a node, if each row of its result is made from the same row of each."""
    op, shape, operands = node.op, shape_of(node.outputs[0]), tensor_inputs(node)
    if not shape:
        return ()
    if (op.is_view and op.forwards_input) or (op.is_lookup and _leading_rows(node) is not None):
        return operands if shape_of(operands[0])[1:] == shape[1:] else ()
    if op.update_mode and (rows := _leading_rows(node)) is not None:
        return operands if shape_of(operands[1]) in ((), (rows, *shape[1:])) else ()
    is_pointwise = op.is_elementwise or op.is_lazy
    return operands if is_pointwise and all(shape_of(x) in ((), shape) for x in operands) else ()


def _is_item(node: Apply, loop: ProgramLoop | None) -> bool:
    """Whether it reads the row of the present iteration."""
    is_row = node.op == Slice(("index",))
    return is_row and loop is not None and size_of(node.inputs[1]) == loop.header.position.size


def replayable_histories(program: Program) -> set[Variable]:
    """The histories that are read only by later loops, one row in each iteration."""
    whole, histories = set(program.outputs), set()

    def visit(steps: Sequence[Step], loop: ProgramLoop | None) -> None:
        for step in reversed(list(all_steps(steps, into_loops=False))):
            if isinstance(step, ProgramLoop):
                whole.update(x for carry in step.carries for x in (carry.initial, carry.next))
                visit(step.body, step)
                continue
            if isinstance(step, Append) and loop is not None and step.row == loop.header.position.size:
                histories.add(step.history)
            is_by_row = isinstance(step, Apply) and (
                _is_item(step, loop) or (_row_sources(step) and step.outputs[0] not in whole)
            )
            if not is_by_row:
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

    def row(self, x: Variable, shape: sizes.Shape) -> Variable:
        """The row of `x` for the present iteration, of this shape. A scalar `x` is broadcast."""
        editor, node, row = self.editor, x.owner, partial(self.row, shape=shape)
        if x in self._histories:
            return self._replayed(x, self._histories[x])
        if (element := uniform_element(x)) is not None:
            return editor.add(stretched_to(element, shape))
        if node is None or not self.is_logged(x):
            return self._plain_row(x)
        if node.op.is_elementwise:
            return editor.add(node.op.outputs_for(*(row(y) if y.ndim else y for y in node.inputs))[0])
        if node.op.is_lazy:
            return editor.choose(size_of(node.inputs[2]), node.inputs[0], node.inputs[1], row)
        if not node.op.update_mode or (rows := _leading_rows(node)) in (None, self._loop.header.first):
            return row(node.inputs[0])
        assert rows is not None
        (old, new), is_written = node.inputs[:2], sizes.less(self._position, rows)
        if node.op.update_mode == "set":
            return editor.choose(is_written, new, old, row)
        added = editor.choose(is_written, new, zeros(x.dtype, ()), row)
        return editor.add(row(old) + added)

    def _plain_row(self, x: Variable) -> Variable:
        return self.editor.add(slice_axis(x, 0, self.editor.integer(self._position)))

    def _mark(self, marks: Variable, history: LoggedHistory, otherwise: Size) -> Size:
        """The length of the log at the present iteration, or `otherwise` if the writing loop skipped that."""
        skips = history.first not in (0, self._loop.header.first)
        with self.editor.under(sizes.holds(sizes.less(self._position, history.first), False) if skips else 1):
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
        if log.is_empty:
            self.carries.append(CarriedValue(source.initial, table, table, Variable(table.type)))
            return table
        with editor.unconditionally() as condition:
            here = editor.bind(cursor)
            # The cursor counts from the end of the log that the replay starts at.
            here = log.length.size - here if undo else here
            with editor.under(condition):
                there = self._mark(marks, history, here)
            start, stop = (there, here) if undo else (here, there)
            count = editor.bind(stop - start, log.per_step)
            region, values = log.entries(editor, editor.bind(start), count, undo)
            moved = editor.add(region.write(table, values))
            advanced = editor.add(cursor + editor.integer(count))
        self.carries += [
            CarriedValue(source.final if undo else source.initial, table, moved, Variable(table.type)),
            CarriedValue(integer(0), cursor, advanced, Variable(cursor.type)),
        ]
        return moved


def with_replays(loop: ProgramLoop, histories: Histories) -> ProgramLoop:
    replayer, new = _Replayer(loop, histories), dict[Variable, Variable]()
    for step in replayer.editor.visit(loop.body):
        if isinstance(step, Apply) and _is_item(step, loop) and replayer.is_logged(step.inputs[0]):
            with inheriting(step.origin):
                new[step.outputs[0]] = replayer.row(step.inputs[0], shape_of(step.outputs[0]))
        else:
            replayer.editor.emit(substituted(step, new))
    if not new:
        return loop
    carries = [carry._replace(next=new.get(carry.next, carry.next)) for carry in loop.carries]
    return ProgramLoop(loop.header, [*carries, *replayer.carries], replayer.editor.steps)
