"""Lowers matrix products, whose operands are read where they lie if that is possible."""

from graphc.codegen.kernel.ir import Buffer, Tensor, View
from graphc.codegen.kernel.matrices import MatrixProduct, is_matrix
from graphc.codegen.lowering.primitives import lowered
from graphc.codegen.lowering.stages import Stages, stretched_index
from graphc.ir.graph import Variable
from graphc.ir.sizes import Shape
from graphc.ops.matmul import Matmul
from graphc.ops.primitive import shape_of


def _matrices(stages: Stages, x: Variable, batch: Shape) -> View:
    """`x` in memory as a product needs it, with a stride for each axis of the batch."""
    view = stages.view(x, narrow=True)
    if view is None or not is_matrix(view, *shape_of(x)[-2:]):
        view = Tensor.row_major(stages.buffer(x), shape_of(x)).view
    steps = stretched_index((1,) * len(batch), batch, shape_of(x)[:-2])
    outer = [0] * (len(batch) - len(steps)) + [
        step * jump for step, jump in zip(steps, view.strides, strict=False)
    ]
    return View(view.buffer, view.offset, (*outer, *view.strides[-2:]))


def multiply(stages: Stages, a: Variable, b: Variable, result: Tensor, adds: bool = False) -> None:
    batch, (rows, columns) = result.shape[:-2], result.shape[-2:]
    left, right = _matrices(stages, a, batch), _matrices(stages, b, batch)
    product = MatrixProduct(left, right, result.view, batch, rows, shape_of(a)[-1], columns, adds)
    stages.steps.append(product.step(stages.source))


@lowered.register
def _matmul(op: Matmul, stages: Stages, y: Variable, a: Variable, b: Variable) -> Buffer:
    multiply(stages, a, b, Tensor.row_major(buffer := stages.new_buffer(y), shape_of(y)))
    return buffer
