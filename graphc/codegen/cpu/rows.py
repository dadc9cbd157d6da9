"""Vectorises a loop across its rows, where those are too short to fill vectors themselves.

Each lane then has a row of its own. The loops over a row stay, as scalar loops around vector code, and a
local becomes an array of vectors. A row that is visited more than once is first copied to such a local.
A length that is known only at run time is assumed to be short, and the nest gets a second version for others.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from graphc.codegen.cpu.widths import natural_lanes
from graphc.codegen.fusion.nests import collapse_loops
from graphc.codegen.kernel.cost import body_cost, instructions, is_short, store_cost
from graphc.codegen.kernel.ir import (
    AXES,
    COLUMN,
    FAULT,
    Access,
    Block,
    Buffer,
    Expr,
    For,
    Load,
    Number,
    Statement,
    StepT,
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
    with_loops,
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
# The same move, as a part of a transpose in registers.
_TRANSPOSE = 2
# The longest row of a run-time length that a lane takes, and the length that its costs are estimated for.
_LONGEST_VARYING, _TYPICAL_VARYING = 16, 5
# A second version takes time to compile, so it is made only for this many rows.
_FEWEST_VARYING_ROWS = 32


class _Visit(NamedTuple):
    place: Load
    # The loops around it within a row, and the store if it writes.
    around: Sequence[For]
    store: Store | None


def _typical(length: Size) -> int:
    return length if isinstance(length, int) else _TYPICAL_VARYING


def _trips(around: Sequence[For]) -> int:
    return math.prod(_typical(loop.extent) for loop in around)


def _may_be_short(length: Size, most: int = _LONGEST_ROW) -> bool:
    if isinstance(length, int):
        return length <= _LONGEST_ROW
    return sizes.symbols(length).isdisjoint(AXES) and likely(length) <= most


def _cost_along_rows(body: Sequence[Statement], target: Target) -> float:
    """The cost of one row, if its own innermost loops are vectorised."""
    total = 0.0
    for part in body:
        if isinstance(part, Store):
            total += store_cost(part)
        elif loops_in(part.body):
            total += _typical(part.extent) * _cost_along_rows(part.body, target)
        else:
            stores, extent = stores_in(part.body), _typical(part.extent)
            serial = is_short(extent) or any(part.counter in store.carrying for store in stores)
            lanes = 1 if serial else natural_lanes(stores, target)
            folds = sum(part.counter in store.overlapping for store in stores) * (lanes > 1)
            vectors = divide_up(extent, lanes) + (extent % lanes > 0) / 2  # a masked one costs more
            total += vectors * body_cost(stores) + _FOLD * folds
    return total


def _row_of(visits: Sequence[_Visit], loop: For) -> tuple[Size, Size] | None:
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
    # Where no loop varies, nothing is assumed of run-time lengths.
    fits = _may_be_short(length) and (isinstance(length, int) or _limits(loop))
    return (start, length) if fits and not others else None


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


def _overwrites(visit: _Visit, length: Size) -> bool:
    store = visit.store
    plain = store is not None and not (store.combiner or store.overlapping or store.target.arguments)
    return plain and sizes.product(loop.extent for loop in visit.around) == length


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
    moves = [store for store in first + last if isinstance(store.value, Load)]
    is_varying = not isinstance(length, int)
    cost = _typical(length) * sum(
        1 if is_short(length) or is_varying else _MOVE if store.combiner else _TRANSPOSE for store in moves
    )
    cost += sum(2 * _MOVE * _trips(visit.around) for visit in visits if visit.place.arguments)
    before, after = ([For(COLUMN, length, [store]) for store in stores] for stores in (first, last))
    return _Copy(copy, start, before, after, cost)


def _lane_cost(place: Load, loop: For, local: set[Buffer]) -> int:
    """The moves that one visit takes for each row."""
    if any(loop.counter in x.symbols or not x.reads.isdisjoint(local) for x in place.arguments):
        return 2 * _MOVE
    return 0 if stride(place.access.offset, loop.counter) in (0, 1) else _MOVE


def _can_have_lanes(loop: For) -> bool:
    return (
        all(_may_be_short(inner.extent, 2 * _LONGEST_VARYING) for inner in loops_in(loop.body))
        and all(isinstance(buffer.size, int) or _may_be_short(buffer.size) for buffer in locals_in([loop]))
        and not is_ordered(loop)
        and FAULT not in symbols_in([loop])
    )


def _arithmetic_cost(loop: For) -> int:
    """The cost of the arithmetic on a vector of rows."""
    inner, cost = counters_in(loop.body), 0
    for store, around in paths(loop.body):
        folds = loop.counter in store.overlapping and not inner.isdisjoint(store.target.symbols)
        cost += _trips(around) * (store_cost(store) + _FOLD * folds)
    return cost


def _choose_copies(loop: For) -> tuple[dict[Buffer, _Copy], int]:
    """The buffers whose rows are best copied, and the moves that each row then takes."""
    visits: defaultdict[Buffer, list[_Visit]] = defaultdict(list)
    for store, around in paths(loop.body):
        for part in store.loads:
            visits[part.access.buffer].append(_Visit(part, around, None))
        visits[store.access.buffer].append(_Visit(store.target, around, store))
    local, certain = set(locals_in([loop])), _in_every_row(stores_in(loop.body), counters_in(loop.body))
    copies, moves = {}, 0
    for buffer, made in visits.items():
        cost = sum(_trips(visit.around) * _lane_cost(visit.place, loop, local) for visit in made)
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


def _limits(loop: For, longest: int = _LONGEST_VARYING) -> dict[Size, int]:
    """The most that each of its run-time lengths and sizes of locals may be."""
    limits = {buffer.size: _LONGEST_ROW for buffer in locals_in([loop])}
    limits |= {inner.extent: _LONGEST_ROW for inner in loops_in(loop.body)}
    limits |= {x.extent: longest for x in loops_in(loop.body) if x.counter is not COLUMN}
    return {size: most for size, most in limits.items() if not isinstance(size, int)}


def _with_fixed_locals(loop: For, limits: Mapping[Size, int]) -> For:
    fixed = {old: Buffer(old.dtype, limits[old.size]) for old in locals_in([loop]) if old.size in limits}

    def with_fixed(loop: For) -> For:
        return replace(loop, locals=[fixed.get(buffer, buffer) for buffer in loop.locals])

    rewriter = Rewriter({}, fixed, lambda access: Access.flat(fixed[access.buffer], access.offset))
    return with_fixed(replace(loop, body=with_loops(rewriter.body(loop.body), with_fixed)))


def across_rows(loop: For, target: Target, assumed: list[Size] | None = None) -> For | None:
    """The loop with lanes, if that is possible and looks faster.

    Rows of a run-time length need `assumed`, to which it adds the conditions that it relies on.
    """
    if not _can_have_lanes(loop):
        return None
    lanes, rows = natural_lanes(stores_in(loop.body), target), likely(loop.extent)
    if rows < max(lanes, _FEWEST_ROWS):
        return None
    may_assume = assumed is not None and rows >= _FEWEST_VARYING_ROWS
    if _limits(loop) and not may_assume:
        return None
    copies, moves = _choose_copies(loop)
    waste = round_up(rows, lanes) / rows
    if (_arithmetic_cost(loop) / lanes + moves) * waste >= _cost_along_rows(loop.body, target):
        return None
    loop = replace(_through_copies(loop, copies), lanes=lanes)
    # From two vectors on, cheap work along a row takes less time than transposing the row does.
    is_cheap = all(store_cost(x) < instructions("exp") for x, around in paths(loop.body) if around)
    if limits := _limits(loop, min(2 * lanes - 1, _LONGEST_VARYING) if is_cheap else _LONGEST_VARYING):
        loop = _with_fixed_locals(loop, limits)
    if lanes * sum(sizes.hint(buffer.bytes) for buffer in set(locals_in([loop]))) > _MOST_LOCAL_BYTES:
        return None
    if assumed is not None:
        # A loop of no steps reads nothing, so there may be no row to copy.
        assumed += [sizes.less(0, size) * sizes.less(size, most + 1) for size, most in limits.items()]
    return loop


def with_long_vectors(
    nest: Statement, target: Target, schedule: Callable[[Statement], Iterable[StepT]]
) -> Iterable[StepT | Block[StepT]]:
    """Schedules the nest with its loops collapsed or run across rows; or each version, in a branch."""
    assumed: list[Size] = []
    short = collapse_loops(nest, lambda loop: across_rows(loop, target, assumed))
    if (are_short := sizes.equal(sizes.total(assumed), len(assumed))) == 1:
        return schedule(short)
    other = collapse_loops(nest, lambda loop: across_rows(loop, target))
    if are_short == 0:
        return schedule(other)
    return [Block(are_short, [short]).expanded(schedule), Block(1 - are_short, [other]).expanded(schedule)]
