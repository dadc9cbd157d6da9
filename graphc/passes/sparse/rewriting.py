"""Rewrites one loop so that its virtual tables are never materialised.

A carry whose next value is virtual is written at the end of the step. An inner loop that needs a virtual
table borrows the memory of its base, and every change to that is then undone.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace

from graphc.ir.constants import scalar_constant
from graphc.ir.graph import Apply, Variable
from graphc.ir.sizes import Size, Symbol
from graphc.ir.types import Shaped
from graphc.ops.indexing import Region
from graphc.ops.primitive import shape_of
from graphc.passes.shapes.editor import ProgramEditor, substituted
from graphc.passes.shapes.program import Append, CarriedValue, ProgramLoop, Step, defined_by
from graphc.passes.simplify.table import stretched_to
from graphc.passes.sparse.analysis import TableAnalysis, is_small_lookup, is_total
from graphc.passes.sparse.bases import Fill
from graphc.passes.sparse.chains import elements_written
from graphc.passes.sparse.logs import (
    Log,
    LoggedHistory,
    LoggedRows,
    LoggedVersions,
    new_counter,
    with_counters,
    with_log,
)
from graphc.passes.sparse.virtual import VirtualTables, Write


@dataclass
class _BorrowedBuffer:
    """`table` is in the memory of `lender`, which the writes in `undo` restore."""

    lender: Variable
    table: Variable
    undo: list[Write]


class LoopRewriter:
    def __init__(self, loop: ProgramLoop, analysis: TableAnalysis, outside: ProgramEditor) -> None:
        self._loop, self._analysis, self._outside = loop, analysis, outside
        self._editor, self._new = ProgramEditor(), dict[Variable, Variable]()
        self._tables = VirtualTables(analysis, self._editor, self._new)
        # Further carries that hold a base, for each carry or number: their initial and current values.
        self._spares: defaultdict[Hashable, list[tuple[Variable, Variable]]] = defaultdict(list)
        # The length of each carry's log, and what that was at each version that a history needs.
        self._lengths: defaultdict[CarriedValue, Symbol] = defaultdict(new_counter)
        self._marks: dict[Variable, Variable] = {}
        self._patches: dict[Append, LoggedRows] = {}
        # These go last in the body, since only by then has a growing history room for them.
        self._counts: list[Step] = []

    def rewritten(self, histories: dict[Variable, LoggedHistory]) -> ProgramLoop:
        """Adds its logged histories to `histories`."""
        loop, analysis = self._loop, self._analysis
        rows = {step: analysis.bases[step.value] for step in analysis.logged}
        wanted = {x: step.history for step, x in rows.items() if isinstance(x, Variable)}
        self._mark([carry.current for carry in loop.carries], wanted)
        for step in self._editor.visit(loop.body):
            self._add(step)
            with self._editor.unconditionally():
                self._mark(defined_by(step), wanted)
        carries = self._committed()
        counters = [patches.log.length for patches in self._patches.values()]
        result = with_counters(ProgramLoop(loop.header, carries, self._editor.steps + self._counts), counters)
        logs = {}
        for carry, length in self._lengths.items():
            result, logs[carry] = with_log(result, carry.current, length)
        for step, x in rows.items():
            assert x is not None
            base: Variable | LoggedVersions
            if isinstance(x, Fill):
                base = scalar_constant(x.number.item(), x.dtype)
            else:
                base = LoggedVersions(logs[analysis.carries[x]], self._marks[x], analysis.carries[x])
            histories[step.history] = LoggedHistory(
                base, self._patches.get(step), loop.header.first, loop.header.backwards
            )
        return result

    def _recorded(self, count: Size, history: Variable) -> Variable:
        """A history of a count, with as many rows as another."""
        counts, now = Variable(Shaped("int64", shape_of(history)[:1])), self._editor.bind(count)
        self._counts.append(Append(counts, self._loop.header.position.size, self._editor.integer(now)))
        return counts

    def _mark(self, made: Iterable[Variable], wanted: dict[Variable, Variable]) -> None:
        for x in filter(wanted.__contains__, made):
            self._marks[x] = self._recorded(self._lengths[self._analysis.carries[x]].size, wanted[x])

    def _add(self, step: Step) -> None:
        virtual = self._analysis.sources
        if isinstance(step, ProgramLoop):
            self._add_loop(step)
        elif isinstance(step, Append) and step in self._analysis.logged:
            self._add_patches(step)
        elif isinstance(step, Apply) and is_small_lookup(step) and step.inputs[0] in virtual:
            region = Region.of(step)._replace(key=tuple([self._new.get(x, x) for x in step.inputs[1:]]))
            self._new[step.outputs[0]] = self._tables.read(step.inputs[0], region)
        elif isinstance(step, Apply) and is_total(step) and step.inputs[0] in virtual:
            self._new[step.outputs[0]] = self._tables.total(step)
        else:
            # A virtual table's own node is dead code, since nothing reads it.
            self._editor.emit(copy := substituted(step, self._new))
            if isinstance(copy, Apply) and copy.op.update_mode and (y := next(defined_by(step))) in virtual:
                adds, condition = copy.op.update_mode == "add", self._editor.condition
                self._tables.made_by[y] = Write(Region.of(copy), copy.inputs[1], condition, adds)

    def _add_patches(self, step: Append) -> None:
        if not (patches := self._tables.patches(step.value)):
            return
        written = elements_written(self._analysis.updates_behind(step.value))
        log = Log(step.value, [patch.region for patch in patches], written, self._loop, new_counter())
        starts = self._recorded(log.length.size, step.history)
        for patch in patches:
            with self._editor.under(patch.condition):
                log.store(self._editor, log.new, log.extend(self._editor, patch.region), patch.values)
        self._patches[step] = LoggedRows(log, starts, self._recorded(log.length.size, step.history))

    def _lender(self, x: Variable, busy: set[Variable]) -> Variable:
        """A table that holds the base of `x`, and is not `busy` if that can be helped."""
        base = self._analysis.bases[x]
        assert base is not None
        if isinstance(base, Fill):
            spares = self._spares[base, shape_of(x)]
        elif base not in busy or self._analysis.carries[base].next not in self._analysis.sources:
            return base
        else:
            spares = self._spares[self._analysis.carries[base]]
        if all(current in busy for _, current in spares):
            if isinstance(base, Fill):
                number = scalar_constant(base.number.item(), x.dtype)
                initial = self._outside.add(stretched_to(number, shape_of(x)))
            else:
                initial = self._analysis.carries[base].initial
            spares.append((initial, Variable(x.type)))
        return next(current for _, current in spares if current not in busy)

    def _borrow(self, x: Variable, writes: list[Write], busy: set[Variable]) -> _BorrowedBuffer:
        editor, lender = self._editor, self._lender(x, busy)
        loan = _BorrowedBuffer(lender, self._new.get(lender, lender), [])
        busy.add(lender)
        for write in writes:
            with editor.under(write.condition):
                old = editor.add(write.region.read(loan.table))
            loan.undo.insert(0, Write(write.region, old, write.condition))
            loan.table = write.to(editor, loan.table)
        return loan

    def _add_loop(self, loop: ProgramLoop) -> None:
        editor, virtual, new = self._editor, self._analysis.sources, self._new
        constants = [x for x in dict.fromkeys(loop.reads) if x in virtual]
        borrowers = [k for k, carry in enumerate(loop.carries) if carry.final in virtual]
        # The memory that the inner loop uses as it is, and that so cannot be lent.
        busy = {*loop.reads, *(s.initial for s in loop.carries if s.final not in virtual)}
        operands = [*constants, *(loop.carries[k].initial for k in borrowers)]
        writes = [self._tables.writes(x) for x in operands]
        loans = [self._borrow(x, own, busy) for x, own in zip(operands, writes, strict=True)]
        lent = {x: loan.table for x, loan in zip(constants, loans, strict=False)}
        inner = substituted(loop, new | lent)
        assert isinstance(inner, ProgramLoop)
        carries, logs = list(inner.carries), []
        for k, carry in enumerate(loop.carries):
            carries[k] = carries[k]._replace(initial=new.get(carry.initial, carry.initial))
        for k, loan in zip(borrowers, loans[len(constants) :], strict=True):
            carries[k] = carries[k]._replace(initial=loan.table, final=Variable(loan.table.type))
            inner, log = with_log(inner, carries[k].current, new_counter())
            logs.append((k, loan, log))
        editor.emit(replace(inner, carries=carries))
        for k, loan, _ in logs:
            loan.table = editor.phi(carries[k].final, loan.table)
        for k, loan, log in logs:
            carry, count = loop.carries[k], editor.bind(log.length.size, log.total)
            loan.undo.insert(0, Write(*log.entries(editor, 0, count, undo=True)))
            region, values = log.entries(editor, 0, count, undo=False)
            self._tables.made_by[carry.final] = Write(region, values, editor.condition)
            new[carry.final] = editor.add(region.write(new.get(carry.initial, carry.initial), values))
        for loan in loans:
            for write in loan.undo:
                loan.table = write.to(editor, loan.table)
            new[loan.lender] = loan.table

    def _committed(self) -> list[CarriedValue]:
        """The carries, once the writes that make their next values are added."""
        editor, new, virtual = self._editor, self._new, self._analysis.sources
        writes = {s: self._tables.writes(s.next) for s in self._loop.carries if s.next in virtual}

        def written(table: Variable, owner: Hashable) -> Variable:
            table = new.get(table, table)
            for write in writes.get(owner, ()):  # type: ignore[call-overload]
                table = write.to(editor, table)
            return table

        carries = [
            s._replace(next=written(self._analysis.bases[s.next] if s in writes else s.next, s))  # type: ignore[arg-type]
            for s in self._loop.carries
        ]
        for owner, spares in self._spares.items():
            carries += [CarriedValue(start, x, written(x, owner), Variable(x.type)) for start, x in spares]
        return carries
