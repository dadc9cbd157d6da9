"""Vectorises a loop across its rows, where those are too short to fill vectors themselves.

Each lane then has a row of its own. The loops over a row stay, as scalar loops around vector code, and a
local becomes an array of vectors. A row that is visited more than once is first copied to such a local.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from graphc.codegen.cpu.lanes import WIDEST_SHUFFLE
from graphc.codegen.cpu.widths import natural_lanes
from graphc.codegen.kernel.cost import body_cost, is_short, store_cost
from graphc.codegen.kernel.ir import (
    AXES,
    COLUMN,
    FAULT,
    Access,
    Buffer,
    Expr,
    For,
    Load,
    Number,
    Statement,
    Store,
    load_flat,
    stride,
)
from graphc.codegen.kernel.traversal import (
    Rewriter,
    counters_in,
    is_ordered,
    locals_in,
    loops_in,
    paths,
    stores_in,
    symbols_in,
    with_stores,
)
from graphc.codegen.llvm.target import Target
from graphc.codegen.rounding import divide_up, round_up
from graphc.ir import sizes
from graphc.ir.sizes import Size, Symbol, likely
from graphc.ops.reduce import identity

_FEWEST_ROWS, _LONGEST_ROW, _MOST_LOCAL_BYTES = 5, 64, 16384
# In vector instructions: moving one element between a lane and memory, and combining the lanes of a total.
_MOVE, _FOLD = 3, 10


class _Visit(NamedTuple):
    place: Load
    # How many times a row makes it, and the store if it writes.
    trips: int
    store: Store | None


def _counted(body: Sequence[Statement]) -> list[tuple[Store, int]]:
    """Each store, and how many times it runs."""
    return [(store, math.prod(sizes.hint(loop.extent) for loop in around)) for store, around in paths(body)]


def _cost_along_rows(body: Sequence[Statement], target: Target) -> float:
    """The cost of one row, if its own innermost loops are vectorised."""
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
            vectors = divide_up(extent, lanes) + (extent % lanes > 0) / 2  # a masked one costs more
            total += vectors * body_cost(stores) + _FOLD * folds
    return total


def _row_of(visits: Sequence[_Visit], loop: For) -> tuple[Size, int] | None:
    """The start and length of the part of a buffer that an iteration keeps to, if it does."""
    inner = counters_in(loop.body)
    # Iterations of these may run on other threads, so each must write back no more than its own part.
    outer = set(AXES) - inner - {loop.counter} if any(visit.store for visit in visits) else set()
    rows = set()
    for place, _, _ in visits:
        access = place.access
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
    before: list[For]
    after: list[For]
    cost: int


def _copy_of(buffer: Buffer, visits: Sequence[_Visit], loop: For) -> _Copy | None:
    if (row := _row_of(visits, loop)) is None:
        return None
    start, length = row
    copy, stores = Buffer(buffer.dtype, length), [visit.store for visit in visits if visit.store]
    ours, theirs = load_flat(copy, COLUMN.size), load_flat(buffer, start + COLUMN.size)
    inner = counters_in(loop.body)
    outer = frozenset(counter for store in stores for counter in store.overlapping | store.carrying) - inner
    if not outer:
        first, last = [] if _overwrites(visits[0], length) else [Store(ours, theirs)], [Store(theirs, ours)]
    elif len(visits) == 1 and (combiner := stores[0].combiner):  # a total over the loops outside
        first = [Store(ours, Number(identity(combiner, buffer.dtype), buffer.dtype))]
        last = [Store(theirs, ours, combiner, outer)]
    else:
        return None
    last = last if stores else []
    moves = sum(isinstance(store.value, Load) for store in first + last) * length
    cost = moves * (_MOVE if length > WIDEST_SHUFFLE else 1)
    cost += sum(2 * _MOVE * visit.trips for visit in visits if visit.place.arguments)
    before, after = ([For(COLUMN, length, [store]) for store in stores] for stores in (first, last))
    return _Copy(copy, start, before, after, cost)


def _lane_cost(place: Load, loop: For, local: set[Buffer]) -> int:
    """The moves that one visit takes for each row."""
    if any(loop.counter in x.symbols or not x.reads.isdisjoint(local) for x in place.arguments):
        return 2 * _MOVE
    return 0 if stride(place.access.offset, loop.counter) in (0, 1) else _MOVE


def _can_have_lanes(loop: For) -> bool:
    has_short_rows = all(isinstance(x.extent, int) and x.extent <= _LONGEST_ROW for x in loops_in(loop.body))
    return (
        has_short_rows
        and all(isinstance(buffer.size, int) for buffer in locals_in([loop]))
        and not is_ordered(loop)
        and FAULT not in symbols_in([loop])
    )


def _arithmetic_cost(loop: For) -> int:
    """The cost of the arithmetic on a vector of rows."""
    inner, cost = counters_in(loop.body), 0
    for store, trips in _counted(loop.body):
        folds = loop.counter in store.overlapping and not inner.isdisjoint(store.target.symbols)
        cost += trips * (store_cost(store) + _FOLD * folds)
    return cost


def _choose_copies(loop: For) -> tuple[dict[Buffer, _Copy], int]:
    """The buffers whose rows are best copied, and the moves that each row then takes."""
    visits: defaultdict[Buffer, list[_Visit]] = defaultdict(list)
    for store, trips in _counted(loop.body):
        for part in store.loads:
            visits[part.access.buffer].append(_Visit(part, trips, None))
        visits[store.access.buffer].append(_Visit(store.target, trips, store))
    local, certain = set(locals_in([loop])), _in_every_row(stores_in(loop.body), counters_in(loop.body))
    copies, moves = {}, 0
    for buffer, made in visits.items():
        cost = sum(visit.trips * _lane_cost(visit.place, loop, local) for visit in made)
        has_rows = buffer not in local and any(visit.place in certain for visit in made)
        if cost and has_rows and (copy := _copy_of(buffer, made, loop)) and copy.cost < cost:
            copies[buffer], cost = copy, copy.cost
        moves += cost
    return copies, moves


def _through_copies(loop: For, copies: Mapping[Buffer, _Copy]) -> For:
    def to_copy(access: Access) -> Access:
        copy = copies[access.buffer]
        return Access.flat(copy.buffer, access.offset - copy.start)

    inner, rewriter = counters_in(loop.body), Rewriter({}, copies, to_copy)

    def moved(store: Store) -> Store:
        if store.access.buffer in copies:
            store = replace(store, overlapping=store.overlapping & inner)
        return rewriter.store(store)

    before = [part for copy in copies.values() for part in copy.before]
    after = [part for copy in copies.values() for part in copy.after]
    own = [*loop.locals, *(copy.buffer for copy in copies.values())]
    return replace(loop, body=[*before, *with_stores(loop.body, moved), *after], locals=own)


def across_rows(loop: For, target: Target) -> For | None:
    """The loop with lanes, if that is possible and looks faster."""
    if not _can_have_lanes(loop):
        return None
    lanes, rows = natural_lanes(stores_in(loop.body), target), likely(loop.extent)
    if rows < max(lanes, _FEWEST_ROWS):
        return None
    copies, moves = _choose_copies(loop)
    waste = round_up(rows, lanes) / rows
    if (_arithmetic_cost(loop) / lanes + moves) * waste >= _cost_along_rows(loop.body, target):
        return None
    loop = replace(_through_copies(loop, copies), lanes=lanes)
    local_bytes = lanes * sum(sizes.hint(buffer.bytes) for buffer in set(locals_in([loop])))
    return loop if local_bytes <= _MOST_LOCAL_BYTES else None
