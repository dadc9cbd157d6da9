"""The passes that do not depend on shapes. They run once, and `specialise` then runs for each variant."""

from collections.abc import Callable, Sequence
from functools import partial

from graphc.ir.graph import Apply, Variable
from graphc.ir.traversal import Graph
from graphc.ops.loop import Loop
from graphc.passes.factorisations import share_factorisations
from graphc.passes.inline import inline_calls
from graphc.passes.loops.history import trim_histories
from graphc.passes.loops.motion import move_out_of_loops
from graphc.passes.loops.residuals import runs_python, save_residuals
from graphc.passes.ordering import order_collectives
from graphc.passes.probe import Probe, unprobed
from graphc.passes.stable import stabilise

Pass = Callable[[Graph], Graph]

PIPELINE: Sequence[Pass] = (
    stabilise,  # after inlining, so that a form is found across the edge of a call
    share_factorisations,  # values and their gradient need only one
    save_residuals,  # while a loop and its derivative still spell a step alike
    order_collectives,  # before anything moves, or depends on shapes
    move_out_of_loops,
    trim_histories,
)
# All that the reference mode changes is that users' code does not run again for a gradient.
REFERENCE_PIPELINE: Sequence[Pass] = (partial(save_residuals, worth_saving=runs_python), order_collectives)
# For tools that look at the values, and must see no overflow that native code would avoid.
STABLE_REFERENCE_PIPELINE: Sequence[Pass] = (stabilise, *REFERENCE_PIPELINE)


def _on_bodies(step: Pass, graph: Graph) -> Graph:
    def rewrite(node: Apply) -> Sequence[Variable] | None:
        loop = node.op
        return (
            node.with_op(loop.with_outputs(step(loop.body).outputs)).outputs
            if isinstance(loop, Loop)
            else None
        )

    has_loops = any(isinstance(node.op, Loop) for node in graph.nodes)
    return graph.rewritten(rewrite, keep_order=True) if has_loops else graph


def _inline_outside_in(graph: Graph) -> Graph:
    return _on_bodies(_inline_outside_in, inline_calls(graph))


def _inside_out(step: Pass, graph: Graph) -> Graph:
    sees_into_loops = step is order_collectives
    return step(graph if sees_into_loops else _on_bodies(partial(_inside_out, step), graph))


def prepare(graph: Graph, pipeline: Sequence[Pass] = PIPELINE, probe: Probe = unprobed) -> Graph:
    """`graph` has no calls, except in the bodies of its loops."""
    graph = _on_bodies(_inline_outside_in, graph)
    for step in pipeline:
        graph = probe(getattr(step, "func", step).__name__, _inside_out(step, graph))
    return graph
