"""Batching rules for linear algebra, where a batch is one more axis of the stack."""

from __future__ import annotations

from collections.abc import Sequence

from graphc.ir.graph import Variable
from graphc.ops.linalg.solve import Solve
from graphc.ops.linalg.stacks import OnStacks
from graphc.passes.batching.operands import Operand
from graphc.passes.batching.table import Site, batches


@batches(OnStacks)
def on_stacks(op: OnStacks, site: Site, *operands: Operand) -> Variable | Sequence[Variable]:
    pairs = list(zip(operands, op.ranks, strict=True))
    stack_rank = max(x.rank - rank for x, rank in pairs)
    aligned = [x.aligned(stack_rank + rank) for x, rank in pairs]
    return op(*aligned) if isinstance(op, Solve) else op.apply(*aligned)
