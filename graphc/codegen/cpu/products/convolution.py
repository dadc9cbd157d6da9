"""Turns a product with several axes of a kind, which is what a convolution is lowered to, into tasks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from graphc.codegen.cpu.emit import Emitter
from graphc.codegen.cpu.products import indirect
from graphc.codegen.cpu.products.blocking import even_length
from graphc.codegen.cpu.products.chunks import positions, share, sum_tasks
from graphc.codegen.cpu.products.cuts import CHUNK_ROWS, FEWEST_ROWS_PER_PACKING, Cuts, Splitter, cut
from graphc.codegen.cpu.products.registers import tallest_tile, usual_tile
from graphc.codegen.cpu.products.subnormals import flushing
from graphc.codegen.cpu.products.tiles import Tile
from graphc.codegen.cpu.schedule import schedule
from graphc.codegen.cpu.tasks import CHUNK, WORKER, WORKERS, Task
from graphc.codegen.kernel.axes import Axes, Axis, Overlap, count
from graphc.codegen.kernel.ir import AXES, Buffer, Corner, Product, Statement, Tensor, fill_loop
from graphc.codegen.llvm.builder import item_bytes
from graphc.codegen.llvm.target import Target
from graphc.codegen.llvm.values import Value, opaque
from graphc.codegen.memory.scratch import CACHE_LINE
from graphc.codegen.rounding import divide_up
from graphc.ir import sizes
from graphc.ir.sizes import Size

# `even_length` may add half as much again.
_BLOCK_DEPTH = indirect.DEEPEST_BLOCK * 2 // 3


@dataclass(frozen=True)
class _Panels:
    """The columns in strips of the usual tile's width, and a last one that has a tile to fit it."""

    tile: Tile
    number: Size
    last: Tile
    last_columns: int | None


def _panels(columns: Size, dtype: str, target: Target) -> _Panels:
    tile = usual_tile(dtype, target)
    if not isinstance(columns, int):
        return _Panels(tile, sizes.ceil_divide(columns, tile.width), tile, None)
    # A single vector is too narrow to keep the processor busy, so it joins the panel before it.
    number = max(divide_up(columns - tile.lanes, tile.width), 1)
    rest = columns - (number - 1) * tile.width
    return _Panels(tile, number, tallest_tile(dtype, divide_up(rest, tile.lanes), target), rest)


def _cuts(step: Product, panels: _Panels) -> Cuts:
    rows, inner, columns = map(count, (step.rows, step.inner, step.columns))
    splitter = Splitter(
        count(step.batch + step.passes) * rows * inner, columns * item_bytes(panels.tile.dtype)
    )
    matrices = splitter.cut(count(step.batch), splitter.wanted)
    tall, slivers = (sizes.floor_divide(rows, n) for n in (CHUNK_ROWS, FEWEST_ROWS_PER_PACKING))
    if step.overlap is None:
        # The partial results take no more memory than the right operand.
        deep = splitter.cut_inner(
            rows, inner, columns, sizes.floor_divide(inner, sizes.maximum(rows, CHUNK_ROWS))
        )
        # Rows come first, since the cost of finding one is spread over the columns.
        across = splitter.cut(panels.number, 1, sizes.floor_divide(splitter.missing, sizes.maximum(tall, 1)))
        return Cuts(matrices, deep, across, splitter.cut(rows, tall, slivers, indirect.BLOCK_HEIGHT // 2))
    if rows == step.overlap.period:
        # Alternate parts run in two turns, so there are twice as many.
        parts = 2 * splitter.parts_for(sizes.floor_divide(tall, 2), sizes.floor_divide(slivers, 2))
        down = cut(rows, parts, sizes.maximum(step.overlap.reach, 1))
    else:
        down = splitter.cut(rows, tall, slivers, sizes.maximum(step.overlap.period, 1))
    return Cuts(matrices, cut(inner, 1), cut(panels.number, 1), down)


def schedule_indirect(step: Product, target: Target) -> list[Statement | Task]:
    assert not step.adds and len({x.buffer.dtype for x in step.corners}) == 1
    buffer = step.result.buffer
    if 0 in map(count, (step.batch, step.rows, step.columns)):
        return []  # the result is empty too
    panels = _panels(count(step.columns), buffer.dtype, target)
    chunks = _Chunks(step, panels, cuts := _cuts(step, panels))
    if cuts.inner.parts != 1:
        partials = Buffer(buffer.dtype, cuts.inner.parts * buffer.size)
        chunks = replace(
            chunks, step=replace(step, result=Corner(partials, step.result.offset)), partial_size=buffer.size
        )
        return [
            chunks.task(),
            *sum_tasks(partials, cuts.inner.parts, Tensor.row_major(buffer, (buffer.size,)), target),
        ]
    if step.overlap is None:
        return [chunks.task()]
    takes_turns = count(step.rows) == step.overlap.period and cuts.rows.parts != 1
    if not takes_turns and cuts.matrices.parts == 1:
        return [replace(chunks, clears=step.overlap).task()]
    clear, turns = fill_loop(buffer, 0, AXES[0]), 1 + takes_turns
    return [*schedule(clear, target), *(chunks.task(turn, turns) for turn in range(turns))]


@dataclass(frozen=True)
class _Chunks:
    step: Product
    panels: _Panels
    cuts: Cuts
    # How far apart the results for the parts of the inner length lie.
    partial_size: Size = 0
    # If each chunk has whole periods, it sets their slabs to zero itself, which leaves them in its cache.
    clears: Overlap | None = None

    @property
    def _depth(self) -> int:
        return even_length(self.cuts.inner.share, _BLOCK_DEPTH)

    @property
    def _scratch_size(self) -> int:
        tile, item = self.panels.tile, item_bytes(self.panels.tile.dtype)
        width = min(sizes.bounds(self.cuts.columns.share)[1] * tile.width, indirect.BLOCK_ROW_BYTES // item)
        return self._depth * (width + CACHE_LINE // item)

    def task(self, turn: int = 0, turns: int = 1) -> Task:
        """The task that does every `turns`-th part of the rows, from part `turn` on."""
        step = self.step
        parts = [*(part.parts for part in self.cuts[:-1]), sizes.ceil_divide(self.cuts.rows.parts, turns)]
        chunks = sizes.product(parts)
        scratch = Buffer(self.panels.tile.dtype, self._scratch_size * (1 if chunks == 1 else WORKERS.size))
        axes = step.batch + step.passes + step.rows + step.inner + step.columns
        needed = [*step.geometry, *(n for part in self.cuts for n in part), self.partial_size]
        buffers = list(dict.fromkeys([*(x.buffer for x in step.corners), scratch]))
        emit = partial(self._emit, parts, turn, turns, scratch)
        work = count(axes) * item_bytes(scratch.dtype)
        return Task(chunks, buffers, sizes.symbols(*needed), work, emit)

    def _emit(self, counts: Sequence[Size], turn: int, turns: int, scratch: Buffer, emitter: Emitter) -> None:
        step, panels, builder, size = self.step, self.panels, emitter.builder, emitter.size
        module, tile, dtype = builder.module, panels.tile, panels.tile.dtype
        parts = positions(emitter, size(CHUNK.size), tuple(counts))
        parts[-1] = parts[-1] * turns + turn
        (first, matrices), steps, across, down = map(partial(share, emitter), self.cuts, parts)

        def described(axes: Axes, *sides: str) -> Value:
            fields: list[Size] = [max(len(axes), 1)]
            for axis in reversed(axes or [Axis(1, 0, 0, 0)]):
                fields += [axis.length, *(getattr(axis, side) * item_bytes(dtype) for side in sides)]
            return builder.record(list(map(size, fields)))

        last = indirect.define_multiply(module, panels.last, panels.last_columns)
        kernels = [
            indirect.define_copy(module, dtype, tile.lanes)
            if step.has_adjacent_columns
            else indirect.define_gather(module, dtype),
            last if panels.number == 1 else indirect.define_multiply(module, tile, tile.width),
            last,
        ]
        fields = [
            emitter.address(scratch, size(WORKER.size * self._scratch_size)),
            described(step.rows, "left", "result"),
            described(step.inner, "left", "right"),
            described(step.columns, "right", "result"),
            *map(builder.symbol, kernels),
            *map(size, (panels.last.width, panels.number - 1, count(step.columns))),
            *(*down, *steps, *across),
            *map(size, (self._depth, int(step.overlap is not None))),
        ]

        def multiply(number: Value) -> None:
            outer = step.batch + step.passes
            index = positions(emitter, number, tuple([axis.length for axis in outer]))
            corners = []
            for side, corner in enumerate(step.corners, 1):
                offset = sum(
                    (i * size(a[side]) for i, a in zip(index, outer, strict=True)), size(corner.offset)
                )
                corners.append(emitter.address(corner.buffer, offset))
            corners[-1] = builder.offset(corners[-1], parts[1] * size(self.partial_size), dtype)
            blocks = builder.symbol(indirect.define_blocks(module, tile))
            builder.call(blocks, "void", *indirect.IndirectArguments(*corners, *fields))

        with builder.when((down[1] > 0) & (across[1] > 0)), flushing(builder):
            if self.clears:
                period, slab = size(self.clears.period), size(self.clears.slab * item_bytes(dtype))
                start = builder.offset(emitter.address(step.result.buffer), down[0] / period * slab)
                builder.call("memset", "ptr", start, builder.constant(0, "int32"), down[1] / period * slab)
            passes = count(step.passes)
            if self.cuts.matrices.length * passes == 1:
                multiply(first)
            else:
                with builder.loop(first * size(passes), (first + matrices) * size(passes)) as number:
                    multiply(opaque(number))
