"""Specialises a graph to its inputs' shapes, giving a program. Branches and loops become nested steps."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Literal

from graphc.ir import sizes
from graphc.ir.constants import scalar_constant
from graphc.ir.dtypes import FLOATS, Array
from graphc.ir.graph import Apply, Constant, Variable
from graphc.ir.sizes import LARGEST, MOST_ELEMENTS, Shape, Size, Symbol
from graphc.ir.traversal import Graph
from graphc.ir.types import Shaped
from graphc.ops import scalar
from graphc.ops.control import IfElse
from graphc.ops.gather import Gather
from graphc.ops.loop import Guard, Loop, Record
from graphc.ops.primitive import operand_of, shape_of
from graphc.ops.shape import CheckLengths, DimShuffle, Iota, dimshuffle, insert_axes
from graphc.ops.slicing import UpdateSlice, slice_axis, split_key
from graphc.passes.guards import Hoisted, LoopGuard, guarded_nodes
from graphc.passes.shapes.builder import ProgramBuilder, Scope, StaticCheckError
from graphc.passes.shapes.dce import eliminate_dead_code
from graphc.passes.shapes.program import (
    Append,
    Bind,
    CarriedValue,
    Check,
    LoopHeader,
    Program,
    ProgramLoop,
    Step,
    all_steps,
    size_variables,
)
from graphc.passes.shapes.sums import Sums

# A larger history grows as the steps are taken, if the loop may stop early.
_RESERVED_AT_ONCE = 1 << 16


def specialise(graph: Graph, shapes: Sequence[Shape], for_a_call: bool = True) -> Program:
    """`for_a_call`, the symbols' hints are their values: if they fail a check, it raises that error now."""
    inputs = [Variable(Shaped(x.dtype, shape), x.name) for x, shape in zip(graph.inputs, shapes, strict=True)]
    program = ProgramBuilder(graph.inputs, inputs)
    program.scope = Scope([], in_branch=not for_a_call)
    try:
        _add_nodes(program, [(y, ()) for y in graph.outputs], set(graph.inputs))
    except StaticCheckError as failure:
        error = failure.error.without(lambda size: not program.is_given(size))
        raise error.exception([sizes.hint(size) for size in error.sizes]) from None
    outputs = [program.lookup(y) for y in graph.outputs]
    return eliminate_dead_code(Program(inputs, program.entry_checks + program.scope.steps, outputs))


def _inferred(graph: Graph, known: Sequence[Shape | Array]) -> ProgramBuilder:
    """Shape inference alone, which raises nothing. It is given each input's shape, or else its value."""
    program = ProgramBuilder([], [])
    program.scope = Scope([], in_branch=True, may_idle=True)
    for x, given in zip(graph.inputs, known, strict=True):
        program.new[x] = (
            program.fresh(x.dtype, given)
            if isinstance(given, tuple)
            else program.lookup(Constant(x.type, given))
        )
    _add_nodes(program, [(y, ()) for y in graph.outputs], set(graph.inputs))
    return program


def shapes_without_values(graph: Graph, known: Sequence[Shape | Array]) -> list[Shape]:
    """The outputs' shapes, whether or not the graph could run."""
    return list(map(_inferred(graph, known).shape, graph.outputs))


def have_steady_shapes(loops: Collection[Loop], graph: Graph, shapes: Sequence[Shape]) -> bool:
    """Whether nothing is sure to fail, and each of these loops has the same shapes at every step."""
    program = _inferred(graph, shapes)
    return not program.certain_failures and program.unsteady.isdisjoint(loops)


def check_room(program: Program) -> Program:
    """Raises now for a history that is still in the program, and too large for any memory."""
    for step in all_steps(program.steps):
        if isinstance(step, Check) and step.room_for is not None and step.condition == 0:
            error = step.error.without(lambda size: not isinstance(size, int))
            raise error.exception(error.sizes)
    return program


def _exists(program: ProgramBuilder, x: Variable) -> bool:
    """A variable does not, if it lies in a branch that is never taken, or that fails whenever it is."""
    return x in program.new or isinstance(x, Constant)


def _narrowed(scope: Scope, holds: Size, for_a_loop: bool) -> Scope:
    if holds == 1:
        return scope
    condition = scope.condition if holds in scope.tokens else scope.condition * holds
    return Scope(scope.steps, condition, scope.tokens | {holds}, True, scope.may_idle or for_a_loop)


@contextmanager
def _under(program: ProgramBuilder, guard: Guard) -> Iterator[bool]:
    """Adds steps under a guard. Yields whether it can ever hold."""
    outer = program.scope
    try:
        for condition, wanted in guard:
            flag = program.size(condition) if _exists(program, condition) else int(not wanted)
            for_a_loop = operand_of(condition, LoopGuard) is not None
            # As an atom: a product of terms like 1 - flag would double in size with each nested branch.
            holds = flag if wanted and sizes.as_atom(flag) else sizes.equal(flag, int(wanted))
            program.scope = _narrowed(program.scope, holds, for_a_loop)
        yield program.scope.condition != 0
    finally:
        program.scope = outer


def _add_nodes(
    program: ProgramBuilder, roots: Sequence[tuple[Variable, Guard]], inputs: Collection[Variable]
) -> None:
    failures: list[StaticCheckError] = []
    nodes = guarded_nodes(roots, inputs)
    for node in nodes:
        for y in node.outputs:
            if y not in inputs:
                program.new.pop(y, None)  # from another use of the same loop
    for node, guard in nodes.items():
        program.origin = node.origin
        with _under(program, guard) as reached:
            try:
                results = _outputs(program, node) if reached else ()
            except StaticCheckError as failure:
                if program.scope.condition == 1:
                    raise
                failures.append(failure)
                program.emit(Check(0, failure.error))
            else:
                program.new.update(
                    (y, new) for y, new in zip(node.outputs, results, strict=False) if y not in inputs
                )
    if not all(guard or _exists(program, y) for y, guard in roots):
        raise failures[0]


def _outputs(program: ProgramBuilder, node: Apply) -> Sequence[Variable]:
    existing = [x for x in node.inputs if _exists(program, x)]
    if len(existing) < len(node.inputs):
        one_branch = node.op.is_lazy and len(existing) == 2 and existing[1] is node.inputs[-1]
        return [program.lookup(existing[0])] if one_branch else ()
    match node.op:
        case Loop() as loop:
            return _LoopSpecialiser(program, node, loop).outputs()
        case LoopGuard():
            return [program.size_variable(program.loop_guard(*map(program.size, node.inputs)))]
        case Hoisted():
            return [program.lookup(node.inputs[0])]
    return program.add(node.op, node.inputs)


def _same(x: Variable) -> Variable:
    return x


def _row(x: Variable, position: Size) -> Variable:
    return slice_axis(x, 0, *size_variables((position,)))


class _LoopSpecialiser:
    def __init__(self, program: ProgramBuilder, node: Apply, loop: Loop) -> None:
        self._builder, self._loop, self._node = program, loop, node
        self._operands = loop.operands(node.inputs)
        self._first, self._count = loop.checked_range(program, self._operands)
        self._loop_guard = program.loop_guard(self._first, self._count)
        outer, stepping = program.scope, _narrowed(program.scope, self._loop_guard, for_a_loop=True)
        self._scope = replace(stepping, steps=[], condition=1, tokens=stepping.tokens | {self})
        # So that a shape which an integer spells is known outside the loop too.
        for x in self._operands.constants:
            if not x.ndim and x.dtype not in FLOATS:
                program.scope = outer if operand_of(x, Hoisted) is None else stepping
                try:
                    program.size(x)
                finally:
                    program.scope = outer
        self._position = Symbol(0, max(sizes.bounds(self._count)[1] - 1, 0))
        self._zeroed: list[Symbol] = []
        # How many steps it has taken, the current one included.
        most = min(sizes.bounds(self._count)[1], LARGEST)
        self._taken = None if loop.stop is None else self._counter(most)
        # For a value of the step, and how many rows are kept, the array that has its history.
        self._rows: dict[tuple[Variable, int | None], Variable] = {}

    def _counter(self, most: int) -> Symbol:
        self._zeroed.append(Symbol(0, most))
        return self._zeroed[-1]

    def _is_inner(self, size: Size) -> bool:
        return any(symbol.number >= self._position.number for symbol in sizes.symbols(size))

    def _build(self, build: partial[Variable]) -> Variable:
        result = self._builder.absorb(build)
        assert result is not None
        return result

    def outputs(self) -> list[Variable]:
        program, loop = self._builder, self._loop
        constants, initials, sequences = ([*map(program.lookup, part)] for part in self._operands[:3])
        outer_scope, outer_variables = program.scope, program.new
        program.scope, program.new = self._scope, dict(program.new)
        try:
            if self._taken is not None:
                program.emit(Bind(self._taken, program.size_variable(self._position.size + 1)))
            currents = [program.fresh(x.dtype, shape_of(x)) for x in initials]
            items = [self._build(partial(_row, x, self._position.size)) for x in sequences]
            self._rows.update({(item, None): x for item, x in zip(items, sequences, strict=True)})
            program.new.update(zip(loop.body.inputs, [*constants, *currents, *items], strict=True))
            _add_nodes(program, loop.roots, set(loop.body.inputs))
            program.origin = self._node.origin
            nexts = [program.lookup(carry.next) for carry in loop.carries]
            for k, (carry, old, new) in enumerate(zip(loop.carries, currents, nexts, strict=True)):
                loop.require_steady(program, carry.label, shape_of(old), shape_of(new))
                if any(sizes.equal(*pair) != 1 for pair in zip(shape_of(old), shape_of(new), strict=True)):
                    program.unsteady.add(loop)
                if 0 in map(sizes.equal, shape_of(old), shape_of(new)):
                    nexts[k] = old  # the check has failed by then
            carried = {carry.next: k for k, carry in enumerate(loop.carries)}
            stored: list[Variable | int] = []
            for record in loop.records:
                if (number := carried.get(record.value)) is None or record.guard:
                    stored.append(self._store(record))
                elif record.keep == 1:  # that row is the carry's final value, and needs no copy at each step
                    stored.append(number)
                else:
                    stored.append(self._store(record, shape_of(currents[number])))
            steps = self._count if self._taken is None else self._taken.size
            stop = 0 if loop.stop is None else program.size(loop.stop)
            increases, added = self._sums(currents, nexts)
            body = program.scope.steps
        except StaticCheckError as failure:
            # The loop will not be in the program, so its own symbols have no value to quote.
            raise StaticCheckError(failure.error.without(self._is_inner)) from None
        finally:
            program.scope, program.new = outer_scope, outer_variables
        lengths = [
            n
            for step in all_steps(body)
            if isinstance(step, Apply)
            for y in step.outputs
            for n in shape_of(y)
        ]
        if any(map(self._is_inner, lengths)):
            program.unsteady.add(loop)
        body = [step for step in body if not self._checked_once(step)]
        finals = [program.fresh(x.dtype, shape_of(x)) for x in initials]
        program.new.update({x: x for x in stored if isinstance(x, Variable) and x.owner is None})
        header = LoopHeader(
            self._position, self._first, self._count, loop.backwards, stop, self._zeroed, self._node
        )
        added = [carry._replace(initial=self._build(partial(_same, carry.initial))) for carry in added]
        program.new.update({carry.final: carry.final for carry in added})
        program.emit(
            ProgramLoop(header, [*map(CarriedValue, initials, currents, nexts, finals), *added], body)
        )
        for k, increase in increases.items():
            finals[k] = self._increased(initials[k], increase)
        buffers = [x if isinstance(x, Variable) else insert_axes(finals[x], [0]) for x in stored]
        pairs = zip(loop.records, buffers, strict=True)
        histories = [self._build(partial(self._history, record, rows, steps)) for record, rows in pairs]
        return [*finals, program.size_variable(steps), *histories]

    def _sums(
        self, currents: Sequence[Variable], nexts: Sequence[Variable]
    ) -> tuple[dict[int, Variable], list[CarriedValue]]:
        """For some carries, by number, a cheaper way to what the steps add; and the carries for that."""
        numbers = [k for k, carry in enumerate(self._loop.carries) if carry.is_sum]
        if not numbers:
            return {}, []
        sums = Sums(self._builder, currents, self._is_inner)
        found = {k: sums.increase(currents[k], nexts[k]) for k in numbers}
        return {k: increase for k, increase in found.items() if increase is not None}, sums.carries

    def _increased(self, initial: Variable, increase: Variable) -> Variable:
        """With no steps, the invariants in `increase` have no values."""
        program, outer = self._builder, self._builder.scope
        program.scope = _narrowed(outer, self._loop_guard, for_a_loop=True)
        try:
            total = self._build(partial(scalar.add, initial, increase))
        finally:
            program.scope = outer
        if self._loop_guard == 1:
            return total
        return program.add(IfElse(), [total, initial, program.size_variable(self._loop_guard)])[0]

    def _checked_once(self, step: Step) -> bool:
        """Moves a check that is the same at every step to before the loop, where it hinders no fusion."""
        if not isinstance(step, Check) or any(map(self._is_inner, [step.condition, *step.error.sizes])):
            return False
        self._builder.check(sizes.maximum(step.condition, 1 - self._loop_guard), step.error, step.room_for)
        return True

    def _store(self, record: Record, row_shape: Shape | None = None) -> Variable:
        """The buffer of a history: all of its rows, or a ring of the last few."""
        program, position = self._builder, self._position.size
        keep = record.keep
        rows = self._count if keep is None else 1 if keep == 1 else sizes.minimum(keep, self._count)
        row = position if keep is None else position - keep * sizes.floor_divide(position, keep)
        with _under(program, record.guard) as reached:
            if not reached or not _exists(program, record.value):
                return Variable(Shaped(record.value.dtype, (rows, *map(int, record.value.broadcastable))))
            value = program.lookup(record.value)
            is_plain = not record.guard and row_shape in (None, shape_of(value))
            if is_plain and (shared := self._stored_already(value, keep)) is not None:
                return shared
            shape = (rows, *(self._settled(record, shape_of(value)) if row_shape is None else row_shape))
            if self._taken is None or keep == 1 or sizes.at_most(sizes.product(shape), _RESERVED_AT_ONCE):
                program.history_shapes.add(shape)
                program.require_room(shape)
            else:
                shape = (sizes.minimum(self._taken.size, keep) if keep else self._taken.size, *shape[1:])
            history = Variable(Shaped(value.dtype, shape))
            program.emit(Append(history, row, value))
        if is_plain:
            self._rows[value, keep] = history
        return history

    def _stored_already(self, value: Variable, keep: int | None) -> Variable | None:
        """A view of a sequence or of another history, if that has the same rows but for axes of length 1."""
        source, order = value, tuple[int | Literal["x"], ...](range(value.ndim))
        if (value, keep) not in self._rows and value.owner and isinstance(value.owner.op, DimShuffle):
            source, order = value.owner.inputs[0], value.owner.op.order
        axes = [axis for axis in order if axis != "x"]
        rows = self._rows.get((source, keep))
        if rows is None or axes != sorted(axes) or shape_of(rows)[1:] != shape_of(source):
            return None
        return dimshuffle(rows, [0, *("x" if axis == "x" else axis + 1 for axis in order)])

    def _settled(self, record: Record, shape: Shape) -> Shape:
        """Lengths that are found inside the loop are taken from its first row, and checked at the others."""
        program = self._builder
        found = {length: self._counter(MOST_ELEMENTS) for length in shape if self._is_inner(length)}
        settled = tuple([found[length].size if length in found else length for length in shape])
        if found:
            started = self._counter(1)
            self._loop.require_steady(program, record.label, settled, shape, unless=1 - started.size)
            for length, symbol in [*found.items(), (1, started)]:
                program.emit(Bind(symbol, program.size_variable(length)))
        return settled

    def _history(self, record: Record, rows: Variable, steps: Size) -> Variable:
        if record.keep is not None:
            kept, total, ring = size_variables((sizes.minimum(steps, record.keep), steps, record.keep))
            if record.keep == 1:
                return slice_axis(rows, 0, slice(kept))
            return Gather(0).apply(rows, (Iota().apply(kept) + total - kept) % ring)
        if self._first != 0:
            layout, parts = split_key([slice(*size_variables((self._first,)))])
            rows = UpdateSlice(layout, adds=False).apply(rows, scalar_constant(0, rows.dtype), *parts)
        (length,) = size_variables((steps,))
        return CheckLengths((0,)).apply(slice_axis(rows, 0, slice(length)), length)
