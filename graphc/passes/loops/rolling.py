"""Loop rerolling: what a Python loop wrote out many times becomes a loop again, and is compiled once.

A loop needs the same shapes at every step. Unless shape inference shows that, the graph stays as written.
"""

from collections.abc import Sequence

import numpy as np

from graphc.ir.constants import constant
from graphc.ir.graph import Apply, Constant, Variable
from graphc.ir.op import communicates
from graphc.ir.origin import inheriting
from graphc.ir.sizes import Shape
from graphc.ir.traversal import Graph, mapped
from graphc.ops.loop import Carry, Loop, Operands, Record
from graphc.ops.shape import integer
from graphc.ops.slicing import slice_axis
from graphc.passes.guards import guarded_nodes
from graphc.passes.loops.repeats import MOST_LAG, Repeat, Repeats, source_of
from graphc.passes.shapes.specialise import have_steady_shapes

# A smaller graph compiles in a few seconds as it is, and fuses across the turns.
LEAST_NODES = 2000


def roll_repeats(graph: Graph, shapes: Sequence[Shape]) -> Graph:
    if len(graph.nodes) < LEAST_NODES:
        return graph
    nodes = [node for node in graph.nodes if not node.op.reads_shapes_only]
    # A loop would compute its records whether or not the branch that needs them is taken.
    has_branches = any(node.op.is_lazy for node in nodes)
    guards = guarded_nodes([(y, ()) for y in graph.outputs], set(graph.inputs)) if has_branches else {}
    left_out = {node for node, guard in guards.items() if guard}
    # Whether to roll depends on shapes, and all ranks must run their collectives alike.
    if communicates(nodes):
        left_out.update(node for node in nodes if communicates([node]))
    repeats = Repeats(nodes, left_out)
    if not repeats.found:
        return graph
    roller = _Roller(graph, nodes, repeats)
    rolled = roller.graph()
    return rolled if have_steady_shapes(roller.loops, rolled, shapes) else graph


def _measuring(length: Variable, x: Variable) -> Variable:
    assert length.owner is not None
    return length.owner.with_inputs([x]).outputs[0]


class _Roller:
    def __init__(self, graph: Graph, nodes: Sequence[Apply], repeats: Repeats) -> None:
        self._graph, self._nodes, self._repeats = graph, nodes, repeats
        self._positions = {y: at for at, node in enumerate(self._nodes) for y in node.outputs}
        self._new: dict[Variable, Variable] = {}
        # For a variable of a repeat's first turn, its values in all the turns.
        self._histories: dict[Variable, Variable] = {}
        self._recorded = self._read_from_outside()
        self.loops: set[Loop] = set()

    def graph(self) -> Graph:
        def copy(node: Apply, _: list[Variable]) -> Sequence[Variable]:
            return node.with_inputs([*map(self._value, node.inputs)]).outputs

        done = 0
        for repeat in self._repeats.found:
            mapped(self._nodes[done : repeat.start], (), self._new, copy)
            with inheriting(self._nodes[repeat.start].origin):
                self._add_loop(repeat)
            done = repeat.stop
        mapped(self._nodes[done:], (), self._new, copy)
        return Graph(self._graph.inputs, [self._value(y) for y in self._graph.outputs])

    def _repeat_of(self, x: Variable) -> Repeat | None:
        return self._repeats.at(self._positions[x]) if x in self._positions else None

    def _turn_of(self, x: Variable, repeat: Repeat) -> int:
        return (self._positions[x] - repeat.start) // repeat.period

    def _moved(self, x: Variable, turns: int, repeat: Repeat) -> Variable:
        """What stands in the place of `x`, that many turns later."""
        return self._nodes[self._positions[x] + turns * repeat.period].outputs[x.index]

    def _in_first_turn(self, x: Variable, repeat: Repeat) -> Variable:
        return self._moved(x, -self._turn_of(x, repeat), repeat)

    def _shaped_like(self, x: Variable) -> Variable:
        """A variable of the shape of `x`: that of the last turn, since reading it needs no history."""
        repeat = self._repeat_of(x)
        return x if repeat is None else self._moved(x, repeat.turns - 1 - self._turn_of(x, repeat), repeat)

    def _read_from_outside(self) -> set[Variable]:
        reads: list[tuple[Variable, Repeat | None]] = [(y, None) for y in self._graph.outputs]
        for position, node in enumerate(self._nodes):
            repeat = self._repeats.at(position)
            if repeat is None or position < repeat.start + MOST_LAG * repeat.period:
                reads += [(x, repeat) for x in node.inputs]
        makers = ((source_of(x), self._repeat_of(source_of(x)), reader) for x, reader in reads)
        return {self._in_first_turn(x, maker) for x, maker, reader in makers if maker and maker is not reader}

    def _value(self, x: Variable) -> Variable:
        if x not in self._new and (source := source_of(x)) is not x:
            self._new[x] = _measuring(x, self._value(self._shaped_like(source)))
        if x not in self._new and (repeat := self._repeat_of(x)) is not None:
            # From the end, so that a history that is read only there is not kept.
            history, row = self._histories[self._in_first_turn(x, repeat)], self._turn_of(x, repeat)
            with inheriting(x.origin):
                self._new[x] = slice_axis(history, 0, row - repeat.turns)
            self._new[x].name = x.name
        return self._new.get(x, x)

    def _add_loop(self, repeat: Repeat) -> None:
        # Each of these gives the variable of the body for one of the first turn, or for a whole series.
        made: dict[Variable, Variable] = {}
        fixed: dict[Variable, Variable] = {}
        carried: dict[Variable, Variable] = {}
        items: dict[tuple[Variable, ...], Variable] = {}
        picked: dict[tuple[Variable, ...], Variable] = {}

        def operand(series: tuple[Variable, ...]) -> Variable:
            if source_of(x := series[0]) is not x:
                sources = tuple(map(source_of, series))
                is_own = self._repeat_of(sources[-1]) is repeat
                return _measuring(x, operand(sources if is_own else tuple(map(self._shaped_like, sources))))
            if self._repeat_of(series[-1]) is repeat:
                while x not in made and x not in carried:
                    carried[x], x = x.clone(), self._moved(x, 1, repeat)
                return (made if series[0] in made else carried)[series[0]]
            distinct = {y: number for number, y in enumerate(dict.fromkeys(series))}
            if x.ndim and 1 < len(distinct) <= len(series) // 2:
                # A few arrays in some order are each held once, and not once for every turn.
                if series not in picked:
                    numbers = operand(tuple(integer(distinct[y]) for y in series))
                    picked[series] = slice_axis(self._sequence(list(distinct)), 0, numbers)
                return picked[series]
            if len(distinct) > 1:
                return items.setdefault(series, Variable(x.type.clone()))
            return x if isinstance(x, Constant) else fixed.setdefault(x, x.clone())

        first_turn = self._nodes[repeat.start : repeat.start + repeat.period]
        made.update({y: y for node in first_turn for y in node.outputs})
        for position, node in enumerate(first_turn, repeat.start):
            columns = zip(
                *(own.inputs for own in self._nodes[position : repeat.stop : repeat.period]), strict=True
            )
            made.update(zip(node.outputs, node.with_inputs(list(map(operand, columns))).outputs, strict=True))
        recorded = [y for y in made if y in self._recorded]
        following = {x: self._moved(x, 1, repeat) for x in carried}
        loop = Loop(
            tuple(fixed.values()),
            tuple(Carry(carried[x], (made if y in made else carried)[y]) for x, y in following.items()),
            tuple(items.values()),
            tuple(Record(made[y]) for y in recorded),
            name="a loop that was written out",
        )
        constants, initials = ([self._value(x) for x in part] for part in (fixed, carried))
        sequences = list(map(self._sequence, items))
        node = loop.apply(Operands(constants, initials, sequences, integer(0), integer(repeat.turns)))
        self.loops.add(loop)
        self._histories.update(zip(recorded, loop.histories(node), strict=True))

    def _sequence(self, series: Sequence[Variable]) -> Variable:
        if (repeat := self._repeat_of(series[0])) is None:
            return constant(np.stack([x.data for x in series if isinstance(x, Constant)]))
        first, second, last = (self._turn_of(series[i], repeat) for i in (0, 1, -1))
        history = self._histories[self._in_first_turn(series[0], repeat)]
        # It ends where the series does, so that no other rows need be kept.
        stop = last + 1 if second > first else last - 1
        return slice_axis(history, 0, slice(first, stop if stop >= 0 else None, second - first))
