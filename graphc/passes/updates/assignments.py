"""Finds what a graph assigns. Only the calls that assign are opened, so all other overrides still hold."""

import itertools
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from graphc.ir.graph import Variable
from graphc.ir.op import Effect, effects_of
from graphc.ir.origin import Origin, inheriting
from graphc.ir.traversal import Graph
from graphc.ops.control import IfElse
from graphc.ops.loop import Guard
from graphc.ops.shape import with_pattern
from graphc.passes.guards import guarded_nodes
from graphc.passes.inline import Inliner


class Assignment(NamedTuple):
    value: Variable
    origin: Origin
    # The branches of `ifelse` that it is in.
    guard: Guard = ()


def conflict(target: Variable, first: object, second: object) -> ValueError:
    return ValueError(
        f"Two different values are assigned to {target.label}:\n{first}\n{second}\n"
        "Combine them into one, or switch the `assign` off with `no_default_updates`."
    )


def assignments(
    outputs: Sequence[Variable], inputs: Collection[Variable]
) -> dict[Variable, list[Assignment]]:
    found: dict[Variable, list[Assignment]] = {}
    pending: list[tuple[Sequence[Variable], Collection[Variable], Guard]] = [(outputs, inputs, ())]
    while pending:
        roots, boundary, around = pending.pop()
        for node, guard in guarded_nodes([(y, ()) for y in roots], boundary).items():
            if Effect.ASSIGNS not in node.op.side_effects:
                continue
            if node.op.forwards_input:
                value, target = node.inputs
                found.setdefault(target, []).append(Assignment(value, node.origin, around + guard))
            else:
                pending.append((node.op.expand(node) or (), set(node.inputs), around + guard))
    return found


def assigned_values(graph: Graph, wanted: Callable[[Variable], bool]) -> dict[Variable, Assignment]:
    """The next value of each wanted target: its old one, if the branch that assigns it is not taken."""
    if Effect.ASSIGNS not in effects_of(graph.nodes):
        return {}
    merger, found = Inliner(graph.inputs), assignments(graph.outputs, set(graph.inputs))
    return {target: _combined(target, made, merger) for target, made in found.items() if wanted(target)}


def _combined(target: Variable, made: Sequence[Assignment], merger: Inliner) -> Assignment:
    """A gradient repeats the assignments in what it differentiates. Merging shows which are repeats."""

    def merged(x: Variable) -> Variable:
        return merger.inline([x])[0] if len(made) > 1 else x

    distinct = {(merged(a.value), frozenset((merged(c), taken) for c, taken in a.guard)): a for a in made}
    for (a, a_guard), (b, b_guard) in itertools.combinations(distinct, 2):
        if a is not b and not any((condition, not taken) in b_guard for condition, taken in a_guard):
            raise conflict(target, distinct[a, a_guard].origin, distinct[b, b_guard].origin)
    result = target
    for value, origin, guard in distinct.values():
        with inheriting(origin):
            for condition, taken in reversed(guard):
                value = IfElse().apply(*((value, result) if taken else (result, value)), condition)
        result = value
    return Assignment(with_pattern(result, target.broadcastable), made[0].origin)
