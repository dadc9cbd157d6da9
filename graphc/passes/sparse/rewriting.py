"""Rewrites one loop by its analysis.

A carry whose next value is virtual is written at the end of the step. An inner loop that needs a virtual
table borrows the memory of its base, and every change to that is then undone.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, replace

from graphc.ir.constants import scalar_constant
from graphc.ir.graph import Apply, Variable
from graphc.ir.sizes import Size, Symbol
from graphc.ir.types import Shaped
from graphc.ops.primitive import shape_of
from graphc.passes.shapes.editor import ProgramEditor, conditional_steps, substituted
from graphc.passes.shapes.program import Append, CarriedValue, ProgramLoop, Step
from graphc.passes.simplify.table import stretched_to
from graphc.passes.sparse.analysis import TableAnalysis, constants_of, is_lookup, is_total
from graphc.passes.sparse.bases import Fill
from graphc.passes.sparse.logs import (
    Log,
    LoggedHistory,
    LoggedRows,
    LoggedVersions,
    counting,
    new_counter,
    with_log,
)
from graphc.passes.sparse.regions import Region, chain_of, elements_written, inner_loops, keyed_axes
from graphc.passes.sparse.virtual import VirtualTables, Write


@dataclass
class _BorrowedBuffer:
    """`table` is in the memory of `lender`, which the writes in `undo` restore."""

    lender: Variable
    table: Variable
    undo: list[Write]


def _logged(loop: ProgramLoop, carry: CarriedValue, length: Symbol) -> tuple[ProgramLoop, Log]:
    chain = chain_of(carry, inner_loops(loop))
    assert chain is not None
    log = Log(carry.current, keyed_axes(chain), elements_written(chain), loop, length)
    return counting(with_log(loop, chain, log), [length]), log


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
        # These end the step. At its start, a history that grows has no room for them yet.
        self._counts: list[Append] = []

    def rewritten(self, histories: dict[Variable, LoggedHistory]) -> ProgramLoop:
        """Adds its logged histories to `histories`."""
        loop, analysis = self._loop, self._analysis
        rows = {step: analysis.bases[step.value] for step in analysis.logged}
        wanted = {x: step.history for step, x in rows.items() if isinstance(x, Variable)}
        self._mark([carry.current for carry in loop.carries], wanted)
        for condition, step in conditional_steps(loop.body):
            with self._editor.under(condition):
                self._add(step)
            finals = [carry.final for carry in step.carries] if isinstance(step, ProgramLoop) else ()
            self._mark([*finals, *getattr(step, "outputs", ())], wanted)
        carries = self._committed()
        counters = [patches.log.length for patches in self._patches.values()]
        result = counting(ProgramLoop(loop.header, carries, [*self._editor.steps, *self._counts]), counters)
        logs = {}
        for carry, length in self._lengths.items():
            result, logs[carry] = _logged(result, carries[loop.carries.index(carry)], length)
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

    def _mark(self, made: list[Variable], wanted: dict[Variable, Variable]) -> None:
        for x in filter(wanted.__contains__, made):
            self._marks[x] = self._recorded(self._lengths[self._analysis.carries[x]].size, wanted[x])

    def _add(self, step: Step) -> None:
        virtual = self._analysis.sources
        if isinstance(step, ProgramLoop):
            self._add_loop(step)
        elif isinstance(step, Append) and step in self._analysis.logged:
            self._add_patches(step)
        elif isinstance(step, Apply) and step.inputs and step.inputs[0] in virtual and is_lookup(step):
            key = tuple([self._new.get(x, x) for x in step.inputs[1:]])
            self._new[step.outputs[0]] = self._tables.read(step.inputs[0], Region(step.op, key))  # type: ignore[arg-type]
        elif isinstance(step, Apply) and is_total(step) and step.inputs[0] in virtual:
            self._new[step.outputs[0]] = self._tables.total(step)
        else:
            # A virtual table's own node is pruned, since nothing reads it.
            self._editor.emit(copy := substituted(step, self._new))
            if isinstance(step, Apply) and isinstance(copy, Apply) and step.outputs[0] in virtual:
                self._tables.note(step, copy)

    def _add_patches(self, step: Append) -> None:
        if not (patches := self._tables.patches(step.value)):
            return
        axes = max(patch.region.keyed_axes for patch in patches)
        log = Log(step.value, axes, self._analysis.elements_patched(step.value), self._loop, new_counter())
        starts = self._recorded(log.length.size, step.history)
        for region, values, _ in patches:
            with self._editor.under(region.condition):
                log.store_new(self._editor, log.extend(self._editor, region), values)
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
            with editor.under(write.region.condition):
                loan.undo.insert(0, Write(write.region, editor.add(write.region.read(loan.table))))
            loan.table = write.to(editor, loan.table)
        return loan

    def _add_loop(self, loop: ProgramLoop) -> None:
        editor, virtual, new = self._editor, self._analysis.sources, self._new
        constants = [x for x in constants_of(loop) if x in virtual]
        borrowers = [k for k, carry in enumerate(loop.carries) if carry.final in virtual]
        busy = {*constants_of(loop), *(s.initial for s in loop.carries if s.final not in virtual)}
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
            inner, log = _logged(inner, carries[k], new_counter())
            logs.append((k, loan, log))
        editor.emit(replace(inner, carries=carries))
        for k, loan, _ in logs:
            loan.table = editor.phi(carries[k].final, loan.table)
        for k, loan, log in logs:
            carry, count = loop.carries[k], editor.bind(log.length.size, log.total)
            loan.undo.insert(0, Write(*log.entries(editor, 0, count, undo=True)))
            region, values = log.entries(editor, 0, count, undo=False)
            self._tables.made_by[carry.final] = Write(region._replace(condition=editor.condition), values)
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
