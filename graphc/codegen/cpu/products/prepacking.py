"""Packs the right operand of a product before a loop that does not change it, such as recurrent weights."""

from collections.abc import Sequence
from dataclasses import dataclass

from graphc.codegen.cpu.emit import Emitter
from graphc.codegen.cpu.products.blas import suits_blas
from graphc.codegen.cpu.products.blocking import PackedProduct, choose_blocking, gains_from_packing
from graphc.codegen.cpu.products.matmul import right_packer, with_batch_as_rows
from graphc.codegen.cpu.products.tiles import Tile
from graphc.codegen.cpu.tasks import Task, schedule_routine
from graphc.codegen.kernel.ir import Block, Buffer, Fused, Invoke, Product, Tensor, View
from graphc.codegen.kernel.traversal import buffers_of
from graphc.codegen.llvm.target import Target
from graphc.codegen.llvm.values import intrinsic, opaque
from graphc.ir import sizes
from graphc.ir.op import Op
from graphc.passes.shapes.program import LoopHeader


@dataclass(frozen=True)
class Pack(Op):
    """Copies a matrix into panels for a tile."""

    tile: Tile

    def __str__(self) -> str:
        return "packing"


def prepacked(steps: Sequence[Fused], target: Target) -> Sequence[Fused]:
    result: list[Fused] = []
    for step in steps:
        if not isinstance(step, Block):
            result.append(step)
            continue
        body, packings = list(prepacked(step.body, target)), []
        if isinstance(loop := step.control, LoopHeader):
            written = set(buffers_of(step)[1])
            for number, part in enumerate(body):
                product = with_batch_as_rows(part) if isinstance(part, Product) else None
                if product and _is_invariant(product, loop, written) and _gains(product, target):
                    packing, body[number] = _packed(product, choose_blocking(product, target).tile)
                    packings.append(packing)
            # The operands of a loop that takes no step may never be computed.
            result += [Block(sizes.less(loop.first, loop.count), packings)] if packings else []
        result.append(Block(step.control, body))
    return result


def _gains(step: Product, target: Target) -> bool:
    return not suits_blas(step, target) and gains_from_packing(step, target)


def _is_invariant(step: Product, loop: LoopHeader, written: set[Buffer]) -> bool:
    view = step.right
    used = sizes.symbols(step.inner, step.columns, view.offset, view.buffer.size, *view.strides)
    # The symbols that a loop binds are made after its position.
    return (
        not step.batch and view.buffer not in written and all(s.number < loop.position.number for s in used)
    )


def _packed(step: Product, tile: Tile) -> tuple[Invoke, PackedProduct]:
    depth = sizes.ceil_divide(step.inner, tile.lanes) * tile.lanes
    panels = Buffer(tile.dtype, depth * sizes.ceil_divide(step.columns, tile.width) * tile.width)
    # Only the first column of a panel is ever addressed.
    view, shape = View(panels, 0, (tile.width, depth)), (step.inner, step.columns)
    product = PackedProduct(step.result, step.left, view, (), step.rows, *shape, tile, source=step.source)
    operand, result = Tensor(step.right, shape), Tensor(view, shape)
    return Invoke(Pack(tile), [operand], [result], "packing for a loop", source=step.source), product


@schedule_routine.register
def _schedule(op: Pack, step: Invoke, target: Target) -> list[Task]:
    ((source, shape),), ((panels, _),), tile = step.operands, step.results, op.tile

    def emit(emitter: Emitter) -> None:
        builder = emitter.builder
        inner, columns, *strides = map(emitter.size, (*shape, *source.strides))
        with builder.loop(0, columns, tile.width) as counter:
            column = opaque(counter)
            panel = emitter.address(panels.buffer, column * emitter.size(panels.strides[1]))
            corner = emitter.address(source.buffer, column * strides[1] + emitter.size(source.offset))
            count = intrinsic("smin", columns - column, tile.width)
            builder.call(right_packer(builder, source, tile), "void", panel, corner, *strides, inner, count)

    symbols = sizes.symbols(*shape, source.offset, *source.strides)
    return [Task(1, [source.buffer, panels.buffer], symbols, 4 * panels.buffer.bytes, emit)]
