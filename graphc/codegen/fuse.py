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
from collections.abc import Sequence
from dataclasses import replace

from graphc.codegen.cost import (
    SCALAR_PENALTY,
    SHORT_LOOP,
    SHORT_ROW,
    instructions,
    is_short,
    likely,
    store_cost,
)
from graphc.codegen.kernel import (
    AXES,
    Access,
    Block,
    Buffer,
    Interface,
    Invoke,
    Loop,
    Opaque,
    Product,
    Stage,
    Statement,
)
from graphc.codegen.traversal import Rewriter, buffers_of, flattened
from graphc.ir import sizes

# LLVM's time grows faster than the size of a loop, and so does the spilling of registers.
_LARGEST_LOOP = 1500
# A search for a cycle gives up after this many groups, which keeps fusion linear in the size of the graph.
_LONGEST_SEARCH = 200
# Below this many iterations, it does not matter that a scatter keeps a loop off the other threads.
_WORTH_THREADS = 50_000


class _Group:
    """Steps that will share a loop at one depth; or a single step that has no loop there."""

    def __init__(self, number: int, step: Stage | Opaque, depth: int) -> None:
        self.members = [number]
        # Each neighbour, and whether all that passes between the two stays within an iteration.
        self.before: dict[_Group, bool] = {}
        self.after: dict[_Group, bool] = {}
        # Greater than that of every group before it.
        self.rank = 0
        self.extent: sizes.Size | None = None
        self.size = self.flat_cost = self.nested_cost = 0
        if isinstance(step, Stage) and len(step.extents) > depth and not _stands_alone(step, depth):
            self.extent, self.size = step.extents[depth], store_cost(step.store)
            inner = step.extents[depth + 1 :]
            cost = self.size * math.prod(map(likely, inner))
            is_flat = is_short(sizes.product(inner)) or (
                likely(self.extent) > 4 * SHORT_ROW
                and all(sizes.at_most(length, SHORT_ROW) for length in inner)
                and sizes.at_most(sizes.product(inner), SHORT_ROW**2)
            )
            self.flat_cost, self.nested_cost = (cost, 0) if is_flat else (0, cost)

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


def _grouped(steps: Sequence[Stage | Opaque], depth: int) -> list[list[Stage | Opaque]]:
    """The steps in groups that share a loop at this depth, in an order that they can run in."""
    counter = AXES[depth]
    group_of: list[_Group] = []

    def merge(i: int, j: int) -> None:
        a, b = sorted((group_of[i], group_of[j]), key=lambda group: -len(group.members))
        if a is not b and a.suits(b):
            a.absorb(b)
            for member in b.members:
                group_of[member] = a

    last_write: dict[Buffer, tuple[int, object]] = {}
    readers: defaultdict[object, list[int]] = defaultdict(list)
    unfinished_reads: defaultdict[Buffer, list[tuple[int, object]]] = defaultdict(list)
    last_barrier: _Group | None = None
    for number, step in enumerate(steps):
        group = _Group(number, step, depth)
        group_of.append(group)
        touched: list[tuple[Buffer, object]]
        if isinstance(step, Stage):
            touched = [
                (access.buffer, access.slab(counter)) for access in [*step.store.loads, step.store.access]
            ]
            written = touched[-1:]
        else:
            reads, writes = buffers_of(step)
            written = [(buffer, None) for buffer in writes]
            touched = [*((buffer, None) for buffer in reads), *written]
        producers = set()
        for buffer, slab in touched:
            if buffer in last_write:
                producer, written_slab = last_write[buffer]
                group.follow(group_of[producer], slab is not None and slab == written_slab)
                producers.add(producer)
            if slab is not None:
                readers[buffer, slab].append(number)
        # A carry is overwritten at the end of a step, once all that needs its old value has run.
        for buffer, slab in written:
            for reader, read_slab in unfinished_reads.pop(buffer, ()):
                group.follow(group_of[reader], slab is not None and slab == read_slab)
        for buffer, slab in touched[: len(touched) - len(written)]:
            unfinished_reads[buffer].append((number, slab))
        last_write.update({buffer: (number, slab) for buffer, slab in written})
        if last_barrier is not None:
            group.follow(last_barrier, False)
        if not isinstance(step, Stage | Product | Invoke):
            last_barrier = group
        for producer in sorted(producers, reverse=True):
            merge(producer, number)
    # Readers of the same data come second, so that they never stand between a writer and its reader.
    for siblings in readers.values():
        for i, j in itertools.pairwise(siblings):
            merge(i, j)
    return [[steps[member] for member in sorted(group.members)] for group in _in_order(group_of)]


def _in_order(groups: Sequence[_Group]) -> list[_Group]:
    """As near to the program's own order as the dependences allow, which keeps buffers short-lived."""
    waiting = {group: len(group.before) for group in groups}
    ready = [(max(group.members), group) for group, count in waiting.items() if not count]
    heapq.heapify(ready)
    order = []
    while ready:
        order.append(heapq.heappop(ready)[1])
        for later in order[-1].after:
            waiting[later] -= 1
            if not waiting[later]:
                heapq.heappush(ready, (max(later.members), later))
    assert len(order) == len(waiting), "fusion made a cycle"
    return order


def _accesses(stages: Sequence[Stage]) -> list[Access]:
    return [access for stage in stages for access in (stage.store.access, *stage.store.loads)]


class _Nester:
    def __init__(self, steps: Sequence[Stage | Opaque], interface: Interface) -> None:
        steps = list(flattened(steps))
        opaque = [buffers_of(step) for step in steps if not isinstance(step, Stage)]
        self._pinned = {*interface.inputs, *interface.constants, *interface.outputs}
        self._pinned.update(buffer for reads, writes in opaque for buffer in (*reads, *writes))
        self._uses = Counter(
            access.buffer for access in _accesses([s for s in steps if isinstance(s, Stage)])
        )
        # For each buffer that stays inside a loop, the depths of the loops whose axes it loses.
        self._depths: defaultdict[Buffer, list[int]] = defaultdict(list)
        self._shrunk: dict[Buffer, Buffer] = {}
        self._rewriter = Rewriter({}, self._shrink)

    def steps(self, steps: Sequence[Stage | Opaque]) -> list[Statement | Opaque]:
        fused: list[Statement | Opaque] = []
        for first, *rest in _grouped(steps, 0):
            if isinstance(first, Stage):
                fused.append(self.statement([first, *rest], 0))  # type: ignore[list-item]
            else:
                fused.append(
                    replace(first, body=self.steps(first.body)) if isinstance(first, Block) else first
                )
        return fused

    def statement(self, stages: Sequence[Stage], depth: int) -> Statement:
        if len(stages[0].extents) == depth:
            return self._rewriter.store(stages[0].store)
        slabs: defaultdict[Buffer, list[object]] = defaultdict(list)
        for access in _accesses(stages):
            slabs[access.buffer].append(access.slab(AXES[depth]))
        # Nothing writes an empty buffer, though a loop that will not run may read it.
        written = {stage.store.access.buffer for stage in stages} - self._pinned
        inside = [
            buffer
            for buffer, found in slabs.items()
            if buffer in written and len(found) == self._uses[buffer] and len(set(found)) == 1 and found[0]
        ]
        # An indirect offset was computed with the strides of the whole buffer.
        indirect = {
            part.detail.buffer
            for stage in stages
            for part in (stage.store.target, *stage.store.parts)
            if part.op == "load" and part.arguments and not self._leads(part.detail, depth)
        }
        inside = [buffer for buffer in inside if buffer not in indirect]
        for buffer in inside:
            self._depths[buffer].append(depth)
        groups = _grouped(stages, depth + 1) if len(stages) > 1 else [stages]
        body = [self.statement(group, depth + 1) for group in groups]  # type: ignore[arg-type]
        own = [self._shrunk[buffer] for buffer in inside if self._depths[buffer][-1] == depth]
        return Loop(AXES[depth], stages[0].extents[depth], body, own)

    def _leads(self, access: Access, depth: int) -> bool:
        """Whether dropping this loop's axis leaves the strides of all the remaining ones as they are."""
        dropped = {AXES[d].size for d in self._depths.get(access.buffer, ())}
        axes = range(access.axis_of(AXES[depth]) or 0)
        return all(access.shape[axis] == 1 or access.index[axis] in dropped for axis in axes)

    def _shrink(self, access: Access) -> Access:
        if access.buffer not in self._depths:
            return access
        dropped = {access.axis_of(AXES[depth]) for depth in self._depths[access.buffer]}
        index, shape = (
            tuple([part for axis, part in enumerate(parts) if axis not in dropped])
            for parts in (access.index, access.shape)
        )
        if access.buffer not in self._shrunk:
            self._shrunk[access.buffer] = Buffer(access.buffer.dtype, sizes.product(shape))
        return replace(access, buffer=self._shrunk[access.buffer], index=index, shape=shape)


def fuse(steps: Sequence[Stage | Opaque], interface: Interface) -> list[Statement | Opaque]:
    return _Nester(steps, interface).steps(steps)
