"""Who defines and who reads each variable, in one list of steps."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import TypeGuard

from graphc.ir.dtypes import DTYPES
from graphc.ir.graph import Apply, Variable
from graphc.ops.matmul import Matmul
from graphc.ops.primitive import shape_of
from graphc.ops.random import Sample
from graphc.passes.shapes.program import Append, Bind, Check, Phi, ProgramLoop, Step, defined_by, read_by
from graphc.passes.tiling.estimates import Estimates


def is_product(step: Step) -> TypeGuard[Apply]:
    return isinstance(step, Apply) and isinstance(step.op, Matmul)


def holds_back(step: Step) -> bool:
    """Whether later steps must stay after it, though they read none of its results."""
    return isinstance(step, Bind | Check | Append) or waits_for_all(step)


def waits_for_all(step: Step) -> bool:
    """Whether earlier steps must also stay before it."""
    if isinstance(step, Apply):
        op = step.op
        return bool(
            op.side_effects or op.is_barrier or op.dynamic_shapes or op.is_lazy or isinstance(op, Phi)
        )
    return not isinstance(step, Bind | Check | Append) and not (
        isinstance(step, ProgramLoop) and step.header.tiling
    )


def _results_of(step: Step) -> list[Variable]:
    if isinstance(step, ProgramLoop) and step.header.tiling:
        return [carry.final for carry in step.carries]
    return list(defined_by(step))


class Dataflow:
    def __init__(
        self,
        steps: Sequence[Step],
        results: Collection[Variable],
        estimates: Estimates,
        earlier: "Dataflow | None" = None,
    ) -> None:
        """What an `earlier` one has found out about a step still holds."""
        self.steps, self.results, self.estimates = steps, results, estimates
        self.positions = {step: number for number, step in enumerate(steps)}
        self.definers: dict[Variable, Step] = {}
        known = earlier.reads if earlier else {}
        self.reads: dict[Step, Sequence[Variable]] = {
            step: known.get(step) or read_by(step) for step in steps
        }
        self.users: defaultdict[Variable, list[Step]] = defaultdict(list)
        # What is computed from a product, and what from random numbers.
        self.from_product: set[Variable] = set()
        self.from_draw: set[Variable] = set()
        for step, reads in self.reads.items():
            made = step.outputs if isinstance(step, Apply) else _results_of(step)
            self.definers.update(dict.fromkeys(made, step))
            for x in dict.fromkeys(reads):
                self.users[x].append(step)
            if is_product(step) or (isinstance(step, Apply) and not self.from_product.isdisjoint(reads)):
                self.from_product.update(made)
            if isinstance(step, Apply) and (
                isinstance(step.op, Sample) or not self.from_draw.isdisjoint(reads)
            ):
                self.from_draw.update(made)

    def node_of(self, x: Variable) -> Apply | None:
        """The node of this list that computes `x`."""
        return x.owner if x.owner is not None and self.definers.get(x) is x.owner else None

    def count(self, x: Variable) -> int:
        return self.estimates.count(shape_of(x))

    def bytes(self, x: Variable) -> int:
        return self.count(x) * max(DTYPES[x.dtype].bits // 8, 1)
