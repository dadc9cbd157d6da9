"""Packs the right operand of a product before the loops that do not change it, such as recurrent weights."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from graphc.codegen.cpu.emit import Emitter
from graphc.codegen.cpu.products.blas import suits_blas
from graphc.codegen.cpu.products.blocking import PackedProduct, gains_from_packing
from graphc.codegen.cpu.products.matmul import right_packer
from graphc.codegen.cpu.products.registers import choose_tile, usual_tile
from graphc.codegen.cpu.products.tiles import MatrixPointer, Tile
from graphc.codegen.cpu.tasks import Task, chunks_for, even_share, schedule_routine
from graphc.codegen.kernel.ir import Block, Buffer, Fused, Invoke, Product, Tensor, View, stride
from graphc.codegen.kernel.matrices import MatrixProduct, as_matrices
from graphc.codegen.kernel.traversal import buffers_of
from graphc.codegen.llvm.target import Target
from graphc.ir import sizes
from graphc.ir.op import Op
from graphc.ir.sizes import Size
from graphc.passes.shapes.program import WINDOW_MULTIPLE, LoopHeader, Window

# The work of packing a byte.
_PACKING_WORK = 30


@dataclass(frozen=True)
class Pack(Op):
    """Copies a matrix into panels for a tile."""

    tile: Tile

    def __str__(self) -> str:
        return "packing"


def prepacked(steps: Sequence[Fused], target: Target) -> Sequence[Fused]:
    return [new for step in steps for new in (_hoisted(step, target) if isinstance(step, Block) else [step])]


def _hoisted(block: Block[Fused], target: Target) -> Iterator[Fused]:
    """The block, after the packings that it can do without."""
    loop, body = block.control, prepacked(block.body, target)
    if not isinstance(loop, LoopHeader):
        yield Block(loop, body)
        return
    written, kept, packings = set(buffers_of(block)[1]), list[Fused](), list[Fused]()
    for step in body:
        pair = _packed(step, loop, target) if type(step) is Product else None
        if pair is not None and _is_invariant(pair[0], loop, written):
            packings.append(pair[0])
            kept.append(pair[1])
        else:
            is_packing = isinstance(step, Invoke) and isinstance(step.op, Pack)
            moves = is_packing and _is_invariant(step, loop, written)  # type: ignore[arg-type]
            (packings if moves else kept).append(step)
    # The operands of a loop that takes no step may never be computed. A tiled loop's always are.
    runs = 1 if loop.tiling else sizes.less(loop.first, loop.count)
    yield from packings if runs == 1 or not packings else [Block(runs, packings)]
    yield Block(loop, kept)


def _is_invariant(packing: Invoke, loop: LoopHeader, written: set[Buffer]) -> bool:
    ((view, shape),) = packing.operands
    used = sizes.symbols(*shape, view.offset, view.buffer.size, *view.strides)
    # The symbols that a loop binds are made after its position.
    return view.buffer not in written and all(s.number < loop.position.number for s in used)


def _whole_matrix(step: MatrixProduct, windows: Sequence[Window]) -> tuple[Tensor, list[Size]]:
    """The matrix of which the right operand is a window, and the row and column where that starts."""
    view, shape = step.right, [step.inner, step.columns]
    starts: list[Size] = [0, 0]
    for start, length, whole in windows:
        if (
            length.size in shape
            and stride(view.offset, start) == view.strides[axis := shape.index(length.size)]
        ):
            shape[axis], starts[axis] = whole, start.size
            view = replace(view, offset=sizes.substitute(view.offset, {start: 0}))
    return Tensor(view, tuple(shape)), starts


def _packed(product: Product, loop: LoopHeader, target: Target) -> tuple[Invoke, PackedProduct] | None:
    step = (found := as_matrices(product)) and found.with_batch_as_rows()
    if step is None or step.batch or not gains_from_packing(step, target):
        return None
    if suits_blas(step, target) and not loop.tiling:
        return None
    source, (row, column) = _whole_matrix(step, loop.tiling.windows if loop.tiling else ())
    tile = choose_tile(step, target)
    if column != 0 and WINDOW_MULTIPLE % tile.width:
        tile = usual_tile(step.dtype, target)
        assert not WINDOW_MULTIPLE % tile.width
    tile = tile.reading(step.right.buffer.dtype)
    inner, columns = source.shape
    depth = sizes.ceil_divide(inner, tile.lanes) * tile.lanes + 1
    panels = View(
        Buffer(tile.panel_dtype, depth * sizes.ceil_divide(columns, tile.width) * tile.width),
        0,
        (tile.width, depth),
    )
    packing = Invoke(
        Pack(tile), [source], [Tensor(panels, source.shape)], "packing for a loop", source=product.source
    )
    window = replace(panels, offset=row * tile.width + column * depth)
    return packing, PackedProduct(**vars(replace(step, right=window).step(product.source)), tile=tile)


@schedule_routine.register
def _schedule(op: Pack, step: Invoke, target: Target) -> list[Task]:
    ((source, (inner, columns)),), ((panels, _),), tile = step.operands, step.results, op.tile
    count, work = sizes.ceil_divide(columns, tile.width), _PACKING_WORK * panels.buffer.bytes
    chunks = chunks_for(count, work)
    first, stop = (end * tile.width for end in even_share(count, chunks))

    def emit(emitter: Emitter) -> None:
        builder, size = emitter.builder, emitter.size
        pointers = [
            MatrixPointer(
                emitter.address(x.buffer, size(x.offset + first * x.strides[1])), *map(size, x.strides)
            )
            for x in (panels, source)
        ]
        lengths = size(inner), size(sizes.minimum(stop, columns) - first)
        builder.call(right_packer(builder, source, tile), "void", *pointers[0], *pointers[1], *lengths)

    symbols = sizes.symbols(inner, columns, source.offset, *source.strides)
    return [Task(chunks, [source.buffer, panels.buffer], symbols, work, emit)]
