"""Taint propagation: which NaN or infinity each element of an op's result is computed from.

That taint is called a blame. It is an integer that identifies one element of one culprit, and earlier
culprits have smaller ones, so where several meet the least is kept. The blame of an element that a `switch`
or an index discards goes no further.
"""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from graphc.ir.dtypes import Array
from graphc.ir.graph import Apply
from graphc.ir.op import Op
from graphc.ops import scalar
from graphc.ops.concatenate import Concatenate
from graphc.ops.indexing import Update
from graphc.ops.reduce import Reduce

# Blames from MILD on are for infinities in inputs, which may be masks. They end where the result is finite.
MILD, NONE = 1 << 61, 1 << 62

_COMPARISONS = (scalar.lt, scalar.le, scalar.gt, scalar.ge, scalar.eq, scalar.neq)
_BOUNDS = (scalar.maximum, scalar.minimum, scalar.clip)


def least(blames: Sequence[Any]) -> Array:
    return np.asarray(reduce(np.minimum, blames, NONE))


def first_of(blames: Sequence[Array]) -> int:
    return min((int(blame.min(initial=NONE)) for blame in blames), default=NONE)


def _ignored_operands(
    node: Apply, values: Sequence[Array], blames: Sequence[Array], result: Array
) -> list[Any]:
    """For each operand of an elementwise op, where the result owes nothing to it, or was meant to test it."""
    op, sound = node.op, [blame == NONE for blame in blames]
    if op is scalar.switch:
        condition, a, b = values
        return [a == b, condition == 0, condition != 0]
    if op is scalar.masked:
        return [True, values[0] == 0]
    if op in _BOUNDS:
        return [np.isinf(value) & (value != result) for value in values]
    if op in (scalar.isnan, scalar.isinf) or (op in _COMPARISONS and node.inputs[0] is node.inputs[1]):
        return [True] * len(values)
    if op in _COMPARISONS:
        return [sound[other] & np.isinf(values[other]) for other in (1, 0)]
    if op in (scalar.mul, scalar.and_) or (op is scalar.or_ and result.dtype == bool):
        deciding = op is scalar.or_
        return [sound[other] & (values[other] == deciding) & (result == deciding) for other in (1, 0)]
    return [False] * len(values)


def _moved(op: Op, values: Sequence[Array], blames: Sequence[Array]) -> Array | None:
    """If an op only moves elements about: the same op, applied to their blames."""
    joined = len(values) if isinstance(op, Concatenate) else 0
    count = 1 if op.picks_elements else 2 if op.update_mode else joined
    if not count or first_of(blames[count:]) < MILD:
        return None
    if isinstance(op, Update) and op.update_mode == "add":
        # Adding blames would mix them, and where an index repeats, replacing may lose one.
        added = np.where(blames[1] == NONE, 0, 1)
        is_hit = op.evaluate(np.zeros_like(blames[0]), added, *values[2:]) > 0
        placed = op.selection().update(False).evaluate(np.full_like(blames[0], NONE), blames[1], *values[2:])
        return least([blames[0], np.where(is_hit & (placed == NONE), first_of(blames[1:2]), placed)])
    return op.evaluate_outputs([*blames[:count], *values[count:]])[0]


def passed_on(
    node: Apply, values: Sequence[Array], blames: Sequence[Array], results: Sequence[Array]
) -> list[Array]:
    """The blame for each element of each result, given that for each element of each operand."""
    op, (result, *_) = node.op, results
    if op.reads_shapes_only:
        return [np.array(NONE)] * len(results)
    if op.forwards_input:
        return [blames[0]]
    if op.is_elementwise:
        pairs = zip(_ignored_operands(node, values, blames, result), blames, strict=True)
        return [np.broadcast_to(least([np.where(free, NONE, blame) for free, blame in pairs]), result.shape)]
    if isinstance(op, Reduce):
        return [np.asarray(blames[0].min(op.axes, initial=NONE))]
    if (moved := _moved(op, values, blames)) is not None:
        return [moved]
    # Of any other op, nothing is known but that a bad number most likely leads to bad ones.
    stays_bad = not all(np.isfinite(y).all() for y in results) and not any(
        np.isfinite(value[blame < MILD]).any() for value, blame in zip(values, blames, strict=True)
    )
    return [np.where(stays_bad & np.isfinite(y), NONE, first_of(blames)) for y in results]
