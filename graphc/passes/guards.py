"""Finds the nodes that only one branch of an `ifelse` needs, so that they run only if it is taken."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from graphc.ir.facts import Facts
from graphc.ir.graph import Apply, Variable
from graphc.ir.traversal import in_written_order, toposort
from graphc.ir.types import Shaped
from graphc.ops.control import IfElse
from graphc.ops.loop import Guard
from graphc.ops.primitive import Primitive


@dataclass(frozen=True)
class AnySteps(Primitive):
    """(first, count): whether a loop takes a step. Like `Hoisted`, it ends at the specialiser."""

    def infer(self, facts: Facts, *inputs: Variable) -> Shaped:
        return Shaped("bool", ())


@dataclass(frozen=True)
class Hoisted(Primitive):
    """(x, any steps): `x`, which was moved out of a loop. With no steps, it has a shape but no values."""

    def infer(self, facts: Facts, *inputs: Variable) -> Shaped:
        return Shaped(inputs[0].dtype, facts.shape(inputs[0]))


def common(guards: Iterable[Guard]) -> Guard:
    first, *others = guards
    return tuple(literal for literal in first if all(literal in other for other in others))


def guard_of_input(node: Apply, position: int, guard: Guard) -> Guard:
    if not isinstance(node.op, IfElse | Hoisted) or position == len(node.inputs) - 1:
        return guard
    literal = (node.inputs[-1], position == 0)
    return guard if literal in guard else (*guard, literal)


def guarded_nodes(
    roots: Sequence[tuple[Variable, Guard]], inputs: Collection[Variable]
) -> dict[Apply, Guard]:
    """The nodes that compute `roots`, each with when it is needed, and after the conditions that say so."""
    wanted = [*roots, *((guard[i][0], guard[:i]) for _, guard in roots for i in range(len(guard)))]
    nodes = in_written_order([x for x, _ in wanted], inputs)
    if not any(isinstance(node.op, IfElse | Hoisted) for node in nodes) and len(wanted) == len(roots):
        return dict.fromkeys(nodes, ())
    needs: dict[Variable, Guard] = {}
    guards: dict[Apply, Guard] = {}

    def need(x: Variable, guard: Guard) -> None:
        if x not in inputs:
            needs[x] = common([needs.get(x, guard), guard])

    for x, guard in wanted:
        need(x, guard)
    for node in reversed(nodes):
        guards[node] = common(needs[y] for y in node.outputs if y in needs)
        for position, x in enumerate(node.inputs):
            need(x, guard_of_input(node, position, guards[node]))

    def waits_for(node: Apply) -> list[Variable]:
        return [*(condition for condition, _ in guards[node]), *node.inputs]

    outputs = [y for node in nodes for y in node.outputs if y in needs]
    return {node: guards[node] for node in toposort(outputs, inputs, waits_for)}
