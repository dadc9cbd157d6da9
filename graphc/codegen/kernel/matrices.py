"""The usual kind of product, in which each operand is a stack of matrices with two strides."""

from __future__ import annotations

from dataclasses import dataclass, replace

from graphc.codegen.kernel.axes import Axis
from graphc.codegen.kernel.ir import Corner, Product, View
from graphc.ir import sizes
from graphc.ir.graph import Apply
from graphc.ir.sizes import Shape, Size


def is_matrix(view: View, rows: Size, columns: Size) -> bool:
    """Whether it lies by rows or by columns, which do not overlap."""
    down, across = view.strides[-2:]
    return (across == 1 and sizes.at_most(columns, down)) or (down == 1 and sizes.at_most(rows, across))


@dataclass(frozen=True)
class MatrixProduct:
    """A `Product` as BLAS sees it. Each view has a stride for each axis of `batch`, and two more."""

    left: View
    right: View
    result: View
    batch: Shape
    rows: Size
    inner: Size
    columns: Size
    adds: bool = False

    @property
    def dtype(self) -> str:
        return self.result.buffer.dtype

    @property
    def views(self) -> tuple[View, View, View]:
        return self.left, self.right, self.result

    @staticmethod
    def of(step: Product) -> MatrixProduct:
        """For a product that has one axis of each kind, apart from the batch."""
        (rows,), (inner,), (columns,) = step.rows, step.inner, step.columns
        matrices = (rows, inner), (inner, columns), (rows, columns)
        left, right, result = (
            View(*corner, tuple([axis[side] for axis in (*step.batch, *matrix)]))
            for side, (corner, matrix) in enumerate(zip(step.corners, matrices, strict=True), 1)
        )
        batch = tuple([axis.length for axis in step.batch])
        return MatrixProduct(left, right, result, batch, rows.length, inner.length, columns.length, step.adds)

    def step(self, source: Apply | None = None) -> Product:
        a, b, c = (view.strides for view in self.views)
        left, right, result = (Corner(view.buffer, view.offset) for view in self.views)
        batch = tuple(map(Axis, self.batch, a, b, c))
        rows, inner = Axis(self.rows, a[-2], 0, c[-2]), Axis(self.inner, a[-1], b[-2], 0)
        columns = Axis(self.columns, 0, b[-1], c[-1])
        return Product(
            left, right, result, batch, (rows,), (inner,), (columns,), adds=self.adds, source=source
        )

    def with_batch_as_rows(self) -> MatrixProduct:
        """Stacks the left matrices that share a right one, where they lie one after another."""
        if not self.batch:
            return self
        follow = all(x.strides[-3] == self.rows * x.strides[-2] for x in (self.left, self.result))
        if self.batch[-1] != 1 and not (follow and self.right.strides[-3] == 0):
            return self
        left, right, result = (replace(x, strides=x.strides[:-3] + x.strides[-2:]) for x in self.views)
        rows = self.batch[-1] * self.rows
        fewer = replace(self, left=left, right=right, result=result, batch=self.batch[:-1], rows=rows)
        return fewer.with_batch_as_rows()


def as_matrices(step: Product) -> MatrixProduct | None:
    """None unless two strides find each element of a matrix."""
    if not step.is_of_matrices:
        return None
    found = MatrixProduct.of(step)
    fits = is_matrix(found.left, found.rows, found.inner) and is_matrix(
        found.right, found.inner, found.columns
    )
    return found if fits else None
