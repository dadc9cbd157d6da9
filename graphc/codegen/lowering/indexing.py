"""Lowers indexing by tensors, and its update."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce, singledispatch

import numpy as np

from graphc.codegen.kernel.ir import (
    Access,
    Buffer,
    Expr,
    Index,
    Invoke,
    Load,
    Number,
    Tensor,
    convert,
    stride,
)
from graphc.codegen.kernel.routines import FindLast
from graphc.codegen.lowering.layouts import MemoryReader, Reader, loop_index
from graphc.codegen.lowering.primitives import lowered
from graphc.codegen.lowering.stages import Stages, memory_reader
from graphc.ir import sizes
from graphc.ir.constants import scalar_value
from graphc.ir.dtypes import FLOATS
from graphc.ir.graph import Constant, Variable
from graphc.ir.op import Op
from graphc.ir.sizes import Shape, Size, Symbol, likely
from graphc.ops import scalar
from graphc.ops.gather import Gather, Scatter, total_dtype
from graphc.ops.primitive import shape_of
from graphc.ops.shape import DimShuffle, Iota
from graphc.ops.slicing import Slice
from graphc.ops.sorting import ArgSort
from graphc.passes.shapes.program import size_of
from graphc.passes.simplify.table import uniform_element
from graphc.passes.updates.coalescing import LastOccurrences, is_mostly_touched


def _from_front(position: Expr, positions: Variable, length: Size) -> Expr:
    is_plain = isinstance(positions, Constant) and positions.data.min(initial=0) >= 0
    return position if is_plain else Expr("wrap", "int64", [position, Index(length)])


def _indexed(
    stages: Stages,
    reader: Reader,
    x: Variable,
    axis: int,
    indices: Sequence[Variable],
    index: Shape,
    shape: Shape,
) -> Load:
    """The load of the element of `x` that lands at `index` in the result, of `shape`, of indexing it."""
    picked = slice(axis, axis + max(positions.ndim for positions in indices))
    middle: list[Size] = []
    from_data: dict[Symbol, Expr] = {}
    for positions, length in zip(indices, shape_of(x)[axis:], strict=False):
        position = stages.read_stretched(positions, index[picked], shape[picked])
        if length == 1:
            middle.append(0)
        elif isinstance(position, Index | Number):
            known = position.size if isinstance(position, Index) else int(position.value)
            middle.append(sizes.choose(sizes.less(known), known + length, known))
        else:
            placeholder = Symbol(0)
            from_data[placeholder] = _from_front(convert(position, "int64"), positions, length)
            middle.append(placeholder.size)
    element = reader((*index[:axis], *middle, *index[picked.stop :]))
    assert isinstance(element, Load), "a table is in memory"
    if not from_data:
        return element
    access, jumps = element.access, []
    for placeholder, position in from_data.items():
        step = stride(access.offset, placeholder)
        assert step is not None, "a table is in memory, so its offsets are affine"
        jumps.append(Expr("mul", "int64", [position, Index(step)]))
    # An axis that data indexes must not pass for one that a counter indexes alone.
    base = replace(
        access, index=tuple([0 if sizes.symbols(i) & from_data.keys() else i for i in access.index])
    )
    rest = sizes.substitute(access.offset, dict.fromkeys(from_data, 0)) - base.offset
    indirect = reduce(lambda a, b: Expr("add", "int64", [a, b]), jumps + [Index(rest)] * (rest != 0))
    return Load(base, indirect)


@lowered.register
def _gather(op: Gather, stages: Stages, y: Variable, x: Variable, *indices: Variable) -> Reader:
    if stages.view(x) is None:
        stages.buffer(x)
    table = stages.reader(x)
    return lambda index: _indexed(stages, table, x, op.axis, indices, index, shape_of(y))


def _last_occurrences(stages: Stages, positions: Buffer, bound: Size) -> Buffer:
    found = Buffer("int64", positions.size)
    operand, result = (Tensor.row_major(buffer, (positions.size,)) for buffer in (positions, found))
    stages.steps.append(Invoke(FindLast(bound), [operand], [result], source=stages.source))
    return found


@lowered.register
def _occurrences(op: LastOccurrences, stages: Stages, y: Variable, x: Variable, bound: Variable) -> Buffer:
    return _last_occurrences(stages, stages.buffer(x), size_of(bound))


def _distinct_axis(x: Variable) -> int | None:
    """An axis along which an index tensor is known not to repeat, counted from the end."""
    return None if x.owner is None else _distinct_result_axis(x.owner.op, x, *x.owner.inputs)


@singledispatch
def _distinct_result_axis(op: Op, y: Variable, *inputs: Variable) -> int | None:
    shifts = op in (scalar.add, scalar.sub) and not inputs[1].ndim
    scales = op is scalar.mul and not inputs[1].ndim and scalar_value(inputs[1]) not in (None, 0)
    return _distinct_axis(inputs[0]) if shifts or scales else None


_distinct_result_axis.register(Iota | ArgSort, lambda *_: -1)
_distinct_result_axis.register(Slice, lambda op, y, x, *_: _distinct_axis(x) if y.ndim == x.ndim else None)


@_distinct_result_axis.register
def _distinct_after_shuffle(op: DimShuffle, y: Variable, x: Variable) -> int | None:
    axis = _distinct_axis(x)
    return op.order.index(axis + x.ndim) - y.ndim if axis is not None and axis + x.ndim in op.order else None


def _most_repeats(indices: Sequence[Variable], picked: Shape, places: Shape) -> Size:
    """How many of the elements that an index picks may be the same one."""
    known = [(x.data, n) for x, n in zip(indices, places, strict=True) if isinstance(x, Constant)]
    if len(known) == len(indices) and all(isinstance(n, int) for n in places) and 0 not in places:
        flat = np.ravel_multi_index([data.astype("int64") for data, _ in known], places, "wrap")  # type: ignore[call-overload]
        return int(np.unique(flat, return_counts=True)[1].max(initial=0))
    distinct = {axis for x in indices if (axis := _distinct_axis(x)) and shape_of(x)[axis] == picked[axis]}
    return sizes.product(n for axis, n in enumerate(picked, -len(picked)) if axis not in distinct)


class _Scatter:
    def __init__(self, op: Scatter, stages: Stages, whole: Variable, indices: Sequence[Variable]) -> None:
        self._op, self._stages, self._whole, self._indices = op, stages, whole, indices
        shape, rank = shape_of(whole), max(x.ndim for x in indices)
        columns = zip(*((1,) * (rank - x.ndim) + shape_of(x) for x in indices), strict=True)
        self.picked = tuple([sizes.stretched(*column) for column in columns])
        self.places = shape[op.axis : op.axis + len(indices)]
        self._before, self._after = shape[: op.axis], shape[op.axis + len(indices) :]
        # The shape of the selection.
        self.shape = (*self._before, *self.picked, *self._after)

    def _element(self, buffer: Buffer, index: Shape) -> Load:
        table = memory_reader(buffer, shape_of(self._whole))
        return _indexed(self._stages, table, self._whole, self._op.axis, self._indices, index, self.shape)

    def _store(self, target: MemoryReader, values: Reader) -> None:
        place = target(index := loop_index(self.shape))
        overlapping = [i for i in index if i not in place.access.index]
        value = convert(values(index), place.dtype)
        self._stages.add(self.shape, place, value, "add" if self._op.adds else None, overlapping)

    def write(self, buffer: Buffer, values: Reader) -> None:
        self._store(partial(self._element, buffer), values)

    def _totals(self, dtype: str, shape: Shape) -> Buffer:
        """A buffer of totals. They start at -0, which changes nothing that it is added to."""
        return self._stages.fill(Buffer(dtype, sizes.product(shape)), shape, lambda _: Number(-0.0, dtype))

    def add_through_whole(self, buffer: Buffer, values: Reader, dtype: str) -> None:
        """Sums the terms in a tensor like the whole."""
        shape = shape_of(self._whole)
        self.write(totals := self._totals(dtype, shape), values)
        target, total = (memory_reader(part, shape)(loop_index(shape)) for part in (buffer, totals))
        self._stages.add(shape, target, convert(total, buffer.dtype), "add")

    def _position(self, index: Shape) -> Expr:
        total: Expr = Index(0)
        for x, length in zip(self._indices, self.places, strict=True):
            given = convert(self._stages.read_stretched(x, index, self.picked), "int64")
            earlier = Expr("mul", "int64", [total, Index(length)])
            total = Expr("add", "int64", [earlier, _from_front(given, x, length)])
        return total

    def add_coalesced(self, buffer: Buffer, values: Reader, dtype: str) -> None:
        """Sums the terms in a tensor like the selection, where the last of each position's repeats is."""
        stages, picked = self._stages, slice(self._op.axis, self._op.axis + len(self.picked))
        positions = stages.fill(Buffer("int64", sizes.product(self.picked)), self.picked, self._position)
        slots = memory_reader(_last_occurrences(stages, positions, sizes.product(self.places)), self.picked)
        totals = self._totals(dtype, self.shape)

        def total_for(index: Shape) -> Load:
            first = (*index[: picked.start], *[0] * len(self.picked), *index[picked.stop :])
            jump = Expr("mul", "int64", [slots(index[picked]), Index(sizes.product(self._after))])
            return Load(Access(totals, first, self.shape), jump)

        self._store(total_for, values)
        self.write(buffer, memory_reader(totals, self.shape))


@lowered.register
def _scatter(
    op: Scatter, stages: Stages, y: Variable, x: Variable, values: Variable, *indices: Variable
) -> Buffer:
    buffer, scatter = stages.writable_copy(x), _Scatter(op, stages, y, indices)
    terms = partial(stages.read_stretched, values, shape=scatter.shape)
    repeats = _most_repeats(indices, scatter.picked, scatter.places) if op.adds and y.dtype in FLOATS else 1
    row = sizes.product((*shape_of(y)[: op.axis], *shape_of(y)[op.axis + len(indices) :]))
    # A length that is given at run time may grow, so widening that costs little does not wait for it.
    many = sizes.bounds(repeats)[1] if row == 1 else likely(repeats)
    dtype, start = total_dtype(y.dtype, many, likely(row)), uniform_element(x)
    if sizes.at_most(repeats, 1) or (dtype == y.dtype and start is not None and scalar_value(start) == 0):
        scatter.write(buffer, terms)
        return buffer
    whole, old = sizes.product(shape_of(y)), stages.view(x)
    # After a copy, another pass over the whole is affordable however much it grows.
    is_copy = old is None or old.buffer is not buffer
    if is_mostly_touched(likely(whole) if is_copy else whole, sizes.product(scatter.shape)):
        scatter.add_through_whole(buffer, terms, dtype)
    else:
        scatter.add_coalesced(buffer, terms, dtype)
    return buffer
