"""Rewrites one loop by its plan.

A carry whose next value is virtual is written at the end of the step. An inner loop that needs a virtual
table borrows the memory of its background, and every change to that is then undone.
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
from graphc.passes.shapes.program import Append, Iterate, State, Step
from graphc.passes.simplify.table import stretched_to
from graphc.passes.sparse.backgrounds import Fill
from graphc.passes.sparse.builder import Builder, conditional_steps, substituted
from graphc.passes.sparse.logs import Log, LoggedHistory, Patches, Versions, counting, new_counter, with_log
from graphc.passes.sparse.plan import SparsePlan, constants_of, is_lookup, is_total
from graphc.passes.sparse.regions import Region, chain_of, elements_written, inner_loops, keyed_axes
from graphc.passes.sparse.virtual import VirtualTables, Write


@dataclass
class _Loan:
    """`table` is in the memory of `lender`, which the writes in `undo` restore."""

    lender: Variable
    table: Variable
    undo: list[Write]


def _logged(loop: Iterate, state: State, length: Symbol) -> tuple[Iterate, Log]:
    chain = chain_of(state, inner_loops(loop))
    assert chain is not None
    log = Log(state.current, keyed_axes(chain), elements_written(chain), loop, length)
    return counting(with_log(loop, chain, log), [length]), log


class LoopRewriter:
    def __init__(self, loop: Iterate, plan: SparsePlan, outside: Builder) -> None:
        self._loop, self._plan, self._outside = loop, plan, outside
        self._builder, self._new = Builder(), dict[Variable, Variable]()
        self._tables = VirtualTables(plan, self._builder, self._new)
        # Further carries that hold a background, for each carry or number: their initial and current values.
        self._spares: defaultdict[Hashable, list[tuple[Variable, Variable]]] = defaultdict(list)
        # The length of each carry's log, and what that was at each version that a history needs.
        self._lengths: defaultdict[State, Symbol] = defaultdict(new_counter)
        self._marks: dict[Variable, Variable] = {}
        self._patches: dict[Append, Patches] = {}
        # These end the step. At its start, a history that grows has no room for them yet.
        self._counts: list[Append] = []

    def rewritten(self, histories: dict[Variable, LoggedHistory]) -> Iterate:
        """Adds its logged histories to `histories`."""
        loop, plan = self._loop, self._plan
        rows = {step: plan.backgrounds[step.value] for step in plan.logged}
        wanted = {x: step.history for step, x in rows.items() if isinstance(x, Variable)}
        self._mark([state.current for state in loop.states], wanted)
        for condition, step in conditional_steps(loop.body):
            with self._builder.under(condition):
                self._add(step)
            finals = [state.final for state in step.states] if isinstance(step, Iterate) else ()
            self._mark([*finals, *getattr(step, "outputs", ())], wanted)
        states = self._committed()
        counters = [patches.log.length for patches in self._patches.values()]
        result = counting(Iterate(loop.steps, states, [*self._builder.steps, *self._counts]), counters)
        logs = {}
        for state, length in self._lengths.items():
            result, logs[state] = _logged(result, states[loop.states.index(state)], length)
        for step, x in rows.items():
            assert x is not None
            background: Variable | Versions
            if isinstance(x, Fill):
                background = scalar_constant(x.number.item(), x.dtype)
            else:
                background = Versions(logs[plan.carries[x]], self._marks[x], plan.carries[x])
            histories[step.history] = LoggedHistory(
                background, self._patches.get(step), loop.steps.first, loop.steps.backwards
            )
        return result

    def _recorded(self, count: Size, history: Variable) -> Variable:
        """A history of a count, with as many rows as another."""
        counts, now = Variable(Shaped("int64", shape_of(history)[:1])), self._builder.bind(count)
        self._counts.append(Append(counts, self._loop.steps.position.size, self._builder.integer(now)))
        return counts

    def _mark(self, made: list[Variable], wanted: dict[Variable, Variable]) -> None:
        for x in filter(wanted.__contains__, made):
            self._marks[x] = self._recorded(self._lengths[self._plan.carries[x]].size, wanted[x])

    def _add(self, step: Step) -> None:
        virtual = self._plan.sources
        if isinstance(step, Iterate):
            self._add_loop(step)
        elif isinstance(step, Append) and step in self._plan.logged:
            self._add_patches(step)
        elif isinstance(step, Apply) and step.inputs and step.inputs[0] in virtual and is_lookup(step):
            key = tuple([self._new.get(x, x) for x in step.inputs[1:]])
            self._new[step.outputs[0]] = self._tables.read(step.inputs[0], Region(step.op, key))  # type: ignore[arg-type]
        elif isinstance(step, Apply) and is_total(step) and step.inputs[0] in virtual:
            self._new[step.outputs[0]] = self._tables.total(step)
        else:
            # A virtual table's own node is pruned, since nothing reads it.
            self._builder.emit(copy := substituted(step, self._new))
            if isinstance(step, Apply) and isinstance(copy, Apply) and step.outputs[0] in virtual:
                self._tables.note(step, copy)

    def _add_patches(self, step: Append) -> None:
        if not (patches := self._tables.patches(step.value)):
            return
        axes = max(patch.region.keyed_axes for patch in patches)
        log = Log(step.value, axes, self._plan.elements_patched(step.value), self._loop, new_counter())
        starts = self._recorded(log.length.size, step.history)
        for region, values, _ in patches:
            with self._builder.under(region.condition):
                log.store_new(self._builder, log.extend(self._builder, region), values)
        self._patches[step] = Patches(log, starts, self._recorded(log.length.size, step.history))

    def _lender(self, x: Variable, busy: set[Variable]) -> Variable:
        """A table that holds the background of `x`, and is not `busy` if that can be helped."""
        background = self._plan.backgrounds[x]
        assert background is not None
        if isinstance(background, Fill):
            spares = self._spares[background, shape_of(x)]
        elif background not in busy or self._plan.carries[background].next not in self._plan.sources:
            return background
        else:
            spares = self._spares[self._plan.carries[background]]
        if all(current in busy for _, current in spares):
            if isinstance(background, Fill):
                number = scalar_constant(background.number.item(), x.dtype)
                initial = self._outside.add(stretched_to(number, shape_of(x)))
            else:
                initial = self._plan.carries[background].initial
            spares.append((initial, Variable(x.type)))
        return next(current for _, current in spares if current not in busy)

    def _borrow(self, x: Variable, writes: list[Write], busy: set[Variable]) -> _Loan:
        builder, lender = self._builder, self._lender(x, busy)
        loan = _Loan(lender, self._new.get(lender, lender), [])
        busy.add(lender)
        for write in writes:
            with builder.under(write.region.condition):
                loan.undo.insert(0, Write(write.region, builder.add(write.region.read(loan.table))))
            loan.table = write.to(builder, loan.table)
        return loan

    def _add_loop(self, loop: Iterate) -> None:
        builder, virtual, new = self._builder, self._plan.sources, self._new
        constants = [x for x in constants_of(loop) if x in virtual]
        borrowers = [k for k, state in enumerate(loop.states) if state.final in virtual]
        busy = {*constants_of(loop), *(s.initial for s in loop.states if s.final not in virtual)}
        operands = [*constants, *(loop.states[k].initial for k in borrowers)]
        writes = [self._tables.writes(x) for x in operands]
        loans = [self._borrow(x, own, busy) for x, own in zip(operands, writes, strict=True)]
        lent = {x: loan.table for x, loan in zip(constants, loans, strict=False)}
        inner = substituted(loop, new | lent)
        assert isinstance(inner, Iterate)
        states, logs = list(inner.states), []
        for k, state in enumerate(loop.states):
            states[k] = states[k]._replace(initial=new.get(state.initial, state.initial))
        for k, loan in zip(borrowers, loans[len(constants) :], strict=True):
            states[k] = states[k]._replace(initial=loan.table, final=Variable(loan.table.type))
            inner, log = _logged(inner, states[k], new_counter())
            logs.append((k, loan, log))
        builder.emit(replace(inner, states=states))
        for k, loan, _ in logs:
            loan.table = builder.rejoined(states[k].final, loan.table)
        for k, loan, log in logs:
            state, count = loop.states[k], builder.bind(log.length.size, log.total)
            loan.undo.insert(0, Write(*log.entries(builder, 0, count, undo=True)))
            region, values = log.entries(builder, 0, count, undo=False)
            self._tables.made_by[state.final] = Write(region._replace(condition=builder.condition), values)
            new[state.final] = builder.add(region.write(new.get(state.initial, state.initial), values))
        for loan in loans:
            for write in loan.undo:
                loan.table = write.to(builder, loan.table)
            new[loan.lender] = loan.table

    def _committed(self) -> list[State]:
        """The carries, once the writes that make their next values are added."""
        builder, new, virtual = self._builder, self._new, self._plan.sources
        writes = {s: self._tables.writes(s.next) for s in self._loop.states if s.next in virtual}

        def written(table: Variable, owner: Hashable) -> Variable:
            table = new.get(table, table)
            for write in writes.get(owner, ()):  # type: ignore[call-overload]
                table = write.to(builder, table)
            return table

        states = [
            s._replace(next=written(self._plan.backgrounds[s.next] if s in writes else s.next, s))  # type: ignore[arg-type]
            for s in self._loop.states
        ]
        for owner, spares in self._spares.items():
            states += [State(start, x, written(x, owner), Variable(x.type)) for start, x in spares]
        return states
