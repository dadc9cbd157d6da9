"""Decides which tables of a loop's body are virtual: computed only at the regions that are read.

A table must be materialised if anything reads all of it. A virtual one may still be a carry's next value, an
operand of an inner loop or a row of a history, provided that its base is a carry or a number. It may be
summed if its base is zero.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence

from graphc.ir import sizes
from graphc.ir.graph import Apply, Variable
from graphc.ops.primitive import shape_of
from graphc.ops.reduce import Reduce
from graphc.passes.shapes.program import (
    Append,
    Bind,
    CarriedValue,
    ProgramLoop,
    Step,
    all_steps,
    defined_by,
    found_lengths,
    loops_in,
    read_by,
    tensor_inputs,
)
from graphc.passes.sparse.bases import Base, Bases, Fill, is_filled_with
from graphc.passes.sparse.chains import Definition, chain_of, definitions_in, elements_written, is_small

# Each virtual table may be computed at each region, by recursion. These bound the code and the depth.
_MOST_READS, _MOST_VIRTUAL = 4096, 200


def is_small_lookup(node: Apply) -> bool:
    return node.op.is_lookup and is_small(sizes.product(shape_of(node.outputs[0])), node.inputs[0])


def is_total(node: Apply) -> bool:
    """Whether it sums all the elements of its input."""
    return isinstance(node.op, Reduce) and node.op.combiner == "add" and all(node.outputs[0].broadcastable)


def bound_in(loop: ProgramLoop) -> Iterator[sizes.Symbol | None]:
    for each in loops_in([loop], nested=True):
        yield from (each.header.position, *each.header.zeroed)
    for step in all_steps(loop.body):
        if isinstance(step, Bind):
            yield step.symbol
        elif isinstance(step, Apply):
            yield from (symbol for shape in found_lengths(step) for symbol in shape)


class TableAnalysis:
    """Starts with every candidate virtual, and materialises tables until all uses can be served."""

    def __init__(self, loop: ProgramLoop, replayable: Collection[Variable]) -> None:
        self._loop, self._steps = loop, loop.flat_body
        self._nodes = [step for step in self._steps if isinstance(step, Apply)]
        self._definitions, self._inner_symbols = definitions_in(loop), set(bound_in(loop))
        # The tables that each virtual one is made from, in order of definition.
        self.sources = {y: x for y in defined_by(*self._steps) if (x := self._sources_of(y)) is not None}
        appends = [step for step in self._steps if isinstance(step, Append) and step.history in replayable]
        # The rows that go to a log.
        self.logged = [step for step in appends if step.value.ndim and is_small(0, step.value)]
        self._chains = {
            carry: chain
            for carry in loop.carries
            if (chain := chain_of(carry, self._definitions)) is not None
            and is_small(elements_written(chain), carry.current)
        }
        self._settle()
        for carry, chain in self._chains.items():
            self._update_in_place(carry, chain)
        reads = len(self._definitions.keys() & self.sources.keys())
        reads += sum(is_small_lookup(node) and node.inputs[0] in self.sources for node in self._nodes)
        if len(self.sources) > _MOST_VIRTUAL or reads * len(self.sources) > _MOST_READS:
            self.sources = {}
            self._settle()

    def _sources_of(self, y: Variable) -> list[Variable] | None:
        """The tables that `y` is made from, or None if it cannot be virtual."""
        if (definition := self._definitions.get(y)) is not None:
            return [definition.before] if is_small(elements_written([definition]), y) else None
        if (node := y.owner) is None or not y.ndim:
            return None
        alike = [x for x in tensor_inputs(node) if shape_of(x) == shape_of(y)]
        is_pointwise = node.op.is_elementwise or (node.op.is_lazy and len(alike) == 2)
        return alike if is_pointwise and is_small(0, y) else None

    def _materialise(self, tables: Sequence[Variable]) -> None:
        pending = list(tables)
        while pending:
            pending += self.sources.pop(pending.pop(), ())

    def _settle(self) -> None:
        for step in self._steps:
            if isinstance(step, Apply):
                is_read = is_small_lookup(step) or is_total(step)
                parts = step.inputs[:1] if is_read else self.sources.get(step.outputs[0], ())
                self._materialise([x for x in step.inputs if x not in parts])
            elif not isinstance(step, ProgramLoop) and step not in self.logged:
                self._materialise(read_by(step))
        while any(unmet := self._unmet()):
            tables, rows = unmet
            self.logged = [step for step in self.logged if step not in rows]
            self._materialise([*tables, *(step.value for step in rows)])

    def _unmet(self) -> tuple[list[Variable], list[Append]]:
        """The virtual tables and the logged rows whose base does not suit their use."""
        self.bases = bases = Bases(self.sources)
        # The carries that change by a few rows a step, by each version of theirs that is in memory.
        self.carries: dict[Base, CarriedValue] = {}
        tables = []
        for carry in self._loop.carries:
            if carry in self._chains:
                versions = [link.after for link in self._chains[carry] if link.after not in self.sources]
                self.carries |= dict.fromkeys([carry.current, *versions], carry)
            elif carry.next in self.sources and bases[carry.next] is carry.current:
                self.carries[carry.current] = carry
            if carry.next in self.sources and self.carries.get(bases[carry.next]) is not carry:
                tables.append(carry.next)

        def is_at_hand(x: Variable) -> bool:
            if isinstance(bases[x], Fill):
                return self._inner_symbols.isdisjoint(sizes.symbols(*shape_of(x)))
            return bases[x] in self.carries

        for loop in loops_in(self._steps):
            operands = [*(carry.final for carry in loop.carries), *loop.reads]
            tables += [x for x in operands if x in self.sources and not is_at_hand(x)]
            tables += self.sources.keys() & {c.initial for c in loop.carries if c.final not in self.sources}
        summed = [node.inputs[0] for node in self._nodes if is_total(node)]
        tables += [x for x in summed if x in self.sources and not is_filled_with(bases[x], 0)]
        rows = [step for step in self.logged if not is_at_hand(step.value)]
        return tables, rows

    def _update_in_place(self, carry: CarriedValue, chain: Sequence[Definition]) -> None:
        """Materialises a chain's versions after all, if each is dead by the time the next overwrites it."""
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
            for y in set(defined_by(step)) - own:
                for x in self.sources.get(y, ()):
                    last_read[x] = max(last_read[x], last_read[y])
        if any(last_read[link.before] > places[link.step] for link in chain):
            return
        # A loop that takes two versions of one table needs a second copy of it.
        for loop in loops_in(self._steps):
            operands = [*(s.initial for s in loop.carries), *set(loop.reads)]
            if Counter(self.carries.get(self.bases[x]) for x in operands)[carry] > 1:
                return
        before = self.sources
        self.sources = {x: parts for x, parts in before.items() if x not in own}
        if any(self._unmet()):
            self.sources = before
            self._unmet()

    def updates_behind(self, x: Variable) -> list[Definition]:
        """The updates and inner loops by which a virtual table differs from its base."""
        found, pending = dict[Variable, None](), [x]
        while pending:
            if (y := pending.pop()) in self.sources and y not in found:
                found[y] = None
                pending += self.sources[y]
        return [self._definitions[y] for y in found if y in self._definitions]
