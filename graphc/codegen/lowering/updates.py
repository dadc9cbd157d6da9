"""Decides how an update is made: element by element, or in memory, and then whether over a loop's carry."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import TypeGuard

from graphc.codegen.cost import likely
from graphc.ir.graph import Apply, Variable
from graphc.ir.sizes import product
from graphc.ops.gather import Gather
from graphc.ops.slicing import Slice, Update, UpdateSlice, spans
from graphc.passes.program import (
    Append,
    Bind,
    Iterate,
    Step,
    all_steps,
    shape_of,
    size_of,
    tensor_inputs,
)

# A smaller tensor stays in the cache, where a pass over it costs little.
_LEAST_POINTWISE = 1 << 15


def elements(x: Variable) -> int:
    return math.prod(map(likely, shape_of(x)))


def is_pointwise(node: Apply) -> bool:
    """Whether it updates most of a large tensor, so that each element is best computed where it is read.

    The gradient of a stencil is then one pass over memory, rather than one for each neighbour.
    """
    if not isinstance(node.op, UpdateSlice) or (whole := elements(node.outputs[0])) < _LEAST_POINTWISE:
        return False
    selection = spans(node.op.layout, map(size_of, node.inputs[2:]), shape_of(node.outputs[0]))
    covered = math.prod(
        likely(span.length) if span.length is not None and span.step == 1 else 0 for span in selection
    )
    return 4 * covered >= 3 * whole


def updates_in_memory(step: Step) -> TypeGuard[Apply]:
    return isinstance(step, Apply) and isinstance(step.op, Update) and not is_pointwise(step)


def _read_by(step: Step) -> Sequence[Variable]:
    match step:
        case Bind(_, value) | Append(_, _, value):
            return [value]
        case Iterate():
            ends = [x for state in step.states for x in (state.initial, state.next)]
            return [*ends, *(x for part in all_steps(step.body, into_loops=False) for x in _read_by(part))]
    return tensor_inputs(step) if isinstance(step, Apply) else ()


def parts_of_carries(loop: Iterate, reads: Callable[[Variable], int]) -> Iterator[Variable]:
    """What goes into or comes out of a small part of a carry needs a buffer, since the carry changes."""
    tables = {state.current for state in loop.states}
    picked: defaultdict[Variable, list[Variable]] = defaultdict(list)
    for node in all_steps(loop.body, into_loops=False):
        if isinstance(node, Apply) and isinstance(node.op, Slice | Gather):
            picked[node.inputs[0]].append(node.outputs[0])
        if updates_in_memory(node) and node.inputs[0] in tables:
            tables.add(node.outputs[0])
            table, *parts = tensor_inputs(node)
            parts += picked[table]
            if reads(table) > 1:
                yield from (x for x in parts if x.owner is not None and 2 * elements(x) <= elements(table))


def overwriting_updates(loop: Iterate, stored: set[Variable]) -> Iterator[Apply]:
    """The updates that may write into a carry itself, so that filling a table takes linear time."""
    steps = list(all_steps(loop.body, into_loops=False))
    last_read = {x: number for number, step in enumerate(steps) for x in _read_by(step)}
    last_read |= {state.next: len(steps) for state in loop.states}
    # For each carry and each update of one, the values that may be read out of its memory.
    users = {state.current: {state.current} for state in loop.states}
    sources = {x: {x} for x in users}
    for number, node in enumerate(steps):
        if not isinstance(node, Apply):
            continue
        inputs = tensor_inputs(node)
        if updates_in_memory(node) and inputs[0] in users:
            lazy = users[inputs[0]]
            if lazy.isdisjoint(inputs[1:]) and all(last_read.get(x, 0) <= number for x in lazy):
                yield node
            users[node.outputs[0]], sources[node.outputs[0]] = {node.outputs[0]}, {node.outputs[0]}
            continue
        read = {table for x in inputs for table in sources.get(x, ())}
        for y in node.outputs:
            # A stored value of the same size may turn out to be the same memory.
            sources[y] = {
                table for table in read if y not in stored or product(shape_of(y)) == product(shape_of(table))
            }
            for table in sources[y]:
                users[table].add(y)


def loops_of(steps: Sequence[Step]) -> Iterator[Iterate]:
    for step in all_steps(steps, into_loops=False):
        if isinstance(step, Iterate):
            yield from (step, *loops_of(step.body))
