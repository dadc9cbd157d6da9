"""Matrix products, by calls to a Fortran BLAS."""

from collections.abc import Mapping
from functools import partial

from graphc.codegen.cpu.emit import Emitter
from graphc.codegen.cpu.tasks import Address, Task
from graphc.codegen.kernel import Buffer, Product, View
from graphc.codegen.llvm.builder import Builder
from graphc.codegen.llvm.target import Target
from graphc.codegen.llvm.values import Value
from graphc.ir import sizes
from graphc.ir.sizes import Size

_GEMM = {"float32": Address("blas.sgemm"), "float64": Address("blas.dgemm")}
_LARGEST_INTEGER = 2**31 - 1
# Below this many multiply-adds, BLAS does not win back the time that SciPy takes to import.
_LEAST_WORK = 1 << 27


def suits_blas(step: Product, target: Target) -> bool:
    """Whether BLAS is faster, and its 32-bit integers are certain to hold the lengths and strides."""
    lengths = (step.rows, step.inner, step.columns)
    integers = (*lengths, *step.left.strides[-2:], *step.right.strides[-2:])
    return (
        not target.has_fma
        and sizes.hint(sizes.product(lengths)) >= _LEAST_WORK
        and all(sizes.at_most(size, _LARGEST_INTEGER) for size in integers)
    )


def _leading(view: View) -> tuple[str, Size]:
    """BLAS is column-major, so it sees a row-major matrix as its transpose. That is what is wanted."""
    rows, columns = view.strides[-2:]
    return ("N", sizes.maximum(rows, 1)) if columns == 1 else ("T", sizes.maximum(columns, 1))


def blas_task(step: Product) -> Task:
    places = [size for view in (step.left, step.right) for size in (view.offset, *view.strides)]
    symbols = sizes.symbols(*step.batch, step.rows, step.inner, step.columns, *places)
    buffers = list(dict.fromkeys([step.left.buffer, step.right.buffer, step.result]))
    work = step.result.bytes * step.inner
    return Task(1, buffers, symbols | {_GEMM[step.result.dtype]}, work, partial(_emit_product, step))


def _emit_product(
    step: Product, builder: Builder, emitter: Emitter, addresses: Mapping[Buffer, Value]
) -> None:
    """Computes the transposed product, right' left'."""
    dtype = step.result.dtype
    gemm = emitter.size(_GEMM[dtype].size).cast("ptr")
    pointers = [addresses[buffer] for buffer in (step.left.buffer, step.right.buffer, step.result)]

    def by_address(value: Value) -> Value:
        cell = builder.stack(8)
        builder.store(cell, value)
        return cell

    def integer(size: Size) -> Value:
        return by_address(emitter.size(size).cast("int32"))

    (left_order, left_stride), (right_order, right_stride) = _leading(step.left), _leading(step.right)
    orders = [by_address(builder.constant(ord(order), "uint8")) for order in (right_order, left_order)]
    one, zero = (by_address(builder.constant(number, dtype)) for number in (1, 0))
    with builder.loop(0, emitter.size(sizes.product(step.batch))) as number:
        starts = [emitter.size(step.left.offset), emitter.size(step.right.offset)]
        rest = number
        for axis in reversed(range(len(step.batch))):
            length = emitter.size(step.batch[axis])
            position, rest = rest % length, rest / length
            views = zip(starts, (step.left, step.right), strict=True)
            starts = [start + position * emitter.size(view.strides[axis]) for start, view in views]
        starts.append(number * emitter.size(step.rows * step.columns))
        left, right, result = (builder.offset(*place, dtype) for place in zip(pointers, starts, strict=True))
        shape = map(integer, (step.columns, step.rows, step.inner))
        operands = [right, integer(right_stride), left, integer(left_stride)]
        builder.call(
            gemm,
            "void",
            *orders,
            *shape,
            one,
            *operands,
            zero,
            result,
            integer(sizes.maximum(step.columns, 1)),
        )
