"""The ops by which a tiled loop writes its results. They always work in place, on a table that it carries."""

from dataclasses import dataclass

from graphc.ir.facts import Facts
from graphc.ir.graph import Apply, Variable
from graphc.ir.op import Reads
from graphc.ir.types import Shaped
from graphc.ops.checks import need_sizes
from graphc.ops.matmul import factor_reads
from graphc.ops.primitive import Primitive


@dataclass(frozen=True)
class WriteBlock(Primitive):
    """(table, block, *starts): sets a block of the table, or combines it with what is there.

    The table may have a first axis that the block lacks.
    """

    combiner: str | None
    first_size_input = 2

    def infer(self, facts: Facts, *inputs: Variable) -> Shaped:
        return Shaped(inputs[0].dtype, facts.shape(inputs[0]))

    def check_operands(self, table: Variable, *others: Variable) -> None:
        need_sizes(others[self.first_size_input - 1 :], table.ndim)

    def __str__(self) -> str:
        return "write block"


class WriteProduct(WriteBlock):
    """(table, a, b, *starts): the same for the block `a @ b`, which the product writes there itself."""

    first_size_input = 3

    def reads_of(self, node: Apply, position: int, output: Reads) -> Reads:
        return factor_reads(node.inputs[position])

    def __str__(self) -> str:
        return "dot"
