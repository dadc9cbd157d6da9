"""Finds where a list of nodes repeats itself, as the nodes that a Python loop made do."""

from bisect import bisect_right
from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from graphc.ir.dtypes import Array
from graphc.ir.graph import Apply, Constant, Variable
from graphc.ops.primitive import operand_of
from graphc.ops.shape import Length

# A turn has at least this many nodes, so that it still has something to fuse.
_LEAST_PERIOD = 16
_LEAST_TURNS = 8
# How far back a turn may read.
MOST_LAG = 4
# How many nodes apart the search starts afresh, how many must match there, and how many periods it weighs.
_SEARCH_STEP, _MATCHED, _MOST_PERIODS = 64, 32, 256
# A variable's code is its node's position, plus this for each earlier output. Those of roots are negative.
_NEXT_OUTPUT = 1 << 40


@dataclass(frozen=True)
class Repeat:
    """Turns (unrolled iterations) of `period` nodes each, with the same ops from the same source lines.

    An operand is the same in every turn, or a constant, or made a fixed number of turns before, or made at
    evenly spaced turns of an earlier repeat.
    """

    start: int
    period: int
    turns: int

    @property
    def stop(self) -> int:
        return self.start + self.period * self.turns


def source_of(x: Variable) -> Variable:
    """`x`, or the tensor whose length it is. As a carry, a length would be unknown while compiling."""
    measured = operand_of(x, Length)
    return x if measured is None else measured


def _kind(x: Variable) -> Hashable:
    return x.type if (source := source_of(x)) is x else (source.type, x.owner and x.owner.op)


class Repeats:
    """`nodes` leave out those that only take a length."""

    def __init__(self, nodes: Sequence[Apply], left_out: Collection[Apply]) -> None:
        self.found: list[Repeat] = []
        numbers: dict[Hashable, int] = {}
        codes = {y: at + y.index * _NEXT_OUTPUT for at, node in enumerate(nodes) for y in node.outputs}

        def number(key: Hashable) -> int:
            return numbers.setdefault(key, len(numbers))

        def code(x: Variable) -> int:
            # Far apart, so that a series of roots never passes for one of nodes.
            root = x.data.shape if isinstance(x, Constant) else x
            return codes[x] if x in codes else ~number(root) * _NEXT_OUTPUT

        self._kinds = np.array(
            [number(n if n in left_out else (n.op, n.origin, *map(_kind, n.inputs))) for n in nodes]
        )
        self._operands = np.array([code(source_of(x)) for node in nodes for x in node.inputs], np.int64)
        self._first_operands = np.cumsum([0, *(len(node.inputs) for node in nodes)])
        anchor, step = 0, _SEARCH_STEP
        while anchor + _MATCHED <= len(nodes):
            if (repeat := next(self._around(anchor), None)) is not None:
                self.found.append(repeat)
            # Each search costs in proportion to the graph, so they thin out where they keep failing.
            step = _SEARCH_STEP if repeat else step + step // 2
            anchor = max(anchor, repeat.stop if repeat else 0) + step

    def at(self, position: int) -> Repeat | None:
        after = bisect_right(self.found, position, key=lambda repeat: repeat.start)
        return self.found[after - 1] if after and position < self.found[after - 1].stop else None

    def _around(self, anchor: int) -> Iterator[Repeat]:
        for start, stop, period in self._periodic_stretches(anchor):
            # Operands may repeat less often than ops do, and so may the turns that they come from.
            for multiple in (1, 2, 3, 4, 6, 8, 16, 32, 64):
                length = period * multiple
                candidate = Repeat(start, length, (stop - start) // length)
                is_wide = length >= _LEAST_PERIOD and (multiple % 3 or period >= _LEAST_PERIOD)
                if is_wide and candidate.turns >= _LEAST_TURNS and (repeat := self._regular_part(candidate)):
                    yield repeat

    def _periodic_stretches(self, anchor: int) -> list[tuple[int, int, int]]:
        """The start, stop and period of the few best stretches around a node in which the ops repeat."""
        floor = self.found[-1].stop if self.found else 0
        kinds, here = self._kinds[floor:], anchor - floor
        periods = np.arange(1, min(len(kinds) // _LEAST_TURNS, len(kinds) - here - _MATCHED) + 1)
        for offset in range(_MATCHED):
            periods = periods[kinds[here + offset + periods] == kinds[here + offset]]
        stretches: list[tuple[int, int, int]] = []
        for period in periods[:_MOST_PERIODS].tolist():
            if not any(period % own == 0 and anchor + period < stop for _, stop, own in stretches):
                start, stop = _run_through(kinds[period:] == kinds[:-period], here)
                stretches.append((floor + start, floor + stop + period, period))
        return sorted(stretches, key=lambda stretch: stretch[0] + stretch[2] - stretch[1])[:3]

    def _regular_part(self, candidate: Repeat) -> Repeat | None:
        """The turns around the middle one whose operands are as `Repeat` says, if they are enough."""
        period, middle = candidate.period, candidate.turns // 2
        operands = self._operands[
            self._first_operands[candidate.start] : self._first_operands[candidate.stop]
        ]
        operands = operands.reshape(candidate.turns, -1)
        steps = np.diff(operands, axis=0)
        first, last = _run_through((steps == steps[middle]).all(axis=1), middle)
        kept = np.zeros(candidate.turns, bool)
        kept[first : last + 1] = True
        fixed = operands[middle, (steps[middle] == 0) & (operands[middle] >= 0)] % _NEXT_OUTPUT
        kept &= candidate.start + period * np.arange(candidate.turns) > fixed.max(initial=-1)
        for column in np.flatnonzero(steps[middle]):
            step, positions = steps[middle, column], operands[:, column] % _NEXT_OUTPUT
            earlier = self.at(positions[middle])
            if operands[middle, column] < 0 or abs(step) >= _NEXT_OUTPUT // 2:
                return None
            if earlier is not None and step % earlier.period == 0:
                kept &= (earlier.start <= positions) & (positions < earlier.stop)
            elif step != period or positions[middle] < candidate.start + (middle - MOST_LAG) * period:
                return None
        turns = np.flatnonzero(kept).tolist()
        if len(turns) < _LEAST_TURNS:
            return None
        return Repeat(candidate.start + turns[0] * period, period, len(turns))


def _run_through(flags: Array, position: int) -> tuple[int, int]:
    """The start and stop of the true flags on both sides of one."""
    breaks = np.concatenate([[-1], np.flatnonzero(~flags), [len(flags)]])
    after = np.searchsorted(breaks, position)
    return int(breaks[after - 1]) + 1, int(breaks[after])
