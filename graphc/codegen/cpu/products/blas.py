"""Matrix products, by calls to a Fortran BLAS."""

from graphc.codegen.cpu.emit import Emitter
from graphc.codegen.cpu.lapack.library import Lapack, address_of
from graphc.codegen.cpu.lapack.matrices import Matrix
from graphc.codegen.cpu.products.chunks import corner_of
from graphc.codegen.cpu.tasks import Task
from graphc.codegen.kernel.ir import Product, View
from graphc.codegen.kernel.traversal import buffers_touched
from graphc.codegen.llvm.target import Target
from graphc.codegen.llvm.values import Value
from graphc.ir import sizes

# Below this many multiply-adds, BLAS does not win back the time that SciPy takes to import.
_LEAST_WORK = 1 << 27


def suits_blas(step: Product, target: Target) -> bool:
    """Whether BLAS is faster, and its 32-bit integers are certain to hold the lengths and strides."""
    lengths = (step.rows, step.inner, step.columns)
    integers = (*lengths, *step.left.strides[-2:], *step.right.strides[-2:])
    return (
        not target.has_fma
        and sizes.hint(sizes.product(lengths)) >= _LEAST_WORK
        and all(sizes.at_most(size, 2**31 - 1) for size in integers)
    )


def blas_task(step: Product) -> Task:
    dtype = step.result.dtype

    def emit(emitter: Emitter) -> None:
        rows, inner, columns = map(emitter.size, (step.rows, step.inner, step.columns))

        def matrix(view: View, height: Value, width: Value) -> Matrix:
            corner = emitter.address(view.buffer, corner_of(emitter, view, step.batch, number))
            down, across = map(emitter.size, view.strides[-2:])
            return Matrix(corner, dtype, height, width, down, across, by_columns=view.strides[-1] != 1)

        with emitter.builder.loop(0, emitter.size(sizes.product(step.batch))) as number:
            result = Matrix(
                emitter.address(step.result, number * rows * columns), dtype, rows, columns, columns
            )
            left, right = matrix(step.left, rows, inner), matrix(step.right, inner, columns)
            Lapack(emitter, dtype).multiply(result, left, right, beta=0.0)

    symbols = sizes.symbols(*step.geometry) | {address_of("gemm", dtype)}
    return Task(1, list(dict.fromkeys(buffers_touched(step))), symbols, step.result.bytes * step.inner, emit)
