"""Before fusion, rewrites the steps that a GPU cannot run as they are."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from graphc.codegen.kernel.ir import (
    FAULT,
    Access,
    Block,
    Buffer,
    Define,
    Expr,
    Interface,
    Invoke,
    Opaque,
    Product,
    Stage,
    Store,
    Tensor,
    View,
    constant,
    load,
    load_flat,
    size_expr,
)
from graphc.codegen.kernel.occurrences import FindLast
from graphc.codegen.kernel.strided_product import Axes, StridedProduct, count
from graphc.codegen.lowering.layouts import loop_index
from graphc.ir import sizes
from graphc.ir.dtypes import FLOATS
from graphc.ir.graph import Apply
from graphc.ir.sizes import Shape, Size
from graphc.ops.external import UserScalar


def expanded(steps: Sequence[Stage | Opaque], interface: Interface) -> list[Stage | Opaque]:
    result: list[Stage | Opaque] = []
    for step in steps:
        match step:
            case Block():
                result.append(replace(step, body=expanded(step.body, interface)))
            case Product():
                result += _serving(step.source, _product(step))
            case Invoke(StridedProduct() as op):
                result += _serving(step.source, _strided_product(op, step))
            case Invoke(FindLast() as op):
                result += _serving(step.source, _find_last(op, step))
            case Stage(extents, store) if FAULT in store.target.symbols | store.value.symbols:
                calls = _HostCalls(extents, list(interface.functions))
                store = replace(store, target=calls.without(store.target), value=calls.without(store.value))
                result += [*calls.steps, Stage(extents, store)]
            case Define(symbol, value):
                calls = _HostCalls((), list(interface.functions))
                value = calls.without(value)
                if value.op != "load" or value.arguments:
                    value = calls.stored(value)
                result += [*calls.steps, Define(symbol, value)]
            case _:
                result.append(step)
    return result


def _serving(source: Apply | None, steps: Iterator[Stage | Opaque]) -> Iterator[Stage | Opaque]:
    for step in steps:
        if isinstance(step, Stage):
            step.store.target.source = source
        yield replace(step, source=source) if isinstance(step, Product) else step


def _stage(shape: Shape, target: Expr, value: Expr, summed: Shape | None = None) -> list[Stage]:
    """A store at each `loop_index`. It adds if given the parts of that index along which places may meet."""
    store = Store(target, value, None if summed is None else "add", frozenset(sizes.symbols(*summed or ())))
    return [] if 0 in shape else [Stage(tuple([length for length in shape if length != 1]), store)]


def _whole(buffer: Buffer, shape: Shape) -> Expr:
    return load(Access(buffer, loop_index(shape), shape))


def _element(view: View, index: Shape) -> Expr:
    offset = view.offset + sizes.total(i * step for i, step in zip(index, view.strides, strict=True))
    return load_flat(view.buffer, offset)


def _cleared(buffer: Buffer) -> list[Stage]:
    return _stage((buffer.size,), _whole(buffer, (buffer.size,)), constant(0, buffer.dtype))


def _copied(view: View, shape: Shape) -> tuple[Buffer, list[Stage]]:
    copy = Buffer(view.buffer.dtype, sizes.product(shape))
    return copy, _stage(shape, _whole(copy, shape), _element(view, loop_index(shape)))


class _HostCalls:
    """Takes users' scalar functions out of expressions. The host applies each to whole arrays."""

    def __init__(self, extents: Shape, functions: Sequence[UserScalar]) -> None:
        self._extents, self._functions = extents, functions
        self._done: dict[Expr, Expr] = {}
        self.steps: list[Stage | Opaque] = []

    def _new(self, dtype: str) -> Expr:
        return _whole(Buffer(dtype, sizes.product(self._extents)), self._extents)

    def stored(self, x: Expr) -> Expr:
        self.steps += _stage(self._extents, place := self._new(x.dtype), x)
        return place

    def without(self, x: Expr) -> Expr:
        if FAULT not in x.symbols:
            return x
        if x not in self._done and x.op == "user":
            places = [*(self.stored(self.without(part)) for part in x.arguments[:-2]), self._new(x.dtype)]
            *operands, result = (Tensor.row_major(p.detail.buffer, self._extents) for p in places)
            self.steps.append(Invoke(self._functions[x.detail], operands, [result], source=x.source))
            self._done[x] = places[-1]
        elif x not in self._done:
            self._done[x] = Expr(x.op, x.dtype, list(map(self.without, x.arguments)), x.detail)
            self._done[x].source = x.source
        return self._done[x]


def _find_last(op: FindLast, step: Invoke) -> Iterator[Stage | Opaque]:
    """Each position claims its entry of a table. The other entries are never read, so nothing clears them."""
    (positions,), (found,) = step.operands, step.results
    shape, (turn,) = positions.shape, loop_index(positions.shape)
    claim = load(Access.flat(Buffer("int64", op.bound), 0), _whole(positions.view.buffer, shape))
    for stage in _stage(shape, claim, size_expr(turn)):
        yield replace(stage, store=replace(stage.store, overlapping=frozenset(sizes.symbols(turn))))
    yield from _stage(shape, _whole(found.view.buffer, shape), claim)


def _product(step: Product) -> Iterator[Stage | Opaque]:
    """Leaves to cuBLAS only floats, an inner length that is not zero, and stacks that run forwards."""
    if step.result.dtype not in FLOATS:
        shape = (*step.batch, step.rows, step.inner, step.columns)
        *batch, row, inner, column = loop_index(shape)
        factors = [_element(step.left, (*batch, row, inner)), _element(step.right, (*batch, inner, column))]
        target = load(Access(step.result, (*batch, row, column), (*step.batch, step.rows, step.columns)))
        yield from _cleared(step.result)
        yield from _stage(shape, target, Expr("mul", target.dtype, factors), (inner,))
        return
    views = []
    for view, matrix in ((step.left, (step.rows, step.inner)), (step.right, (step.inner, step.columns))):
        if any(scale < 0 for stride in view.strides[:-2] for _, scale in sizes.terms(stride)[-1:]):
            copy, stages = _copied(view, (*step.batch, *matrix))
            view = Tensor.row_major(copy, (*step.batch, *matrix)).view
            yield from stages
        views.append(view)
    if not sizes.at_most(1, step.inner):
        yield Block(sizes.equal(step.inner), _cleared(step.result))
    yield replace(step, left=views[0], right=views[1])


def _strided_product(op: StridedProduct, step: Invoke) -> Iterator[Stage | Opaque]:
    """Copies each operand's patches into a matrix, multiplies those, and puts the product in its places."""
    left, right, result = (tensor.view for tensor in (*step.operands, *step.results))

    def located(view: View, side: str, *groups: Axes) -> tuple[View, Shape]:
        axes = [axis for group in groups for axis in group]
        strides = tuple([getattr(axis, side) for axis in axes])
        return replace(view, strides=strides), tuple([axis.length for axis in axes])

    def pace(axes: Axes, side: str) -> Size:
        return min((abs(sizes.hint(getattr(axis, side))) for axis in axes), default=sizes.LARGEST)

    def packed(view: View, side: str, down: Axes, across: Axes) -> tuple[View, list[Stage]]:
        """By rows or by columns, whichever reads the operand more nearly in order."""
        flips = sizes.hint(pace(down, side)) < sizes.hint(pace(across, side))
        groups = (op.batch, *((across, down) if flips else (down, across)))
        copy, stages = _copied(*located(view, side, *groups))
        matrices = Tensor.row_major(copy, tuple(map(count, groups))).view
        stack, a, b = matrices.strides
        return replace(matrices, strides=(stack, b, a)) if flips else matrices, stages

    # A pass moves only in the filters and the result, so it is more of the product's columns.
    columns = op.passes + op.columns
    (a, packing_a), (b, packing_b) = (
        packed(left, "left", op.rows, op.inner),
        packed(right, "right", op.inner, columns),
    )
    places, shape = located(result, "result", op.batch, op.rows, columns)
    product, index = Buffer(result.buffer.dtype, sizes.product(shape)), loop_index(shape)
    yield from (*packing_a, *packing_b)
    yield from _product(Product(product, a, b, (count(op.batch),), *map(count, (op.rows, op.inner, columns))))
    if op.overlap is not None:
        yield from _cleared(result.buffer)
    yield from _stage(shape, _element(places, index), _whole(product, shape), op.overlap and index)
