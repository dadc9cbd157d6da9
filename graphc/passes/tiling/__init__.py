"""Runs a chain of products and row-wise work a block at a time, so that its wide middle stays in the cache.

A chain grows from a product (`seeds`, `chains`), through every op whose axes correspond (`grids`). It becomes
one loop for each pass over the blocks that its totals force (`bodies`), which skips what a mask rules out
(`bands`). `plans` weighs the choices, and `loops` writes the steps.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import TypeGuard

from graphc.ir.dtypes import DTYPES
from graphc.ir.graph import Apply, Variable
from graphc.ops.primitive import operand_of, shape_of
from graphc.ops.shape import CheckLengths, DimShuffle
from graphc.passes.shapes.dce import eliminate_dead_code
from graphc.passes.shapes.editor import ProgramEditor
from graphc.passes.shapes.program import Program, ProgramLoop, Step, When, all_steps, read_by
from graphc.passes.tiling.bodies import Part
from graphc.passes.tiling.chains import chain_around, reduces_across_rows
from graphc.passes.tiling.dataflow import Dataflow, is_product
from graphc.passes.tiling.estimates import Estimates
from graphc.passes.tiling.loops import Edges, LoopWriter, edges_of
from graphc.passes.tiling.plans import LARGE_BYTES, Plan, plan_for
from graphc.passes.tiling.seeds import seeds

# A product with more multiply-adds than this for each element of its widest tensor is not bound by memory.
_DEEPEST = 256


def tile_chains(program: Program, cache_bytes: int = 1 << 19) -> Program:
    products = list(filter(is_product, all_steps(program.steps)))
    tiler = _Tiler(Estimates(products), cache_bytes)
    if not any(map(tiler.is_promising, products)):
        return program
    return eliminate_dead_code(replace(program, steps=tiler.tiled(program.steps, set(program.outputs))))


class _Tiler:
    def __init__(self, estimates: Estimates, cache_bytes: int) -> None:
        self._estimates, self._cache_bytes = estimates, cache_bytes

    def _width(self, node: Apply) -> int:
        """Of the widest tensor that blocks could save. Weights are in memory anyway."""
        made = [x for x in (*node.inputs, *node.outputs) if (operand_of(x, DimShuffle) or x).owner]
        return max(self._estimates.count(shape_of(x)) for x in made)

    def is_promising(self, step: Step) -> TypeGuard[Apply]:
        if not is_product(step):
            return False
        (y,), count = step.outputs, self._width(step)
        size = count * DTYPES[y.dtype].bits // 8
        terms = self._estimates.count((*shape_of(y), shape_of(step.inputs[0])[-1]))
        is_large = size >= LARGE_BYTES or (size >= self._cache_bytes and terms <= _DEEPEST * count)
        return is_large and terms > 0

    def tiled(self, steps: Sequence[Step], results: Collection[Variable]) -> list[Step]:
        """`results` are the variables that anything outside these steps reads."""
        steps = list(self._with_bodies_tiled(steps, results))
        waiting = dict.fromkeys(sorted(filter(self.is_promising, steps), key=self._width, reverse=True))
        flow = Dataflow(steps, results, self._estimates)
        while waiting:
            del waiting[product := next(iter(waiting))]
            plan, seen = self._best_plan(flow, product)
            if plan is not None:
                steps = _rewritten(plan)
                flow = Dataflow(steps, results, self._estimates, flow)
            for node in seen:
                waiting.pop(node, None)
        return steps

    def _best_plan(self, flow: Dataflow, product: Apply) -> tuple[Plan | None, list[Apply]]:
        """Also returns the nodes from which there is no need to start again."""
        plans, seen = list[Plan](), list[Apply]()
        for side in (0, 1):
            for seed in seeds(flow, product, side, self._cache_bytes):
                if chain := chain_around(flow, seed.product, seed.grid, flow.count(seed.tensor) // 2):
                    plans += filter(None, [plan_for(chain, seed, self._cache_bytes)])
                    seen += chain.members
            # Blocks of columns are worth a look if something is reduced across the rows.
            if any(plan.gain > 0 and not reduces_across_rows(plan.chain) for plan in plans):
                break
        best = max(plans, key=lambda plan: plan.gain, default=None)
        return best, list(best.chain.members) if best else seen

    def _with_bodies_tiled(self, steps: Sequence[Step], results: Collection[Variable]) -> Iterator[Step]:
        for step in steps:
            if isinstance(step, When | ProgramLoop) and any(map(self.is_promising, all_steps(step.body))):
                read = {x for other in steps if other is not step for x in read_by(other)}
                read.update(results, (carry.next for carry in getattr(step, "carries", ())))
                step = replace(step, body=self.tiled(step.body, read))
            yield step


def _rewritten(plan: Plan) -> list[Step]:
    """Each loop takes the place of its last member. The steps that need its results wait until then."""
    chain, editor = plan.chain, ProgramEditor()
    loops, edges = {loop.body.phase: loop for loop in plan.loops}, dict[tuple[Part, float], Edges]()
    last = {chain.phases[node]: chain.flow.positions[node] for node in chain.members}
    put_off: dict[int, list[Step]] = {}
    for view in plan.views:
        put_off.setdefault(_phase_of_base(plan, view), []).append(view)
    phase, count = 0, max(last) + 1
    for position, step in enumerate(chain.flow.steps):
        if step not in chain.members:
            waits = chain.waits.get(step, 0)
            (put_off.setdefault(waits - 1, []) if waits > phase else editor.steps).append(step)
        while phase < count and last.get(phase, 0) <= position:
            if loop := loops.get(phase):
                if (band := loop.band) and band.key not in edges:
                    edges[band.key] = edges_of(editor, chain, band)
                made = LoopWriter(editor, chain, loop, band and edges[band.key]).write()
                editor.steps += map(_redefined, (member.node for member in loop.body.results), made)
            editor.steps += put_off.get(phase, ())
            phase += 1
    return editor.steps


def _phase_of_base(plan: Plan, view: Apply) -> int:
    while view in plan.views and (base := plan.chain.member_of(view.inputs[0])):
        view = base.node
    return plan.chain.phases[view]


def _redefined(node: Apply, value: Variable) -> Apply:
    """Gives the result of a node that is gone a new one. Every later step would otherwise be made again."""
    node.outputs[0].owner = None
    return Apply(CheckLengths(()), [value], node.outputs, node.origin)
