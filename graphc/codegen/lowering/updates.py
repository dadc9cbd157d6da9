"""Decides how an update is made: element by element, or in memory, and then whether over a loop's carry."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import TypeGuard

from graphc.ir.graph import Apply, Variable
from graphc.ir.sizes import hint, product
from graphc.ops.primitive import element_count, shape_of
from graphc.ops.slicing import UpdateSlice, spans
from graphc.passes.shapes.program import (
    Phi,
    ProgramLoop,
    Step,
    Uninitialised,
    all_steps,
    read_by,
    size_of,
    tensor_inputs,
)
from graphc.passes.sparse.chains import is_small

# A smaller tensor stays in the cache, where a pass over it costs little.
_LEAST_POINTWISE = 1 << 15


def is_pointwise(node: Apply) -> bool:
    """Whether it updates most of a large tensor, so that each element is best computed where it is read.

    The gradient of a stencil is then one pass over memory, rather than one for each neighbour.
    """
    if not isinstance(node.op, UpdateSlice) or (whole := element_count(node.outputs[0])) < _LEAST_POINTWISE:
        return False
    selection = spans(node.op.layout, map(size_of, node.inputs[2:]), shape_of(node.outputs[0]))
    covered = math.prod(
        hint(span.length) if span.length is not None and span.step == 1 else 0 for span in selection
    )
    return 4 * covered >= 3 * whole


def updates_an_input(x: Variable, inputs: Collection[Variable]) -> bool:
    """Whether `x` is a large input with one block changed. To have it in memory, all of it must be copied."""
    node = x.owner
    if node is None or not isinstance(node.op, UpdateSlice) or node.inputs[0] not in inputs:
        return False
    selection = spans(node.op.layout, map(size_of, node.inputs[2:]), shape_of(x))
    return element_count(x) >= _LEAST_POINTWISE and all(s.length is None or s.step == 1 for s in selection)


def updates_in_memory(step: Step) -> TypeGuard[Apply]:
    return isinstance(step, Apply) and step.op.update_mode is not None and not is_pointwise(step)


class _Overwrites:
    """Follows a loop's steps, and the values that may be read out of the memory of each carry."""

    def __init__(self, loop: ProgramLoop, stored: set[Variable]) -> None:
        self.found: list[tuple[Apply | ProgramLoop, Variable]] = []
        self._stored, steps = stored, list(all_steps(loop.body, into_loops=False))
        phis = [step for step in steps if isinstance(step, Apply) and step.op == Phi()]
        self._rejoined = {node.inputs[1]: node.inputs[0] for node in phis}
        first_only = set(phis)
        # Each read, as the number of its step. `Phi` reads the old table only where it was left alone.
        self._reads: defaultdict[Variable, list[int]] = defaultdict(list)
        for number, step in enumerate(steps):
            for x in read_by(step)[: 1 if step in first_only else None]:
                self._reads[x].append(number)
        for carry in loop.carries:
            self._reads[carry.next].append(len(steps))
        # For each carry and each later version of one, the values that depend on its memory; and the reverse.
        self._users = {carry.current: {carry.current} for carry in loop.carries}
        self._sources = {x: {x} for x in self._users}
        for number, step in enumerate(steps):
            if isinstance(step, ProgramLoop):
                for carry in step.carries:
                    self._consume(step, number, carry.initial, carry.final)
            elif updates_in_memory(step):
                self._consume(step, number, step.inputs[0], step.outputs[0])
            elif isinstance(step, Apply):
                self._follow(step)

    def _consume(self, step: Apply | ProgramLoop, number: int, table: Variable, result: Variable) -> None:
        if table not in self._users:
            return
        late = [x for x in self._users[table] if sum(at >= number for at in self._reads[x]) > (x is table)]
        parts = self._small_parts(late, table)
        if parts is not None and self._rejoined.get(table, result) is result:
            self._stored.update(parts)
            self.found.append((step, table))
        self._users[result], self._sources[result] = {result}, {result}

    def _small_parts(self, values: Sequence[Variable], table: Variable) -> set[Variable] | None:
        """What to store so that these no longer read the table, if that is cheaper than a copy of it."""
        parts, seen, pending = set(), set(values), list(values)
        while pending:
            x = pending.pop()
            if x.owner is None or x in self._users:
                return None
            if 2 * element_count(x) <= element_count(table) or is_small(product(shape_of(x)), table):
                parts.add(x)
            else:
                pending += (more := self._users[table].intersection(x.owner.inputs) - seen)
                seen |= more
        return parts

    def _follow(self, node: Apply) -> None:
        if isinstance(node.op, Uninitialised) or (node.op == Phi() and node.inputs[0] in self._users):
            (y,) = node.outputs
            self._users[y], self._sources[y] = {y}, {y}
            return
        read = {table for x in tensor_inputs(node) for table in self._sources.get(x, ())}
        for y in node.outputs:
            # A stored value of the same size may turn out to be the same memory.
            self._sources[y] = {
                x for x in read if y not in self._stored or product(shape_of(y)) == product(shape_of(x))
            }
            for table in self._sources[y]:
                self._users[table].add(y)


def overwrites(loop: ProgramLoop, stored: set[Variable]) -> list[tuple[Apply | ProgramLoop, Variable]]:
    """The updates and inner loops that may write into a carry itself, each with the version that it takes.

    Adds to `stored` the parts of that version which are needed afterwards.
    """
    return _Overwrites(loop, stored).found
