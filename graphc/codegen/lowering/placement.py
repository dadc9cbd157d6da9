"""Decides which values get a buffer. The others are computed wherever they are read.

A buffer need not cost memory: if fusion puts its writer and readers in one loop, it shrinks to a row or
to a register. So a value is stored unless computing it again is about as cheap as loading it.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from graphc.codegen.kernel.cost import instructions
from graphc.codegen.lowering.updates import is_pointwise, overwrites, updates_an_input, updates_in_memory
from graphc.ir.graph import Apply, Variable
from graphc.ir.op import Reads
from graphc.ops.elementwise import widens_half
from graphc.ops.primitive import element_count
from graphc.ops.scalar import SLOPES
from graphc.ops.slicing import Slice
from graphc.passes.shapes.program import (
    Program,
    ProgramLoop,
    Step,
    all_steps,
    defined_by,
    loops_in,
    read_by,
    tensor_inputs,
)

_CHEAP = 8
# For a value this many times larger than what it is computed from, such as all pairwise differences.
_EXPANSION, _CHEAP_WHEN_EXPANDED = 8, 24
# With this many elements, a cheap value of that kind is not stored however often it is read.
_HUGE = 1 << 20
# These bound the size of one expression, and with it the depth of recursion over it.
_HEAVIEST, _DEEPEST = 400, 40


@dataclass(frozen=True)
class Placement:
    stored: set[Variable]
    demand: dict[Variable, Reads]
    # The steps of loops after which nothing reads some tables, though earlier steps did.
    overwritten: dict[Apply | ProgramLoop, list[Variable]]
    # The updates whose elements are each taken from the old tensor or from the new part, where they are read.
    pointwise: set[Apply]


class _Demand(defaultdict[Variable, Reads]):
    """How each variable is read, by the steps that have been added so far."""

    def __init__(self, program: Program) -> None:
        super().__init__(lambda: Reads(times=0))
        self.inputs = set(program.inputs)

    def is_overlay(self, x: Variable) -> bool:
        """Whether `x` is an updated input that only one step reads, such as a cache with a new row."""
        return updates_an_input(x, self.inputs) and self[x] == Reads()


def _wants(step: Step, demand: _Demand) -> list[tuple[Variable, Reads]]:
    """How a step reads each of its variables."""
    if isinstance(step, ProgramLoop):
        return [(carry.initial, Reads()) for carry in step.carries]
    if not isinstance(step, Apply):
        return [(x, Reads()) for x in read_by(step)]
    result, inputs = step.outputs[0], tensor_inputs(step)
    wants = [step.op.reads_of(step, position, demand[result]) for position in range(len(inputs))]
    if isinstance(step.op, Slice) and updates_an_input(inputs[0], demand.inputs):
        wants[0] = Reads()  # if need be, the slice is stored and not the whole
    elif demand.is_overlay(result):
        wants[1] = wants[1]._replace(repeated=True)
    elif updates_in_memory(step):
        wants[0] = wants[0]._replace(row_major=True)
    elif is_pointwise(step) and 2 * element_count(inputs[1]) < element_count(result):
        wants[1] = wants[1]._replace(repeated=True)
    return list(zip(inputs, wants, strict=True))


def _add_demands(
    steps: Sequence[Step],
    results: Sequence[Variable],
    demand: _Demand,
    own: set[Variable] | None,
) -> None:
    """`own` has the variables of a loop's body. Any other is read again at each step."""

    def add(x: Variable, wanted: Reads) -> None:
        again, total = own is not None and x not in own, demand[x]
        demand[x] = Reads(
            total.times + wanted.times + again,
            total.repeated or wanted.repeated or again,
            total.needs_memory or wanted.needs_memory,
            total.row_major or wanted.row_major,
        )

    for y in results:
        add(y, Reads(needs_memory=True, row_major=True))
    for step in reversed(list(all_steps(steps, into_loops=False))):
        if isinstance(step, ProgramLoop):
            inner = {*(carry.current for carry in step.carries), *defined_by(*step.body)}
            _add_demands(step.body, [carry.next for carry in step.carries], demand, inner)
        for x, wanted in _wants(step, demand):
            add(x, wanted)


class _Inlined(NamedTuple):
    """The expression for an element of a value that is not in memory."""

    cost: int
    depth: int
    # The size of the largest array that it reads.
    source: int
    reads_temporary: bool = False


def _inlined(node: Apply, wanted: Reads, earlier: Mapping[Variable, _Inlined]) -> _Inlined | None:
    """None if the node's result is better stored."""
    op, loaded = node.op, instructions("load")
    parts = [
        earlier.get(x)
        or _Inlined(loaded * (x.ndim > 0), 0, element_count(x), x.owner is not None and x.ndim > 0)
        for x in set(tensor_inputs(node))
    ]
    own = instructions(str(op)) if op.is_elementwise else 0 if node.op.is_view else _CHEAP
    costs, depths, sources, temporaries = zip(*parts, strict=True)
    whole = _Inlined(own + sum(costs), 1 + max(depths), max(sources), any(temporaries))
    cheap = _CHEAP_WHEN_EXPANDED if element_count(node.outputs[0]) >= _EXPANSION * whole.source else _CHEAP
    is_reread = wanted.repeated or (wanted.times > 1 and whole.cost > cheap)
    # Such as the mask of all pairs of positions.
    is_free = whole.cost <= _CHEAP < cheap and element_count(node.outputs[0]) >= _HUGE
    worth_storing = wanted.needs_memory or (is_reread and not is_free and not widens_half(node))
    return None if (own and worth_storing) or whole.cost > _HEAVIEST or whole.depth > _DEEPEST else whole


def place(program: Program) -> Placement:
    demand = _Demand(program)
    _add_demands(program.steps, program.outputs, demand, None)
    stored: set[Variable] = set()
    inlined: dict[Variable, _Inlined] = {}
    nodes = [step for step in all_steps(program.steps) if isinstance(step, Apply)]
    # Stored, such a slope joins its function's loop, and takes the place of the temporary that it reads.
    byproducts = {(SLOPES[node.op], *node.inputs) for node in nodes if node.op in SLOPES}
    pointwise = {node for node in nodes if is_pointwise(node) or demand.is_overlay(node.outputs[0])}
    for node in nodes:
        result = node.outputs[0]
        if node.op.is_generated and not node.op.is_view:
            inlined[result] = _Inlined(cost=1, depth=1, source=0)
        elif not (node.op.picks_elements or node.op.is_elementwise or node in pointwise):
            if demand[result].repeated or demand[result].needs_memory:
                stored.add(result)
        elif isinstance(node.op, Slice) and demand.is_overlay(node.inputs[0]) and demand[result].repeated:
            stored.add(result)
        elif (expression := _inlined(node, demand[result], inlined)) and not (
            expression.reads_temporary and (node.op, *node.inputs) in byproducts
        ):
            inlined[result] = expression
        else:
            stored.add(result)
    overwritten: dict[Apply | ProgramLoop, list[Variable]] = {}
    for step, table in (
        pair for loop in loops_in(program.steps, nested=True) for pair in overwrites(loop, stored)
    ):
        overwritten.setdefault(step, []).append(table)
    return Placement(stored, demand, overwritten, pointwise)
