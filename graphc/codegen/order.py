"""The order of a tensor's axes in memory. A temporary follows that of the arrays it is computed from."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import TypeAlias

from graphc.codegen.kernel import AXES, Expr, stride, subexpressions
from graphc.ir import sizes
from graphc.ir.sizes import Shape, Size

# The axes, from the one with the longest stride to the one with the shortest.
Order: TypeAlias = tuple[int, ...]


def loop_index(shape: Shape) -> Shape:
    """The index that visits every element. An axis of length 1 gets no loop."""
    counters = iter(AXES)
    return tuple([0 if length == 1 else next(counters).size for length in shape])


def arranged(parts: Sequence[Size], order: Sequence[int]) -> Shape:
    return tuple([parts[axis] for axis in order])


def index_in_order(shape: Shape, order: Sequence[int]) -> Shape:
    """The index that visits every element, with the loops in this order."""
    counters = dict(zip(order, loop_index(arranged(shape, order)), strict=True))
    return tuple([counters[axis] for axis in range(len(shape))])


def usual_order(element: Expr, shape: Shape) -> Order:
    """That of most of the arrays which the element at `loop_index` reads along all of its axes."""
    counters = dict(zip((axis for axis, length in enumerate(shape) if length != 1), AXES, strict=False))
    votes = Counter({tuple(range(len(shape))): 0})
    for part in subexpressions([element]) if len(counters) > 1 else ():
        if part.op == "load" and not part.arguments:
            steps = {axis: stride(part.detail.offset, counter) for axis, counter in counters.items()}
            jumps = {axis: abs(sizes.hint(s)) for axis, s in steps.items() if s is not None and s != 0}
            if len(jumps) == len(counters):
                moving = iter(sorted(jumps, key=lambda axis: -jumps[axis]))
                votes[tuple([next(moving) if axis in jumps else axis for axis in range(len(shape))])] += 1
    return max(votes, key=votes.__getitem__)
