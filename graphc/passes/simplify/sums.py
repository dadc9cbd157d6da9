"""Sinks linear work out of a loop's sums: the sum of L(g) is L(the sum of g), if L is loop-invariant.

That is how a loop invariant comes to be differentiated once. By now overrides and hooks are ordinary nodes,
so whatever of them is not linear stays in the loop.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from graphc.ir import sizes
from graphc.ir.dtypes import DTYPES, FLOATS
from graphc.ir.graph import Apply, Variable
from graphc.ir.sizes import Size
from graphc.ir.traversal import toposort
from graphc.ops import scalar
from graphc.ops.elementwise import cast
from graphc.ops.indexing import Region
from graphc.ops.loop import Loop
from graphc.ops.primitive import shape_of
from graphc.ops.shape import is_zeros
from graphc.passes.shapes.program import CarriedValue, defined_by, symbols_in
from graphc.passes.simplify.table import rewrites, zeros

if TYPE_CHECKING:
    from graphc.passes.shapes.builder import ProgramBuilder

# A step must save this many operations, and half of those that it spends on the sum.
_LEAST_SAVING = 32
# The guess at a length that is given at run time.
_USUAL_LENGTH = 256


def _elements(x: Variable) -> int:
    return math.prod(n if isinstance(n, int) else min(sizes.bounds(n)[1], _USUAL_LENGTH) for n in shape_of(x))


def _linear_in(node: Apply) -> list[Sequence[int]]:
    """The sets of inputs in which a node is linear, while the others are fixed."""
    op = node.op
    if op.is_barrier or op.is_lazy or node.outputs[0].dtype not in (*FLOATS, "bool"):
        return []
    # The sum of bools is their disjunction, which is a mask for the sum.
    return [*op.linear_in(node), *[(0, 1)] * (op is scalar.masked)]


@rewrites(Loop)
def sink_linear_work(
    loop: Loop, builder: ProgramBuilder, carries: list[CarriedValue], is_inner: Callable[[Size], bool]
) -> dict[Variable, Variable]:
    """Adds to the body in `builder`, and to `carries`. Returns expressions to replace some final values."""
    sums = [carry for carry, own in zip(carries, loop.carries, strict=False) if own.is_sum]
    if not sums:
        return {}
    sinker = _Sinker(builder, carries, is_inner)
    increases = {carry: sinker.increase(carry.current, carry.next) for carry in sums}
    return {carry.final: carry.initial + x for carry, x in increases.items() if x is not None}


class _Sinker:
    """Adds carries that sum the operands of linear work, where that is cheaper than to sum its results."""

    def __init__(
        self, builder: ProgramBuilder, carries: list[CarriedValue], is_inner: Callable[[Size], bool]
    ) -> None:
        self._builder, self._carries = builder, carries
        self._varying = {*defined_by(*builder.scope.steps), *(carry.current for carry in carries)}
        # The inputs in which a node is linear, and the work that a step spends on such nodes for a value.
        self._linear: dict[Apply, Sequence[int]] = {}
        self._work: dict[Variable, int] = {}
        # The least work per iteration to sum a value by way of the sums of its node's inputs.
        self._cost: dict[Variable, float] = {}
        # The updates whose key varies. They stay in the loop, but add to a new carry.
        self._moving: set[Apply] = set()
        self._is_inner = is_inner
        self._totals: dict[Variable, Variable] = {}
        for step in builder.scope.steps:
            if isinstance(step, Apply) and len(step.outputs) == 1 and not step.op.side_effects:
                self._study(step)

    def _study(self, node: Apply) -> None:
        (y,), op = node.outputs, node.op
        if any(self._is_inner(symbol.size) for symbol in symbols_in(node)):
            return
        varying = {i for i, x in enumerate(node.inputs) if x in self._varying}
        if not varying:
            self._varying.discard(y)
        positions = next((part for part in _linear_in(node) if varying.issubset(part)), None)
        adds = op.update_mode == "add"
        if positions is None and not adds:
            return
        self._linear[node] = positions or (0,)
        parts = [node.inputs[i] for i in self._linear[node]]
        own = _elements(node.inputs[1]) if adds else max(map(_elements, node.inputs[:2]))
        own = 0 if op.picks_elements else own if adds else max(own, _elements(y))
        self._work[y] = own + sum(self._work.get(x, 0) for x in parts)
        self._cost[y] = sum(map(self._least, parts))
        if positions is None:
            self._moving.add(node)
            self._cost[y] += own

    def _directly(self, x: Variable) -> float:
        return math.inf if any(map(self._is_inner, shape_of(x))) else _elements(x) + self._work.get(x, 0)

    def _is_zero(self, x: Variable) -> bool:
        return is_zeros(x) and not any(map(self._is_inner, shape_of(x)))

    def _least(self, x: Variable) -> float:
        return 0 if self._is_zero(x) else min(self._directly(x), self._cost.get(x, math.inf))

    def _new_total(self, x: Variable, add_to: Callable[[Variable], Variable]) -> Variable:
        """The work that follows may cancel most of a total and leave its drift, so float32 is widened."""
        dtype = DTYPES[x.dtype].accumulates_in
        current, final = (self._builder.fresh(dtype, shape_of(x)) for _ in range(2))
        following = self._builder.add_expression(add_to(current))
        self._carries.append(CarriedValue(zeros(dtype, shape_of(x)), current, following, final))
        return cast(final, x.dtype)

    def increase(self, current: Variable, following: Variable) -> Variable | None:
        """What all the steps add to a carry, as an expression for after the loop, if that saves work."""
        additions: set[Variable] = set()
        for node in self._linear:
            adds = node.op in (scalar.add, scalar.sub) or node.op.update_mode == "add"
            bases = node.inputs[: 2 if node.op is scalar.add else 1]
            if adds and any(x is current or x in additions for x in bases):
                additions.add(node.outputs[0])
        if following not in additions:
            return None

        def parts(node: Apply) -> list[Variable]:
            y = node.outputs[0]
            opened = y in additions or self._cost.get(y, math.inf) < self._directly(y)
            return [node.inputs[i] for i in self._linear[node]] if opened and not self._is_zero(y) else []

        nodes = [node for node in toposort([following], (), parts) if parts(node)]
        inner = {current, *(node.outputs[0] for node in nodes)}
        summed = dict.fromkeys(
            x for node in nodes for x in parts(node) if x not in inner and not self._is_zero(x)
        )
        cost = sum(map(self._directly, summed))
        cost += sum(_elements(node.inputs[1]) for node in nodes if node in self._moving)
        if 2 * cost + _LEAST_SAVING > self._work[following]:
            return None
        for x in summed:
            if x not in self._totals:
                self._totals[x] = self._new_total(x, partial(scalar.add, x))
        sums = {x: self._totals[x] for x in summed} | {current: zeros(current.dtype, shape_of(current))}
        for node in nodes:
            sums[node.outputs[0]] = self._sum_of(node, sums)
        return sums[following]

    def _sum_of(self, node: Apply, sums: dict[Variable, Variable]) -> Variable:
        op, (y,), linear = node.op, node.outputs, self._linear[node]
        inputs = [sums.get(x, x) if i in linear else x for i, x in enumerate(node.inputs)]
        if node not in self._moving:
            return op.outputs_for(*inputs)[0]
        if y not in self._totals:
            term, region = node.inputs[1], Region.of(node)
            self._totals[y] = self._new_total(y, lambda x: region.write(x, cast(term, x.dtype), adds=True))
        return inputs[0] + self._totals[y]
