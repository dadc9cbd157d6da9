"""Turns a product into tasks. Each chunk finds its part of the operands and calls shared kernels."""

from dataclasses import replace
from functools import partial

from graphc.codegen.cpu.emit import Emitter
from graphc.codegen.cpu.products.blas import blas_task, suits_blas
from graphc.codegen.cpu.products.blocking import Blocking, PackedProduct, choose_blocking
from graphc.codegen.cpu.products.blocks import BlockArguments, define_blocks
from graphc.codegen.cpu.products.chunks import corner_of, positions, share, sum_tasks
from graphc.codegen.cpu.products.convolution import schedule_indirect
from graphc.codegen.cpu.products.cuts import Splitter
from graphc.codegen.cpu.products.dots import define_dots
from graphc.codegen.cpu.products.few_rows import FewRows, few_rows
from graphc.codegen.cpu.products.packing import define_copy, define_transpose
from graphc.codegen.cpu.products.subnormals import flushing
from graphc.codegen.cpu.products.sweeps import define_sweeps
from graphc.codegen.cpu.products.tiles import MatrixPointer, Tile, call_multiply, define_multiply
from graphc.codegen.cpu.tasks import CHUNK, MOST_CHUNKS, WORKER, WORKERS, Task
from graphc.codegen.kernel.ir import Buffer, Product, Statement, Tensor, View
from graphc.codegen.kernel.matrices import MatrixProduct, as_matrices
from graphc.codegen.llvm.builder import Builder, item_bytes
from graphc.codegen.llvm.target import Target
from graphc.codegen.llvm.values import Value, opaque
from graphc.codegen.rounding import round_up
from graphc.ir import sizes
from graphc.ir.sizes import LARGEST, Size


def planned(
    step: Product, target: Target, most_chunks: int = MOST_CHUNKS
) -> tuple[MatrixProduct, Blocking | FewRows] | None:
    """None if its elements have to be found through tables."""
    packed_for = step.tile if isinstance(step, PackedProduct) else None
    if (found := MatrixProduct.of(step) if packed_for else as_matrices(step)) is None:
        return None
    product = found.with_batch_as_rows()
    terms = sizes.product((*product.batch, product.rows, product.inner))
    splitter = Splitter(terms, product.columns * item_bytes(product.dtype), most_chunks)
    plan = None if packed_for else few_rows(product, target, splitter)
    return product, plan or choose_blocking(product, target, splitter, packed_for)


def schedule_product(step: Product, target: Target, most_chunks: int = MOST_CHUNKS) -> list[Statement | Task]:
    if (plan := planned(step, target, most_chunks)) is None:
        return schedule_indirect(step, target)
    product, blocking = plan
    if most_chunks > 1 and not isinstance(step, PackedProduct) and suits_blas(product, target):
        return [blas_task(product)]
    parts, shape = blocking.cuts.inner.parts, (*product.batch, product.rows, product.columns)
    if parts == 1:
        return [_product_task(product, blocking)]
    partials = Buffer(product.dtype, parts * sizes.product(shape))
    return [
        _product_task(replace(product, result=Tensor.row_major(partials, shape).view, adds=False), blocking),
        *sum_tasks(partials, parts, Tensor(product.result, shape), target, product.adds),
    ]


def _product_task(step: MatrixProduct, blocking: Blocking | FewRows) -> Task:
    chunks = sizes.product(cut.parts for cut in blocking.cuts)
    packed = sizes.total(blocking.scratch_sizes) if isinstance(blocking, Blocking) else 0
    scratch = Buffer(step.dtype, packed * (1 if chunks == 1 else WORKERS.size))
    buffers = dict.fromkeys([*(view.buffer for view in step.views), *[scratch] * (packed != 0)])
    work = sizes.product((*step.batch, step.rows, step.inner, step.columns)) * item_bytes(step.dtype)
    emit = partial(_emit_chunk, step, blocking, scratch)
    return Task(chunks, list(buffers), sizes.symbols(*step.step().geometry), work, emit)


def right_packer(builder: Builder, view: View, tile: Tile) -> Value:
    define = define_copy if view.strides[-1] == 1 else define_transpose
    return builder.symbol(define(builder.module, replace(tile, height=0), view.buffer.dtype))


def _emit_chunk(step: MatrixProduct, blocking: Blocking | FewRows, scratch: Buffer, emitter: Emitter) -> None:
    builder, size, cuts, tile = emitter.builder, emitter.size, blocking.cuts, blocking.tile
    parts = positions(emitter, size(CHUNK.size), tuple([cut.parts for cut in cuts]))
    (first, count), (start, inner), (column, columns), (row, rows) = map(partial(share, emitter), cuts, parts)
    dtypes = [view.buffer.dtype for view in step.views]
    # Each part of the inner length has a result of its own.
    skipped = (
        parts[1] * size(sizes.product((*step.batch, step.rows, step.columns))) if cuts.inner.parts != 1 else 0
    )

    def part_of(
        view: View, number: Value, row: Value, column: Value, skipped: Value | int = 0
    ) -> MatrixPointer:
        corner = emitter.address(view.buffer, corner_of(emitter, view, step.batch, number) + skipped)
        return MatrixPointer(corner, *map(size, view.strides[-2:])).at(row, column, view.buffer.dtype)

    def multiply(number: Value) -> None:
        matrices = [
            part_of(step.left, number, row, start),
            part_of(step.right, number, start, column),
            part_of(step.result, number, row, column, skipped),
        ]
        module = builder.module
        if isinstance(blocking, FewRows):
            shape = module, tile, dtypes[0], blocking.turns
            name = define_dots(*shape) if blocking.run is None else define_sweeps(*shape, blocking.run)
            call_multiply(builder.symbol(name), matrices, (rows, inner, columns), int(step.adds))
            return
        kernel = builder.symbol(define_multiply(module, tile))
        if blocking.is_one_call:
            call_multiply(kernel, matrices, (rows, inner, columns), int(step.adds), blocking.prefetching)
            return
        arguments = BlockArguments(
            rows, inner, columns, size(int(step.adds)), kernel, *_blocks(step, blocking, scratch, emitter)
        )
        fields = (field for matrix in matrices for field in matrix)
        builder.call(builder.symbol(define_blocks(module, *dtypes)), "void", *fields, *arguments)

    with builder.when((rows > 0) & (columns > 0)), flushing(builder):
        if cuts.matrices.share == 1:
            multiply(first)
        else:
            with builder.loop(first, first + count) as number:
                multiply(opaque(number))


def _blocks(step: MatrixProduct, blocking: Blocking, scratch: Buffer, emitter: Emitter) -> list[Value]:
    """The fields of `BlockArguments` from `pack_left` on."""
    builder, tile, (left_size, right_size) = emitter.builder, blocking.tile, blocking.scratch_sizes
    pack_left = pack_right = left_scratch = right_scratch = builder.constant(0, "ptr")
    if left_size + right_size != 0:
        own = WORKER.size * (left_size + right_size)
        left_scratch, right_scratch = (
            emitter.address(scratch, emitter.size(own + n)) for n in (0, left_size)
        )
    strides: tuple[Size, ...] = (*step.left.strides[-2:], step.left.strides[-2])
    if blocking.packs_left:
        if step.left.strides[-1] == 1:
            shape, across = (
                Tile(tile.dtype, 0, tile.vectors, tile.lanes),
                round_up(blocking.depth, tile.width),
            )
            strides = across, 1, across
        else:
            shape, strides = Tile(tile.dtype, 0, 1, tile.height), (1, tile.height, blocking.panel_depth)
        pack_left = builder.symbol(define_copy(builder.module, shape, step.left.buffer.dtype))
    if blocking.packs_right != "none":
        pack_right = right_packer(builder, step.right, tile)
    multiple = {"none": 1, "last": tile.width, "all": LARGEST}[blocking.packs_right]
    numbers = tile.width, blocking.panel_depth, multiple, blocking.height, blocking.depth, blocking.width
    constants = map(builder.integer, (*numbers, *blocking.prefetching))
    return [pack_left, pack_right, left_scratch, *map(emitter.size, strides), right_scratch, *constants]
