"""Finds the nodes that only one branch of an `ifelse` needs, so that they run only if it is taken."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cache

from graphc.ir.constants import scalar_constant
from graphc.ir.facts import Facts
from graphc.ir.graph import Apply, Variable
from graphc.ir.op import communicates
from graphc.ir.traversal import in_written_order, toposort
from graphc.ir.types import Shaped
from graphc.ops.checks import need_dtype, need_sizes
from graphc.ops.control import IfElse
from graphc.ops.loop import Guard, Loop
from graphc.ops.primitive import Primitive

# A value that more separate branches than this need is computed whether or not one of them is taken.
_MOST_ALTERNATIVES = 32


@dataclass(frozen=True)
class LoopGuard(Primitive):
    """(first, count): whether a loop's trip count is positive. Specialisation removes it, and `Hoisted`."""

    def infer(self, facts: Facts, *inputs: Variable) -> Shaped:
        return Shaped("bool", ())

    def check_operands(self, *inputs: Variable) -> None:
        need_sizes(inputs, 2)


@dataclass(frozen=True)
class Hoisted(Primitive):
    """(x, loop guard): `x`, hoisted out of a loop. If the guard is false, it has a shape but no values."""

    is_lazy = True

    def infer(self, facts: Facts, *inputs: Variable) -> Shaped:
        return Shaped(inputs[0].dtype, facts.shape(inputs[0]))

    def check_operands(self, x: Variable, loop_guard: Variable) -> None:
        need_dtype(["bool"], loop_guard)


def common(guards: Iterable[Guard]) -> Guard:
    """The literals that all the guards have."""
    first, *others = guards
    if not others:
        return first
    shared = set(first).intersection(*others)
    return tuple([literal for literal in first if literal in shared])


def _fewest(guards: Iterable[Guard]) -> list[Guard]:
    """Simplifies a disjunction of guards, by absorption and by merging pairs that differ in their last."""
    kept: list[Guard] = []
    if len(pending := list(guards)) == 1:
        return pending
    while pending:
        guard = pending.pop()
        if any(set(other) <= set(guard) for other in kept):
            continue
        kept = [other for other in kept if not set(guard) <= set(other)]
        condition, wanted = guard[-1] if guard else (None, None)
        opposite = {*guard[:-1], (condition, not wanted)}
        if any(set(other) == opposite for other in kept):
            pending.append(guard[:-1])
        else:
            kept.append(guard)
    return kept[::-1]


def _disjunction(guards: Sequence[Guard]) -> Guard:
    """A guard with a new condition, which reads each of the old ones only where that one is computed."""
    shared = common(guards)
    if len(guards) == 1 or len(guards) > _MOST_ALTERNATIVES:
        return shared
    holds: Variable = scalar_constant(False, "bool")
    for guard in guards:
        otherwise, holds = holds, scalar_constant(True, "bool")
        for condition, wanted in reversed([literal for literal in guard if literal not in shared]):
            holds = IfElse().apply(*((holds, otherwise) if wanted else (otherwise, holds)), condition)
    return (*shared, (holds, True))


def either(guards: Iterable[Guard]) -> Guard:
    """A guard that holds when one of these does."""
    return _disjunction(_fewest(guards))


def guard_of_input(node: Apply, position: int, guard: Guard) -> Guard:
    if not node.op.is_lazy or position == len(node.inputs) - 1:
        return guard
    literal = (node.inputs[-1], position == 0)
    return guard if literal in guard else (*guard, literal)


def guarded_nodes(
    roots: Sequence[tuple[Variable, Guard]], inputs: Collection[Variable], add_conditions: bool = True
) -> dict[Apply, Guard]:
    """The nodes that compute `roots`, each with when it is needed, and after the conditions that say so.

    A node that several branches need gets a new condition, whose nodes are among the result. Without
    `add_conditions`, or if one of the conditions depends on the node, it gets what the guards have in common.
    """
    wanted = [*roots, *((guard[i][0], guard[:i]) for _, guard in roots for i in range(len(guard)))]
    nodes = in_written_order([x for x, _ in wanted], inputs)
    if not any(node.op.is_lazy for node in nodes) and len(wanted) == len(roots):
        return dict.fromkeys(nodes, ())
    needs: defaultdict[Variable, list[Guard]] = defaultdict(list)
    guards: dict[Apply, Guard] = {}
    joined: dict[frozenset[Guard], Guard] = {}

    @cache
    def ancestors(condition: Variable) -> set[Apply]:
        return set(toposort([condition], inputs))

    def guard_for(node: Apply, alternatives: list[Guard]) -> Guard:
        if len(alternatives) == 1 or not add_conditions:
            return common(alternatives)
        if any(node in ancestors(condition) for guard in alternatives for condition, _ in guard):
            return common(alternatives)
        if (key := frozenset(alternatives)) not in joined:
            joined[key], shared = _disjunction(alternatives), common(alternatives)
            conditions = {condition for guard in alternatives for condition, _ in guard}
            added = [(condition, shared) for condition, _ in joined[key][len(shared) :]]
            guards.update(guarded_nodes(added, conditions, add_conditions=False))
        return joined[key]

    for x, guard in wanted:
        needs[x].append(guard)
    for node in reversed(nodes):
        alternatives = _fewest(guard for y in node.outputs if y not in inputs for guard in needs.get(y, ()))
        if alternatives != [()] and communicates([node]):  # another rank may take the branch
            alternatives = [()]
        guards[node] = guard_for(node, alternatives)
        exact = len(guards[node]) > len(common(alternatives)) and not node.op.is_lazy
        for position, x in enumerate(node.inputs):
            needs[x] += alternatives if exact else [guard_of_input(node, position, guards[node])]

    def waits_for(node: Apply) -> list[Variable]:
        return [*(condition for condition, _ in guards[node]), *node.inputs]

    outputs = [y for node in nodes for y in node.outputs if y in needs]
    order = {node: place for place, node in enumerate(toposort(outputs, inputs, waits_for))}
    if joined and any(
        order[x.owner] >= place
        for node, place in order.items()
        for x in waits_for(node)
        if x.owner and x not in inputs
    ):
        return guarded_nodes(roots, inputs, add_conditions=False)  # two new conditions wait for each other
    return {node: guards[node] for node in order}


def guards_in(loop: Loop) -> dict[Apply, Guard]:
    return guarded_nodes(loop.roots, set(loop.body.inputs))
