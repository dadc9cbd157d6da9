"""Maps a loop nest to the grid: its free outer loops become rows, and a long sum is split into chunks.

Any nest can run as one kernel. Where that would leave most of the GPU idle, the nest is taken apart.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from graphc.codegen.cuda.nests import (
    StridedFor,
    TeamFor,
    distributed,
    is_multiple,
    is_parallel,
    is_scatter,
    new_element,
    sums_over,
)
from graphc.codegen.cuda.ordered import in_parallel
from graphc.codegen.cuda.teams import BLOCK, BUSY, MOST_LANES, Kernel, kernel_of, team_for, with_team_loops
from graphc.codegen.fusion.nests import collapse_loops
from graphc.codegen.kernel.ir import Buffer, For, Number, Statement, Store, stride
from graphc.codegen.kernel.traversal import (
    Rewriter,
    accesses_in,
    is_ordered,
    loops_in,
    nested,
    paths,
    perfect_nest,
)
from graphc.codegen.rounding import divide_up
from graphc.ir import sizes
from graphc.ir.sizes import Size, Symbol, likely
from graphc.ops.reduce import identity

# The counts below are of the stores that one thread makes, one after another.
# Up to this many take about as long as a launch, so such a nest shares a kernel with its neighbours.
_SMALL = 16
# A sum of more than this many is split, into chunks of at least so many.
_LONG, _LEAST_CHUNK = 64, 16
# A nest is taken apart if it has more than this many, and yet threads for only a small part of the GPU.
_TOO_LONG, _FEW_THREADS = 512, BUSY // 16
# The longest loop that keeps its order by running on one thread.
_SHORT_ORDER = 16
# Fewer chunks do not pay for a second kernel. With this many turns each, their totals are little to write.
_FEWEST_CHUNKS, _FEWEST_TURNS = 4, 4
# A team is halved, down to this size, if that makes it no more than so many times slower.
_SMALLEST_TEAM, _TOLERATED_SLOWING = 4, 1.25
# The lengths that the two sides of a transposition's tile may have, with the best first.
_TILE_SIDES = (8, 4), (16, 8, 4)


def _at_most(length: Size) -> int:
    return max(sizes.bounds(length)[1], 0)


def _turns(loop: For, team: int, guess: Callable[[Size], int]) -> int:
    return divide_up(guess(loop.extent), team if isinstance(loop, TeamFor) else 1)


def _depth(body: Sequence[Statement], team: int, guess: Callable[[Size], int]) -> int:
    return sum(
        1 if isinstance(part, Store) else _turns(part, team, guess) * _depth(part.body, team, guess)
        for part in body
    )


def is_small(statement: Statement) -> bool:
    known = all(isinstance(loop.extent, int) for loop in loops_in([statement]))
    return known and _depth(with_team_loops([statement]), BLOCK, _at_most) <= _SMALL


def mapped(statement: Statement) -> Iterator[Kernel | Statement]:
    """Kernels, and statements that are too small to have their own."""
    statement = collapse_loops(statement, lambda _: None)
    if isinstance(statement, Store) or is_small(statement):
        yield statement
        return
    for part in _parts(statement):
        yield from [part] if isinstance(part, Kernel) else mapped(part)


def _parts(nest: For) -> Sequence[Kernel | Statement]:
    is_serial = any(is_ordered(loop) and _at_most(loop.extent) > _SHORT_ORDER for loop in loops_in([nest]))
    if is_serial and (parts := distributed(nest) or in_parallel(nest)):
        return parts
    loops = perfect_nest(nest)
    rows, last = [loop for loop in loops if is_parallel(loop)], loops[-1]
    rest = [loop for loop in loops if loop not in rows]
    body, own = nested(rest, last.body, last.locals), () if rest else last.locals
    # If the innermost loop is a row, neighbouring threads read neighbouring elements without any team.
    if loops_in(last.body) or last not in rows:
        body = with_team_loops(body)
    count = math.prod(likely(row.extent) for row in rows)
    team = _team(body, count)
    threads = team * count
    summed = [loop for loop in loops_in(body)[: len(rest)] if not is_ordered(loop)]
    longest = max(summed, key=lambda loop: _turns(loop, team, likely), default=None)
    chunks = _chunk_count(longest, body, team, threads) if longest else 1
    shares = max(sizes.hint(chunks), 1)
    is_slow = threads * shares < _FEW_THREADS and _depth(body, team, likely) > _TOO_LONG * shares
    if is_slow and (parts := distributed(nest)):
        return parts
    rows = [replace(row, body=(), locals=()) for row in rows]
    if not loops_in(body):
        rows, body = _in_tiles(rows, body)
    if longest is None or chunks == 1:
        return [kernel_of(rows, body, own, team)]
    return _in_two_stages(rows, body, longest, chunks, team)


def _in_tiles(rows: list[For], body: list[Statement]) -> tuple[list[For], list[Statement]]:
    """For a transposition, gives each warp a tile, so that it uses whole sectors of memory on both sides."""
    *outer, last = rows
    crossing = [a.offset for a in accesses_in(body) if stride(a.offset, last.counter) not in (0, 1, -1)]
    across = next((row for row in outer if any(stride(at, row.counter) == 1 for at in crossing)), None)
    if across is None:
        return rows, body
    tiles, within, positions = {}, [], {}
    for row, sides in zip((across, last), _TILE_SIDES, strict=True):
        if (side := next((side for side in sides if is_multiple(row.extent, side)), None)) is None:
            return rows, body
        tiles[row] = replace(row, extent=sizes.floor_divide(row.extent, side))
        within.append(For(Symbol(0, side), side, ()))
        positions[row.counter] = row.counter.size * side + within[-1].counter.size
    return [*(tiles.get(row, row) for row in rows), *within], Rewriter(positions).body(body)


def _team(body: Sequence[Statement], rows: int) -> int:
    """The size of a team. Given rows to spare, it shrinks while most of its threads would be idle."""
    team = team_for(body)
    while team > _SMALLEST_TEAM and rows * team > 2 * BUSY:
        if _depth(body, team // 2, likely) > _TOLERATED_SLOWING * _depth(body, team, likely):
            break
        team //= 2
    return team


def _chunk_count(loop: For, body: Sequence[Statement], team: int, threads: int) -> Size:
    """How many chunks a sum gets. That depends on lengths alone, so its bits are the same on every run."""
    depth = _depth(body, team, _at_most)
    most = min(BUSY // max(threads, 1), depth // _LEAST_CHUNK)
    if depth <= _LONG or most < _FEWEST_CHUNKS:
        return 1
    worthwhile = sizes.floor_divide(
        loop.extent, _FEWEST_TURNS * (MOST_LANES * team if isinstance(loop, TeamFor) else 1)
    )
    return sizes.maximum(sizes.minimum(worthwhile, most), 1)


def _chunk_of(loop: For, chunk: Size, chunks: Size, team: int) -> For:
    if not isinstance(loop, TeamFor):
        return StridedFor(loop.counter, loop.extent - chunk, loop.body, loop.locals, chunk, step=chunks)
    share = sizes.ceil_divide(loop.extent, chunks * MOST_LANES * team) * (MOST_LANES * team)
    return replace(loop, start=chunk * share, extent=sizes.minimum(share, loop.extent - chunk * share))


def _in_two_stages(
    rows: Sequence[For], body: Sequence[Statement], split: For, chunks: Size, team: int
) -> list[Kernel | Statement]:
    """Each chunk of the loop `split` keeps totals of its own, which further nests then combine."""
    chunk = For(Symbol(0, _at_most(chunks), hint=0), chunks, ())
    sums = sums_over(split)
    changes: dict[Statement, Statement] = {}
    own: list[Buffer] = []
    before: list[Statement] = []
    after: list[Statement] = []
    later: list[Statement] = []
    for store, around in paths(body):
        if is_scatter(store):
            changes[store] = store.also_overlapping(chunk.counter, like=split.counter)
        if store not in sums:
            continue
        assert store.combiner is not None
        dtype, axes = store.target.dtype, [loop for loop in around if loop.counter in store.target.symbols]
        total, partial = (new_element(dtype, loops) for loops in (axes, [chunk, *rows, *axes]))
        own.append(total.access.buffer)
        changes[store] = replace(store, target=total)
        before += nested(axes, [Store(total, Number(identity(store.combiner, dtype), dtype))])
        after += nested(axes, [Store(partial, total)])
        combining = Store(store.target, partial, store.combiner, frozenset([chunk.counter]))
        later += nested([For(loop.counter, loop.extent, ()) for loop in (chunk, *rows, *axes)], [combining])

    def changed(part: Statement) -> Statement:
        if isinstance(part, Store):
            return changes.get(part, part)
        loop = replace(part, body=list(map(changed, part.body)))
        return _chunk_of(loop, chunk.counter.size, chunks, team) if part is split else loop

    return [kernel_of([chunk, *rows], [*before, *map(changed, body), *after], own, team), *later]
