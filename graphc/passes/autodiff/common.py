"""What reverse and forward mode share: the nodes to visit, and sums of derivatives."""

import itertools
from collections.abc import Collection, Iterable, Sequence
from functools import reduce
from typing import NamedTuple

from graphc.ir.graph import Apply, Constant, Variable
from graphc.ir.limits import MOST_NODES, too_many_nodes
from graphc.ir.op import ZERO, Derivative
from graphc.ir.origin import misuse
from graphc.ir.traversal import bodies, toposort
from graphc.ir.types import NullType
from graphc.ops import scalar
from graphc.passes.stable.forms import Matcher, stable_form


class Link(NamedTuple):
    """A node on a path from a source of variation to an output."""

    node: Apply
    # The positions of the inputs that vary.
    varying: list[int]
    # If set, the output is differentiated as this variable: its stable form, or what a call stands for.
    stand_in: Variable | None


def _require_in_sight(sources: Collection[Constant], nodes: Sequence[Apply]) -> None:
    """A body holds its constants itself, so their derivatives would lack its part."""
    for x in (x for body in bodies(nodes) for x in body.roots if x in sources) if sources else ():
        raise misuse(
            TypeError,
            f"Cannot differentiate for {x.label}, because it is fixed inside a loop or an op made from a "
            f"graph.",
            "Use `graphc.shared(value)` in place of the constant.",
        )


def links(
    outputs: Collection[Variable],
    sources: Iterable[Variable],
    constants: Collection[Variable] = (),
    settled: Collection[Variable] = (),
) -> list[Link]:
    """The nodes through which `sources` influence `outputs`, in order of evaluation."""
    varying = set(sources)
    see = Matcher(varying | {*settled, *constants})
    stand_ins: dict[Apply, Variable] = {}

    visits = itertools.count()

    def inputs_of(node: Apply) -> Sequence[Variable]:
        if next(visits) > MOST_NODES:
            raise too_many_nodes(node.origin)
        if node.op.is_transparent(node):
            (stand_in,) = see.expansion(node)
        elif (stable := stable_form(node, see)) is None:
            return node.inputs
        else:
            stand_in = stable
        stand_ins[node] = stand_in
        return [stand_in]

    found, nodes = [], toposort(outputs, constants, inputs_of)
    _require_in_sight({x for x in varying if isinstance(x, Constant)}, nodes)
    for node in nodes:
        stand_in = stand_ins.get(node)
        positions = [i for i, x in enumerate(node.inputs if stand_in is None else [stand_in]) if x in varying]
        influenced = [
            output
            for j, output in enumerate(node.outputs)
            if output not in constants
            and any(stand_in is not None or node.op.connects(node, i, j) for i in positions)
        ]
        if influenced:
            varying.update(influenced)
            found.append(Link(node, positions, stand_in))
    return found


def is_undefined(derivative: Derivative) -> bool:
    return isinstance(derivative, Variable) and isinstance(derivative.type, NullType)


def add_derivatives(terms: Sequence[Derivative]) -> Derivative:
    tensors = [term for term in terms if isinstance(term, Variable)]
    if not tensors:
        return ZERO if ZERO in terms else None
    return next(filter(is_undefined, tensors), None) or reduce(scalar.add, tensors)
