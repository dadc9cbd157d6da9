"""Walking and rebuilding graphs. Nothing here recurses, so depth is no limit."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from functools import cached_property

from graphc.ir.graph import Apply, Variable


def _own_inputs(node: Apply) -> Sequence[Variable]:
    return node.inputs


def toposort(
    outputs: Iterable[Variable],
    stop_at: Container[Variable] = (),
    inputs_of: Callable[[Apply], Sequence[Variable]] = _own_inputs,
) -> list[Apply]:
    """The nodes that compute `outputs` from `stop_at` and the roots, each after those it reads."""
    order: list[Apply] = []
    seen: set[Apply] = set()
    stack: list[Variable | Apply] = [*outputs]
    stack.reverse()
    while stack:
        item = stack.pop()
        if isinstance(item, Apply):
            order.append(item)
        elif (node := item.owner) is not None and node not in seen and item not in stop_at:
            seen.add(node)
            stack.append(node)
            stack.extend(reversed(inputs_of(node)))
    return order


def leaves(outputs: Sequence[Variable], stop_at: Container[Variable] = ()) -> list[Variable]:
    """The roots and the members of `stop_at` that `outputs` are computed from, in order of use."""
    used = [*(x for node in toposort(outputs, stop_at) for x in node.inputs), *outputs]
    return list(dict.fromkeys(x for x in used if x.owner is None or x in stop_at))


def rebuild(
    outputs: Sequence[Variable],
    replacements: Mapping[Variable, Variable],
    rewrite: Callable[[Apply], Sequence[Variable] | None] = lambda node: None,
) -> list[Variable]:
    """`outputs` with variables replaced, and each node's outputs swapped for what `rewrite` returns.

    Nodes that nothing changes are shared with the original graph.
    """
    new = dict(replacements)
    for node in toposort(outputs, replacements):
        inputs = tuple([new.get(x, x) for x in node.inputs])
        current = node if inputs == node.inputs else node.with_inputs(inputs)
        for old, result in zip(node.outputs, rewrite(current) or current.outputs, strict=True):
            new.setdefault(old, result)
    return [new.get(x, x) for x in outputs]


class Graph:
    """Outputs as a function of inputs. An input may have an owner, which is then ignored."""

    def __init__(self, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> None:
        self.inputs, self.outputs = tuple(inputs), tuple(outputs)

    @cached_property
    def nodes(self) -> list[Apply]:
        return toposort(self.outputs, set(self.inputs))

    def __call__(self, *arguments: Variable) -> list[Variable]:
        """A copy of the outputs, computed from other variables."""
        return rebuild(self.outputs, dict(zip(self.inputs, arguments, strict=True)))

    def rewritten(self, rewrite: Callable[[Apply], Sequence[Variable] | None]) -> Graph:
        return Graph(self.inputs, rebuild(self.outputs, {x: x for x in self.inputs}, rewrite))
