"""Chooses how many iterations of an innermost loop run at once."""

from collections.abc import Sequence
from dataclasses import replace

from graphc.codegen.cpu.lanes import WIDEST_SHUFFLE
from graphc.codegen.kernel.cost import body_cost, instructions, is_short
from graphc.codegen.kernel.ir import FAULT, Buffer, Expr, For, Load, Statement, Store, stride
from graphc.codegen.kernel.traversal import expressions_in, loads_in, loops_in, stores_in, symbols_in
from graphc.codegen.llvm.builder import item_bytes
from graphc.codegen.llvm.target import Target
from graphc.codegen.rounding import power_of_two_at_least
from graphc.ir import sizes
from graphc.ir.dtypes import DTYPES, FLOATS, HALVES
from graphc.ir.sizes import likely

MOST_LANES = 64
# A processor overlaps iterations by itself, unless each is a chain of more dependent instructions than this.
_LONG_CHAIN = 20
# Beyond this cost, more vectors at once would spill, and take long to compile.
_LARGEST_INTERLEAVED = 200
# The least work in all, for each lane, that repays the code for four vectors, and for two.
_LEAST_INTERLEAVED_WORK = {4: 200_000, 2: 15_000}
# Below this cost, an iteration waits for the running total of the one before.
_CHEAP_TOTAL = 24
# The arithmetic that it takes to pay for moving one access between lanes and scattered places.
_INDIRECT_COST, _STRIDED_COST = 16, 4


def natural_lanes(stores: Sequence[Store], target: Target) -> int:
    """The lanes that fill a register with the narrowest float computed, or else with the widest integer."""
    parts = expressions_in(stores)
    floats = [item_bytes(DTYPES[part.dtype].computes_in) for part in parts if part.dtype in FLOATS]
    return target.vector_bytes // (min(floats) if floats else max(item_bytes(part.dtype) for part in parts))


def vectorised(statement: Statement, target: Target, runs: int = 1) -> Statement:
    """`runs` is how often the statement is likely to run."""
    if isinstance(statement, Store) or statement.lanes > 1:
        return statement
    if loops_in(statement.body):
        runs *= likely(statement.extent)
        return replace(statement, body=[vectorised(part, target, runs) for part in statement.body])
    stores = stores_in(statement.body)
    lanes = _lanes(statement, stores, target)
    return replace(statement, lanes=lanes, vectors=_vectors(statement, stores, lanes, runs))


def _scattered(loop: For, stores: Sequence[Store]) -> list[Expr]:
    """The accesses that memory serves one element at a time."""
    return [
        part
        for part in dict.fromkeys(loads_in(stores))
        if loop.counter in part.symbols
        if any(loop.counter in x.symbols or not x.reads.isdisjoint(loop.locals) for x in part.arguments)
        or stride(part.access.offset, loop.counter) not in range(-WIDEST_SHUFFLE, WIDEST_SHUFFLE + 1)
    ]


def _lanes(loop: For, stores: Sequence[Store], target: Target) -> int:
    if any(loop.counter in store.carrying for store in stores) or any(b.size != 1 for b in loop.locals):
        return 1
    cost = body_cost(stores)
    # Its neighbours are likely to be scalar, and going between the two costs more than a few lanes save.
    if is_short(loop.extent) and cost < instructions("exp"):
        return 1
    if cost < sum(_INDIRECT_COST if part.arguments else _STRIDED_COST for part in _scattered(loop, stores)):
        return 1
    # The cost of calling a user's function is spread over as many lanes as can be.
    lanes = MOST_LANES if FAULT in symbols_in(stores) else natural_lanes(stores, target)
    return min(lanes, MOST_LANES, power_of_two_at_least(sizes.bounds(loop.extent)[1]))


def _longest_chain(stores: Sequence[Store]) -> int:
    written: dict[Buffer, int] = {}
    depths: dict[Expr, int] = {}

    def depth(x: Expr) -> int:
        if x not in depths:
            earlier = written.get(x.access.buffer, 0) if isinstance(x, Load) else instructions(x.op)
            depths[x] = earlier + max(map(depth, x.arguments), default=0)
        return depths[x]

    for store in stores:
        written[store.access.buffer] = depth(store.value)
    return max(written.values())


def _vectors(loop: For, stores: Sequence[Store], lanes: int, runs: int) -> int:
    """Several vectors at once hide the latency of a long chain, or of a running total."""
    cost, extent = body_cost(stores), likely(loop.extent)
    if lanes == 1 or cost > _LARGEST_INTERLEAVED:
        return 1
    if _scattered(loop, stores):
        # The code that moves lanes one by one is large, so it takes more work to repay a second copy.
        is_long = runs * extent * cost >= 4 * _LEAST_INTERLEAVED_WORK[2] * lanes
        repays = is_long and _longest_chain(stores) >= _LONG_CHAIN
        return 2 if repays and 2 * lanes <= min(extent // 3, MOST_LANES) else 1
    waits = cost < _CHEAP_TOTAL and any(loop.counter in store.overlapping for store in stores)
    # One vector of 16-bit floats is too little of a cache line to keep up with memory.
    streams = cost < _CHEAP_TOTAL and any(part.dtype in HALVES for part in loads_in(stores))
    if not (waits or streams) and _longest_chain(stores) < _LONG_CHAIN:
        return 1
    for count, least in _LEAST_INTERLEAVED_WORK.items():
        if (waits or runs * extent * cost >= least * lanes) and count * lanes <= min(extent // 3, MOST_LANES):
            return count
    return 1
