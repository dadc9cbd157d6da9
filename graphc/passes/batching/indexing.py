"""Batching rules for indexing and its updates. An index that differs between examples becomes a gather."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from graphc.ir.graph import Variable
from graphc.ops.gather import Gather, Scatter
from graphc.ops.loop import Loop
from graphc.ops.primitive import operand_of
from graphc.ops.shape import DimShuffle, Iota, dimshuffle, lengths, pad_rank
from graphc.ops.slicing import Layout, Slice, Update, UpdateSlice, join_key, split_key
from graphc.passes.batching.operands import Operand, move_axis
from graphc.passes.batching.table import Site, batches

_ALL = slice(None)


def _with_rows(x: Variable, indices: Sequence[Operand]) -> list[Operand]:
    """The indices, after one that takes each example to its own row of `x`."""
    return [Operand(Iota().apply(lengths(x)[0]), True), *indices]


def _aligned(indices: Sequence[Operand]) -> list[Variable]:
    rank = max(index.rank for index in indices)
    return [index.aligned(rank) for index in indices]


@batches(Gather)
def gather(op: Gather, site: Site, x: Operand, *indices: Operand) -> Variable:
    if not any(index.batched for index in indices):
        return Gather(op.axis + 1).apply(x.value, *(index.value for index in indices))
    if x.batched:
        picked = op.apply(move_axis(x.value, 0, op.axis), *_aligned(_with_rows(x.value, indices)))
    else:
        picked = op.apply(x.value, *_aligned(indices))
    return move_axis(picked, op.axis, 0)


@batches(Scatter)
def scatter(op: Scatter, site: Site, x: Operand, y: Operand, *indices: Operand) -> Variable:
    rank = x.rank - len(indices) + max(index.rank for index in indices)
    base, values = x.stacked(site.size), y.aligned(rank)
    if not any(index.batched for index in indices):
        return replace(op, axis=op.axis + 1).apply(base, values, *(index.value for index in indices))
    operands = (move_axis(z, 0, op.axis) for z in (base, pad_rank(values, rank + 1)))
    return move_axis(op.apply(*operands, *_aligned(_with_rows(base, indices))), op.axis, 0)


class _Key(NamedTuple):
    """A key, as the part that all examples share and the plain indices that are their own."""

    layout: Layout
    parts: list[Variable]
    own: list[Operand]
    # Orders the axes of what the shared part selects: the batch, those that `own` indexes, then the rest.
    order: list[int]


def _split(layout: Layout, parts: Sequence[Operand], x: Operand) -> _Key:
    batched = {part.value for part in parts if part.batched}
    shared: list[Any] = [_ALL] * x.batched
    own, axes = [], [0] * x.batched
    for item in join_key(layout, (part.value for part in parts)):
        if isinstance(item, Variable) and item in batched:
            own.append(Operand(item, True))
            axes.append(sum(isinstance(earlier, slice) for earlier in shared))
            item = _ALL
        shared.append(item)
    ndim = x.value.ndim - sum(isinstance(item, Variable) for item in shared)
    return _Key(*split_key(shared), own, axes + [axis for axis in range(ndim) if axis not in axes])


def _shared_selection(x: Variable, key: _Key) -> Variable:
    return dimshuffle(Slice(key.layout).apply(x, *key.parts) if key.parts else x, key.order)


def _with_selection(x: Variable, key: _Key, selection: Variable) -> Variable:
    """`x` with a new value for its `_shared_selection`."""
    written = dimshuffle(selection, [key.order.index(axis) for axis in range(selection.ndim)])
    return UpdateSlice(key.layout, adds=False).apply(x, written, *key.parts) if key.parts else written


def _history_behind(x: Variable) -> Variable | None:
    source = operand_of(x, DimShuffle((1, 0, *range(2, x.ndim))))
    return source if source is not None and source.owner and isinstance(source.owner.op, Loop) else None


@batches(Slice)
def select(op: Slice, site: Site, x: Operand, *parts: Operand) -> Variable:
    # A loop keeps only the last rows of a history if that itself is sliced, and not a view of it.
    if op.layout and not any(part.batched for part in parts) and (history := _history_behind(x.value)):
        first, *rest = join_key(op.layout, (part.value for part in parts))
        layout, integers = split_key([first, _ALL, *rest])
        rows = Slice(layout).apply(history, *integers)
        return move_axis(rows, 1, 0) if isinstance(first, slice) else rows
    key = _split(op.layout, parts, x)
    selected = _shared_selection(x.value, key)
    if not key.own:
        return selected
    return Gather(0).apply(selected, *_aligned(_with_rows(x.value, key.own) if x.batched else key.own))


@batches(UpdateSlice)
def update(op: UpdateSlice, site: Site, x: Operand, y: Operand, *parts: Operand) -> Variable:
    base, values = x.stacked(site.size), y.aligned(x.rank - op.layout.count("index"))
    key = _split(op.layout, parts, Operand(base, True))
    if not key.own:
        return UpdateSlice(key.layout, op.adds).apply(base, values, *key.parts)
    indices = _aligned(_with_rows(base, key.own))
    return _with_selection(
        base, key, Scatter(0, op.adds).apply(_shared_selection(base, key), values, *indices)
    )


def added_for_all(op: Update, x: Variable, y: Operand, *key: Operand) -> Variable:
    """One tensor, with each example's addition made to it. Some part of the key is the example's own."""
    if isinstance(op, Scatter):
        rank = x.ndim - len(key) + max(index.rank for index in key)
        return op.apply(x, move_axis(pad_rank(y.aligned(rank), rank + 1), 0, op.axis), *_aligned(key))
    assert isinstance(op, UpdateSlice)
    split, values = _split(op.layout, key, Operand(x, False)), y.aligned(x.ndim - op.layout.count("index"))
    return _with_selection(
        x, split, Scatter(0, True).apply(_shared_selection(x, split), values, *_aligned(split.own))
    )
