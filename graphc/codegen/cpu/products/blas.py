"""Matrix products, by calls to a Fortran BLAS."""

from graphc.codegen.cpu.emit import Emitter
from graphc.codegen.cpu.lapack.library import Lapack, address_of
from graphc.codegen.cpu.lapack.matrices import Matrix
from graphc.codegen.cpu.products.chunks import corner_of
from graphc.codegen.cpu.tasks import Task
from graphc.codegen.kernel.ir import View
from graphc.codegen.kernel.matrices import MatrixProduct
from graphc.codegen.llvm.builder import item_bytes
from graphc.codegen.llvm.target import Target
from graphc.codegen.llvm.values import Value
from graphc.ir import sizes

# Below this many multiply-adds, BLAS does not win back the time that SciPy takes to import.
_LEAST_WORK = 1 << 27


def suits_blas(step: MatrixProduct, target: Target) -> bool:
    """Whether BLAS is faster, and its 32-bit integers are certain to hold the lengths and strides."""
    lengths = (step.rows, step.inner, step.columns)
    integers = (*lengths, *(stride for view in step.views for stride in view.strides[-2:]))
    return (
        not target.has_fma
        and len({view.buffer.dtype for view in step.views}) == 1
        and sizes.hint(sizes.product(lengths)) >= _LEAST_WORK
        and all(sizes.at_most(size, 2**31 - 1) for size in integers)
    )


def blas_task(step: MatrixProduct) -> Task:
    dtype = step.dtype

    def emit(emitter: Emitter) -> None:
        rows, inner, columns = map(emitter.size, (step.rows, step.inner, step.columns))

        def matrix(view: View, height: Value, width: Value) -> Matrix:
            corner = emitter.address(view.buffer, corner_of(emitter, view, step.batch, number))
            down, across = map(emitter.size, view.strides[-2:])
            return Matrix(corner, dtype, height, width, down, across, by_columns=view.strides[-1] != 1)

        with emitter.builder.loop(0, emitter.size(sizes.product(step.batch))) as number:
            left, right = matrix(step.left, rows, inner), matrix(step.right, inner, columns)
            Lapack(emitter, dtype).multiply(
                matrix(step.result, rows, columns), left, right, beta=float(step.adds)
            )

    symbols = sizes.symbols(*step.step().geometry) | {address_of("gemm", dtype)}
    work = sizes.product((*step.batch, step.rows, step.inner, step.columns)) * item_bytes(dtype)
    return Task(1, list(dict.fromkeys(view.buffer for view in step.views)), symbols, work, emit)
