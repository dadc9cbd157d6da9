"""Finds the invariants of a step that are best differentiated once, after the loop.

The gradient of `exp(w)[i]` then adds to one element at each step, and passes through `exp` only at the end.
"""

from __future__ import annotations

from collections.abc import Sequence

from graphc.ir.dtypes import DIFFERENTIABLE
from graphc.ir.graph import Apply, Constant, Variable
from graphc.ops.call import Call
from graphc.ops.external import External, UserScalar
from graphc.ops.gather import Gather
from graphc.ops.loop import Loop
from graphc.ops.primitive import Primitive
from graphc.ops.slicing import Slice
from graphc.passes.derivatives import links
from graphc.passes.guards import guarded_nodes


def _has_a_plain_gradient(node: Apply) -> bool:
    """Hooks, overrides and users' code must see each step's gradient alone."""
    op = node.op
    return (
        isinstance(op, Primitive)
        and not isinstance(op, Call | External | UserScalar)
        and not op.is_collective
    )


def _may_read_a_part(node: Apply) -> Sequence[Variable]:
    if isinstance(node.op, Slice | Gather):
        return node.inputs[:1]
    return node.inputs if isinstance(node.op, Call | Loop) else ()


def summed_invariants(loop: Loop, outputs: Sequence[Variable]) -> list[Variable]:
    """The invariants of every step whose gradient costs a step far less than passing it on would."""
    invariant, reduced, found = set(loop.constants), set[Variable](), dict[Variable, None]()
    for node, guard in guarded_nodes(loop.roots, set(loop.body.inputs)).items():
        is_fixed = all(x in invariant or isinstance(x, Constant) for x in node.inputs)
        if is_fixed and not guard and _has_a_plain_gradient(node):
            invariant.update(node.outputs)
            is_reduction = not node.op.picks_elements and not all(all(x.broadcastable) for x in node.inputs)
            if is_reduction or not reduced.isdisjoint(node.inputs):
                reduced.update(y for y in node.outputs if all(y.broadcastable))
        else:
            parts = [x for x in _may_read_a_part(node) if x in invariant and not all(x.broadcastable)]
            found.update(dict.fromkeys([*parts, *(x for x in node.inputs if x in reduced)]))
    candidates = [x for x in found if x.dtype in DIFFERENTIABLE and x not in set(loop.constants)]
    if not candidates:
        return []

    def stable_nodes(stops: Sequence[Variable]) -> set[Apply]:
        steps = links(outputs, [*loop.body.inputs, *stops], set(stops))
        return {
            node for node, _, stand_in in steps if stand_in is not None and node.outputs[0] not in invariant
        }

    # A stable form such as log(softmax(w)[i]) must not be cut in two.
    whole = stable_nodes([])
    return candidates if whole <= stable_nodes(candidates) else []
