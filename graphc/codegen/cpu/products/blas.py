"""Matrix products, by calls to a Fortran BLAS."""

from collections.abc import Mapping
from functools import partial

from graphc.codegen.cpu.emit import Emitter
from graphc.codegen.cpu.fortran import LARGEST_INTEGER, Fortran, address_of
from graphc.codegen.cpu.products.chunks import corner_of
from graphc.codegen.cpu.tasks import Task
from graphc.codegen.kernel.ir import Buffer, Product, View
from graphc.codegen.kernel.traversal import buffers_touched
from graphc.codegen.llvm.builder import Builder
from graphc.codegen.llvm.target import Target
from graphc.codegen.llvm.values import Value
from graphc.ir import sizes
from graphc.ir.sizes import Size

# Below this many multiply-adds, BLAS does not win back the time that SciPy takes to import.
_LEAST_WORK = 1 << 27


def suits_blas(step: Product, target: Target) -> bool:
    """Whether BLAS is faster, and its 32-bit integers are certain to hold the lengths and strides."""
    lengths = (step.rows, step.inner, step.columns)
    integers = (*lengths, *step.left.strides[-2:], *step.right.strides[-2:])
    return (
        not target.has_fma
        and sizes.hint(sizes.product(lengths)) >= _LEAST_WORK
        and all(sizes.at_most(size, LARGEST_INTEGER) for size in integers)
    )


def _leading(view: View) -> tuple[str, Size]:
    """BLAS is column-major, so it sees a row-major matrix as its transpose. That is what is wanted."""
    rows, columns = view.strides[-2:]
    return ("N", sizes.maximum(rows, 1)) if columns == 1 else ("T", sizes.maximum(columns, 1))


def blas_task(step: Product) -> Task:
    symbols = sizes.symbols(*step.geometry) | {address_of("gemm", step.result.dtype)}
    buffers = list(dict.fromkeys(buffers_touched(step)))
    return Task(1, buffers, symbols, step.result.bytes * step.inner, partial(_emit_product, step))


def _emit_product(
    step: Product, builder: Builder, emitter: Emitter, pointers: Mapping[Buffer, Value]
) -> None:
    """Computes the transposed product, right' left'."""
    size, dtype, views = emitter.size, step.result.dtype, (step.right, step.left)
    orders, strides = zip(*map(_leading, views), strict=True)
    with builder.loop(0, size(sizes.product(step.batch))) as number:
        operands = []
        for view, stride in zip(views, strides, strict=True):
            offset = corner_of(emitter, view, step.batch, number)
            operands += [builder.offset(pointers[view.buffer], offset, dtype), size(stride)]
        corner = builder.offset(pointers[step.result], number * size(step.rows * step.columns), dtype)
        result, shape = (corner, size(sizes.maximum(step.columns, 1))), (step.columns, step.rows, step.inner)
        Fortran(builder, dtype, size).call("gemm", *orders, *map(size, shape), 1.0, *operands, 0.0, *result)
