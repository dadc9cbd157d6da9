"""The derivative of a loop is another loop, over the history of its carries.

That loop writes each step out again. `residuals.py` later replaces the costly parts by saved values.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import TypeGuard

from graphc.ir.constants import scalar_value
from graphc.ir.dtypes import DIFFERENTIABLE
from graphc.ir.graph import Apply, Variable, next_node_number
from graphc.ir.op import ZERO, Derivative
from graphc.ir.traversal import Graph, rebuild
from graphc.ops import scalar
from graphc.ops.control import IfElse, exactly_like
from graphc.ops.loop import Carry, Loop, Record
from graphc.ops.primitive import operand_of
from graphc.ops.shape import Broadcast, filled_like, with_pattern
from graphc.ops.slicing import UpdateSlice, slice_axis, split_key
from graphc.passes.autodiff.common import add_derivatives, is_undefined
from graphc.passes.autodiff.forward import propagate
from graphc.passes.autodiff.invariants import summed_invariants
from graphc.passes.autodiff.reverse import backpropagate
from graphc.passes.loops.build import Results, build_loop
from graphc.passes.updates.assignments import assigned_values

Seeds = list[tuple[Variable, Derivative]]


def _is_tensor(derivative: Derivative) -> TypeGuard[Variable]:
    return isinstance(derivative, Variable) and not is_undefined(derivative)


def _tensor_like(x: Variable, derivative: Derivative) -> Variable:
    value = derivative if isinstance(derivative, Variable) else filled_like(x, 0)
    return with_pattern(value, x.broadcastable)


def _placeholder(x: Variable, derivative: Derivative) -> Derivative:
    return x.type() if _is_tensor(derivative) else derivative


def _settled(
    carried: list[Derivative], step: Callable[[list[Derivative]], list[Derivative]]
) -> list[Derivative]:
    """Runs `step`, whose first results are the next `carried`, until no further carry turns out undefined."""
    while True:
        results = step(carried)
        spoiled = [k for k, d in enumerate(carried) if _is_tensor(d) and is_undefined(results[k])]
        if not spoiled:
            return results
        for k in spoiled:
            carried[k] = results[k]


def _last_row(g: Variable, history: Variable) -> Variable | None:
    """The last row of a history's gradient, if it is plainly zero in all the others."""
    updates, pending = [], [g]
    while pending:
        node = pending.pop().owner
        if node is not None and node.op is scalar.add:
            pending += node.inputs
        elif node is not None and isinstance(node.op, UpdateSlice) and node.op.layout[:1] == ("index",):
            fill = operand_of(node.inputs[0], Broadcast)
            if fill is None or scalar_value(fill) != 0 or scalar_value(node.inputs[2]) != -1:
                return None
            updates.append((replace(node.op, layout=node.op.layout[1:]), node.inputs[1], node.inputs[3:]))
        else:
            return None
    zeros = filled_like(slice_axis(history, 0, -1), 0, g.dtype)
    return reduce(scalar.add, [op.apply(zeros, y, *key) for op, y, key in updates])


def _loops_between(table: Variable, x: Variable) -> int | None:
    """How many inner loops are among the updates that make `x` of `table`, if only updates do."""
    count = 0
    while x is not table:
        if (node := x.owner) is not None and node.op.update_mode:
            x = node.inputs[0]
        elif node is not None and isinstance(node.op, Loop) and x in node.op.finals(node):
            x, count = node.op.operands(node.inputs).initials[x.index], count + 1
        else:
            return None
    return count


def _with_branches(table: Variable, x: Variable) -> Variable:
    """`x`, with `ifelse` for a `switch` between versions of a table that inner loops make.

    The gradient of those loops is then skipped where they are discarded, and needs no table of zeros.
    """
    node = x.owner
    if node is None or node.op is not scalar.switch or node.inputs[0].ndim:
        return x
    counts = [_loops_between(table, side) for side in node.inputs[1:]]
    return IfElse().apply(*node.inputs[1:], node.inputs[0]) if None not in counts and any(counts) else x


class Scan(Loop):
    """A loop as `build_loop` makes it, whose last records are its carries."""

    def _replay(
        self,
        node: Apply,
        carries: Sequence[tuple[Carry, Variable]],
        items: Sequence[tuple[Variable, Variable]],
        records: Sequence[Variable],
        first: Variable,
        backwards: bool,
        since: int,
        constants: Mapping[Variable, Variable] | None = None,
    ) -> Results:
        """A loop over the same steps, in which this one's placeholders have the values that they had.

        Overrides have made the draws from node number `since` on, which are new at each step.
        """
        operands, histories = self.operands(node.inputs), self.histories(node)
        pasts = histories[len(histories) - len(self.carries) :]
        draft = Scan(
            (),
            tuple(carry for carry, _ in carries),
            (*(carry.current for carry in self.carries), *self.items, *(item for item, _ in items)),
            tuple(Record(value, "a derivative") for value in records),
            backwards=backwards,
            name=f"the derivative of {self.name}",
        )
        # What the step assigns is an item here, so another value for it would be lost. This raises instead.
        currents = {carry.current for carry in self.carries}
        assigned_values(
            Graph(self.body.inputs, [*self.body.outputs, *draft.body.outputs]), currents.__contains__
        )
        sequences = [*pasts, *operands.sequences, *(sequence for _, sequence in items)]
        bound = dict(zip(self.constants, operands.constants, strict=True)) | dict(constants or {})
        initials = [initial for _, initial in carries]
        return build_loop(draft, initials, sequences, first, self.steps(node), bound=bound, drawn_since=since)

    def _with_last_rows_as_finals(self, node: Apply, given: Sequence[Derivative]) -> Sequence[Derivative]:
        """`history[-1]` is a carry's final value, whose gradient needs no history of zeros."""
        if self.backwards or scalar_value(self.operands(node.inputs).first) != 0:
            return given
        gradients, numbers = list(given), {carry.next: k for k, carry in enumerate(self.carries)}
        for j, record in enumerate(self.records, len(self.carries) + 1):
            g, k = given[j], numbers.get(record.value)
            if k is not None and _is_tensor(g) and (row := _last_row(g, node.outputs[j])) is not None:
                gradients[j], gradients[k] = None, add_derivatives([gradients[k], row])
        return gradients

    def pull_back(self, node: Apply, gradients: Sequence[Derivative]) -> Sequence[Derivative]:
        since, gradients = next_node_number(), self._with_last_rows_as_finals(node, gradients)
        operands, count = self.operands(node.inputs), len(self.carries)
        final, recorded = gradients[:count], gradients[count + 1 :]
        reaching = 0
        for bits, g in zip(self.influences, gradients, strict=True):
            reaching |= bits if g is not None else 0
        carried: list[Derivative] = [
            None
            if not reaching >> len(self.constants) + k & 1
            else c.current.type()
            if c.current.dtype in DIFFERENTIABLE
            else ZERO
            for k, c in enumerate(self.carries)
        ]
        rows = [_placeholder(record.value, g) for record, g in zip(self.records, recorded, strict=True)]
        currents = [carry.current for carry in self.carries]
        nexts = {carry.next: _with_branches(carry.current, carry.next) for carry in self.carries}
        written = [nexts.get(y, y) for y in self.body.outputs[: count + len(self.records)]]
        outputs, invariants = summed_invariants(self, written)
        targets = [*currents, *self.constants, *invariants, *self.items]

        def step(carried: list[Derivative]) -> list[Derivative]:
            pairs = zip(outputs, [*carried, *rows], strict=True)
            seeds: Seeds = [
                (y, exactly_like(g, y) if _is_tensor(g) else g) for y, g in pairs if g is not None
            ]
            return backpropagate(seeds, targets, set(invariants))

        found = dict(zip(targets, _settled(carried, step), strict=True))
        outer = dict(zip(self.body.inputs, node.inputs, strict=False))
        outer |= zip(invariants, rebuild(invariants, outer, keep_order=True), strict=True)
        # The gradient of a carry is carried back, that of a constant is summed, and that of an item recorded.
        carries: dict[Variable, tuple[Carry, Variable]] = {}
        # A sum whose history has no effect hands the same gradient to every step.
        steady: dict[Variable, tuple[Variable, Variable]] = {}
        pasts = recorded[len(recorded) - count :]
        for carry, g, g_final, g_past in zip(self.carries, carried, final, pasts, strict=True):
            x = carry.current
            if not _is_tensor(g):
                found[x] = g
                continue
            start = exactly_like(_tensor_like(outer[x], g_final), outer[x])
            if carry.is_sum and g_past is None:
                steady[x] = g, with_pattern(start, g.broadcastable)
            else:
                carries[x] = Carry(g, _tensor_like(x, found[x]), "a gradient"), start
        for x in (*self.constants, *invariants):
            if _is_tensor(found[x]) and x.dtype in DIFFERENTIABLE:
                total = x.type()
                carries[x] = (
                    Carry(total, total + _tensor_like(x, found[x]), "a gradient", is_sum=True),
                    filled_like(outer[x], 0),
                )
        items = [x for x in self.items if _is_tensor(found[x]) and x.dtype in DIFFERENTIABLE]
        steps, first = self.steps(node), operands.first
        if self.truncate is not None:
            first = scalar.maximum(first, steps - self.truncate)
        incoming = [
            (row, g) for row, g in zip(rows, recorded, strict=True) if _is_tensor(row) and _is_tensor(g)
        ]
        records = [exactly_like(_tensor_like(x, found[x]), x) for x in items]
        results = self._replay(
            node,
            list(carries.values()),
            incoming,
            records,
            first,
            not self.backwards,
            since,
            dict(steady.values()),
        )

        def if_any_steps(value: Variable, otherwise: Variable) -> Variable:
            """With none, an invariant must not be computed, nor so the loop that needs its shape."""
            return IfElse().apply(value, otherwise, first < steps) if invariants else value

        finals = dict(zip(carries, results.finals, strict=True))
        found = {x: ZERO if _is_tensor(g) else g for x, g in found.items()} | finals
        found |= self._past_invariants({x: found[x] for x in invariants}, found, outer)
        for x in self.constants:
            if _is_tensor(g := found[x]):
                found[x] = if_any_steps(g, filled_like(outer[x], 0, g.dtype))
        finals = {x: if_any_steps(finals[x], carries[x][1]) for x in currents if x in finals}
        found |= finals | {x: start for x, (_, start) in steady.items()}
        if self.truncate is not None:
            found |= self._before_truncation(finals, first - operands.first)
        layout, parts = split_key([slice(steps)])
        for x, history in zip(items, results.histories, strict=True):
            zeros = filled_like(outer[x], 0)
            found[x] = if_any_steps(UpdateSlice(layout, adds=True).apply(zeros, history, *parts), zeros)
        return [*(found[x] for x in self.body.inputs), None, None]

    def _past_invariants(
        self,
        totals: Mapping[Variable, Derivative],
        direct: Mapping[Variable, Derivative],
        outer: Mapping[Variable, Variable],
    ) -> dict[Variable, Derivative]:
        """The constants' gradients: what they got directly, and their part of what some invariants got."""
        if not totals:
            return {}
        seeds = {x: _placeholder(x, g) for x, g in totals.items() if g is not None}
        values = {x: outer[x] for x in self.constants}
        values |= {seeds[x]: g for x, g in totals.items() if _is_tensor(g)}  # type: ignore[misc]
        found = dict(zip(self.constants, backpropagate(list(seeds.items()), self.constants), strict=True))
        tensors = {x: g for x, g in found.items() if _is_tensor(g)}
        found |= zip(tensors, rebuild(list(tensors.values()), values, keep_order=True), strict=True)
        return {x: add_derivatives([direct[x], g]) for x, g in found.items()}

    def _before_truncation(
        self, gradients: Mapping[Variable, Variable], skipped: Variable
    ) -> dict[Variable, Derivative]:
        """The initial values' gradients, from the carries' after `skipped` steps. Only taps last so long."""
        found: dict[Variable, Derivative] = {}
        # The carry that holds this one's initial value after no steps, after one step, and so on.
        holders: list[Variable] = []
        for carry in self.carries:
            holders.insert(0, carry.current)
            if carry.current in gradients:
                terms = [
                    scalar.switch(scalar.eq(skipped, delay), gradients[x], 0)
                    for delay, x in enumerate(holders)
                    if x in gradients
                ]
                found[carry.current] = sum(terms[1:], terms[0])
            holders = holders if carry.is_delay else []
        return found

    def push_forward(self, node: Apply, tangents: Sequence[Derivative]) -> Sequence[Derivative]:
        since, given = next_node_number(), dict(zip(self.body.inputs, tangents, strict=False))
        outer = dict(zip(self.body.inputs, node.inputs, strict=False))
        varying = sum(1 << i for i, tangent in enumerate(tangents) if tangent is not None)
        carried: list[Derivative] = [
            None
            if not bits & varying
            else carry.current.type()
            if carry.current.dtype in DIFFERENTIABLE
            else ZERO
            for carry, bits in zip(self.carries, self.influences, strict=False)
        ]
        fixed = {x: _placeholder(x, given[x]) for x in (*self.constants, *self.items)}

        def step(carried: list[Derivative]) -> list[Derivative]:
            pairs = [*fixed.items(), *zip((carry.current for carry in self.carries), carried, strict=True)]
            outputs = [*(carry.next for carry in self.carries), *(record.value for record in self.records)]
            return propagate([(x, t) for x, t in pairs if t is not None], outputs)

        found = _settled(carried, step)
        count = len(self.carries)
        carries: dict[object, tuple[Carry, Variable]] = {
            k: (
                Carry(t, _tensor_like(c.current, found[k]), "a tangent", is_sum=c.is_sum),
                _tensor_like(outer[c.current], given[c.current]),
            )
            for k, (c, t) in enumerate(zip(self.carries, carried, strict=True))
            if _is_tensor(t)
        }
        moving = {
            x: (t, outside) for x, t in fixed.items() if _is_tensor(t) and _is_tensor(outside := given[x])
        }
        constants = dict(moving[x] for x in self.constants if x in moving)
        items = [moving[x] for x in self.items if x in moving]
        records = {j: t for j, t in enumerate(found[count:]) if _is_tensor(t)}
        first = self.operands(node.inputs).first
        results = self._replay(
            node,
            list(carries.values()),
            items,
            list(records.values()),
            first,
            self.backwards,
            since,
            constants,
        )
        finals = dict(enumerate(carried)) | dict(zip(carries, results.finals, strict=True))
        histories = dict(enumerate(found[count:])) | dict(zip(records, results.histories, strict=True))
        return [*finals.values(), None, *histories.values()]
