"""Plans scratch memory: buffers whose lives do not overlap share a slot."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from graphc.codegen.kernel.ir import Block, Buffer, StepT
from graphc.codegen.kernel.traversal import flattened
from graphc.codegen.llvm.builder import item_bytes
from graphc.codegen.rounding import round_up
from graphc.ir import sizes
from graphc.ir.sizes import Size
from graphc.passes.shapes.program import LoopHeader

CACHE_LINE = 64
# Only this many of the most recently freed slots are considered, which keeps planning linear.
_CANDIDATES = 32
# A slot may be this many times larger than its buffer. A scalar in a large one would keep others out of it.
_LOOSEST_FIT = 8


def in_whole_lines(elements: Size, dtype: str) -> Size:
    """Rounded up, so that threads with this many each do not share a cache line."""
    line = CACHE_LINE // item_bytes(dtype)
    return sizes.ceil_divide(elements, line) * line


@dataclass(eq=False)
class Slot:
    bytes: Size
    # Slots of constant size lie together in one arena. Each of the others is an allocation.
    arena_offset: int | None = None


@dataclass(frozen=True)
class ScratchPlan:
    slots: dict[Buffer, Slot]
    arena_bytes: int


def timeline(steps: Sequence[StepT], used: Mapping[StepT, Sequence[Buffer]]) -> list[Sequence[Buffer]]:
    """The buffers in use at each moment. One that crosses the edge of a loop is in use throughout it."""
    everywhere = Counter(buffer for buffers in used.values() for buffer in buffers)

    def moments(steps: Sequence[StepT]) -> list[Sequence[Buffer]]:
        found: list[Sequence[Buffer]] = []
        for step in steps:
            if not isinstance(step, Block):
                found.append(used[step])
                continue
            inside = Counter(buffer for part in flattened(step.body) for buffer in used[part])
            crossing = [buffer for buffer, count in inside.items() if count < everywhere[buffer]]
            edge = [crossing] if isinstance(step.control, LoopHeader) else []
            found += [*edge, *moments(step.body), *edge]
        return found

    return moments(steps)


def plan_scratch(uses: Sequence[Sequence[Buffer]], given: Collection[Buffer]) -> ScratchPlan:
    """`uses` lists the buffers of each step in turn. Those in `given` have their memory already."""
    dying: defaultdict[int, list[Buffer]] = defaultdict(list)
    for buffer, last in {buffer: step for step, used in enumerate(uses) for buffer in used}.items():
        dying[last].append(buffer)
    slots: dict[Buffer, Slot] = {}
    free: list[Slot] = []
    for step, used in enumerate(uses):
        for buffer in used:
            if buffer not in slots and buffer not in given:
                slots[buffer] = _take(free, buffer.bytes)
        free += [slots[buffer] for buffer in dying[step] if buffer in slots]
    end = 0
    for slot in dict.fromkeys(slots.values()):
        if isinstance(slot.bytes, int):
            slot.arena_offset, end = end, end + round_up(slot.bytes, CACHE_LINE)
    return ScratchPlan(slots, end)


def _take(free: list[Slot], need: Size) -> Slot:
    """The tightest free slot that is large enough; or else the largest, grown; or else a new one."""
    recent = [
        slot for slot in free[-_CANDIDATES:][::-1] if isinstance(slot.bytes, int) == isinstance(need, int)
    ]
    largest = _LOOSEST_FIT * sizes.hint(need) + CACHE_LINE
    fitting = [
        slot for slot in recent if sizes.at_most(need, slot.bytes) and sizes.hint(slot.bytes) <= largest
    ]
    growing = [slot for slot in recent if isinstance(need, int) and sizes.at_most(slot.bytes, need)]
    if fitting:
        slot = min(fitting, key=lambda slot: sizes.hint(slot.bytes))
    elif growing:
        slot = max(growing, key=lambda slot: sizes.hint(slot.bytes))
        slot.bytes = need
    else:
        return Slot(need)
    del free[len(free) - 1 - free[::-1].index(slot)]
    return slot
