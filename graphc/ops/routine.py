"""Ops that work on whole arrays in memory, by a library's code or by a back end's own."""

from __future__ import annotations

from collections.abc import Sequence

from graphc.ir.facts import StaticFacts
from graphc.ir.graph import Apply, Variable
from graphc.ir.op import Op
from graphc.ops.primitive import static_type


class Routine(Op):
    """It cannot fail while it runs. One that can go wrong returns a status, which `Require` then checks."""

    needs_memory = True

    def apply(self, *inputs: Variable) -> Sequence[Variable]:
        types = [static_type(t.dtype, t.broadcastable) for t in self.infer_outputs(StaticFacts(), inputs)]
        return Apply(self, inputs, [Variable(kind) for kind in types]).outputs
