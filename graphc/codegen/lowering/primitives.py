"""Lowers each primitive to stages. A view, or an elementwise op, becomes only a way to read its elements."""

from collections.abc import Callable, Sequence
from functools import partial, singledispatch

from graphc.codegen.kernel.ir import (
    FAULT,
    Access,
    Buffer,
    Expr,
    Fence,
    Foreign,
    Index,
    Invoke,
    Load,
    Number,
    Tensor,
    convert,
)
from graphc.codegen.lowering.layouts import Reader, loop_index
from graphc.codegen.lowering.stages import Stages, memory_reader, stretched_index
from graphc.ir import sizes
from graphc.ir.graph import Variable
from graphc.ir.op import Op
from graphc.ir.sizes import Shape, Size, Symbol
from graphc.ops.concatenate import Concatenate
from graphc.ops.control import Barrier, IfElse
from graphc.ops.elementwise import Elementwise
from graphc.ops.external import External, UserScalar
from graphc.ops.primitive import shape_of
from graphc.ops.reduce import Cumulative, Recurrence, Reduce, accumulator_dtype, identity
from graphc.ops.routine import Routine
from graphc.ops.shape import Broadcast, CheckLengths, DimShuffle, Iota, Reshape, SumTo, split_axes
from graphc.ops.slicing import Layout, Slice, Span, UpdateSlice, spans
from graphc.passes.shapes.program import Phi, SizeValue, Uninitialised, found_lengths, size_of, tensor_inputs


@singledispatch
def lowered(op: Op, stages: Stages, y: Variable, *inputs: Variable) -> Reader | Buffer | list[Buffer]:
    """The lowering rule of each op, which serves every back end.

    A rule adds any stages that it needs. It returns a function from an index to that element of the output
    `y`, or the buffer that holds `y`, or a buffer for each of several outputs.
    """
    raise NotImplementedError(f'{op} has no native form; it runs only with mode="reference".')


# Values that are computed where they are read


@lowered.register
def _size_value(op: SizeValue, stages: Stages, y: Variable) -> Reader:
    return lambda index: Index(op.size)


@lowered.register
def _iota(op: Iota, stages: Stages, y: Variable, length: Variable) -> Reader:
    return lambda index: Index(index[0])


@lowered.register
def _elementwise(op: Elementwise, stages: Stages, y: Variable, *inputs: Variable) -> Reader:
    shape = shape_of(y)
    return lambda index: Expr(
        op.name, y.dtype, [stages.read_stretched(x, index, shape) for x in inputs], op.parameters
    )


@lowered.register
def _user_scalar(op: UserScalar, stages: Stages, y: Variable, *inputs: Variable) -> Reader:
    functions, shape = stages.interface.functions, shape_of(y)
    hidden = [Index(functions.setdefault(op, Symbol()).size), Index(FAULT.size)]
    number = list(functions).index(op)
    return lambda index: Expr(
        "user", y.dtype, [stages.read_stretched(x, index, shape) for x in inputs] + hidden, (number,)
    )


@lowered.register
def _barrier(op: Barrier, stages: Stages, y: Variable, x: Variable, *earlier: Variable) -> Reader:
    stages.steps.append(Fence([view.buffer for view in map(stages.view, earlier) if view is not None]))
    return lambda index: stages.read(x, index)


@lowered.register
def _broadcast(op: Broadcast, stages: Stages, y: Variable, x: Variable, *lengths: Variable) -> Reader:
    return lambda index: stages.read_stretched(x, index, shape_of(y))


@lowered.register
def _check_lengths(op: CheckLengths, stages: Stages, y: Variable, x: Variable, *lengths: Variable) -> Reader:
    return lambda index: stages.read(x, index)


@lowered.register
def _dimshuffle(op: DimShuffle, stages: Stages, y: Variable, x: Variable) -> Reader:
    def read(index: Shape) -> Expr:
        by_axis = dict(zip(op.order, index, strict=True))
        return stages.read(x, tuple([by_axis.get(axis, 0) for axis in range(x.ndim)]))

    return read


@lowered.register
def _reshape(op: Reshape, stages: Stages, y: Variable, x: Variable, *lengths: Variable) -> Reader:
    shape = shape_of(y)
    groups = split_axes(shape_of(x), shape)
    if groups is None:
        return memory_reader(stages.buffer(x), shape)

    def joined(index: Shape, axes: range) -> Size:
        return sizes.total(index[axis] * sizes.product(shape[axis + 1 : axes.stop]) for axis in axes)

    return lambda index: stages.read(x, tuple([joined(index, axes) for axes in groups]))


def _selection(layout: Layout, x: Variable, parts: Sequence[Variable]) -> list[Span]:
    return spans(layout, map(size_of, parts), shape_of(x))


def _selected_index(selection: Sequence[Span], index: Shape) -> Shape:
    counters = iter(index)
    return tuple(
        [span.start + (0 if span.length is None else span.step * next(counters)) for span in selection]
    )


@lowered.register
def _slice(op: Slice, stages: Stages, y: Variable, x: Variable, *parts: Variable) -> Reader:
    selection = _selection(op.layout, x, parts)
    return lambda index: stages.read(x, _selected_index(selection, index))


# Values that are assembled in memory


def _updated_element(
    op: UpdateSlice, stages: Stages, x: Variable, values: Reader, selection: Sequence[Span], index: Shape
) -> Expr:
    within = [(i - span.start, span.length) for i, span in zip(index, selection, strict=True)]
    tests = [
        Expr("inside", "bool", [Index(i), Index(1 if length is None else length)])
        for (i, length), whole in zip(within, shape_of(x), strict=True)
        if length != whole
    ]
    old, new = stages.read(x, index), values(tuple([i for i, length in within if length is not None]))
    if not op.adds or (isinstance(old, Number) and old.value == 0):
        return Expr("when", x.dtype, [new, old, *tests])
    return Expr("add", x.dtype, [old, Expr("when", x.dtype, [new, Number(0, x.dtype), *tests])])


@lowered.register
def _update_slice(
    op: UpdateSlice, stages: Stages, y: Variable, x: Variable, values: Variable, *parts: Variable
) -> Reader | Buffer:
    selection = _selection(op.layout, x, parts)
    shape = tuple([span.length for span in selection if span.length is not None])
    if stages.is_pointwise(y.owner):
        if FAULT in stages.read(values, loop_index(shape_of(values))).symbols:
            stages.buffer(values)  # a user's function must not see the lanes that lie outside
        source = stages.reader(values)

        def stretched(index: Shape) -> Expr:
            return source(stretched_index(index, shape, shape_of(values)))

        return partial(_updated_element, op, stages, x, stretched, selection)
    buffer = stages.writable_copy(x)
    index = loop_index(shape)
    target = Load(Access(buffer, _selected_index(selection, index), shape_of(y)))
    stages.add(shape, target, stages.read_stretched(values, index, shape), "add" if op.adds else None)
    return buffer


@lowered.register
def _uninitialised(op: Uninitialised, stages: Stages, y: Variable, *lengths: Variable) -> Buffer:
    stages.interface.undefined.add(buffer := stages.new_buffer(y))
    return buffer


@lowered.register
def _phi(op: Phi, stages: Stages, y: Variable, a: Variable, b: Variable, condition: Variable) -> Buffer:
    return stages.common_buffer(a, b) or _if_else(IfElse(), stages, y, a, b, condition)


@lowered.register
def _if_else(
    op: IfElse, stages: Stages, y: Variable, a: Variable, b: Variable, condition: Variable
) -> Buffer:
    buffer = stages.new_buffer(y)
    for branch, taken in ((a, size_of(condition)), (b, 1 - size_of(condition))):
        with stages.block(taken):
            stages.fill(buffer, shape_of(branch), partial(stages.read, branch))
    return buffer


def _moved(index: Shape, axis: int, by: Size) -> Shape:
    return (*index[:axis], index[axis] + by, *index[axis + 1 :])


@lowered.register
def _concatenate(op: Concatenate, stages: Stages, y: Variable, *parts: Variable) -> Buffer:
    buffer = stages.new_buffer(y)
    start: Size = 0
    for part in parts:
        shape = shape_of(part)
        index = loop_index(shape)
        stages.add(
            shape, Load(Access(buffer, _moved(index, op.axis, start), shape_of(y))), stages.read(part, index)
        )
        start = start + shape[op.axis]
    return buffer


def _accumulated(
    stages: Stages, y: Variable, x: Variable, place: Shape, combiner: str, dtype: str, in_blocks: bool = False
) -> Reader | Buffer:
    """Combines the element of `x` at each loop index into that `place` of `y`."""
    shape, index = shape_of(y), loop_index(shape_of(x))
    buffer = stages.fill(
        stages.new_buffer(y, dtype), shape, lambda _: Number(identity(combiner, dtype), dtype)
    )
    value, overlapping = convert(stages.read(x, index), dtype), [i for i in index if i not in place]
    stages.add(
        shape_of(x), Load(Access(buffer, place, shape)), value, combiner, overlapping, in_blocks=in_blocks
    )
    return buffer if dtype == y.dtype else lambda at: convert(Load(Access(buffer, at, shape)), y.dtype)


@lowered.register
def _reduce(op: Reduce, stages: Stages, y: Variable, x: Variable) -> Reader | Buffer:
    kept = tuple([i for axis, i in enumerate(loop_index(shape_of(x))) if axis not in op.axes])
    return _accumulated(stages, y, x, kept, op.combiner, op.accumulator(x.dtype), op.in_blocks)


@lowered.register
def _sum_to(op: SumTo, stages: Stages, y: Variable, x: Variable, *lengths: Variable) -> Reader | Buffer:
    place = stretched_index(loop_index(shape_of(x)), shape_of(x), shape_of(y))
    return _accumulated(stages, y, x, place, "add", accumulator_dtype("add", x.dtype))


def _scanned(
    stages: Stages, y: Variable, x: Variable, axis: int, step: Callable[[Expr, Shape], Expr]
) -> Buffer:
    """A prefix scan. It starts as `x` does, and `step` gives each later element from the one before it."""
    buffer, shape = stages.new_buffer(y), shape_of(y)
    result = memory_reader(buffer, shape)
    first = (*shape[:axis], sizes.minimum(shape[axis], 1), *shape[axis + 1 :])
    stages.add(first, result(loop_index(first)), stages.read(x, loop_index(first)))
    rest = (*shape[:axis], sizes.maximum(shape[axis] - 1, 0), *shape[axis + 1 :])
    before = loop_index(rest)
    index = _moved(before, axis, 1)
    stages.add(rest, result(index), step(result(before), index), carrying=[before[axis]])
    return buffer


@lowered.register
def _cumulative(op: Cumulative, stages: Stages, y: Variable, x: Variable) -> Buffer:
    return _scanned(
        stages, y, x, op.axis, lambda last, i: Expr(op.combiner, y.dtype, [last, stages.read(x, i)])
    )


@lowered.register
def _recurrence(op: Recurrence, stages: Stages, y: Variable, a: Variable, b: Variable) -> Buffer:
    def step(last: Expr, i: Shape) -> Expr:
        return Expr("add", y.dtype, [Expr("mul", y.dtype, [stages.read(a, i), last]), stages.read(b, i)])

    return _scanned(stages, y, b, op.axis, step)


# Steps on whole arrays


@lowered.register
def _routine(op: Routine, stages: Stages, y: Variable, *inputs: Variable) -> list[Buffer]:
    assert y.owner is not None
    operands = [Tensor.row_major(stages.buffer(x), shape_of(x)) for x in tensor_inputs(y.owner)]
    results = [Tensor.row_major(stages.new_buffer(z), shape_of(z)) for z in y.owner.outputs]
    stages.steps.append(Invoke(op, operands, results, source=y.owner))
    return [result.view.buffer for result in results]


@lowered.register
def _external(op: External, stages: Stages, y: Variable, *inputs: Variable) -> list[Buffer]:
    assert y.owner is not None
    operands = [(stages.buffer(x), shape_of(x)) for x in inputs]
    buffers = list(map(stages.new_buffer, y.owner.outputs))
    results = list(zip(buffers, found_lengths(y.owner), strict=True))
    stages.steps.append(Foreign(op, operands, results, source=y.owner))
    return buffers
