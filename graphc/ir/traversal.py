"""Walking and rebuilding graphs. Nothing here recurses, so depth is no limit."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from operator import attrgetter, is_
from typing import TypeAlias

from graphc.ir.graph import Apply, Constant, Variable
from graphc.ir.limits import once_per_level

# What to use in the place of a node's outputs, or None to keep them.
Rewrite: TypeAlias = Callable[[Apply], Sequence[Variable] | None]
# (a node of the old graph, its new inputs) -> its new outputs and perhaps more, or None for a plain copy.
Rule: TypeAlias = Callable[[Apply, list[Variable]], Sequence[Variable] | None]


def identical(these: Sequence[Variable], those: Sequence[Variable]) -> bool:
    """Whether they are the same variables. `==` says so too, but makes a variable where they differ."""
    return len(these) == len(those) and all(map(is_, these, those))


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


def in_written_order(outputs: Iterable[Variable], stop_at: Container[Variable] = ()) -> list[Apply]:
    """The same nodes in the order they were made. That keeps values short-lived, in a gradient above all."""
    found: dict[Apply, None] = {}
    pending = [*outputs]
    while pending:
        x = pending.pop()
        if (node := x.owner) is not None and node not in found and x not in stop_at:
            found[node] = None
            pending += node.inputs
    return sorted(found, key=attrgetter("number"))


def leaves(outputs: Sequence[Variable], stop_at: Container[Variable] = ()) -> list[Variable]:
    """The roots and the members of `stop_at` that `outputs` are computed from, in order of use."""
    used = [*(x for node in toposort(outputs, stop_at) for x in node.inputs), *outputs]
    return list(dict.fromkeys(x for x in used if x.owner is None or x in stop_at))


def mapped(
    nodes: Iterable[Apply], outputs: Sequence[Variable], new: dict[Variable, Variable], rule: Rule
) -> list[Variable]:
    """The one rebuilding driver: `outputs`, once `rule` has been applied to each node in turn.

    `new` has what stands for each variable so far, and is filled in.
    """
    for node in nodes:
        inputs = [new.get(x, x) for x in node.inputs]
        if (results := rule(node, inputs) or node.with_inputs(inputs).outputs) is not node.outputs:
            for old, result in zip(node.outputs, results, strict=False):
                new.setdefault(old, result)
    return [new.get(x, x) for x in outputs]


def _on_new_nodes(rewrite: Rewrite, keep_order: bool) -> Rule:
    def rule(node: Apply, inputs: list[Variable]) -> Sequence[Variable]:
        current = node if not keep_order and identical(inputs, node.inputs) else node.with_inputs(inputs)
        return rewrite(current) or current.outputs

    return rule


def rebuild(
    outputs: Sequence[Variable],
    replacements: Mapping[Variable, Variable],
    rewrite: Rewrite = lambda node: None,
    keep_order: bool = False,
) -> list[Variable]:
    """`outputs` with variables replaced, and each node's outputs swapped for what `rewrite` returns.

    Nodes that nothing changes are shared with the original graph, and so come first in written order.
    With `keep_order`, they are copied too.
    """
    nodes = in_written_order(outputs, replacements)
    return mapped(nodes, outputs, dict(replacements), _on_new_nodes(rewrite, keep_order))


class Graph:
    """Outputs as a function of inputs. An input may have an owner, which is then ignored."""

    def __init__(self, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> None:
        self.inputs, self.outputs = tuple(inputs), tuple(outputs)

    @cached_property
    def nodes(self) -> list[Apply]:
        return in_written_order(self.outputs, set(self.inputs))

    @cached_property
    def roots(self) -> list[Variable]:
        """The inputs that are used, and the other variables that no node computes, in order of use."""
        inputs, used = set(self.inputs), [*(x for node in self.nodes for x in node.inputs), *self.outputs]
        return list(dict.fromkeys(x for x in used if x.owner is None or x in inputs))

    @cached_property
    def readers(self) -> dict[Variable, list[Apply | None]]:
        """For each variable that is used, the node of each use. None stands for a use as an output."""
        found: dict[Variable, list[Apply | None]] = {y: [None] for y in self.outputs}
        for node in self.nodes:
            for x in node.inputs:
                found.setdefault(x, []).append(node)
        return found

    def __call__(self, *arguments: Variable) -> list[Variable]:
        """A copy of the outputs, computed from other variables."""
        return rebuild(self.outputs, dict(zip(self.inputs, arguments, strict=True)))

    def mapped(self, rule: Rule) -> Graph:
        outputs = mapped(self.nodes, self.outputs, {x: x for x in self.inputs}, rule)
        return self if identical(outputs, self.outputs) else Graph(self.inputs, outputs)

    def rewritten(self, rewrite: Rewrite, keep_order: bool = False) -> Graph:
        return self.mapped(_on_new_nodes(rewrite, keep_order))

    @cached_property
    @once_per_level
    def influences(self) -> list[int]:
        """For each output, a bit for each input whose values can influence it."""
        bits = {x: 1 << position for position, x in enumerate(self.inputs)}
        for node in self.nodes:
            for j, y in enumerate(node.outputs):
                bits[y] = 0
                for i, x in enumerate(node.inputs):
                    if bits.get(x) and node.op.connects(node, i, j):
                        bits[y] |= bits[x]
        return [bits.get(y, 0) for y in self.outputs]


def bodies(nodes: Iterable[Apply]) -> Iterator[Graph]:
    """Those of the loops and calls among `nodes`, and of the loops and calls inside them."""
    pending, seen = [nodes], set()
    while pending:
        for node in pending.pop():
            if (body := node.op.nested_graph) is not None and body not in seen:
                seen.add(body)
                pending.append(body.nodes)
                yield body


class Where:
    """The variables that meet a predicate, as a container for `stop_at`."""

    def __init__(self, predicate: Callable[[Variable], bool]) -> None:
        self._predicate = predicate

    def __contains__(self, x: object) -> bool:
        return isinstance(x, Variable) and self._predicate(x)


def older(since: int) -> Where:
    """The variables that nodes before number `since` compute."""
    return Where(lambda x: x.owner is not None and x.owner.number < since)


def captures(outputs: Sequence[Variable], own: Container[Variable], since: int) -> dict[Variable, Variable]:
    """The free variables of a function whose tracing began at node number `since`, and a root for each."""
    outside = Where(lambda x: (n := x.owner) is not None and (n.number < since or n.op.is_always_captured(n)))
    found = [x for x in leaves(outputs, outside) if x not in own and not isinstance(x, Constant)]
    return {x: x if x.owner is None else x.clone() for x in found}
