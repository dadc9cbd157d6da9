"""Writes the steps of a planned loop.

The outermost loop is over chunks, which threads may share. Inside it, a chunk takes its blocks one by one.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import compress
from typing import NamedTuple

from graphc.ir import sizes
from graphc.ir.constants import scalar_constant
from graphc.ir.graph import Apply, Variable
from graphc.ir.op import Op
from graphc.ir.sizes import Shape, Size, Symbol
from graphc.ir.types import Shaped
from graphc.ops import scalar
from graphc.ops.elementwise import cast
from graphc.ops.primitive import shape_of
from graphc.ops.reduce import Reduce, identity
from graphc.ops.shape import Broadcast, Iota, dimshuffle
from graphc.ops.slicing import Slice
from graphc.passes.shapes.editor import ProgramEditor
from graphc.passes.shapes.program import (
    WINDOW_MULTIPLE,
    Bind,
    CarriedValue,
    LoopHeader,
    ProgramLoop,
    Step,
    Tiling,
    Uninitialised,
    Window,
    size_variable,
    size_variables,
    tensor_inputs,
)
from graphc.passes.tiling.bands import Band
from graphc.passes.tiling.bodies import Part
from graphc.passes.tiling.chains import Chain
from graphc.passes.tiling.dataflow import is_product
from graphc.passes.tiling.grids import Dim, Labelled, Spec, length_of
from graphc.passes.tiling.plans import Loop
from graphc.passes.tiling.writes import WriteBlock, WriteProduct

# A band ends at a multiple of this, so that rows are whole vectors.
_END_MULTIPLE = 16


class Edges(NamedTuple):
    """For each row of a mask, its first open column and the one after its last."""

    first: Variable
    stop: Variable


def edges_of(editor: ProgramEditor, chain: Chain, band: Band) -> Edges:
    (mask, spec), length = band.mask, editor.integer(chain.grid.columns.length)
    axis = spec.index((chain.grid.columns,))
    columns = editor.add(
        dimshuffle(Iota().apply(length), [0 if k == axis else "x" for k in range(mask.ndim)])
    )
    is_closed = editor.add(scalar.eq(mask, scalar_constant(band.closed, mask.dtype)))
    first = Reduce("minimum", (axis,)).apply(scalar.switch(is_closed, length, columns))
    stop = Reduce("maximum", (axis,)).apply(scalar.switch(is_closed, -1, columns)) + 1
    return Edges(editor.add(first), editor.add(stop))


class LoopWriter:
    def __init__(self, editor: ProgramEditor, chain: Chain, loop: Loop, edges: Edges | None) -> None:
        self._editor, self._chain, self._loop, self._edges = editor, chain, loop, edges
        self._grid, self._body = chain.grid, loop.body
        self._source = next(
            (m.node for m in self._body.nodes if is_product(m.node)), self._body.nodes[0].node
        )
        self._counts = {dim: dim.length for dim in self._grid.outer}
        self._counts[self._grid.rows] = sizes.ceil_divide(self._grid.rows.length, loop.block)
        self._parts = {
            dim: sizes.maximum(sizes.minimum(n, loop.parts[dim]), 1) for dim, n in self._counts.items()
        }
        # Which part of each dim this chunk has, and the start and length of this block.
        self._own: dict[Dim, Size] = {}
        self._spans: dict[Dim, tuple[Size, Size]] = {}
        self._windows: list[Window] = []
        self._blocks: dict[Part, Variable] = {}
        self._sizes: dict[Size, Variable] = {}
        self._tables: list[Variable] = []

    def write(self) -> list[Variable]:
        """Emits the loop, and returns a variable for each of its results."""
        self._tables = list(map(self._table_for, self._body.results))
        with self._repeating(sizes.product(self._parts.values()), is_parallel=True) as chunk:
            for dim, parts in reversed(self._parts.items()):
                rest = sizes.floor_divide(chunk, parts)
                self._own[dim], chunk = self._bound(chunk - rest * parts, 0, sizes.bounds(parts)[1] - 1), rest
            self._over(self._grid.tiled)
        return [self._finished(*pair) for pair in zip(self._body.results, self._tables, strict=True)]

    # Steps

    def _node(
        self, op: Op, inputs: Sequence[Variable], dtype: str, shape: Shape, like: Apply | None = None
    ) -> Variable:
        node = Apply(op, inputs, [Variable(Shaped(dtype, shape))], (like or self._source).origin)
        self._editor.emit(node)
        return node.outputs[0]

    def _integers(self, values: Sequence[Size]) -> list[Variable]:
        for value in values:
            if value not in self._sizes:
                self._sizes[value] = self._editor.integer(value)
        return [self._sizes[value] for value in values]

    def _symbol(self, value: Variable, low: int, high: int, hint: int) -> Symbol:
        self._editor.emit(Bind(symbol := Symbol(low, high, hint), self._editor.add(value)))
        return symbol

    def _bound(self, value: Size, low: int, high: int, hint: int = 0) -> Size:
        if isinstance(value, int) or low == high:
            return value if isinstance(value, int) else low
        return self._symbol(size_variable(value), low, high, hint).size

    @contextmanager
    def _repeating(self, count: Size, is_parallel: bool = False) -> Iterator[Size]:
        """Yields the position. The loop carries the tables."""
        if count == 1:
            yield 0
            return
        editor, position = self._editor, Symbol(0, max(sizes.bounds(count)[1] - 1, 0), 0)
        outer, initial = editor.steps, self._tables
        editor.steps, self._tables = list[Step](), (current := [Variable(x.type) for x in initial])
        yield position.size
        final = [Variable(x.type) for x in initial]
        carries = list(map(CarriedValue, initial, current, self._tables, final))
        header = LoopHeader(
            position, 0, count, False, 0, (), self._source, Tiling(is_parallel, self._windows)
        )
        outer.append(ProgramLoop(header, carries, editor.steps))
        editor.steps, self._tables = outer, final

    def _over(self, dims: Sequence[Dim]) -> None:
        """Chunks take the blocks along a dim in turn, which evens out a band that widens."""
        if not dims:
            self._one_block()
            return
        dim, count, parts = dims[0], self._counts[dims[0]], self._parts[dims[0]]
        is_even = isinstance(count, int) and isinstance(parts, int) and count % parts == 0
        turns = sizes.ceil_divide(count - (0 if is_even else self._own[dim]), parts)
        with self._repeating(turns) as turn:
            number = self._bound(turn * parts + self._own[dim], 0, sizes.bounds(count)[1] - 1)
            block = self._loop.block if dim is self._grid.rows else 1
            length: Size = block
            if sizes.exact_quotient(dim.length, block) is None:
                length = self._bound(sizes.minimum(dim.length - number * block, block), 1, block, block)
            self._spans[dim] = number * block, length
            self._over(dims[1:])

    # Blocks

    def _box(self, x: Variable, spec: Spec) -> tuple[Shape, Shape]:
        """The start and the shape of a block."""
        starts, shape = [], []
        for whole, factors in zip(shape_of(x), spec, strict=True):
            start: Size = 0
            length: Size = 1 if factors else whole
            for factor in factors:
                first, count = self._spans[factor] if isinstance(factor, Dim) else (0, factor)
                start, length = start * length_of(factor) + first, length * count
            starts.append(start)
            shape.append(length)
        return tuple(starts), tuple(shape)

    def _slice(self, x: Variable, starts: Shape, shape: Shape) -> Variable:
        cut = [length != whole for length, whole in zip(shape, shape_of(x), strict=True)]
        ends = [
            n
            for start, length in compress(zip(starts, shape, strict=True), cut)
            for n in (start, start + length)
        ]
        layout = tuple([(is_cut, is_cut, False) for is_cut in cut])
        return self._node(Slice(layout), [x, *self._integers(ends)], x.dtype, shape)

    def _block(self, x: Variable, spec: Spec) -> Variable:
        if (x, spec) not in self._blocks:
            self._blocks[x, spec] = self._slice(x, *self._box(x, spec)) if any(spec) else x
        return self._blocks[x, spec]

    def _find_band(self, band: Band, edges: Edges) -> None:
        """It is never empty, so that a softmax of a row which is all masked still gives NaN."""
        columns, whole = self._grid.columns, self._grid.columns.length
        spec, most = tuple([axis for axis in band.mask[1] if axis != (columns,)]), sizes.bounds(whole)[1]

        def extreme(x: Variable, combiner: str) -> Size:
            value = Reduce(combiner, tuple(range(x.ndim))).apply(self._block(x, spec))  # type: ignore[arg-type]
            return self._symbol(value, -sizes.LARGEST, sizes.LARGEST, 0).size

        first = sizes.maximum(sizes.minimum(extreme(edges.first, "minimum"), whole - 1), 0)
        start = self._symbol(
            size_variable(sizes.floor_divide(first, WINDOW_MULTIPLE) * WINDOW_MULTIPLE), 0, most, 0
        )
        stop = sizes.ceil_divide(sizes.maximum(extreme(edges.stop, "maximum"), start.size + 1), _END_MULTIPLE)
        count = sizes.minimum(stop * _END_MULTIPLE, whole) - start.size
        length = self._symbol(size_variable(count), 0, most, self._chain.flow.estimates.length(whole))
        self._windows.append(Window(start, length, whole))
        self._spans[columns] = start.size, length.size

    def _operands(self, member: Labelled) -> list[Variable]:
        blocks = []
        for position, (x, spec) in enumerate(member.operands(self._body.cut)):
            if (axis := member.axes.counting.get(position)) is None:
                blocks.append(self._block(x, spec))
            else:
                counter = Iota().apply(size_variable(self._box(x, spec)[1][axis]))
                blocks.append(
                    self._editor.add(dimshuffle(counter, [0 if k == axis else "x" for k in range(x.ndim)]))
                )
        return blocks

    def _one_block(self) -> None:
        if self._loop.band and self._edges:
            self._find_band(self._loop.band, self._edges)
        numbers = {member.node: number for number, member in enumerate(self._body.results)}
        for member in self._body.nodes:
            node, spec, operands = member.node, member.result(self._body.cut), self._operands(member)
            y, number = node.outputs[0], numbers.get(node)
            starts, shape = self._box(y, spec)
            if number is not None and is_product(node):
                table = self._write(WriteProduct, number, operands, starts)
                if not member.reduced(self._grid.tiled):
                    self._blocks[y, spec] = self._slice(table, starts, shape)
                continue
            sized, given = member.axes.sized, node.inputs[len(tensor_inputs(node)) :]
            lengths = given if sized is None else self._integers([shape[axis] for axis in sized])
            self._blocks[y, spec] = block = self._node(node.op, [*operands, *lengths], y.dtype, shape, node)
            if number is not None:
                self._write(
                    WriteBlock, number, [self._editor.add(cast(block, self._tables[number].dtype))], starts
                )

    # Results

    def _sharing(self, member: Labelled) -> list[Dim]:
        """The dims along which each chunk has a partial total of its own."""
        return [
            dim
            for dim, parts in self._parts.items()
            if parts != 1 and dim in member.reduced(self._grid.tiled)
        ]

    def _combiner(self, member: Labelled) -> str | None:
        return member.axes.combiner if member.reduced(self._grid.tiled) else None

    def _table_for(self, member: Labelled) -> Variable:
        op, y, band, combiner = (
            member.node.op,
            member.node.outputs[0],
            self._loop.band,
            self._combiner(member),
        )
        dtype = op.accumulator(y.dtype) if combiner and isinstance(op, Reduce) else y.dtype
        copies = sizes.product(self._parts[dim] for dim in self._sharing(member))
        lengths = size_variables(shape_of(y) if copies == 1 else (copies, *shape_of(y)))
        fill = (
            identity(combiner, dtype)
            if combiner
            else band and band.outside.get((y, member.result(self._body.cut)))
        )
        table = (
            Uninitialised(dtype).apply(*lengths)
            if fill is None
            else Broadcast().apply(scalar_constant(fill, dtype), *lengths)
        )
        return self._editor.add(table)

    def _write(
        self, kind: type[WriteBlock], number: int, values: Sequence[Variable], starts: Shape
    ) -> Variable:
        member, table = self._body.results[number], self._tables[number]
        copy: Size = 0
        for dim in (sharing := self._sharing(member)):
            copy = copy * self._parts[dim] + self._own[dim]
        inputs = [table, *values, *self._integers((copy, *starts) if sharing else starts)]
        written = self._node(kind(self._combiner(member)), inputs, table.dtype, shape_of(table), member.node)
        self._tables = [written if x is table else x for x in self._tables]
        return written

    def _finished(self, member: Labelled, table: Variable) -> Variable:
        y = member.node.outputs[0]
        if self._sharing(member):
            combine = Reduce(member.axes.combiner, (0,), widens=False)  # type: ignore[arg-type]
            table = self._node(combine, [table], table.dtype, shape_of(y), member.node)
        return self._editor.add(cast(table, y.dtype))
