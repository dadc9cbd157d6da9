"""Matrix products, by calls to a Fortran BLAS."""

from graphc.codegen.emit import Emitter
from graphc.codegen.kernel import Product, View
from graphc.codegen.llvm.builder import Builder
from graphc.codegen.llvm.target import Target
from graphc.codegen.llvm.values import Value
from graphc.ir import sizes
from graphc.ir.sizes import Size

GEMM = {"float32": "sgemm", "float64": "dgemm"}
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


def emit_product(
    builder: Builder, emitter: Emitter, gemm: Value, step: Product, pointers: list[Value]
) -> None:
    """Computes the transposed product, right' left'. `pointers` are those of left, right and the result."""
    dtype = step.result.dtype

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
