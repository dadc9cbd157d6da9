"""Ops that work on whole arrays in memory, by a library's code or by a back end's own."""

from __future__ import annotations

from collections.abc import Sequence

from graphc.ir.graph import Variable
from graphc.ir.op import Op
from graphc.ops.primitive import outputs_of


class Routine(Op):
    """It cannot fail while it runs. One that can go wrong returns a status, which `Require` then checks."""

    needs_memory = True

    def apply(self, *inputs: Variable) -> Sequence[Variable]:
        return outputs_of(self, inputs)
