"""Moves all work on 16-bit floats to float32, before any other pass or back end sees it.

A 16-bit variable of the graph is either *stored*, or else only a name for a float32 value. Inputs, constants
and the results of a rounding `Cast` or of users' code are stored, and so is what merely moves their elements.
Only those casts, the outputs and the operands of users' code round. So nothing later decides what is rounded.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import chain

from graphc.ir.dtypes import HALVES
from graphc.ir.graph import Apply, Constant, Variable
from graphc.ir.limits import once_per_level
from graphc.ir.op import Op
from graphc.ir.origin import inheriting
from graphc.ir.traversal import Graph, bodies
from graphc.ir.types import static_type
from graphc.ops.concatenate import Concatenate
from graphc.ops.elementwise import Cast, Retype, cast
from graphc.ops.external import External
from graphc.ops.loop import Loop
from graphc.ops.shape import Broadcast


def _moved(op: Op, inputs: Sequence[Variable]) -> Sequence[Variable]:
    """The leading inputs, if the op does nothing but copy their elements."""
    if isinstance(op, Concatenate):
        return inputs
    if op.is_lazy:
        return inputs[:-1]
    return inputs[: 2 if op.update_mode == "set" else op.picks_elements or op.forwards_input]


def _like(x: Variable, dtype: str) -> Variable:
    return Variable(static_type(dtype, x.broadcastable), x.name)


def _copied(node: Apply, inputs: Sequence[Variable], widens: bool) -> Sequence[Variable]:
    copy = node.with_inputs(inputs)
    for y in copy.outputs:
        if widens and y.dtype in HALVES:
            y.type = static_type("float32", y.broadcastable)
    return copy.outputs


class _Widener:
    def __init__(self, inputs: dict[Variable, Variable]) -> None:
        # What stands for each variable. For a 16-bit one, that has its dtype if it is stored.
        self._new = inputs
        self._wide: dict[Variable, Variable] = {}

    def held(self, x: Variable) -> Variable:
        return self._new.get(x, x)

    def is_stored(self, x: Variable) -> bool:
        return self.held(x).dtype in HALVES

    def wide(self, x: Variable) -> Variable:
        if not self.is_stored(x):
            return self.held(x)
        if x not in self._wide:
            self._wide[x] = cast(self.held(x), "float32")
        return self._wide[x]

    def rounded(self, x: Variable) -> Variable:
        held = self.held(x)
        if held.dtype == x.dtype:
            return held
        return Apply(Cast(x.dtype), [held], [_like(x, x.dtype)], x.origin).outputs[0]

    def add(self, nodes: Sequence[Apply]) -> None:
        for node in nodes:
            with inheriting(node.origin):
                results = self._loop(node.op, node) if isinstance(node.op, Loop) else self._node(node)
            for old, new in zip(node.outputs, results, strict=True):
                self._new.setdefault(old, new)

    def _node(self, node: Apply) -> Sequence[Variable]:
        op, inputs, result = node.op, node.inputs, node.outputs[0]
        if op.reads_shapes_only or not any(x.dtype in HALVES for x in (*inputs, *node.outputs)):
            return _copied(node, [*map(self.held, inputs)], widens=False)
        if isinstance(op, External):
            return _copied(node, [*map(self.rounded, inputs)], widens=False)
        if isinstance(op, Cast):
            (x,) = inputs
            if self.held(x).dtype == op.dtype:
                return [self.held(x)]
            if isinstance(op, Retype) or op.dtype == "float32":
                return [cast(self.wide(x), "float32")]
            return _copied(node, [self.wide(x)], widens=False)
        moved = _moved(op, inputs)
        if not moved:
            return _copied(node, [*map(self.wide, inputs)], widens=True)
        rest, is_stored = [*map(self.held, inputs[len(moved) :])], all(map(self.is_stored, moved))
        # Other passes know the zeros of a gradient as a broadcast constant, and not as a cast of one.
        if not is_stored or (isinstance(op, Broadcast) and isinstance(self.held(inputs[0]), Constant)):
            (self._wide[result],) = _copied(node, [*map(self.wide, moved), *rest], widens=True)
        if not is_stored:
            return [self._wide[result]]
        return _copied(node, [*map(self.held, moved), *rest], widens=False)

    @once_per_level
    def _loop(self, loop: Loop, node: Apply) -> Sequence[Variable]:
        """Its constants stay stored, and so does a carry that starts stored and that each step stores."""
        old = loop.operands(node.inputs)
        # Later passes add to a sum, and expect the stages of a delay line to be joined directly.
        joined = {x for c in loop.carries if c.is_delay or c.is_sum for x in (c.current, c.next)}
        pairs = zip(loop.carries, old.initials, strict=True)
        stored = {c.current for c, x in pairs if self.is_stored(x) and c.current not in joined}
        stored |= {own for own, x in zip(loop.constants, old.constants, strict=True) if self.is_stored(x)}
        while True:
            body = _widened_body(loop, stored)
            if not (lost := {c.current for c in loop.carries if not body.is_stored(c.next)} & stored):
                break
            stored -= lost
        # A record of a carry has to remain the same variable as that.
        wide = {c.next for c in loop.carries if c.current not in stored}
        with_carries = [(body.held if c.current in stored else body.wide)(c.next) for c in loop.carries]
        others = [(body.wide if y in wide else body.held)(y) for y in loop.body.outputs[len(loop.carries) :]]
        new = replace(
            loop.with_outputs([*with_carries, *others]),
            constants=tuple(map(body.held, loop.constants)),
            items=tuple(map(body.held, loop.items)),
        )
        new = replace(new, carries=tuple(c._replace(current=body.held(c.current)) for c in new.carries))
        pairs_in = zip(loop.body.inputs, node.inputs, strict=False)
        given = [self.held(x) if own in stored else self.wide(x) for own, x in pairs_in]
        outputs = new.apply(new.operands([*given, self.held(old.first), self.held(old.count)])).outputs
        for y, original in zip(outputs, node.outputs, strict=True):
            y.name = original.name
        return outputs


def _widened_body(loop: Loop, stored: Collection[Variable]) -> _Widener:
    roots = loop.body.inputs
    body = _Widener({x: _like(x, "float32") if x.dtype in HALVES and x not in stored else x for x in roots})
    body.add(loop.body.nodes)
    return body


def _has_halves(graph: Graph) -> bool:
    used = chain(graph.outputs, *(node.inputs for node in graph.nodes))
    return any(x.type.dtype in HALVES for x in used)


def widen_halves(graph: Graph) -> Graph:
    if not any(map(_has_halves, chain([graph], bodies(graph.nodes)))):
        return graph
    widener = _Widener({x: x for x in graph.inputs})
    widener.add(graph.nodes)
    return Graph(graph.inputs, [*map(widener.rounded, graph.outputs)])
