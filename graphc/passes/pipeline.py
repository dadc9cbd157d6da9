"""The order of the passes, from a function's graph to a program for some shapes."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from graphc.ir.graph import Apply, Variable
from graphc.ir.limits import once_per_level
from graphc.ir.sizes import Shape
from graphc.ir.traversal import Graph
from graphc.ops.loop import Loop
from graphc.passes.effects import order_collectives
from graphc.passes.factorisations import share_factorisations
from graphc.passes.inline import inline_calls
from graphc.passes.loops.history import trim_histories
from graphc.passes.loops.licm import move_out_of_loops
from graphc.passes.loops.residuals import runs_python, save_residuals
from graphc.passes.loops.rolling import keeps_its_lengths, roll_repeats
from graphc.passes.loops.snapshots import keep_snapshots
from graphc.passes.probe import Probe, unprobed
from graphc.passes.shapes.memory import Permit, within_memory
from graphc.passes.shapes.program import Check, Program, all_steps
from graphc.passes.shapes.specialise import specialise
from graphc.passes.sparse import sparsify_loops
from graphc.passes.stable.forms import stabilise

Pass = Callable[[Graph], Graph]

# These see loops and their derivatives as `grad` left them.
FIRST_PASSES: Sequence[Pass] = (
    stabilise,  # after inlining, so that a form is found across the edge of a call
    share_factorisations,  # values and their gradient need only one
    save_residuals,  # while a loop and its derivative still spell a step alike
    order_collectives,  # before anything moves, or depends on shapes
)
LOOP_PASSES: Sequence[Pass] = (move_out_of_loops, keep_snapshots, trim_histories)
PIPELINE: Sequence[Pass] = (*FIRST_PASSES, *LOOP_PASSES)
# All that the reference mode changes is that users' code does not run again for a gradient.
REFERENCE_PIPELINE: Sequence[Pass] = (partial(save_residuals, worth_saving=runs_python), order_collectives)
# For tools that look at the values, and must see no overflow that native code would avoid.
STABLE_REFERENCE_PIPELINE: Sequence[Pass] = (stabilise, *REFERENCE_PIPELINE)
# The others run on the body of each loop, from the inside out.
_SEE_INTO_LOOPS = (order_collectives,)
# These ask before they spend memory to save time.
_TRADING = (save_residuals, move_out_of_loops)


@once_per_level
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
    return step(graph if step in _SEE_INTO_LOOPS else _on_bodies(partial(_inside_out, step), graph))


def _run(pipeline: Sequence[Pass], graph: Graph, probe: Probe) -> Graph:
    for step in pipeline:
        graph = probe(getattr(step, "func", step).__name__, _inside_out(step, graph))
    return graph


def prepare(graph: Graph, pipeline: Sequence[Pass] = PIPELINE, probe: Probe = unprobed) -> Graph:
    """`graph` has no calls, except in the bodies of its loops."""
    return _run(pipeline, _on_bodies(_inline_outside_in, graph), probe)


def _finished(program: Program, probe: Probe) -> Program:
    program = sparsify_loops(probe("specialise", program))
    for step in all_steps(program.steps):
        if isinstance(step, Check) and step.room_for is not None and step.condition == 0:
            complaint = step.complaint.without(lambda size: not isinstance(size, int))
            raise complaint.exception(complaint.sizes)
    return probe("sparsify_loops", program)


def program_of_prepared(graph: Graph, shapes: Sequence[Shape], probe: Probe = unprobed) -> Program:
    return _finished(specialise(graph, shapes), probe)


def _program(graph: Graph, shapes: Sequence[Shape], probe: Probe, rolls: bool, allows: Permit) -> Program:
    first_passes, loop_passes = (
        [partial(step, allows=allows) if step in _TRADING else step for step in passes]
        for passes in (FIRST_PASSES, LOOP_PASSES)
    )
    graph = prepare(graph, first_passes, probe)
    if rolls and (rolled := probe("roll_repeats", roll_repeats(graph))) is not graph:
        # If the error is the user's and not the loop's, the graph as written raises it again.
        with suppress(ValueError, IndexError, MemoryError):
            program = specialise(_run(loop_passes, rolled, probe), shapes)
            if keeps_its_lengths(program):
                return _finished(program, probe)
        probe("unroll again, since shapes change", None)
    return program_of_prepared(_run(loop_passes, graph, probe), shapes, probe)


def program_for(
    graph: Graph, shapes: Sequence[Shape], probe: Probe = unprobed, rolls: bool = True
) -> Program:
    """The whole pipeline. Unless it `rolls`, what a Python loop wrote out stays so."""
    return within_memory(partial(_program, graph, shapes, probe, rolls))
