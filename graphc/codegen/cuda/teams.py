"""The one form of kernel: a team of threads for each row, which shares out some of the loops in the row.

Outside those loops every thread of the team computes the same, and only the first writes to memory.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from graphc.codegen.cost import SHORT_LOOP, likely, store_cost
from graphc.codegen.cuda.builder import ALIGNMENT, WARP
from graphc.codegen.cuda.nests import (
    Spread,
    can_spread,
    is_multiple,
    locals_in,
    paths,
    totals_of,
)
from graphc.codegen.kernel import Access, Buffer, Expr, Loop, Statement, Store, stride
from graphc.codegen.llvm.builder import item_bytes
from graphc.codegen.traversal import Rewriter, loops_in, stores_in
from graphc.ir import sizes
from graphc.ir.sizes import Size, Symbol

BLOCK = 256
# About as many threads as the largest GPU runs at once.
BUSY = 1 << 18
_MOST_BLOCKS = 1 << 22
# A thread holds a row in registers only if its share is at most this many vectors, and all such rows together
# at most this many bytes.
MOST_PIECES, _REGISTER_BYTES = 8, 512
# Costlier code waits for arithmetic rather than memory, so copies for a vector would only slow compiling.
_COSTLIEST_VECTORISED = 250

# The number of the team in the whole grid, and that of the thread in its team.
TEAM, MEMBER = Symbol(0), Symbol(0, BLOCK)


@dataclass(frozen=True, eq=False)
class Kernel:
    # Loops without bodies. Teams take their iterations in turn; a team of one takes `lanes` at a time.
    rows: Sequence[Loop]
    lanes: int
    body: Sequence[Statement]
    team: int
    threads: int
    blocks: Size
    # The locals of a row, which each thread has a copy of, as it has of those that remain in any loop.
    locals: Sequence[Buffer]
    # The locals of which a thread has only the elements that it visits in a `Spread`, and how many those are.
    divided: dict[Buffer, int]
    # The memory through which threads of a team may pass values. A barrier follows what touches it.
    contested: frozenset[Buffer]


def power_of_two(least: int) -> int:
    return 1 << max(least - 1, 0).bit_length()


def is_aligned(x: Expr, counter: Symbol, lanes: int) -> bool:
    """Whether this load is one vector for `lanes` iterations, from a multiple of `lanes` on."""
    offset = x.detail.offset
    return not x.arguments and stride(offset, counter) == 1 and is_multiple(offset - counter.size, lanes)


def lanes_for(loop: Loop, body: Sequence[Statement]) -> int:
    stores = stores_in(body)
    places = [x for store in stores for x in (store.target, *store.parts) if x.op == "load"]
    # The copies of an iteration share the loops inside it.
    ranges = sizes.symbols(*(size for inner in loops_in(body) for size in (inner.start, inner.extent)))
    if loop.counter not in ranges and sum(map(store_cost, stores)) <= _COSTLIEST_VECTORISED:
        for lanes in (4, 2):
            if is_multiple(loop.extent, lanes) and any(
                is_aligned(x, loop.counter, lanes) and lanes * item_bytes(x.dtype) <= ALIGNMENT
                for x in places
            ):
                return lanes
    return 1


def _width(loop: Loop) -> int:
    """How many threads it could keep busy. A length that is small today may not stay so."""
    if not can_spread(loop) or sizes.at_most(loop.extent, SHORT_LOOP):
        return 0
    return max(likely(loop.extent), 2 * SHORT_LOOP)


def with_spreads(body: Sequence[Statement]) -> list[Statement]:
    """Chooses the loops that a team shares out: inner ones, which walk memory in order, unless too short."""
    result: list[Statement] = []
    for part in body:
        if isinstance(part, Store):
            result.append(part)
        elif min(_width(part), WARP) > max(map(_width, loops_in(part.body)), default=0):
            result.append(Spread(part.counter, part.extent, part.body, part.locals, part.start))
        else:
            result.append(replace(part, body=with_spreads(part.body)))
    return result


def spreads_in(body: Sequence[Statement]) -> list[Loop]:
    return [loop for loop in loops_in(body) if isinstance(loop, Spread)]


def team_for(body: Sequence[Statement]) -> int:
    """Up to a warp, a thread for each vector; and beyond, one for two."""
    widths = [-(-max(_width(loop), 2) // lanes_for(loop, loop.body)) for loop in spreads_in(body)]
    vectors = max(widths, default=1)
    return min(power_of_two(max(min(vectors, WARP), vectors // 2, 2 if widths else 1)), BLOCK)


def _with_lanes(body: Sequence[Statement], most: int) -> list[Statement]:
    """Loops of equal extents get equal lanes, so that a thread meets the same elements in each."""
    found: defaultdict[Size, int] = defaultdict(int)
    for loop in spreads_in(body):
        found[loop.extent] = max(found[loop.extent], min(lanes_for(loop, loop.body), most))

    def changed(part: Statement) -> Statement:
        if isinstance(part, Spread):
            return replace(
                part, lanes=found[part.extent] if is_multiple(part.start, found[part.extent]) else 1
            )
        return part if isinstance(part, Store) else replace(part, body=list(map(changed, part.body)))

    return list(map(changed, body))


@dataclass(frozen=True)
class _Share:
    """The elements whose position on one axis is among the thread's iterations of a `Spread`."""

    start: Size
    extent: Size
    lanes: int
    slab: tuple[Size, Size]

    def elements(self, buffer: Buffer, team: int) -> int | None:
        """How many a thread holds, if it can."""
        if not (isinstance(buffer.size, int) and isinstance(self.extent, int)):
            return None
        pieces = -(-self.extent // (team * self.lanes))
        fits = self.start == 0 and self.slab[1] == self.extent and pieces <= MOST_PIECES
        return pieces * self.lanes * (buffer.size // self.extent) if fits else None


def _visits(body: Sequence[Statement]) -> Iterator[tuple[Buffer, bool, _Share | str]]:
    """Each access: its buffer, whether it writes, and who makes it: the "first" thread, "any", or a share."""
    totals = {store for loop in spreads_in(body) for store in totals_of(loop)}
    for store, around in paths(body):
        loop = next((loop for loop in around if isinstance(loop, Spread)), None)
        places = [(x, False) for x in store.parts if x.op == "load"]
        for x, writes in [(store.target, True), *places]:
            who: _Share | str = "any"
            if writes and (loop is None or store in totals):
                who = "first"
            elif loop and not x.arguments and (slab := x.detail.slab(loop.counter)):
                who = _Share(loop.start, loop.extent, loop.lanes, slab)
            yield x.detail.buffer, writes, who


def _without_locals(body: Sequence[Statement], moved: dict[Buffer, Buffer]) -> list[Statement]:
    return [
        part
        if isinstance(part, Store)
        else replace(
            part, body=_without_locals(part.body, moved), locals=[b for b in part.locals if b not in moved]
        )
        for part in body
    ]


def _fits(buffer: Buffer) -> bool:
    return isinstance(buffer.bytes, int) and buffer.bytes <= _REGISTER_BYTES


def kernel_of(rows: Sequence[Loop], body: Sequence[Statement], own: Sequence[Buffer], team: int) -> Kernel:
    """`own` are the locals of a row. Any local that registers cannot hold moves to scratch memory."""
    everything = [*own, *locals_in(body)]
    single = everything if team == 1 else locals_in(spreads_in(body))
    of_threads = [buffer for buffer in single if not _fits(buffer)]
    body = _with_lanes(body, 1 if of_threads else 4)
    lanes = lanes_for(rows[-1], body) if rows and team == 1 and all(b.size == 1 for b in everything) else 1

    visitors: defaultdict[Buffer, set[_Share | str]] = defaultdict(set)
    writers: defaultdict[Buffer, set[_Share | str]] = defaultdict(set)
    for buffer, writes, who in _visits(body):
        visitors[buffer].add(who)
        writers[buffer].update([who] * writes)
    divided, of_teams, room = {}, [], _REGISTER_BYTES
    for buffer in everything:
        if buffer in single or (_fits(buffer) and writers[buffer] <= {"first"}):
            continue
        share, *others = visitors[buffer] or ["any"]
        count = share.elements(buffer, team) if isinstance(share, _Share) and not others else None
        if count is not None and count * item_bytes(buffer.dtype) <= room:
            divided[buffer], room = count, room - count * item_bytes(buffer.dtype)
        else:
            of_teams.append(buffer)

    turns = sizes.floor_divide(sizes.product(row.extent for row in rows), lanes)
    wanted = power_of_two(min(sizes.bounds(turns)[1], BLOCK) * team)
    threads = team if team > WARP else min(wanted, BLOCK)
    # Scratch for fewer teams, each of which takes many rows, stays in the cache.
    most = BUSY // threads if of_teams or of_threads else _MOST_BLOCKS
    blocks = sizes.minimum(sizes.ceil_divide(turns, threads // team), most)
    teams = blocks * (threads // team)
    copies: dict[Buffer, tuple[Size, Size]] = dict.fromkeys(of_teams, (TEAM.size, teams))
    copies |= dict.fromkeys(of_threads, (TEAM.size * team + MEMBER.size, teams * team))
    scratch = {buffer: Buffer(buffer.dtype, number * buffer.size) for buffer, (_, number) in copies.items()}

    def in_scratch(access: Access) -> Access:
        if access.buffer not in scratch:
            return access
        which, number = copies[access.buffer]
        return Access(scratch[access.buffer], (which, *access.index), (number, *access.shape))

    private = set(everything).difference(of_teams)
    contested = [
        scratch.get(buffer, buffer)
        for buffer, who in visitors.items()
        if team > 1 and buffer not in private and writers[buffer]
        # A team's scratch serves one row after another, but a thread's share of it stays the same.
        if len(who) > 1 or "any" in who
    ]
    if scratch:
        body = Rewriter({}, in_scratch).body(_without_locals(body, scratch))
    own = [buffer for buffer in own if buffer not in scratch]
    return Kernel(rows, lanes, body, team, threads, blocks, own, divided, frozenset(contested))
