"""The batching rule for `einsum`: the batch is one more label."""

from graphc.ir.graph import Variable
from graphc.ops.contraction import Contraction
from graphc.passes.batching.operands import Operand
from graphc.passes.batching.table import Site, batches


@batches(Contraction)
def contraction(op: Contraction, site: Site, *factors: Operand) -> Variable:
    batch = 1 + max((label for labels in op.operands for label in labels), default=-1)
    operands = tuple((batch,) * x.batched + labels for x, labels in zip(factors, op.operands, strict=True))
    return Contraction(operands, (batch, *op.result)).apply(*(x.value for x in factors))
