"""The ways in which a product may be cut into blocks, for a chain to grow from."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from graphc.ir.graph import Apply, Variable
from graphc.ir.sizes import Shape
from graphc.ops.primitive import shape_of
from graphc.ops.shape import Reshape
from graphc.passes.tiling.dataflow import Dataflow
from graphc.passes.tiling.grids import Dim, Factor, Grid, Labelled

# With fewer rows in a block, a product spends too long on fetching its other operand and on its totals.
FEWEST_ROWS, MOST_ROWS = 96, 480
# The second cache holds about this many blocks of a chain's wide tensors.
_LIVE_BLOCKS = 3


class Seed(NamedTuple):
    product: Labelled
    grid: Grid
    # The widest tensor, and how many of its rows there are in one element of `grid.rows`.
    tensor: Variable
    rows_inside: int
    # How many rows suit the cache.
    rows: int


def _reshapes_near(flow: Dataflow, start: Variable) -> Iterator[tuple[Apply, Variable]]:
    """Those that only elementwise work separates from a tensor, each with its side that has that shape."""
    reached, seen = [start], set[Apply]()
    for x in reached:
        for node in (flow.node_of(x), *flow.users[x]):
            if isinstance(node, Apply) and node not in seen:
                seen.add(node)
                if isinstance(node.op, Reshape):
                    yield node, x
                elif node.op.is_elementwise:
                    reached += [y for y in (*node.inputs, *node.outputs) if shape_of(y) == shape_of(start)]


def _split(flow: Dataflow, wide: Variable, axis: int) -> Shape:
    """The lengths that a reshape makes of an axis, so that a block is one on both sides."""
    for node, x in _reshapes_near(flow, wide):
        (axes,), tensors = node.op.axis_maps(node), (node.inputs[0], node.outputs[0])
        ours, theirs = (axes.inputs[0], axes.output)[:: 1 if x is tensors[0] else -1]
        if len(ours[axis]) > 1:
            lengths = dict(zip(theirs, shape_of(tensors[x is tensors[0]]), strict=True))
            return tuple([lengths[label,] for label in ours[axis]])
    return (shape_of(wide)[axis],)


def _choices(lengths: Sequence[int], rows: int) -> set[int]:
    """Which leading length to cut into blocks: the last if it is long, or one that takes in others."""
    level = len(lengths) - 1
    while level and math.prod(lengths[level:]) <= rows:
        level -= 1
    return {level, len(lengths) - 1} if lengths[-1] > FEWEST_ROWS else {level}


def seeds(flow: Dataflow, node: Apply, side: int, cache_bytes: int) -> Iterator[Seed]:
    """For blocks of the left operand's rows if `side` is 0, and else of the right one's columns."""
    (axes,), y = node.op.axis_maps(node), node.outputs[0]
    batch = [
        (labels, n) for labels, n in zip(axes.output[:-2], shape_of(y), strict=False) if labels and n != 1
    ]
    axis = side - 2
    is_operand = flow.count(node.inputs[side]) > flow.count(y)
    wide, labels = (node.inputs[side], axes.inputs[side]) if is_operand else (y, axes.output)
    owners = [label for (label,), _ in batch] + [labels[axis][0]] * len(parts := _split(flow, wide, axis))
    lengths = [n for _, n in batch] + list(parts)
    columns, guesses = Dim(shape_of(wide)[-3 - axis]), list(map(flow.estimates.length, lengths))
    row_bytes = max(flow.bytes(wide) // max(math.prod(guesses), 1), 1)
    rows = min(max(cache_bytes // (_LIVE_BLOCKS * row_bytes), FEWEST_ROWS), MOST_ROWS)
    for level in sorted(_choices(guesses, rows)):
        dims = list(map(Dim, lengths[: level + 1]))
        factors: dict[int, tuple[Factor, ...]] = {labels[-3 - axis][0]: (columns,)}
        for label, factor in zip(owners, [*dims, *lengths[level + 1 :]], strict=True):
            factors[label] = (*factors.get(label, ()), factor)
        grid = Grid(tuple(dims[:-1]), dims[-1], columns)
        yield Seed(Labelled(node, axes, factors), grid, wide, math.prod(guesses[level + 1 :]), rows)
