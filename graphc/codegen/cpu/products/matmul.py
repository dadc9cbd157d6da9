"""Turns a matrix product into tasks. Each chunk finds its part of the operands and calls shared kernels."""

from dataclasses import replace
from functools import partial

from graphc.codegen.cpu.emit import Emitter
from graphc.codegen.cpu.products.blas import blas_task, suits_blas
from graphc.codegen.cpu.products.blocking import Blocking, PackedProduct, choose_blocking
from graphc.codegen.cpu.products.blocks import BlockArguments, MatrixPointer, define_blocks, multiply_panel
from graphc.codegen.cpu.products.chunks import corner_of, positions, share, sum_tasks
from graphc.codegen.cpu.products.tiles import Tile, define_copy, define_multiply, define_transpose
from graphc.codegen.cpu.tasks import CHUNK, WORKER, WORKERS, Task
from graphc.codegen.kernel.ir import Buffer, Product, View
from graphc.codegen.kernel.traversal import buffers_touched
from graphc.codegen.llvm.builder import Builder
from graphc.codegen.llvm.target import Target
from graphc.codegen.llvm.values import Value, opaque
from graphc.ir import sizes


def schedule_product(step: Product, target: Target) -> list[Task]:
    step = with_batch_as_rows(step)
    if not isinstance(step, PackedProduct) and suits_blas(step, target):
        return [blas_task(step)]
    blocking = choose_blocking(step, target)
    parts, result = blocking.cuts.inner.parts, step.result
    if parts == 1:
        return [_product_task(step, blocking)]
    partials = Buffer(result.dtype, parts * result.size)
    return [
        _product_task(replace(step, result=partials), blocking),
        *sum_tasks(partials, parts, result, target),
    ]


def with_batch_as_rows(step: Product) -> Product:
    """Stacks the left matrices that share a right one, where they lie one after another."""

    def without_last(view: View) -> View:
        return replace(view, strides=view.strides[:-3] + view.strides[-2:])

    while step.batch and (
        step.batch[-1] == 1
        or (step.right.strides[-3] == 0 and step.left.strides[-3] == step.rows * step.left.strides[-2])
    ):
        left, right, rows = without_last(step.left), without_last(step.right), step.batch[-1] * step.rows
        step = replace(step, left=left, right=right, batch=step.batch[:-1], rows=rows)
    return step


def _product_task(step: Product, blocking: Blocking) -> Task:
    chunks = sizes.product(cut.parts for cut in blocking.cuts)
    packed = sum(blocking.scratch_sizes)
    scratch = Buffer(step.result.dtype, packed * (1 if chunks == 1 else WORKERS.size))
    buffers = dict.fromkeys([*buffers_touched(step), *[scratch] * (packed > 0)])
    work = step.result.bytes * blocking.cuts.inner.share
    emit = partial(_emit_chunk, step, blocking, scratch)
    return Task(chunks, list(buffers), sizes.symbols(*step.geometry), work, emit)


def right_packer(builder: Builder, view: View, tile: Tile) -> Value:
    return builder.symbol((define_copy if view.strides[-1] == 1 else define_transpose)(builder.module, tile))


def _packers(builder: Builder, step: Product, blocking: Blocking) -> tuple[Value, Value]:
    module, tile = builder.module, blocking.tile
    left = right = builder.constant(0, "ptr")
    if blocking.packs_left:
        # A block of the left operand by columns is, transposed, a panel by rows.
        left = builder.symbol(define_copy(module, replace(tile, vectors=blocking.height // tile.lanes)))
    if blocking.packs_right:
        right = right_packer(builder, step.right, tile)
    return left, right


def _emit_chunk(step: Product, blocking: Blocking, scratch: Buffer, emitter: Emitter) -> None:
    builder, size, dtype, cuts = emitter.builder, emitter.size, step.result.dtype, blocking.cuts
    parts = positions(emitter, size(CHUNK.size), tuple([cut.parts for cut in cuts]))
    (first, count), (start, inner), (column, columns), (row, rows) = map(partial(share, emitter), cuts, parts)

    def operand(view: View, number: Value) -> MatrixPointer:
        offset = corner_of(emitter, view, step.batch, number)
        return MatrixPointer(emitter.address(view.buffer, offset), *map(size, view.strides[-2:]))

    def multiply(number: Value) -> None:
        place = number if cuts.inner.parts == 1 else parts[1] * size(cuts.matrices.length) + number
        corner = emitter.address(step.result, place * size(step.rows * step.columns))
        matrices = [
            operand(step.left, number).at(row, start, dtype),
            operand(step.right, number).at(start, column, dtype),
            MatrixPointer(corner, size(step.columns), size(1)).at(row, column, dtype),
        ]
        kernel = builder.symbol(define_multiply(builder.module, blocking.tile))
        if blocking.is_one_panel:
            multiply_panel(kernel, matrices, rows, inner, columns, adds=0)
            return
        pack_left, pack_right = _packers(builder, step, blocking)
        packed, left_scratch = sum(blocking.scratch_sizes), builder.constant(0, "ptr")
        if packed:
            left_scratch = emitter.address(scratch, size(WORKER.size * packed))
        right_scratch = builder.offset(left_scratch, blocking.scratch_sizes[0], dtype)
        block = map(size, (blocking.tile.width, blocking.height, blocking.depth, blocking.width))
        arguments = BlockArguments(
            rows, inner, columns, kernel, pack_left, left_scratch, pack_right, right_scratch, *block
        )
        fields = (field for matrix in matrices for field in matrix)
        builder.call(builder.symbol(define_blocks(builder.module, dtype)), "void", *fields, *arguments)

    with builder.when((rows > 0) & (columns > 0)):
        if cuts.matrices.share == 1:
            multiply(first)
        else:
            with builder.loop(first, first + count) as number:
                multiply(opaque(number))
