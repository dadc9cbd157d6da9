"""Fuses stages into loop nests, one depth at a time, and shrinks the buffers that then stay inside a loop.

Stages may share a loop if it has the same extent in each, and if each iteration reads only what that
same iteration wrote. So a softmax and its gradient become one loop over rows, around several loops over
a row, and what they pass between them shrinks to a row or to a register.
"""

from __future__ import annotations

import heapq
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import TypeAlias, TypeVar

from graphc.codegen.kernel.cost import (
    SCALAR_PENALTY,
    SHORT_LOOP,
    SHORT_ROW,
    instructions,
    is_short,
    store_cost,
)
from graphc.codegen.kernel.ir import (
    AXES,
    Access,
    Block,
    Buffer,
    For,
    Fused,
    Interface,
    Invoke,
    KernelProgram,
    Lowered,
    Product,
    Stage,
    Statement,
    Store,
)
from graphc.codegen.kernel.traversal import (
    Rewriter,
    accesses_in,
    buffers_of,
    buffers_touched,
    flattened,
    loads_in,
)
from graphc.ir import sizes
from graphc.ir.sizes import Shape, Size, Symbol, likely
from graphc.ops.scalar import SLOPES

# LLVM's time grows faster than the size of a loop, and so does the spilling of registers.
_LARGEST_LOOP = 1500
# A search for a cycle gives up after this many groups, which keeps fusion linear in the size of the graph.
_LONGEST_SEARCH = 200
# Below this many iterations, it does not matter that a scatter keeps a loop off the other threads.
_WORTH_THREADS = 50_000
_MANY_ROWS = 4 * SHORT_ROW
# In one loop, a function and its slope on the same operand share most of their instructions.
_SHARED_WORK = {str(op): function for function, slope in SLOPES.items() for op in (function, slope)}

_Fusible = TypeVar("_Fusible", bound=Lowered)


class _Group:
    """Steps that will share a loop at one depth; or a single step that has no loop there."""

    def __init__(self, number: int, step: Lowered, depth: int) -> None:
        self.members, self.is_product = [number], isinstance(step, Product)
        # Each neighbour, and whether all that passes between the two stays within an iteration.
        self.before: dict[_Group, bool] = {}
        self.after: dict[_Group, bool] = {}
        # Greater than that of every group before it.
        self.rank = 0
        self.extent: sizes.Size | None = None
        # Of its code; and the work of an iteration, where this loop is vectorised and where an inner one is.
        self.size = self.flat_cost = self.nested_cost = 0
        if isinstance(step, Stage) and len(step.extents) > depth and not _stands_alone(step, depth):
            self.extent, self.size = step.extents[depth], store_cost(step.store)
            inner = step.extents[depth + 1 :]
            cost = self.size * math.prod(map(likely, inner))
            self.flat_cost, self.nested_cost = (cost, 0) if _fills_vectors(self.extent, inner) else (0, cost)

    def suits(self, other: _Group) -> bool:
        if self.extent is None or self.extent != other.extent or self.size + other.size > _LARGEST_LOOP:
            return False
        # Work beside a vectorised loop over a row is scalar, so it must be little in comparison.
        flat, nested = self.flat_cost + other.flat_cost, self.nested_cost + other.nested_cost
        if nested and flat > instructions("exp") and flat * SCALAR_PENALTY > nested / 2:
            return False
        return self.after.get(other, True) and self.before.get(other, True) and not self._has_detour(other)

    def _has_detour(self, other: _Group) -> bool:
        """Whether a third group must run between the two."""
        first, last = (self, other) if self.rank < other.rank else (other, self)
        pending = [group for group in first.after if group is not last]
        seen: set[_Group] = set()
        while pending:
            group = pending.pop()
            if group is last or len(seen) > _LONGEST_SEARCH:
                return True
            if group.rank < last.rank and group not in seen:
                seen.add(group)
                pending += group.after
        return False

    def follow(self, earlier: _Group, within_iteration: bool) -> None:
        if earlier is not self:
            self.before[earlier] = earlier.after[self] = within_iteration and self.before.get(earlier, True)
            pending = [earlier]
            while pending:
                group = pending.pop()
                for later in [self] if group is earlier else group.after:
                    if later.rank <= group.rank:
                        later.rank = group.rank + 1
                        pending.append(later)

    def absorb(self, other: _Group) -> None:
        self.members += other.members
        self.size += other.size
        self.flat_cost += other.flat_cost
        self.nested_cost += other.nested_cost
        for group in other.before:
            del group.after[other]
        for group in other.after:
            del group.before[other]
        for group, within_iteration in other.before.items():
            self.follow(group, within_iteration)
        for group, within_iteration in other.after.items():
            group.follow(self, within_iteration)


def _fills_vectors(extent: Size, inner: Shape) -> bool:
    """Whether a loop is likely to be the one that is vectorised, rather than those inside it."""
    has_short_rows = all(sizes.at_most(length, SHORT_ROW) for length in inner)
    is_small = has_short_rows and sizes.at_most(sizes.product(inner), SHORT_ROW**2)
    return is_short(sizes.product(inner)) or (is_small and likely(extent) > _MANY_ROWS)


def _stands_alone(stage: Stage, depth: int) -> bool:
    """Whether this loop of the stage would keep others from being vectorised, or spread over threads."""
    store, counter = stage.store, AXES[depth]
    if depth or counter not in store.overlapping or not store.target.arguments:
        return counter in store.carrying
    iterations = math.prod(map(likely, stage.extents))
    has_cheap_partials = (
        store.combiner is not None and SHORT_LOOP * likely(store.access.buffer.size) < iterations
    )
    return iterations > _WORTH_THREADS and not has_cheap_partials


# The `Access.slab` of a buffer that an iteration keeps to, if there is one.
_Slab: TypeAlias = tuple[Size, Size] | None
_Use: TypeAlias = tuple[Buffer, _Slab]


def _uses_of(step: Lowered, counter: Symbol) -> tuple[list[_Use], list[_Use]]:
    """The buffers that a step reads and those that it writes, each with its slab."""
    if isinstance(step, Stage):
        written, *read = ((access.buffer, access.slab(counter)) for access in step.store.accesses)
        return read, [written]
    reads, writes = buffers_of(step)
    return [(buffer, None) for buffer in reads], [(buffer, None) for buffer in writes]


class _Grouper:
    """Takes steps in the program's order, and merges their groups greedily. A step is known by its number."""

    def __init__(self, depth: int) -> None:
        self._depth = depth
        self._group_of: list[_Group] = []
        # For each buffer, the step and the slab of its last write, and of the reads since.
        self._last_write: dict[Buffer, tuple[int, _Slab]] = {}
        self._reads_since: defaultdict[Buffer, list[tuple[int, _Slab]]] = defaultdict(list)
        self._users: defaultdict[_Use, list[int]] = defaultdict(list)
        # For a function and its operand, the first step that computes it or its slope.
        self._computers: dict[Hashable, int] = {}
        self._last_barrier: _Group | None = None

    def add(self, step: Lowered) -> None:
        number = len(self._group_of)
        self._group_of.append(group := _Group(number, step, self._depth))
        reads, writes = _uses_of(step, AXES[self._depth])

        def follow(earlier: int, its_slab: _Slab, slab: _Slab) -> None:
            group.follow(self._group_of[earlier], slab is not None and slab == its_slab)

        producers = set()
        for buffer, slab in reads + writes:
            if buffer in self._last_write:
                follow(*self._last_write[buffer], slab)
                producers.add(self._last_write[buffer][0])
            if slab is not None:
                self._users[buffer, slab].append(number)
        for part in step.store.parts if isinstance(step, Stage) else ():
            if part.op in _SHARED_WORK:
                producers.add(self._computers.setdefault((_SHARED_WORK[part.op], *part.arguments), number))
        # A carry is overwritten at the end of a step, once all that needs its old value has run.
        for buffer, slab in writes:
            for reader, its_slab in self._reads_since.pop(buffer, ()):
                follow(reader, its_slab, slab)
            self._last_write[buffer] = number, slab
        for buffer, slab in reads:
            self._reads_since[buffer].append((number, slab))
        if self._last_barrier is not None:
            group.follow(self._last_barrier, False)
        if not isinstance(step, Stage | Product | Invoke):
            self._last_barrier = group
        for producer in sorted(producers, reverse=True):
            self._merge(producer, number)

    def finish(self) -> list[_Group]:
        # Readers of the same data come second, so that they never stand between a writer and its reader.
        for siblings in self._users.values():
            for i, j in itertools.pairwise(siblings):
                self._merge(i, j)
        return _in_order(self._group_of)

    def _merge(self, i: int, j: int) -> None:
        a, b = sorted((self._group_of[i], self._group_of[j]), key=lambda group: -len(group.members))
        if a is not b and a.suits(b):
            a.absorb(b)
            for member in b.members:
                self._group_of[member] = a


def _grouped(steps: Sequence[_Fusible], depth: int) -> list[list[_Fusible]]:
    """The steps in groups that share a loop at this depth, in an order that they can run in."""
    grouper = _Grouper(depth)
    for step in steps:
        grouper.add(step)
    return [[steps[member] for member in sorted(group.members)] for group in grouper.finish()]


def _in_order(groups: Sequence[_Group]) -> list[_Group]:
    """A topological order, as near to the program's own as can be, which keeps buffers short-lived.

    But a loop over the result of a product follows it at once, while that result is in the cache.
    """
    waiting = {group: len(group.before) for group in groups}
    ready = [(True, max(group.members), group) for group, count in waiting.items() if not count]
    heapq.heapify(ready)
    order = []
    while ready:
        order.append(heapq.heappop(ready)[-1])
        for later in order[-1].after:
            waiting[later] -= 1
            if not waiting[later]:
                can_wait = not order[-1].is_product or later.extent is None
                heapq.heappush(ready, (can_wait, max(later.members), later))
    assert len(order) == len(waiting), "fusion made a cycle"
    return order


class _Nester:
    def __init__(self, steps: Sequence[Lowered], interface: Interface) -> None:
        leaves: list[Lowered] = list(flattened(steps))
        opaque = [step for step in leaves if not isinstance(step, Stage)]
        self._pinned = interface.given.union(*map(buffers_touched, opaque))
        self._uses = Counter(b for step in leaves if isinstance(step, Stage) for b in buffers_touched(step))
        # For each buffer that stays inside a loop, the depths of the loops whose axes it loses.
        self._depths: defaultdict[Buffer, list[int]] = defaultdict(list)
        self._shrunk: dict[Buffer, Buffer] = {}
        self._rewriter = Rewriter({}, self._depths, self._shrink)

    def steps(self, steps: Sequence[Lowered]) -> Iterator[Fused]:
        for group in _grouped(steps, 0):
            if isinstance(first := group[0], Stage):
                yield self._statement([step for step in group if isinstance(step, Stage)], 0)
            else:
                yield (
                    Block(first.control, list(self.steps(first.body))) if isinstance(first, Block) else first
                )

    def _statement(self, stages: Sequence[Stage], depth: int) -> Statement:
        if len(stages[0].extents) == depth:
            return self._rewriter.store(stages[0].store)
        inside = self._staying_inside([stage.store for stage in stages], depth)
        for buffer in inside:
            self._depths[buffer].append(depth)
        groups = _grouped(stages, depth + 1) if len(stages) > 1 else [stages]
        body = [self._statement(group, depth + 1) for group in groups]
        own = [self._shrunk[buffer] for buffer in inside if self._depths[buffer][-1] == depth]
        return For(AXES[depth], stages[0].extents[depth], body, own)

    def _staying_inside(self, stores: Sequence[Store], depth: int) -> list[Buffer]:
        """The buffers that only these stores use, and each iteration only in a slab of its own."""
        slabs: defaultdict[Buffer, list[_Slab]] = defaultdict(list)
        for access in accesses_in(stores):
            slabs[access.buffer].append(access.slab(AXES[depth]))
        # Nothing writes an empty buffer, though a loop that will not run may read it.
        written = {store.access.buffer for store in stores} - self._pinned
        # An indirect offset was computed with the strides of the whole buffer.
        indirect = [x.access for x in loads_in(stores) if x.arguments]
        written -= {access.buffer for access in indirect if not self._leads(access, depth)}
        return [
            buffer
            for buffer, found in slabs.items()
            if buffer in written and len(found) == self._uses[buffer] and len(set(found)) == 1 and found[0]
        ]

    def _leads(self, access: Access, depth: int) -> bool:
        """Whether dropping this loop's axis leaves the strides of all the remaining ones as they are."""
        dropped = {AXES[d].size for d in self._depths.get(access.buffer, ())}
        axes = range(access.axis_of(AXES[depth]) or 0)
        return all(access.shape[axis] == 1 or access.index[axis] in dropped for axis in axes)

    def _shrink(self, access: Access) -> Access:
        dropped = {access.axis_of(AXES[depth]) for depth in self._depths[access.buffer]}
        index, shape = (
            tuple([part for axis, part in enumerate(parts) if axis not in dropped])
            for parts in (access.index, access.shape)
        )
        if access.buffer not in self._shrunk:
            self._shrunk[access.buffer] = Buffer(access.buffer.dtype, sizes.product(shape))
        return replace(access, buffer=self._shrunk[access.buffer], index=index, shape=shape)


def fuse(steps: Sequence[Lowered], interface: Interface) -> KernelProgram[Fused]:
    return KernelProgram(list(_Nester(steps, interface).steps(steps)), interface)
