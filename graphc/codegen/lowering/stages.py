"""Collects the stages of a program, and reads its tensors at an index, for the rules in `primitives.py`."""

from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeAlias

from graphc.codegen.kernel.cost import SHORT_LOOP, is_short
from graphc.codegen.kernel.ir import (
    AXES,
    Access,
    Block,
    Buffer,
    Expr,
    Interface,
    Load,
    Lowered,
    Number,
    Stage,
    Store,
    View,
    convert,
    stride,
)
from graphc.codegen.kernel.traversal import Rewriter
from graphc.codegen.lowering.layouts import (
    Dense,
    MemoryReader,
    Order,
    Reader,
    arranged,
    index_in_order,
    loop_index,
    order_of,
)
from graphc.codegen.lowering.placement import Placement
from graphc.ir import sizes
from graphc.ir.dtypes import HALVES
from graphc.ir.graph import Apply, Constant, Variable
from graphc.ir.sizes import Shape, Size, likely
from graphc.ops.primitive import shape_of
from graphc.ops.reduce import identity
from graphc.passes.shapes.program import LoopHeader, ProgramLoop

# A value for each pair of indices.
Term: TypeAlias = Callable[[Shape, Shape], Expr]


def stretched_index(index: Shape, shape: Shape, operand: Shape) -> Shape:
    """The element of `operand` that broadcasts to `index` in `shape`. A length of 1 has a stride of 0."""
    extra = len(shape) - len(operand)
    parts = zip(index[extra:], shape[extra:], operand, strict=True)
    return tuple([i if own == full else i * (1 - sizes.equal(own, 1)) for i, full, own in parts])


def memory_reader(buffer: Buffer, shape: Shape) -> MemoryReader:
    return lambda index: Load(Access(buffer, index, shape))


class Stages:
    def __init__(self, placement: Placement) -> None:
        self.steps: list[Lowered] = []
        self.interface = Interface()
        # The node that is being lowered.
        self.source: Apply | None = None
        self._placement = placement
        self._readers: dict[Variable, Reader] = {}
        self._buffers: dict[Variable, Buffer] = {}
        self._elements: dict[tuple[Reader, Shape], Expr] = {}
        # The variables that were computed into a buffer of their own, rather than found in another's.
        self._owners: set[Variable] = set()
        # The variables that no later step reads.
        self._spent: set[Variable] = set()
        # The variables that this block defines, and the copies that it or those around it made of any others.
        # What outlives a block may not read its copies, so they serve only the rules that ask for memory.
        self._local: set[Variable] = set()
        self._copies: dict[Variable, Buffer] = {}
        self._notes: dict[Hashable, tuple[object, list[Any]]] = {}

    def notes(self, topic: Hashable) -> list[Any]:
        """A list that rules share within this block, such as of the padded copies that they have made."""
        if topic not in self._notes or self._notes[topic][0] is not self.steps:
            self._notes[topic] = self.steps, []
        return self._notes[topic][1]

    def begin(self, step: Apply | ProgramLoop) -> None:
        self._spent.update(self._placement.overwritten.get(step, ()))

    def is_pointwise(self, update: Apply | None) -> bool:
        return update in self._placement.pointwise

    def common_buffer(self, a: Variable, b: Variable) -> Buffer | None:
        """The buffer of `a`, if that was made by overwriting `b`."""
        return self._buffers.get(a) if self._buffers.get(a) is self._buffers.get(b) else None

    def new_buffer(self, x: Variable, dtype: str | None = None) -> Buffer:
        return Buffer(dtype or x.dtype, sizes.product(shape_of(x)))

    def define(self, x: Variable, source: Reader | Buffer, owned: bool = True) -> None:
        if isinstance(source, Buffer):
            self._buffers[x], source = source, memory_reader(source, shape_of(x))
            if owned:
                self._owners.add(x)
        self._readers[x] = source
        self._local.add(x)
        if x in self._placement.stored and x not in self._buffers:
            self._store(x)

    def _store(self, x: Variable) -> None:
        shape = shape_of(x)
        order = order_of(partial(self.read, x), shape)
        if order == tuple(range(x.ndim)):
            self._put_in_memory(x)
        elif (view := self.view(x)) is not None and view.buffer.size == sizes.product(shape):
            return
        elif self._placement.demand[x].row_major:
            self._put_in_memory(x)
        else:
            self._readers[x] = self.materialise(x.dtype, shape, order, partial(self.read, x)).at

    @contextmanager
    def block(self, control: Size | LoopHeader) -> Iterator[None]:
        """Collects the stages of a branch or a loop."""
        outer = self.steps, self._local, self._copies
        self.steps, self._local, self._copies = [], set(), dict(self._copies)
        yield
        block = Block(control, self.steps)
        self.steps, self._local, self._copies = outer
        # A branch is empty if its values are all computed where they are read.
        if block.body or isinstance(control, LoopHeader):
            self.steps.append(block)

    def history(self, x: Variable) -> Buffer:
        if x not in self._buffers:
            self.define(x, self.new_buffer(x))
        return self._buffers[x]

    def read(self, x: Variable, index: Shape) -> Expr:
        if x not in self._readers:
            if not isinstance(x, Constant):
                # Its rows are written in a branch that is never taken, so none is used either.
                self.interface.undefined.add(self.history(x))
            elif not x.ndim:
                return Number(x.data.item(), x.dtype)
            else:
                self.interface.constants[buffer := self.new_buffer(x)] = x.data
                self.define(x, buffer, owned=False)
        reader = self._readers[x]
        if (reader, index) not in self._elements:
            self._elements[reader, index] = element = reader(index)
            element.source = element.source or x.owner
        return self._elements[reader, index]

    def reader(self, x: Variable) -> Reader:
        """A reader of `x`. Unlike `read`, it loads from any copy that `buffer` has made in this block."""
        return memory_reader(self._copies[x], shape_of(x)) if x in self._copies else partial(self.read, x)

    def read_stretched(self, x: Variable, index: Shape, shape: Shape) -> Expr:
        return self.read(x, stretched_index(index, shape, shape_of(x)))

    def add(
        self,
        shape: Shape,
        target: Load,
        value: Expr,
        combiner: str | None = None,
        overlapping: Collection[sizes.Size] = (),
        carrying: Collection[sizes.Size] = (),
        in_blocks: bool = False,
    ) -> None:
        """A store at each `loop_index` of `shape`. `overlapping` and `carrying` are parts of that index."""
        target.source = self.source
        apart, carried = (frozenset(sizes.symbols(*parts)) for parts in (overlapping, carrying))
        store = Store(target, value, combiner, apart, carried, in_blocks)
        self.steps += map(_in_best_order, Stage.over(shape, store))

    def add_in_order(
        self,
        shape: Shape,
        order: Sequence[int],
        target: MemoryReader,
        value: Reader,
        combiner: str | None = None,
        overlapping: Sequence[int] = (),
    ) -> None:
        """A store for each element of `shape`. Along the `overlapping` axes, they may meet in the target."""
        index = index_in_order(shape, order)
        place = target(index)
        # Fusion takes a counter that indexes an axis alone to keep apart, so the schedule must agree.
        meeting = [i for i in arranged(index, overlapping) if i not in place.access.index]
        self.add(arranged(shape, order), place, value(index), combiner, meeting)

    def materialise(self, dtype: str, shape: Shape, order: Order, reader: Reader) -> Dense:
        """Computes a tensor into a new buffer."""
        dense = Dense.new(dtype, shape, order)
        self.add_in_order(shape, order, dense.at, reader)
        return dense

    def reduce(
        self, combiner: str, dtype: str, shape: Shape, inner: Shape, term: Term, order: Order | None = None
    ) -> Reader:
        """A new tensor of `shape`, which at each `i` combines `term(i, j)` over every index `j` of `inner`.

        `order` is that of the loops over the axes of both shapes, outermost first.
        """
        rank, axes = len(shape), range(len(shape) + len(inner))
        order = order or tuple(axes)
        totals = Dense.new(dtype, shape, tuple([axis for axis in order if axis < rank]))
        self.clear(totals, identity(combiner, dtype))

        def value(index: Shape) -> Expr:
            return convert(term(index[:rank], index[rank:]), dtype)

        self.add_in_order(shape + inner, order, lambda i: totals.at(i[:rank]), value, combiner, axes[rank:])
        return totals.at

    def clear(self, dense: Dense, number: float = 0) -> Dense:
        self.add_in_order(dense.shape, dense.order, dense.at, lambda _: Number(number, dense.buffer.dtype))
        return dense

    def pad(
        self, dense: Dense, reader: Reader, shape: Shape, before: Sequence[Size], fill: float = 0
    ) -> Dense:
        """Copies in a tensor that may be smaller than `dense`, with padding around its last axes."""
        if shape != dense.shape:
            self.clear(dense, fill)
        self.add_in_order(shape, dense.order, dense.inside(before), reader)
        return dense

    def fill(self, buffer: Buffer, shape: Shape, reader: Reader) -> Buffer:
        index = loop_index(shape)
        self.add(shape, Load(Access(buffer, index, shape)), reader(index))
        return buffer

    def copy(self, x: Variable) -> Buffer:
        return self.fill(self.new_buffer(x), shape_of(x), lambda index: self.read(x, index))

    def view(self, x: Variable, narrow: bool = False) -> View | None:
        """Where `x` lies in memory, if it does. If `narrow`, it may lie there as 16-bit floats."""
        index = loop_index(shape_of(x))
        element = self.reader(x)(index)
        if narrow and element.op == "cast" and x.dtype == "float32" and element.arguments[0].dtype in HALVES:
            element = element.arguments[0]
        if not isinstance(element, Load) or element.arguments:
            return None
        offset = element.access.offset
        found = [0 if i == 0 else stride(offset, *sizes.symbols(i)) for i in index]
        strides = tuple([step for step in found if step is not None])
        if len(strides) < len(index):
            return None
        return View(
            element.access.buffer, sizes.substitute(offset, dict.fromkeys(AXES[: len(index)], 0)), strides
        )

    def buffer(self, x: Variable) -> Buffer:
        """A buffer that is exactly `x`, in row-major order."""
        if isinstance(x, Constant) and not x.ndim:
            return self.copy(x)
        self.read(x, loop_index(shape_of(x)))
        if x not in self._buffers and x in self._local:
            self._put_in_memory(x)
        elif x not in self._buffers and x not in self._copies:
            self._copies[x] = self._found_in_memory(x) or self.copy(x)
        return self._buffers.get(x) or self._copies[x]

    def _put_in_memory(self, x: Variable) -> None:
        found = self._found_in_memory(x)
        self.define(x, found or self.copy(x), owned=found is None)

    def _found_in_memory(self, x: Variable) -> Buffer | None:
        shape = shape_of(x)
        index = loop_index(shape)
        element = self.read(x, index)
        if not isinstance(element, Load) or element.arguments:
            return None
        access = element.access
        in_order = access.offset == Access(access.buffer, index, shape).offset
        return access.buffer if in_order and access.buffer.size == sizes.product(shape) else None

    def writable_copy(self, x: Variable) -> Buffer:
        """A buffer that holds `x` and may be overwritten: its own, if nothing else will ever read that."""
        is_last = x in self._spent or self._placement.demand[x].times == 1
        return self._buffers[x] if x in self._owners and is_last else self.copy(x)


def _in_best_order(stage: Stage) -> Stage:
    """Makes the innermost loop one that walks memory in order, or a short sum that can be unrolled."""
    store, depths = stage.store, range(len(stage.extents))
    if len(depths) < 2 or any(
        store.keeps_order(AXES[depth]) and AXES[depth] not in store.carrying for depth in depths
    ):
        return stage

    def jumps(depth: int) -> int:
        return sum(stride(access.offset, AXES[depth]) not in (0, 1, -1) for access in store.accesses)

    inner = depths[-1]
    if jumps(inner):
        inner = min([inner, *(d for d in depths if likely(stage.extents[d]) > SHORT_LOOP)], key=jumps)
    order = [*(depth for depth in depths if depth != inner), inner]
    if (
        AXES[order[0]] in store.overlapping
        and is_short(stage.extents[order[0]])
        and AXES[inner] not in store.overlapping
    ):
        order = order[1:] + order[:1]
    if order == list(depths):
        return stage
    renamed = Rewriter({AXES[old]: AXES[new].size for new, old in enumerate(order)}).store(store)
    return Stage(tuple([stage.extents[depth] for depth in order]), renamed)
