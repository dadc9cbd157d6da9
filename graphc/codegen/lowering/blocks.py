"""Lowers the writing of a tiled loop's results."""

from graphc.codegen.kernel.ir import Access, Buffer, Load, Tensor, View
from graphc.codegen.lowering.layouts import loop_index
from graphc.codegen.lowering.matmul import multiply
from graphc.codegen.lowering.primitives import lowered
from graphc.codegen.lowering.stages import Stages
from graphc.ir.graph import Variable
from graphc.ops.matmul import Matmul
from graphc.ops.primitive import shape_of
from graphc.passes.shapes.program import SHAPED, size_of
from graphc.passes.tiling.writes import WriteBlock, WriteProduct


@lowered.register
def _write_block(
    op: WriteBlock, stages: Stages, y: Variable, table: Variable, block: Variable, *starts: Variable
) -> Buffer:
    buffer, index = stages.buffer(table), loop_index(shape_of(block))
    steps = (0,) * (table.ndim - block.ndim) + index
    place = tuple([size_of(start) + step for start, step in zip(starts, steps, strict=True)])
    stages.add(
        shape_of(block), Load(Access(buffer, place, shape_of(y))), stages.read(block, index), op.combiner
    )
    return buffer


@lowered.register
def _write_product(
    op: WriteProduct,
    stages: Stages,
    y: Variable,
    table: Variable,
    a: Variable,
    b: Variable,
    *starts: Variable,
) -> Buffer:
    buffer, shape = stages.buffer(table), Matmul().infer(SHAPED, a, b).shape
    offset = Access(buffer, tuple(map(size_of, starts)), shape_of(y)).offset
    strides = Tensor.row_major(buffer, shape_of(y)).view.strides[-len(shape) :]
    multiply(stages, a, b, Tensor(View(buffer, offset, strides), shape), adds=op.combiner is not None)
    return buffer
