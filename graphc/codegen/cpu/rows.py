"""Vectorises a loop across its rows, where those are too short to fill vectors themselves.

Each lane then has a row of its own. The loops over a row stay, as scalar loops around vector code, and a
local becomes an array of vectors. A row that is visited more than once is first copied to such a local.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from graphc.codegen.cost import is_short, likely, store_cost
from graphc.codegen.cpu.lanes import WIDEST_SHUFFLE
from graphc.codegen.cpu.widths import natural_lanes, parts_of
from graphc.codegen.kernel import AXES, Access, Buffer, Expr, Loop, Statement, Store, constant, load, stride
from graphc.codegen.llvm.target import Target
from graphc.codegen.traversal import Rewriter, loops_in, stores_in
from graphc.ir import sizes
from graphc.ir.sizes import Size, Symbol
from graphc.ops.reduce import identity

_LONGEST_ROW, _MOST_LOCAL_BYTES = 64, 16384
# In vector instructions: moving one element between a lane and memory, and combining the lanes of a total.
_MOVE, _FOLD = 3, 10


class _Visit(NamedTuple):
    place: Expr
    # How many times a row makes it, and the store if it writes.
    trips: int
    store: Store | None


def _counted(body: Sequence[Statement], trips: int = 1) -> Iterator[tuple[Store, int]]:
    for part in body:
        if isinstance(part, Store):
            yield part, trips
        else:
            yield from _counted(part.body, trips * sizes.hint(part.extent))


def _cost_along_rows(body: Sequence[Statement], target: Target) -> float:
    """Of one row, if its own innermost loops are vectorised."""
    total = 0.0
    for part in body:
        if isinstance(part, Store):
            total += store_cost(part)
        elif loops_in(part.body):
            total += sizes.hint(part.extent) * _cost_along_rows(part.body, target)
        else:
            stores, extent = stores_in(part.body), sizes.hint(part.extent)
            serial = is_short(extent) or any(part.counter in store.carrying for store in stores)
            lanes = 1 if serial else natural_lanes(stores, target)
            folds = sum(part.counter in store.overlapping for store in stores) * (lanes > 1)
            total += (-(-extent // lanes) + (extent % lanes > 0) / 2) * sum(
                map(store_cost, stores)
            ) + _FOLD * folds
    return total


def _row_of(visits: Sequence[_Visit], loop: Loop) -> tuple[Size, int] | None:
    """The start and length of the part of a buffer that an iteration keeps to, if it does."""
    inner = {part.counter for part in loops_in(loop.body)}
    # Iterations of these may run on other threads, so each must write back no more than its own part.
    outer = set(AXES) - inner - {loop.counter} if any(visit.store for visit in visits) else set()
    rows = set()
    for place, _, _ in visits:
        access: Access = place.detail
        axis = access.axis_of(loop.counter)
        if axis is None or not inner.isdisjoint(sizes.symbols(*access.index[:axis])):
            return None
        if not outer.isdisjoint(sizes.symbols(*access.index[axis + 1 :])):
            return None
        if place.arguments and any(length != 1 for length in access.shape[:axis]):
            return None
        index = (*access.index[: axis + 1], *[0] * (len(access.index) - axis - 1))
        rows.add((replace(access, index=index).offset, sizes.product(access.shape[axis + 1 :])))
    (start, length), *others = rows
    return (start, length) if not others and isinstance(length, int) and length <= _LONGEST_ROW else None


def _in_every_row(stores: Sequence[Store], inner: set[Symbol]) -> set[Expr]:
    """What each row evaluates. A load under a test of the row's own index may have no row to read."""
    found = {part for store in stores for part in (store.target, store.value)}
    pending = list(found)
    while pending:
        x = pending.pop()
        skips_rows = x.op == "when" and any(test.symbols.isdisjoint(inner) for test in x.arguments[2:])
        pending += (new := set(x.arguments[skips_rows:]) - found)
        found |= new
    return found


def _overwrites(visit: _Visit, length: int) -> bool:
    store = visit.store
    plain = store is not None and not (store.combiner or store.overlapping or store.target.arguments)
    return plain and visit.trips == length


class _Copy(NamedTuple):
    buffer: Buffer
    start: Size
    before: list[Statement]
    after: list[Statement]
    cost: int


def _copy_of(buffer: Buffer, visits: Sequence[_Visit], loop: Loop) -> _Copy | None:
    if (row := _row_of(visits, loop)) is None:
        return None
    (start, length), column = row, AXES[-1]
    copy, stores = Buffer(buffer.dtype, length), [visit.store for visit in visits if visit.store]
    ours, theirs = load(Access.flat(copy, column.size)), load(Access.flat(buffer, start + column.size))
    inner = {part.counter for part in loops_in(loop.body)}
    outer = frozenset(counter for store in stores for counter in store.overlapping | store.carrying) - inner
    if not outer:
        first, last = [] if _overwrites(visits[0], length) else [Store(ours, theirs)], [Store(theirs, ours)]
    elif len(visits) == 1 and (combiner := stores[0].combiner):  # a total over the loops outside
        first = [Store(ours, constant(identity(combiner, buffer.dtype), buffer.dtype))]
        last = [Store(theirs, ours, combiner, outer)]
    else:
        return None
    last = last if stores else []
    moves = sum(store.value.op == "load" for store in first + last) * length
    cost = moves * (_MOVE if length > WIDEST_SHUFFLE else 1)
    cost += sum(2 * _MOVE * visit.trips for visit in visits if visit.place.arguments)
    return _Copy(
        copy,
        start,
        [Loop(column, length, [s]) for s in first],
        [Loop(column, length, [s]) for s in last],
        cost,
    )


def _lane_cost(place: Expr, loop: Loop, local: set[Buffer]) -> int:
    """The moves that one visit takes for each row."""
    if any(loop.counter in x.symbols or not x.reads.isdisjoint(local) for x in place.arguments):
        return 2 * _MOVE
    return 0 if stride(place.detail.offset, loop.counter) in (0, 1) else _MOVE


def across_rows(loop: Loop, target: Target) -> Loop | None:
    """The loop with lanes, if that is possible and looks faster."""
    inner, stores = loops_in(loop.body), stores_in(loop.body)
    if not all(isinstance(part.extent, int) and part.extent <= _LONGEST_ROW for part in inner):
        return None
    lanes, local = natural_lanes(stores, target), {b for part in (loop, *inner) for b in part.locals}
    if likely(loop.extent) < max(lanes, 5) or any(store.keeps_order(loop.counter) for store in stores):
        return None
    if any(part.op == "user" for part in parts_of(stores)) or not all(isinstance(b.size, int) for b in local):
        return None
    visits: defaultdict[Buffer, list[_Visit]] = defaultdict(list)
    cost, counters = 0.0, {part.counter for part in inner}
    for store, trips in _counted(loop.body):
        cost += trips * store_cost(store) / lanes
        for part in store.parts:
            if part.op == "load":
                visits[part.detail.buffer].append(_Visit(part, trips, None))
        visits[store.access.buffer].append(_Visit(store.target, trips, store))
        if loop.counter in store.overlapping and store.target.symbols & counters:
            cost += trips * _FOLD / lanes

    copies: dict[Buffer, _Copy] = {}
    certain = _in_every_row(stores, counters)
    for buffer, made in visits.items():
        direct = sum(visit.trips * _lane_cost(visit.place, loop, local) for visit in made)
        has_rows = buffer not in local and any(visit.place in certain for visit in made)
        copy = _copy_of(buffer, made, loop) if direct and has_rows else None
        if copy is not None and copy.cost < direct:
            copies[buffer], direct = copy, copy.cost
        cost += direct
    own = [copy.buffer for copy in copies.values()]
    waste = math.ceil(likely(loop.extent) / lanes) * lanes / likely(loop.extent)
    if cost * waste >= _cost_along_rows(loop.body, target):
        return None
    if lanes * sum(sizes.hint(buffer.bytes) for buffer in (*local, *own)) > _MOST_LOCAL_BYTES:
        return None

    def to_copy(access: Access) -> Access:
        copy = copies.get(access.buffer)
        return access if copy is None else Access.flat(copy.buffer, access.offset - copy.start)

    def moved(part: Statement) -> Statement:
        if isinstance(part, Loop):
            return replace(part, body=list(map(moved, part.body)))
        if part.access.buffer in copies:
            part = replace(part, overlapping=part.overlapping & counters)
        return rewriter.store(part)

    rewriter = Rewriter({}, to_copy)
    before = [part for copy in copies.values() for part in copy.before]
    after = [part for copy in copies.values() for part in copy.after]
    return replace(
        loop, body=[*before, *map(moved, loop.body), *after], locals=[*loop.locals, *own], lanes=lanes
    )
