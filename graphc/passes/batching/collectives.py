"""A batch goes to the other ranks in one message."""

from collections.abc import Sequence

from graphc.ir.graph import Variable
from graphc.ops.collective import Collective
from graphc.passes.batching.operands import Operand
from graphc.passes.batching.table import Site, batches


@batches(Collective)
def exchange_all(
    op: Collective, site: Site, x: Operand, token: Operand, *rest: Operand
) -> Sequence[Variable]:
    return [op.key(x.value), token.stacked(site.size)]
