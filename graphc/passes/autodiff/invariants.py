"""Finds the invariants of a step that are best differentiated once, after the loop.

The gradient of `exp(w)[i]` then adds to one element at each step, and passes through `exp` only at the end.
"""

from collections.abc import Sequence

from graphc.ir.dtypes import DIFFERENTIABLE
from graphc.ir.graph import Apply, Constant, Variable
from graphc.ir.traversal import Graph
from graphc.ops.loop import Guard, Loop
from graphc.passes.autodiff.common import links
from graphc.passes.guards import guarded_nodes
from graphc.passes.stable.forms import stabilise


def _may_read_a_part(node: Apply) -> Sequence[Variable]:
    return node.inputs[:1] if node.op.is_lookup else () if node.op.has_true_derivatives else node.inputs


def _candidates(loop: Loop, roots: Sequence[tuple[Variable, Guard]]) -> tuple[list[Variable], set[Variable]]:
    """The invariants whose gradient costs a step far less than passing it on would; and all invariants."""
    invariant, reduced, found = set(loop.constants), set[Variable](), dict[Variable, None]()
    for node, guard in guarded_nodes(roots, set(loop.body.inputs)).items():
        is_fixed = all(x in invariant or isinstance(x, Constant) for x in node.inputs)
        # Hooks, overrides and users' code must see each step's gradient alone.
        if is_fixed and not guard and node.op.has_true_derivatives:
            invariant.update(node.outputs)
            is_reduction = not node.op.picks_elements and not all(all(x.broadcastable) for x in node.inputs)
            if is_reduction or not reduced.isdisjoint(node.inputs):
                reduced.update(y for y in node.outputs if all(y.broadcastable))
        else:
            parts = [x for x in _may_read_a_part(node) if x in invariant and not all(x.broadcastable)]
            found.update(dict.fromkeys([*parts, *(x for x in node.inputs if x in reduced)]))
    return [x for x in found if x.dtype in DIFFERENTIABLE and x not in set(loop.constants)], invariant


def summed_invariants(loop: Loop, outputs: Sequence[Variable]) -> tuple[Sequence[Variable], list[Variable]]:
    """The step's outputs in the form to differentiate, and the invariants whose gradients to sum."""
    candidates, invariant = _candidates(loop, loop.roots)
    if not candidates:
        return outputs, []

    def stable_nodes(stops: Sequence[Variable]) -> set[Apply]:
        steps = links(outputs, [*loop.body.inputs, *stops], set(stops))
        return {
            node for node, _, stand_in in steps if stand_in is not None and node.outputs[0] not in invariant
        }

    if stable_nodes([]) <= stable_nodes(candidates):
        return outputs, candidates
    # A stable form such as log(softmax(w)[i]) must not be cut in two.
    stable = stabilise(Graph(loop.body.inputs, outputs)).outputs
    return stable, _candidates(loop, [(y, ()) for y in stable])[0]
