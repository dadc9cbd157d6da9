"""Keeps only the rows of a history that are read, if those are a few early or middle ones.

A record that keeps k rows writes step t to row t % k. Guarded so that only the wanted steps write, it holds
them all, provided that they differ modulo k.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from graphc.ir.constants import constant, scalar_value
from graphc.ir.dtypes import Array
from graphc.ir.graph import Apply, Constant, Variable
from graphc.ir.origin import inheriting
from graphc.ir.traversal import Graph
from graphc.ops import scalar
from graphc.ops.gather import Gather
from graphc.ops.indexing import Region
from graphc.ops.loop import Loop, Record, loops_among
from graphc.ops.shape import Iota, integer
from graphc.ops.slicing import Slice, slice_axis, split_key
from graphc.passes.loops.history import MOST_KEPT, readers_by_row, rows_seen

# A ring may have this many times the rows that are wanted of it, and this many sizes are tried.
_SLACK, _MOST_TRIES = 3, 256


class _RingBuffer(NamedTuple):
    size: int
    rows: Array
    reads: Sequence[Apply]


def _known(x: Variable) -> int | None:
    return None if (value := scalar_value(x)) is None else int(value)


def _rows_of_slice(item: slice, count: int | None) -> Array | None:
    parts = (item.start, item.stop, item.step)
    start, stop, step = known = [None if part is None else _known(part) for part in parts]
    if known.count(None) > sum(part is None for part in parts) or step == 0:
        return None
    if count is None and (stop is None or min(start or 0, stop, step or 1) < 0):
        return None
    rows = range(*slice(*known).indices(stop or 0 if count is None else count))
    return np.array(rows, "int64") if len(rows) <= MOST_KEPT else None


def _rows_wanted(node: Apply, count: int | None) -> Array | None:
    """The rows that a node reads of its first input, whose length is `count`. None stands for unknown."""
    if not node.op.is_lookup or not (subscript := Region.of(node).subscript):
        return None
    if isinstance(first := subscript[0], slice):
        return _rows_of_slice(first, count) if node.op.is_view else None
    if not isinstance(first, Constant) or (len(subscript) > 1 and not node.op.is_view):
        return None
    rows = first.data.astype("int64").ravel()
    if (abs(first.data.astype("float64")) >= 2**62).any():
        return None
    if count is None:
        return rows if (rows >= 0).all() else None
    return rows % count if ((-count <= rows) & (rows < count)).all() else None


def _rings(reads: Mapping[Apply, Array]) -> Iterator[_RingBuffer | None]:
    """Ring buffers that serve these reads. None stands for a read whose rows fit no small one."""
    rows, nodes = np.unique(np.concatenate([*reads.values()])), list(reads)
    for size in range(max(len(rows), 1), _SLACK * len(rows) + 2)[:_MOST_TRIES]:
        if len(np.unique(rows % size)) == len(rows):
            yield _RingBuffer(size, rows, nodes)
            return
    if len(nodes) == 1:
        yield None
        return
    for half in (nodes[: len(nodes) // 2], nodes[len(nodes) // 2 :]):
        yield from _rings({node: reads[node] for node in half})


def _rings_for(readers: Sequence[Apply | None], count: int | None) -> list[_RingBuffer]:
    """The ring buffers that can replace a history, if any. A reader that is None needs all of it."""
    early = {}
    for node in readers:
        if node is None:
            return []
        rows, tail = _rows_wanted(node, count), rows_seen(node)
        if rows is not None and tail > _SLACK * len(rows):
            early[node] = rows
        elif tail > MOST_KEPT:
            return []
    if not early or (count is not None and 2 * len(np.unique(np.concatenate([*early.values()]))) > count):
        return []
    rings = list(_rings(early))
    found = [ring for ring in rings if ring is not None]
    kept = sum(ring.size for ring in found)
    return found if len(found) == len(rings) and kept < (count or MOST_KEPT) else []


def _record(record: Record, ring: _RingBuffer, position: Variable) -> Record:
    steps = np.full(ring.size, -1)
    steps[ring.rows % ring.size] = ring.rows
    is_wanted = scalar.eq(slice_axis(constant(steps), 0, position % ring.size), position)
    return record._replace(guard=((is_wanted, True),), keep=ring.size)


def _read(node: Apply, history: Variable, size: int, steps: Variable, count: int | None) -> Variable:
    """What `node` reads, from the history of a ring. That starts at the row which is written next."""
    first, *rest = Region.of(node).subscript
    if count is not None and node.op.is_view and not isinstance(first, slice):
        (row,) = _rows_wanted(node, count)  # type: ignore[misc]
        picked = slice_axis(history, 0, int(row - count) % size)
    else:
        numbers = Iota().apply(steps)
        numbers.name = node.inputs[0].name
        rows = slice_axis(numbers, 0, first) if node.op.is_view else Gather(0).apply(numbers, first)
        picked = Gather(0).apply(history, (rows - scalar.maximum(steps - size, 0)) % size)
    layout, parts = split_key([slice(None)] * isinstance(first, slice) + rest)
    return Slice(layout).apply(picked, *parts) if rest else picked


def _rings_of(graph: Graph, loops: Mapping[Apply, Loop]) -> dict[Apply, list[tuple[Record, _RingBuffer]]]:
    rings = defaultdict(list)
    for node, loop in loops.items():
        first, count = map(_known, node.inputs[-2:])
        if first == 0 and (count is None or count > 0) and not loop.backwards and loop.stop is None:
            for record, history in zip(loop.records, loop.histories(node), strict=True):
                for ring in [] if record.guard else _rings_for(readers_by_row(graph, history), count):
                    rings[node].append((record, ring))
    return rings


def keep_snapshots(graph: Graph) -> Graph:
    loops = loops_among(graph.nodes)
    rings = _rings_of(graph, loops)
    # For each read, the arguments of `_read`.
    sources: dict[Apply, tuple[Variable, int, Variable, int | None]] = {}

    def rule(node: Apply, inputs: list[Variable]) -> Sequence[Variable] | None:
        with inheriting(node.origin):
            if node not in rings:
                return [_read(node.with_inputs(inputs), *sources[node])] if node in sources else None
            loop, position = loops[node], Variable(integer(0).type.clone())
            operands, records = loop.operands(inputs), [_record(*pair, position) for pair in rings[node]]
            loop = replace(loop, items=(*loop.items, position), records=(*loop.records, *records))
            positions = Iota().apply(scalar.maximum(operands.count, 0))
            copy = loop.apply(operands._replace(sequences=[*operands.sequences, positions]))
        for (_, ring), history in zip(rings[node], copy.outputs[len(node.outputs) :], strict=True):
            source = history, ring.size, loop.steps(copy), _known(operands.count)
            sources.update(dict.fromkeys(ring.reads, source))
        return copy.outputs

    return graph.mapped(rule) if rings else graph
