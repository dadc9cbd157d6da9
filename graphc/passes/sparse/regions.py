"""The parts of a table that nodes read and update, and the chains of updates that make a carry."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from graphc.ir import sizes
from graphc.ir.graph import Apply, Variable
from graphc.ir.sizes import Shape, Size
from graphc.ops import scalar
from graphc.ops.elementwise import cast
from graphc.ops.gather import Gather, Scatter
from graphc.ops.indexing import Update
from graphc.ops.primitive import shape_of
from graphc.ops.shape import Iota, Reshape, insert_axes
from graphc.ops.slicing import Slice, Span, UpdateSlice, spans
from graphc.passes.shapes.program import CarriedValue, Phi, ProgramLoop, all_steps, size_of, size_variables

# An element costs about this many times more in a log than in a pass over a table, besides a fixed cost.
RATIO, OVERHEAD = 16, 128
# What a length that is given at run time may grow to, and the guess at the steps of a loop that may stop.
_LONG, _USUAL_STEPS = 1 << 20, 256


def is_small(count: Size, table: Variable) -> bool:
    """Whether so many elements are few beside the table, or may be in a later call with other lengths."""
    whole = sizes.product(shape_of(table))
    return any(
        RATIO * sizes.hint(sizes.substitute(count, grown)) + OVERHEAD
        <= sizes.hint(sizes.substitute(whole, grown))
        for grown in [{}, *({symbol: _LONG} for symbol in sizes.symbols(whole))]
    )


def _integer(size: Size) -> Variable:
    return size_variables((size,))[0]


class Region(NamedTuple):
    """A selection. Its key has values, and is known to be in range, only where the condition holds."""

    op: Slice | Gather
    key: tuple[Variable, ...]
    condition: Size = 1

    @staticmethod
    def updated_by(node: Apply, condition: Size = 1) -> Region:
        assert isinstance(node.op, Update)
        return Region(node.op.selection(), node.inputs[2:], condition)  # type: ignore[arg-type]

    @staticmethod
    def of_rows(positions: Variable, lengths: Shape) -> Region:
        """The inverse of `positions`."""
        key = []
        for length in lengths[:0:-1]:
            key.append(positions % _integer(length))
            positions = positions // _integer(length)
        return Region(Gather(0), (positions, *key[::-1]))

    def read(self, table: Variable) -> Variable:
        return self.op.apply(table, *self.key)

    def write(self, table: Variable, values: Variable, adds: bool = False) -> Variable:
        op = UpdateSlice(self.op.layout, adds) if isinstance(self.op, Slice) else Scatter(self.op.axis, adds)
        return op.apply(table, values, *self.key)

    def spans(self, whole: Shape) -> list[Span]:
        assert isinstance(self.op, Slice)
        return spans(self.op.layout, map(size_of, self.key), whole)

    def shape(self, whole: Shape) -> Shape:
        if isinstance(self.op, Slice):
            return tuple([span.length for span in self.spans(whole) if span.length is not None])
        rank = max(index.ndim for index in self.key)
        columns = zip(*((1,) * (rank - index.ndim) + shape_of(index) for index in self.key), strict=True)
        picked = (sizes.stretched(*column) for column in columns)
        return (*whole[: self.op.axis], *picked, *whole[self.keyed_axes :])

    def elements(self, table: Variable) -> Size:
        return sizes.product(self.shape(shape_of(table)))

    @property
    def keyed_axes(self) -> int:
        """How many leading axes the key speaks of. The rest make a row."""
        if isinstance(self.op, Gather):
            return self.op.axis + len(self.key)
        items = enumerate(self.op.layout, 1)
        return max((count for count, item in items if item == "index" or any(item)), default=1)

    def positions(self, lengths: Shape) -> Variable:
        """The number of each selected row, where the rows are counted over leading axes of these lengths."""
        if isinstance(self.op, Slice):
            numbers = Reshape().apply(
                Iota().apply(_integer(sizes.product(lengths))), *size_variables(lengths)
            )
            return Slice(self.op.layout[: len(lengths)]).apply(numbers, *self.key)
        rank, axis = max(index.ndim for index in self.key), self.op.axis
        total = insert_axes(Iota().apply(_integer(sizes.product(lengths[:axis]))), range(1, 1 + rank))
        for index, length in zip(self.key, size_variables(lengths[axis:]), strict=False):
            signed = cast(index, "int64")
            total = total * length + scalar.switch(signed < 0, signed + length, signed)
        rest = _integer(sizes.product(lengths[self.keyed_axes :]))
        return insert_axes(total, [total.ndim]) * rest + Iota().apply(rest)


class Definition(NamedTuple):
    """A step that makes one version of a table from the one before."""

    step: Apply | ProgramLoop
    before: Variable
    after: Variable

    @property
    def carry(self) -> CarriedValue:
        assert isinstance(self.step, ProgramLoop)
        return next(carry for carry in self.step.carries if carry.final is self.after)

    @property
    def is_by_updates(self) -> bool:
        assert isinstance(self.step, ProgramLoop)
        return chain_of(self.carry, inner_loops(self.step)) is not None


def inner_loops(loop: ProgramLoop) -> dict[Variable, Definition]:
    """By their final values."""
    inner = [step for step in all_steps(loop.body, into_loops=False) if isinstance(step, ProgramLoop)]
    return {s.final: Definition(step, s.initial, s.final) for step in inner for s in step.carries}


def chain_of(carry: CarriedValue, finals: Mapping[Variable, Definition]) -> list[Definition] | None:
    """The links from a carry to its next value, if it is made by updates alone, in inner loops too."""
    links, x = [], carry.next
    while x is not carry.current:
        if x.owner is not None and isinstance(x.owner.op, Phi):
            x = x.owner.inputs[0]
            continue
        if x.owner is not None and isinstance(x.owner.op, Update):
            links.append(Definition(x.owner, x.owner.inputs[0], x))
        elif x in finals and finals[x].is_by_updates:
            links.append(finals[x])
        else:
            return None
        x = links[-1].before
    return links[::-1]


def inner_chain(link: Definition) -> list[Definition]:
    assert isinstance(link.step, ProgramLoop)
    return chain_of(link.carry, inner_loops(link.step)) or []


def step_count(loop: ProgramLoop) -> Size:
    return loop.header.count if loop.header.stop == 0 else sizes.minimum(loop.header.count, _USUAL_STEPS)


def elements_written(links: Sequence[Definition]) -> Size:
    return sizes.total(
        step_count(link.step) * elements_written(inner_chain(link))
        if isinstance(link.step, ProgramLoop)
        else Region.updated_by(link.step).elements(link.after)
        for link in links
    )


def keyed_axes(links: Sequence[Definition]) -> int:
    counts = (
        keyed_axes(inner_chain(link))
        if isinstance(link.step, ProgramLoop)
        else Region.updated_by(link.step).keyed_axes
        for link in links
    )
    return max(counts, default=1)
