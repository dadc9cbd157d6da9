"""Finds the updates that change only some rows of a shared variable, so that the rest need not be copied.

Such an update becomes two outputs, the rows and their positions. The runtime writes them once the call
can no longer fail.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import NamedTuple

from graphc.ir.constants import scalar_value
from graphc.ir.graph import Apply, Variable
from graphc.ir.origin import inheriting
from graphc.ir.traversal import Graph
from graphc.ops import scalar
from graphc.ops.elementwise import cast
from graphc.ops.gather import Scatter
from graphc.ops.primitive import operand_of
from graphc.ops.shape import Broadcast, CheckLengths, Iota, Length, Reshape, insert_axes, integer, lengths
from graphc.ops.slicing import Concatenate, Update, UpdateSlice

# The runtime can add rows of these dtypes, and replace rows of any.
ADDABLE = ("float32", "float64", "int32", "int64")
# This bounds the search, and with it the depth of recursion.
_DEEPEST = 24


class Patch(NamedTuple):
    # The output that now holds the rows, as a matrix. Their positions are among the new outputs, in turn.
    output: int
    table: int
    adds: bool


class _Part(NamedTuple):
    update: Apply
    values: Variable


def _is_zeros_like(x: Variable, table: Variable) -> bool:
    element = operand_of(x, Broadcast)
    if element is None or x.owner is None or scalar_value(element) != 0 or x.ndim != table.ndim:
        return False
    return all(operand_of(n, Length(axis)) is table for axis, n in enumerate(x.owner.inputs[1:]))


def _scaled(parts: list[_Part] | None, scale: Callable[[Variable], Variable]) -> list[_Part] | None:
    return parts and [part._replace(values=scale(part.values)) for part in parts]


def _sparse(x: Variable, table: Variable, depth: int) -> list[_Part] | None:
    """The additions that make `x` of zeros, as the gradient of indexing does."""
    node = x.owner
    if _is_zeros_like(x, table):
        return []
    if node is None or depth > _DEEPEST:
        return None
    op, (a, *rest) = node.op, node.inputs
    if isinstance(op, Update) and op.adds:
        return None if (earlier := _sparse(a, table, depth + 1)) is None else [*earlier, _Part(node, rest[0])]
    if op is scalar.neg:
        return _scaled(_sparse(a, table, depth + 1), scalar.neg)
    if op is scalar.mul and not a.ndim:
        return _scaled(_sparse(rest[0], table, depth + 1), lambda values: a * values)
    if op in (scalar.mul, scalar.true_div) and not rest[0].ndim:
        return _scaled(_sparse(a, table, depth + 1), lambda values: op(values, rest[0]))
    if op is scalar.add and a is not rest[0] and (left := _sparse(a, table, depth + 1)) is not None:
        return None if (right := _sparse(rest[0], table, depth + 1)) is None else left + right
    return None


def _changes(x: Variable, table: Variable) -> list[_Part] | None:
    """The updates that make `x` of `table`, last first."""
    parts: list[_Part] = []
    while x is not table:
        if (node := x.owner) is None or len(parts) > _DEEPEST:
            return None
        found = None
        if isinstance(node.op, Update):
            x, found = node.inputs[0], [_Part(node, node.inputs[1])]
        elif node.op is scalar.sub:
            x, found = node.inputs[0], _scaled(_sparse(node.inputs[1], table, 0), scalar.neg)
        elif node.op is scalar.add:
            x, term = node.inputs[:: -1 if node.inputs[1] is table else 1]
            found = _sparse(term, table, 0)
        if not found:
            return None
        parts += found[::-1]
    return parts


def _keyed_axes(node: Apply) -> int:
    """How many leading axes the key speaks of. The rest make a row."""
    if isinstance(node.op, Scatter):
        return node.op.axis + len(node.inputs) - 2
    assert isinstance(node.op, UpdateSlice)
    return max(
        (axis + 1 for axis, item in enumerate(node.op.layout) if item == "index" or any(item)), default=0
    )


def _positions(node: Apply, shape: Sequence[Variable]) -> Variable:
    """The number of each selected row, counting over all the axes of `shape`."""
    op, key = node.op, node.inputs[2:]
    if not isinstance(op, Scatter):
        assert isinstance(op, UpdateSlice)
        numbers = Reshape().apply(Iota().apply(reduce(scalar.mul, shape)), *shape)
        return UpdateSlice(op.layout[: len(shape)], op.adds).selection().apply(numbers, *key)
    rank = max(index.ndim for index in key)
    total = insert_axes(Iota().apply(reduce(scalar.mul, shape[: op.axis], integer(1))), range(1, 1 + rank))
    for index, length in zip((cast(index, "int64") for index in key), shape[op.axis :], strict=True):
        total = total * length + scalar.clip(scalar.switch(index < 0, index + length, index), 0, length - 1)
    return total


def _rows(part: _Part, table: Variable, axes: int) -> tuple[Variable, Variable]:
    node, shape = part.update, lengths(table)
    assert isinstance(node.op, Update)
    with inheriting(node.origin):
        # Asking for a length of the update keeps its checks, and computes nothing.
        checked = CheckLengths((0,)).apply(table, lengths(node.outputs[0])[0])
        region = lengths(node.op.selection().apply(checked, *node.inputs[2:]))
        positions = Reshape().apply(_positions(node, shape[:axes]), integer(-1))
        row = reduce(scalar.mul, shape[axes:], integer(1))
        return Reshape().apply(Broadcast().apply(part.values, *region), *lengths(positions), row), positions


def with_patches(graph: Graph, tables: Mapping[int, int]) -> tuple[Graph, list[Patch]]:
    """`tables` has, for some outputs, the position of the input that each is to replace."""
    outputs, patches = list(graph.outputs), []
    for output, position in tables.items():
        table = graph.inputs[position]
        parts = (_changes(outputs[output], table) or [])[::-1]
        kinds = {(_keyed_axes(part.update), part.update.op.adds) for part in parts}  # type: ignore[attr-defined]
        if len(kinds) != 1:
            continue
        ((axes, adds),) = kinds
        if axes and (table.dtype in ADDABLE or not adds):
            rows, positions = zip(*(_rows(part, table, axes) for part in parts), strict=True)
            outputs[output] = Concatenate(0).apply(*rows)
            outputs.append(Concatenate(0).apply(*positions))
            patches.append(Patch(output, position, adds))
    return (Graph(graph.inputs, outputs) if patches else graph), patches
