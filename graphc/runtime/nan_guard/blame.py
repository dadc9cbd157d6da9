"""How blame for a bad number passes through an op, element by element.

A blame is an integer that stands for one element of one culprit, and earlier culprits have smaller ones. So
where several meet, the least goes on. An element that a `switch` or an index discards takes its blame along.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from graphc.ir.dtypes import Array
from graphc.ir.graph import Apply
from graphc.ops import scalar
from graphc.ops.concatenate import Concatenate
from graphc.ops.control import Barrier, Require
from graphc.ops.elementwise import Elementwise
from graphc.ops.gather import Scatter
from graphc.ops.primitive import Primitive
from graphc.ops.reduce import Reduce
from graphc.ops.shape import Length
from graphc.ops.slicing import UpdateSlice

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


def _moved(op: Primitive, values: Sequence[Array], blames: Sequence[Array]) -> Array | None:
    """For an op that only moves elements about: the same op on the blames."""
    is_view = op.picks_elements
    count = 1 if is_view else len(values) if isinstance(op, Concatenate) else 2
    if first_of(blames[count:]) < MILD:
        return None
    if isinstance(op, Scatter | UpdateSlice) and op.adds:
        # Adding blames would mix them, and where an index repeats, replacing may lose one.
        added = np.where(blames[1] == NONE, 0, 1)
        is_hit = op.evaluate(np.zeros_like(blames[0]), added, *values[2:]) > 0
        placed = replace(op, adds=False).evaluate(np.full_like(blames[0], NONE), blames[1], *values[2:])
        return least([blames[0], np.where(is_hit & (placed == NONE), first_of(blames[1:2]), placed)])
    if is_view or isinstance(op, Concatenate | Scatter | UpdateSlice):
        return np.asarray(op.evaluate(*blames[:count], *values[count:]))
    return None


def passed_on(
    node: Apply, values: Sequence[Array], blames: Sequence[Array], results: Sequence[Array]
) -> list[Array]:
    """The blame for each element of each result, given that for each element of each operand."""
    op, (result, *_) = node.op, results
    if isinstance(op, Length):
        return [np.array(NONE)]
    if isinstance(op, Barrier | Require):
        return [blames[0]]
    if isinstance(op, Elementwise):
        pairs = zip(_ignored_operands(node, values, blames, result), blames, strict=True)
        return [np.broadcast_to(least([np.where(free, NONE, blame) for free, blame in pairs]), result.shape)]
    if isinstance(op, Reduce):
        return [np.asarray(blames[0].min(op.axes, initial=NONE))]
    if isinstance(op, Primitive) and (moved := _moved(op, values, blames)) is not None:
        return [moved]
    # Of any other op, nothing is known but that a bad number most likely leads to bad ones.
    stays_bad = not all(np.isfinite(y).all() for y in results) and not any(
        np.isfinite(value[blame < MILD]).any() for value, blame in zip(values, blames, strict=True)
    )
    return [np.where(stays_bad & np.isfinite(y), NONE, first_of(blames)) for y in results]
