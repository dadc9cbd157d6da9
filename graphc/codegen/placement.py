"""Decides which values get a buffer. The others are computed wherever they are read.

A buffer need not cost memory: if fusion puts its writer and readers in one loop, it shrinks to a row or
to a register. So a value is stored unless computing it again is about as cheap as loading it.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeGuard

from graphc.codegen.cost import instructions, likely
from graphc.ir.graph import Apply, Variable
from graphc.ir.sizes import Shape, Size, product
from graphc.ops.control import Barrier
from graphc.ops.elementwise import Elementwise
from graphc.ops.external import External
from graphc.ops.gather import Gather
from graphc.ops.routine import Routine
from graphc.ops.shape import Broadcast, Iota, Reshape
from graphc.ops.slicing import Slice, Update, UpdateSlice, spans
from graphc.passes.program import (
    Append,
    Bind,
    Iterate,
    Program,
    SizeValue,
    Step,
    When,
    shape_of,
    size_of,
    tensor_inputs,
)

_CHEAP = 8
# For a value far larger than what it is computed from, such as all pairwise differences.
_CHEAP_WHEN_EXPANDED = 24
# These bound the size of one expression, and with it the depth of recursion over it.
_HEAVIEST, _DEEPEST = 400, 40
# A smaller tensor stays in the cache, where a pass over it costs little.
_LEAST_POINTWISE = 1 << 15


@dataclass
class Demand:
    reads: int = 0
    # Whether some reader visits each element many times.
    repeated: bool = False
    needs_memory: bool = False
    row_major: bool = False


@dataclass(frozen=True)
class Placement:
    stored: set[Variable]
    demand: dict[Variable, Demand]
    # Updates in loops after which nothing reads the old value, though earlier steps did.
    overwriting: set[Apply]


def split_axes(old: Shape, new: Shape) -> list[range] | None:
    """If a reshape only splits axes, the new axes that each old one becomes. Its indices are then affine."""
    groups, stop = [], 0
    for length in old:
        start = stop
        covered: Size = 1
        while covered != length:
            if stop == len(new):
                return None
            covered, stop = covered * new[stop], stop + 1
        groups.append(range(start, stop))
    return groups if all(length == 1 for length in new[stop:]) else None


def _is_view(node: Apply) -> bool:
    return node.op.picks_elements and not isinstance(node.op, Gather)


def _elements(x: Variable) -> int:
    return math.prod(map(likely, shape_of(x)))


def is_pointwise(node: Apply) -> bool:
    """Whether it updates most of a large tensor, so that each element is best computed where it is read.

    The gradient of a stencil is then one pass over memory, rather than one for each neighbour.
    """
    if not isinstance(node.op, UpdateSlice) or (whole := _elements(node.outputs[0])) < _LEAST_POINTWISE:
        return False
    selection = spans(node.op.layout, map(size_of, node.inputs[2:]), shape_of(node.outputs[0]))
    covered = math.prod(
        likely(span.length) if span.length is not None and span.step == 1 else 0 for span in selection
    )
    return 4 * covered >= 3 * whole


def _updates_in_memory(step: Step) -> TypeGuard[Apply]:
    return isinstance(step, Apply) and isinstance(step.op, Update) and not is_pointwise(step)


def _wants(step: Step, demand: defaultdict[Variable, Demand]) -> list[tuple[Variable, Demand]]:
    """What a step asks of each variable that it reads."""
    match step:
        case Bind(_, value) | Append(_, _, value):
            return [(value, Demand(reads=1))]
        case Iterate():
            return [(state.initial, Demand(reads=1)) for state in step.states]
        case Apply():
            pass
        case _:
            return []
    op, result, inputs = step.op, step.outputs[0], tensor_inputs(step)
    passed, wants = demand[result] if _is_view(step) else Demand(reads=1), []
    for x in dict.fromkeys(inputs) if isinstance(op, Elementwise) else inputs:
        stretches = (isinstance(op, Elementwise | Broadcast) and _elements(x) < _elements(result)) or (
            is_pointwise(step) and 2 * _elements(x) < _elements(result)
        )
        merges = isinstance(op, Reshape) and split_axes(shape_of(x), shape_of(result)) is None
        needs_memory = (
            op.needs_memory
            or merges
            or (isinstance(op, Gather) and x is inputs[0])
            or (passed.needs_memory and not isinstance(op, Slice | Broadcast))
        )
        row_major = (
            merges
            or isinstance(op, External | Routine)
            or (passed.row_major and isinstance(op, Reshape))
            or (_updates_in_memory(step) and x is inputs[0])
        )
        repeated = passed.repeated or stretches or (isinstance(op, Update) and not x.ndim)
        # What a barrier hides is read again later, so nothing may take its buffer over.
        wants.append((x, Demand(passed.reads + isinstance(op, Barrier), repeated, needs_memory, row_major)))
    return wants


def _made_in(steps: Sequence[Step]) -> Iterator[Variable]:
    for step in steps:
        if isinstance(step, When):
            yield from _made_in(step.body)
        elif isinstance(step, Iterate):
            yield from (state.final for state in step.states)
            yield from (
                part.history for part in _all_steps(step.body, into_loops=False) if isinstance(part, Append)
            )
        elif isinstance(step, Apply):
            yield from step.outputs


def _all_steps(steps: Sequence[Step], into_loops: bool = True) -> Iterator[Step]:
    for step in steps:
        nested = isinstance(step, When) or (isinstance(step, Iterate) and into_loops)
        yield from (
            _all_steps(step.body, into_loops) if isinstance(step, When | Iterate) and nested else [step]
        )


def _add_demands(
    steps: Sequence[Step],
    results: Sequence[Variable],
    demand: defaultdict[Variable, Demand],
    own: set[Variable] | None,
) -> None:
    """`own` has the variables of a loop's body. Any other is read again at each step."""

    def add(x: Variable, wanted: Demand) -> None:
        again, total = own is not None and x not in own, demand[x]
        total.reads += wanted.reads + again
        total.repeated |= wanted.repeated or again
        total.needs_memory |= wanted.needs_memory
        total.row_major |= wanted.row_major

    for y in results:
        add(y, Demand(reads=1, needs_memory=True, row_major=True))
    for step in reversed(list(_all_steps(steps, into_loops=False))):
        if isinstance(step, Iterate):
            inner = {*(state.current for state in step.states), *_made_in(step.body)}
            _add_demands(step.body, [state.next for state in step.states], demand, inner)
        for x, wanted in _wants(step, demand):
            add(x, wanted)


def _read_by(step: Step) -> Sequence[Variable]:
    match step:
        case Bind(_, value) | Append(_, _, value):
            return [value]
        case Iterate():
            ends = [x for state in step.states for x in (state.initial, state.next)]
            return [*ends, *(x for part in _all_steps(step.body, into_loops=False) for x in _read_by(part))]
    return tensor_inputs(step) if isinstance(step, Apply) else ()


def _parts_of_carries(loop: Iterate, demand: dict[Variable, Demand]) -> Iterator[Variable]:
    """What goes into or comes out of a small part of a carry needs a buffer, since the carry changes."""
    tables = {state.current for state in loop.states}
    picked: defaultdict[Variable, list[Variable]] = defaultdict(list)
    for node in _all_steps(loop.body, into_loops=False):
        if isinstance(node, Apply) and isinstance(node.op, Slice | Gather):
            picked[node.inputs[0]].append(node.outputs[0])
        if _updates_in_memory(node) and node.inputs[0] in tables:
            tables.add(node.outputs[0])
            table, *parts = tensor_inputs(node)
            parts += picked[table]
            if demand[table].reads > 1:
                yield from (x for x in parts if x.owner is not None and 2 * _elements(x) <= _elements(table))


def _overwriting(loop: Iterate, stored: set[Variable]) -> Iterator[Apply]:
    """The updates that may write into a carry itself, so that filling a table takes linear time."""
    steps = list(_all_steps(loop.body, into_loops=False))
    last_read = {x: number for number, step in enumerate(steps) for x in _read_by(step)}
    last_read |= {state.next: len(steps) for state in loop.states}
    # For each carry and each update of one, the values that may be read out of its memory.
    users = {state.current: {state.current} for state in loop.states}
    sources = {x: {x} for x in users}
    for number, node in enumerate(steps):
        if not isinstance(node, Apply):
            continue
        inputs = tensor_inputs(node)
        if _updates_in_memory(node) and inputs[0] in users:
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


def _loops_in(steps: Sequence[Step]) -> Iterator[Iterate]:
    for step in _all_steps(steps, into_loops=False):
        if isinstance(step, Iterate):
            yield from (step, *_loops_in(step.body))


def place(program: Program) -> Placement:
    demand: defaultdict[Variable, Demand] = defaultdict(Demand)
    _add_demands(program.steps, program.outputs, demand, None)
    stored = {part for loop in _loops_in(program.steps) for part in _parts_of_carries(loop, demand)}
    # For each value that is not in memory: its cost, its depth, and the size of the largest array it reads.
    inlined: dict[Variable, tuple[int, int, int]] = {}
    for node in _all_steps(program.steps):
        if not isinstance(node, Apply):
            continue
        op, result = node.op, node.outputs[0]
        wanted = demand[result]
        if isinstance(op, Iota | SizeValue):
            inlined[result] = (1, 1, 0)
        elif not (_is_view(node) or isinstance(op, Elementwise | Gather) or is_pointwise(node)):
            if wanted.repeated or wanted.needs_memory:
                stored.add(result)
        else:
            loaded = instructions("load")
            parts = [
                inlined.get(x) or (loaded * (x.ndim > 0), 0, _elements(x)) for x in set(tensor_inputs(node))
            ]
            own = instructions(op.name) if isinstance(op, Elementwise) else 0 if _is_view(node) else _CHEAP
            cost, depth = own + sum(part[0] for part in parts), 1 + max(part[1] for part in parts)
            source = max(part[2] for part in parts)
            cheap = _CHEAP_WHEN_EXPANDED if _elements(result) >= 8 * source else _CHEAP
            worth_storing = wanted.needs_memory or wanted.repeated or (wanted.reads > 1 and cost > cheap)
            if (own and worth_storing) or cost > _HEAVIEST or depth > _DEEPEST:
                stored.add(result)
            else:
                inlined[result] = (cost, depth, source)
    overwriting = {node for loop in _loops_in(program.steps) for node in _overwriting(loop, stored)}
    return Placement(stored, demand, overwriting)
