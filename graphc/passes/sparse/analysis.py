"""Decides which tables of a step are virtual: never formed, but computed at the regions that are read.

A table must be formed if anything reads all of it. A virtual one may still become a carry's next value, an
operand of an inner loop or a row of a history, provided that its base is a carry or a number. It may
be summed if its base is zero.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence

from graphc.ir import sizes
from graphc.ir.graph import Apply, Variable
from graphc.ir.sizes import Size
from graphc.ops.control import IfElse
from graphc.ops.elementwise import Elementwise
from graphc.ops.gather import Gather
from graphc.ops.indexing import Update
from graphc.ops.primitive import shape_of
from graphc.ops.reduce import Reduce
from graphc.ops.slicing import Slice
from graphc.passes.shapes.program import (
    Append,
    Bind,
    CarriedValue,
    ProgramLoop,
    Step,
    all_steps,
    found_lengths,
    read_by,
    tensor_inputs,
)
from graphc.passes.sparse.bases import Bases, Fill, is_filled_with
from graphc.passes.sparse.regions import (
    Definition,
    Region,
    chain_of,
    elements_written,
    inner_loops,
    is_small,
)

# Each virtual table may be computed at each region, by recursion. These bound the code and the depth.
_MOST_READS, _MOST_VIRTUAL = 4096, 200


def is_lookup(step: Step) -> bool:
    """Whether it reads a small part of its first input."""
    is_selection = isinstance(step, Apply) and isinstance(step.op, Slice | Gather)
    return is_selection and is_small(sizes.product(shape_of(step.outputs[0])), step.inputs[0])  # type: ignore[union-attr]


def is_total(node: Apply) -> bool:
    op = node.op
    return isinstance(op, Reduce) and op.combiner == "add" and all(node.outputs[0].broadcastable)


def bound_in(loop: ProgramLoop) -> Iterator[sizes.Symbol | None]:
    yield from (loop.header.position, *loop.header.zeroed)
    for step in all_steps(loop.body, into_loops=False):
        if isinstance(step, ProgramLoop):
            yield from bound_in(step)
        elif isinstance(step, Bind):
            yield step.symbol
        elif isinstance(step, Apply):
            yield from (symbol for shape in found_lengths(step) for symbol in shape)


class TableAnalysis:
    def __init__(self, loop: ProgramLoop, replayable: Collection[Variable]) -> None:
        self._loop, self._steps = loop, list(all_steps(loop.body, into_loops=False))
        self._finals, self._inner_symbols = inner_loops(loop), set(bound_in(loop))
        # The tables that each virtual one is made from, in order of definition.
        self.sources = dict(part for step in self._steps for part in self._candidates(step))
        appends = [step for step in self._steps if isinstance(step, Append) and step.history in replayable]
        # The rows that go to a log.
        self.logged = [step for step in appends if step.value.ndim and is_small(0, step.value)]
        chains = {carry: chain_of(carry, self._finals) for carry in loop.carries}
        self._chains = {
            carry: chain
            for carry, chain in chains.items()
            if chain is not None and is_small(elements_written(chain), carry.current)
        }
        self._settle()
        for carry, chain in self._chains.items():
            self._keep_as_written(carry, chain)
        updates = sum(x in self._finals or isinstance(x.owner and x.owner.op, Update) for x in self.sources)
        reads = updates + sum(is_lookup(step) and step.inputs[0] in self.sources for step in self._steps)  # type: ignore[union-attr]
        if len(self.sources) > _MOST_VIRTUAL or reads * len(self.sources) > _MOST_READS:
            self.sources = {}
            self._settle()

    def _candidates(self, step: Step) -> Iterator[tuple[Variable, Sequence[Variable]]]:
        if isinstance(step, ProgramLoop):
            for link in (self._finals[carry.final] for carry in step.carries):
                if link.is_by_updates and is_small(elements_written([link]), link.after):
                    yield link.after, [link.before]
        elif isinstance(step, Apply) and isinstance(step.op, Update | Elementwise | IfElse):
            (y,), operands = step.outputs, tensor_inputs(step)
            alike = [x for x in operands if shape_of(x) == shape_of(y)]
            if isinstance(step.op, Update):
                if is_small(Region.updated_by(step).elements(y), y):
                    yield y, operands[:1]
            elif y.ndim and is_small(0, y) and (isinstance(step.op, Elementwise) or len(alike) == 2):
                yield y, alike

    def _form(self, tables: Sequence[Variable]) -> None:
        pending = list(tables)
        while pending:
            pending += self.sources.pop(pending.pop(), ())

    def _settle(self) -> None:
        for step in self._steps:
            if isinstance(step, Apply):
                is_read = is_lookup(step) or is_total(step)
                parts = step.inputs[:1] if is_read else self.sources.get(step.outputs[0], ())
                self._form([x for x in step.inputs if x not in parts])
            elif isinstance(step, Bind) or (isinstance(step, Append) and step not in self.logged):
                self._form(read_by(step))
        while True:
            tables, rows = self._unmet()
            if not tables and not rows:
                return
            self.logged = [step for step in self.logged if step not in rows]
            self._form([*tables, *(step.value for step in rows)])

    def _unmet(self) -> tuple[list[Variable], list[Append]]:
        """The virtual tables and the logged rows whose base does not suit their use."""
        self.bases = bases = Bases(self.sources)
        # The carries that change by a few rows a step, by each version of theirs that is in memory.
        self.carries: dict[Variable, CarriedValue] = {}
        tables = []
        for carry in self._loop.carries:
            if carry in self._chains:
                versions = [link.after for link in self._chains[carry] if link.after not in self.sources]
                self.carries |= dict.fromkeys([carry.current, *versions], carry)
            elif carry.next in self.sources and bases[carry.next] is carry.current:
                self.carries[carry.current] = carry
            if carry.next in self.sources and self.carries.get(bases[carry.next]) is not carry:  # type: ignore[arg-type]
                tables.append(carry.next)

        def is_at_hand(x: Variable) -> bool:
            if isinstance(bases[x], Fill):
                return self._inner_symbols.isdisjoint(sizes.symbols(*shape_of(x)))
            return bases[x] in self.carries

        for loop in (step for step in self._steps if isinstance(step, ProgramLoop)):
            operands = [*(carry.final for carry in loop.carries), *constants_of(loop)]
            tables += [x for x in operands if x in self.sources and not is_at_hand(x)]
            tables += [
                s.initial for s in loop.carries if s.final not in self.sources and s.initial in self.sources
            ]
        summed = [step.inputs[0] for step in self._steps if isinstance(step, Apply) and is_total(step)]
        tables += [x for x in summed if x in self.sources and not is_filled_with(bases[x], 0)]
        rows = [step for step in self.logged if not is_at_hand(step.value)]
        return tables, rows

    def _keep_as_written(self, carry: CarriedValue, chain: Sequence[Definition]) -> None:
        """Forms a chain's versions, each in the memory of the last, if nothing needs that one any longer."""
        if carry.next not in self.sources:
            return
        own = {link.after for link in chain}
        last_read: defaultdict[Variable, int] = defaultdict(int)
        last_read.update({s.next: len(self._steps) for s in self._loop.carries})
        places: dict[Step, int] = {}
        for place, step in reversed(list(enumerate(self._steps))):
            places[step] = place
            if not (isinstance(step, Append) and step in self.logged and step.value in {carry.current, *own}):
                for x in read_by(step):
                    last_read[x] = max(last_read[x], place)
            results = (
                [s.final for s in step.carries]
                if isinstance(step, ProgramLoop)
                else getattr(step, "outputs", ())
            )
            for y in (y for y in results if y not in own):
                for x in self.sources.get(y, ()):
                    last_read[x] = max(last_read[x], last_read[y])
        if any(last_read[link.before] > places[link.step] for link in chain):
            return
        # A loop that takes two versions of one table needs a second copy of it.
        for loop in (step for step in self._steps if isinstance(step, ProgramLoop)):
            operands = [*(s.initial for s in loop.carries), *constants_of(loop)]
            if Counter(self.carries.get(self.bases[x]) for x in operands)[carry] > 1:  # type: ignore[arg-type]
                return
        before = self.sources
        self.sources = {x: parts for x, parts in before.items() if x not in own}
        if any(self._unmet()):
            self.sources = before
            self._unmet()

    def elements_patched(self, x: Variable) -> Size:
        """A guess at how many elements of a virtual table differ from its base."""
        return sizes.total(
            elements_written([self._finals.get(y) or Definition(y.owner, y, y)])  # type: ignore[arg-type]
            for y in self.updates_behind(x)
        )

    def updates_behind(self, x: Variable) -> list[Variable]:
        """The virtual results of updates and of inner loops that a table is made from."""
        found, pending = dict[Variable, None](), [x]
        while pending:
            if (y := pending.pop()) in self.sources and y not in found:
                found[y] = None
                pending += self.sources[y]
        return [y for y in found if y.owner is None or isinstance(y.owner.op, Update)]


def constants_of(loop: ProgramLoop) -> list[Variable]:
    """What a loop's steps read, which includes their own variables."""
    read = [*(x for step in loop.body for x in read_by(step)), *(carry.next for carry in loop.carries)]
    return list(dict.fromkeys(read))
