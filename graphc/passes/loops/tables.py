"""Lets a step update a few elements of a large tensor without copying it."""

from __future__ import annotations

from collections.abc import Sequence

from graphc.ir import sizes
from graphc.ir.constants import scalar_constant, scalar_value
from graphc.ir.dtypes import FLOATS
from graphc.ir.graph import Apply, Variable
from graphc.ir.sizes import Shape, Size
from graphc.ops.control import IfElse
from graphc.ops.gather import Scatter
from graphc.ops.primitive import operand_of
from graphc.ops.shape import Broadcast, pad_rank
from graphc.ops.slicing import Update, UpdateSlice, join_key, spans, split_key
from graphc.passes.shapes.program import Step, read_by, shape_of, size_of, size_variables

# A tensor of no more elements is as quick to copy.
_SMALL = 32


def zeros(dtype: str, shape: Shape) -> Variable:
    zero = scalar_constant(0, dtype)
    return Broadcast().apply(zero, *size_variables(shape)) if shape else zero


def is_zeros(x: Variable) -> bool:
    source = operand_of(x, Broadcast) or x
    return not source.ndim and scalar_value(source) == 0


def with_late_updates(body: Sequence[Step], currents: Sequence[Variable]) -> list[Step]:
    """Puts off each update of a carry until it is needed, so that reads of the old value come before it."""
    tables, steps = set(currents), list[Step]()
    waiting: dict[Variable, Apply] = {}
    for step in body:
        if waiting and not waiting.keys().isdisjoint(read_by(step)):
            steps += waiting.values()
            waiting = {}
        if isinstance(step, Apply) and isinstance(step.op, Update) and step.inputs[0] in tables:
            tables.add(step.outputs[0])
            waiting[step.outputs[0]] = step
        else:
            steps.append(step)
    return [*steps, *waiting.values()]


def _versions(x: Variable) -> list[Variable]:
    """`x`, and what it was before each of the updates that make it."""
    found = [x]
    while (earlier := operand_of(found[-1], Update)) is not None:
        found.append(earlier)
    return found


def _only_if(holds: Size, node: Apply, table: Variable) -> Variable | None:
    """An update of `table` that is `node`'s if the condition holds, and otherwise changes nothing."""
    op, (old, y, *key), (condition,) = node.op, node.inputs, size_variables((holds,))

    def or_else(x: Variable, otherwise: Variable) -> Variable:
        return IfElse().apply(pad_rank(x, otherwise.ndim), otherwise, condition)

    if isinstance(op, Scatter):
        if not any(index.ndim for index in key):
            return None
        key = [or_else(index, zeros(index.dtype, (0,) * index.ndim)) for index in key]
        return op.apply(table, or_else(y, zeros(y.dtype, (1,) * y.ndim)), *key)
    assert isinstance(op, UpdateSlice)
    selection = spans(op.layout, map(size_of, key), shape_of(old))
    if any(
        s.length is None and not sizes.at_most(1, n) for s, n in zip(selection, shape_of(old), strict=True)
    ):
        return None

    def part(x: Variable | None, otherwise: int) -> Variable | None:
        return x and size_variables((sizes.choose(holds, size_of(x), otherwise),))[0]

    # Otherwise it selects the first element of an axis, or nothing, and adds -0 or writes what is there.
    _, key = split_key(
        slice(part(item.start, 0), part(item.stop, 0), part(item.step, 1))
        if isinstance(item, slice)
        else part(item, 0)
        for item in join_key(op.layout, key)
    )
    neutral = pad_rank(-zeros(y.dtype, ()) if y.dtype in FLOATS else zeros(y.dtype, ()), y.ndim)
    neutral = neutral if op.adds else op.selection().apply(table, *key)
    return op.apply(table, or_else(y, neutral), *key)


def choice_as_updates(a: Variable, b: Variable, taken: Size) -> Variable | None:
    """`ifelse` between two versions of one tensor, as updates of that tensor, if it is large."""
    shape = shape_of(a)
    if isinstance(taken, int) or shape != shape_of(b) or sizes.at_most(sizes.product(shape), _SMALL):
        return None
    left, right = _versions(a), _versions(b)
    table = next((x for x in left if x in right), None)
    if table is not None:
        left, right = left[: left.index(table) + 1], right[: right.index(table) + 1]
    elif is_zeros(left[-1]) and is_zeros(right[-1]):
        table = zeros(a.dtype, shape)
    for holds, versions in ((taken, left), (1 - taken, right)):
        for x in reversed(versions[:-1]):
            assert x.owner is not None
            table = table and _only_if(holds, x.owner, table)
    return table
