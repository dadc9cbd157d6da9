"""Before fusion, rewrites the steps that a GPU cannot run as they are."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial, singledispatch

from graphc.codegen.kernel.ir import (
    FAULT,
    Access,
    Block,
    Buffer,
    Define,
    Expr,
    Index,
    Interface,
    Invoke,
    KernelProgram,
    Load,
    Lowered,
    Number,
    Product,
    Stage,
    Store,
    Tensor,
    View,
    load_flat,
)
from graphc.codegen.kernel.routines import Axes, FindLast, StridedProduct, count
from graphc.codegen.lowering.layouts import loop_index
from graphc.ir import sizes
from graphc.ir.dtypes import FLOATS
from graphc.ir.graph import Apply
from graphc.ir.op import Op
from graphc.ir.sizes import Shape, Size
from graphc.ops.external import UserScalar


def expanded(steps: Sequence[Lowered], interface: Interface) -> KernelProgram[Lowered]:
    functions = list(interface.functions)
    return KernelProgram([new for step in steps for new in _expanded(functions, step)], interface)


def _expanded(functions: Sequence[UserScalar], step: Lowered) -> Sequence[Lowered]:
    match step:
        case Block():
            return [step.expanded(partial(_expanded, functions))]
        case Product():
            return _attributed(step.source, _product(step))
        case Invoke():
            return _attributed(step.source, _in_stages(step.op, step))
        case Stage(extents, store) if FAULT in store.target.symbols | store.value.symbols:
            calls = _HostCalls(extents, functions)
            target, value = calls.without(store.target), calls.without(store.value)
            assert isinstance(target, Load)
            return [*calls.steps, Stage(extents, replace(store, target=target, value=value))]
        case Define(symbol, value):
            calls = _HostCalls((), functions)
            value = calls.without(value)
            if not isinstance(value, Load) or value.arguments:
                value = calls.stored(value)
            return [*calls.steps, Define(symbol, value)]
    return [step]


def _attributed(source: Apply | None, steps: Iterator[Lowered]) -> Sequence[Lowered]:
    """Marks the steps as the work of a node, for inspection."""
    made = [replace(step, source=source) if isinstance(step, Product) else step for step in steps]
    for step in made:
        if isinstance(step, Stage):
            step.store.target.source = source
    return made


@singledispatch
def _in_stages(op: Op, step: Invoke) -> Iterator[Lowered]:
    """The table of routines that become stages and products. The others are left to the runtime."""
    yield step


def _stage(shape: Shape, target: Load, value: Expr, summed: Shape | None = None) -> list[Stage]:
    """A store at each `loop_index`. It adds if given the parts of that index along which places may meet."""
    combiner, overlapping = None if summed is None else "add", frozenset(sizes.symbols(*summed or ()))
    return Stage.over(shape, Store(target, value, combiner, overlapping))


def _whole(buffer: Buffer, shape: Shape) -> Load:
    return Load(Access(buffer, loop_index(shape), shape))


def _element(view: View, index: Shape) -> Load:
    offset = view.offset + sizes.total(i * step for i, step in zip(index, view.strides, strict=True))
    return load_flat(view.buffer, offset)


def _cleared(buffer: Buffer) -> list[Stage]:
    return _stage((buffer.size,), _whole(buffer, (buffer.size,)), Number(0, buffer.dtype))


def _copied(view: View, shape: Shape) -> tuple[Buffer, list[Stage]]:
    copy = Buffer(view.buffer.dtype, sizes.product(shape))
    return copy, _stage(shape, _whole(copy, shape), _element(view, loop_index(shape)))


class _HostCalls:
    """Takes users' scalar functions out of expressions. The host applies each to whole arrays."""

    def __init__(self, extents: Shape, functions: Sequence[UserScalar]) -> None:
        self._extents, self._functions = extents, functions
        self._done: dict[Expr, Expr] = {}
        self.steps: list[Lowered] = []

    def _new(self, dtype: str) -> Load:
        return _whole(Buffer(dtype, sizes.product(self._extents)), self._extents)

    def stored(self, x: Expr) -> Load:
        self.steps += _stage(self._extents, place := self._new(x.dtype), x)
        return place

    def without(self, x: Expr) -> Expr:
        if FAULT not in x.symbols:
            return x
        if x not in self._done and x.op == "user":
            places = [*(self.stored(self.without(part)) for part in x.arguments[:-2]), self._new(x.dtype)]
            *operands, result = (Tensor.row_major(p.access.buffer, self._extents) for p in places)
            self.steps.append(
                Invoke(self._functions[int(x.parameters[0])], operands, [result], source=x.source)
            )
            self._done[x] = places[-1]
        elif x not in self._done:
            parts = list(map(self.without, x.arguments))
            self._done[x] = (
                Load(x.access, *parts) if isinstance(x, Load) else Expr(x.op, x.dtype, parts, x.parameters)
            )
            self._done[x].source = x.source
        return self._done[x]


@_in_stages.register
def _find_last(op: FindLast, step: Invoke) -> Iterator[Lowered]:
    """Each position claims its entry of a table. The other entries are never read, so nothing clears them."""
    (positions,), (found,) = step.operands, step.results
    shape, (turn,) = positions.shape, loop_index(positions.shape)
    claim = Load(Access.flat(Buffer("int64", op.bound), 0), _whole(positions.view.buffer, shape))
    yield from Stage.over(shape, Store(claim, Index(turn), overlapping=frozenset(sizes.symbols(turn))))
    yield from _stage(shape, _whole(found.view.buffer, shape), claim)


def _product(step: Product) -> Iterator[Lowered]:
    """Leaves to cuBLAS only floats, an inner length that is not zero, and stacks that run forwards."""
    if step.result.dtype not in FLOATS:
        shape = (*step.batch, step.rows, step.inner, step.columns)
        *batch, row, inner, column = loop_index(shape)
        factors = [_element(step.left, (*batch, row, inner)), _element(step.right, (*batch, inner, column))]
        target = Load(Access(step.result, (*batch, row, column), (*step.batch, step.rows, step.columns)))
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


@_in_stages.register
def _strided_product(op: StridedProduct, step: Invoke) -> Iterator[Lowered]:
    """Copies each operand's patches into a matrix, multiplies those, and puts the product in its places."""
    left, right, result = (tensor.view for tensor in (*step.operands, *step.results))

    def located(view: View, side: str, *groups: Axes) -> tuple[View, Shape]:
        axes = [axis for group in groups for axis in group]
        strides = tuple([getattr(axis, side) for axis in axes])
        return replace(view, strides=strides), tuple([axis.length for axis in axes])

    def pace(axes: Axes, side: str) -> Size:
        return min((abs(sizes.hint(getattr(axis, side))) for axis in axes), default=sizes.LARGEST)

    def packed(view: View, side: str, down: Axes, across: Axes) -> tuple[View, list[Stage]]:
        """Copies an operand by rows or by columns, whichever reads it more nearly in order."""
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
