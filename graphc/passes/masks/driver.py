"""Walks a derivative graph, and applies each op's rule to the masks of its operands."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import singledispatch
from typing import NamedTuple, TypeAlias

from graphc.ir.constants import scalar_value
from graphc.ir.dtypes import DIFFERENTIABLE
from graphc.ir.graph import Apply, Variable
from graphc.ir.op import Derivative, Op
from graphc.ir.origin import inheriting
from graphc.ir.traversal import identical, in_written_order, older, toposort
from graphc.ops.elementwise import Cast
from graphc.passes.masks.algebra import NOWHERE, Mask, intersection
from graphc.passes.masks.poles import Ranges


class Masked(NamedTuple):
    value: Variable
    mask: Mask


# A mask for the node's one output as it is, or what takes the place of each output.
Outcome: TypeAlias = Mask | list[Masked]


@singledispatch
def rule(op: Op, site: Site) -> Outcome:
    """What is known to be zero in the results of a node that reads a derivative."""
    return [Masked(y, ()) for y in site.node.outputs]


@singledispatch
def has_slopes(op: Op, node: Apply) -> bool:
    """Whether its rule may have to select zeros. The masks that reach no such node are never built."""
    return False


def source_of(x: Variable) -> Variable:
    """What `x` is a view or a copy of."""
    while (node := x.owner) is not None and (
        node.op.picks_elements or node.op.is_marker or isinstance(node.op, Cast)
    ):
        x = node.inputs[0]
    return x


class Masking:
    """The pass over one derivative graph, or over the body of one of its loops."""

    def __init__(
        self, seeds: Mapping[Variable, Mask], varying: Collection[Variable], parameters: Collection[Variable]
    ) -> None:
        # The derivatives, each with its mask.
        self.masks = dict(seeds)
        # What is differentiated for. These are taken to be finite, or nothing else would be.
        self.parameters = parameters
        self.in_loop = False
        # In a loop, the values that are the same at every step.
        self.invariants: Collection[Variable] = ()
        self.ranges = Ranges()
        self._varies = dict.fromkeys([*varying, *seeds], True)

    def varies(self, x: Variable) -> bool:
        """Whether `x` depends on a derivative, or on what is differentiated for."""
        known = self._varies
        for node in toposort([x], known):
            moving = [i for i, operand in enumerate(node.inputs) if known.get(operand)]
            for j, y in enumerate(node.outputs):
                known.setdefault(y, any(node.op.connects(node, i, j) for i in moving))
        return known.get(x, False)

    def mask_of(self, x: Variable) -> Mask:
        if (mask := self.masks.get(x)) is not None:
            return mask
        return NOWHERE if scalar_value(source_of(x)) == 0 else ()

    def _needed(
        self, nodes: Sequence[Apply], wanted: Collection[Variable]
    ) -> tuple[set[Apply], set[Variable]]:
        """The nodes that read a derivative, and the variables whose masks can matter."""
        derivatives, reading = set(self.masks), set()
        for node in nodes:
            operands = [i for i, x in enumerate(node.inputs) if x in derivatives]
            if operands and (len(node.outputs) > 1 or any(node.op.connects(node, i, 0) for i in operands)):
                reading.add(node)
                derivatives.update(y for y in node.outputs if y.dtype in DIFFERENTIABLE)
        needed = derivatives.intersection(wanted)
        for node in reversed(nodes):
            if node in reading and (has_slopes(node.op, node) or not needed.isdisjoint(node.outputs)):
                needed.update(derivatives.intersection(node.inputs))
        return reading, needed

    def run(
        self, nodes: Sequence[Apply], outputs: Sequence[Variable], wanted: Collection[Variable] = ()
    ) -> list[Variable]:
        """What takes the place of each output. The masks of those that are `wanted` are then in `masks`."""
        reading, needed = self._needed(nodes, wanted)
        new: dict[Variable, Variable] = {}
        for old in nodes:
            # From the first change on every node is copied, which keeps them in written order.
            node = old.with_inputs([new.get(x, x) for x in old.inputs]) if new else old
            results: Sequence[Variable] = node.outputs
            if old in reading:
                flags = [y in needed for y in old.outputs]
                with inheriting(node.origin):
                    applies = any(flags) or has_slopes(node.op, node)
                    found = (
                        self._outcome(Site(self, node, flags))
                        if applies
                        else [Masked(y, ()) for y in results]
                    )
                results = [y for y, _ in found]
                self.masks.update((y, mask) for y, mask in found if y.dtype in DIFFERENTIABLE)
            if not identical(results, old.outputs):
                new.update(zip(old.outputs, results, strict=True))
        return [new.get(y, y) for y in outputs]

    @staticmethod
    def _outcome(site: Site) -> list[Masked]:
        found = rule(site.node.op, site)
        results = found if isinstance(found, list) else [Masked(site.node.outputs[0], found)]
        return [Masked(y, intersection(mask)) for y, mask in results]


class Site(NamedTuple):
    """Where a rule is applied."""

    masking: Masking
    node: Apply
    # For each output, whether its mask can matter.
    wanted: Sequence[bool]

    def mask(self, position: int = 0) -> Mask:
        return self.masking.mask_of(self.node.inputs[position])

    def is_derivative(self, position: int) -> bool:
        return self.node.inputs[position] in self.masking.masks

    @property
    def result(self) -> Variable:
        return self.node.outputs[0]


def with_slopes(*kinds: type[Op]) -> Callable[[Callable[..., Outcome]], Callable[..., Outcome]]:
    """Registers the rule of ops that may turn a zero into NaN."""

    def register(function: Callable[..., Outcome]) -> Callable[..., Outcome]:
        for kind in kinds:
            rule.register(kind, function)
            has_slopes.register(kind, lambda op, node: True)
        return function

    return register


def preserve_zeros(
    derivatives: Sequence[Derivative], seeds: Sequence[Derivative], wrt: Collection[Variable], since: int
) -> list[Derivative]:
    """`derivatives` were made of `seeds` by the nodes from number `since` on."""
    tensors = [d for d in derivatives if isinstance(d, Variable)]
    masking = Masking({d: () for d in seeds if isinstance(d, Variable)}, wrt, set(wrt))
    results = iter(masking.run(in_written_order(tensors, older(since)), tensors))
    return [next(results) if isinstance(d, Variable) else d for d in derivatives]
