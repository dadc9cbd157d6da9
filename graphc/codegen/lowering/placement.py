"""Decides which values get a buffer. The others are computed wherever they are read.

A buffer need not cost memory: if fusion puts its writer and readers in one loop, it shrinks to a row or
to a register. So a value is stored unless computing it again is about as cheap as loading it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from graphc.codegen.kernel.cost import instructions
from graphc.codegen.lowering.updates import (
    elements,
    is_pointwise,
    loops_of,
    overwrites,
    updates_in_memory,
)
from graphc.ir.graph import Apply, Variable
from graphc.ir.sizes import Shape, Size
from graphc.ops.control import Barrier
from graphc.ops.elementwise import Elementwise
from graphc.ops.external import External
from graphc.ops.gather import Gather
from graphc.ops.routine import Routine
from graphc.ops.scalar import BYPRODUCTS
from graphc.ops.shape import Broadcast, Iota, Reshape
from graphc.ops.slicing import Slice, Update
from graphc.passes.shapes.program import (
    Append,
    Bind,
    Iterate,
    Program,
    SizeValue,
    Step,
    When,
    all_steps,
    shape_of,
    tensor_inputs,
)

_CHEAP = 8
# For a value this many times larger than what it is computed from, such as all pairwise differences.
_EXPANSION, _CHEAP_WHEN_EXPANDED = 8, 24
# These bound the size of one expression, and with it the depth of recursion over it.
_HEAVIEST, _DEEPEST = 400, 40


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
    # The steps of loops after which nothing reads some tables, though earlier steps did.
    overwritten: dict[Apply | Iterate, list[Variable]]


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
        stretches = (isinstance(op, Elementwise | Broadcast) and elements(x) < elements(result)) or (
            is_pointwise(step) and 2 * elements(x) < elements(result)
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
            or (updates_in_memory(step) and x is inputs[0])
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
                part.history for part in all_steps(step.body, into_loops=False) if isinstance(part, Append)
            )
        elif isinstance(step, Apply):
            yield from step.outputs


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
    for step in reversed(list(all_steps(steps, into_loops=False))):
        if isinstance(step, Iterate):
            inner = {*(state.current for state in step.states), *_made_in(step.body)}
            _add_demands(step.body, [state.next for state in step.states], demand, inner)
        for x, wanted in _wants(step, demand):
            add(x, wanted)


class _Inlined(NamedTuple):
    """The expression for an element of a value that is not in memory."""

    cost: int
    depth: int
    # The size of the largest array that it reads.
    source: int
    reads_temporary: bool = False


def _inlined(node: Apply, wanted: Demand, earlier: Mapping[Variable, _Inlined]) -> _Inlined | None:
    """None if the node's result is better stored."""
    op, loaded = node.op, instructions("load")
    parts = [
        earlier.get(x) or _Inlined(loaded * (x.ndim > 0), 0, elements(x), x.owner is not None and x.ndim > 0)
        for x in set(tensor_inputs(node))
    ]
    own = instructions(op.name) if isinstance(op, Elementwise) else 0 if _is_view(node) else _CHEAP
    costs, depths, sources, temporaries = zip(*parts, strict=True)
    whole = _Inlined(own + sum(costs), 1 + max(depths), max(sources), any(temporaries))
    cheap = _CHEAP_WHEN_EXPANDED if elements(node.outputs[0]) >= _EXPANSION * whole.source else _CHEAP
    worth_storing = wanted.needs_memory or wanted.repeated or (wanted.reads > 1 and whole.cost > cheap)
    return None if (own and worth_storing) or whole.cost > _HEAVIEST or whole.depth > _DEEPEST else whole


def place(program: Program) -> Placement:
    demand: defaultdict[Variable, Demand] = defaultdict(Demand)
    _add_demands(program.steps, program.outputs, demand, None)
    stored: set[Variable] = set()
    inlined: dict[Variable, _Inlined] = {}
    nodes = [step for step in all_steps(program.steps) if isinstance(step, Apply)]
    # Stored, such a slope joins its function's loop, and takes the place of the temporary that it reads.
    byproducts = {(BYPRODUCTS[node.op], *node.inputs) for node in nodes if node.op in BYPRODUCTS}
    for node in nodes:
        result = node.outputs[0]
        if isinstance(node.op, Iota | SizeValue):
            inlined[result] = _Inlined(cost=1, depth=1, source=0)
        elif not (_is_view(node) or isinstance(node.op, Elementwise | Gather) or is_pointwise(node)):
            if demand[result].repeated or demand[result].needs_memory:
                stored.add(result)
        elif (expression := _inlined(node, demand[result], inlined)) and not (
            expression.reads_temporary and (node.op, *node.inputs) in byproducts
        ):
            inlined[result] = expression
        else:
            stored.add(result)
    overwritten: dict[Apply | Iterate, list[Variable]] = {}
    for step, table in (pair for loop in loops_of(program.steps) for pair in overwrites(loop, stored)):
        overwritten.setdefault(step, []).append(table)
    return Placement(stored, demand, overwritten)
