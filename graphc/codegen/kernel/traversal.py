"""Walks the steps and statements of the kernel IR, and rebuilds them."""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from graphc.codegen.kernel.ir import (
    Access,
    Block,
    Buffer,
    Define,
    Expr,
    Fence,
    For,
    Foreign,
    Fused,
    Index,
    Invoke,
    Load,
    Lowered,
    Product,
    Stage,
    Statement,
    StepT,
    Store,
    subexpressions,
)
from graphc.ir import sizes
from graphc.ir.sizes import Size, Symbol
from graphc.passes.shapes.program import Check


def statements_in(body: Iterable[Statement]) -> Iterator[Statement]:
    for statement in body:
        yield statement
        if isinstance(statement, For):
            yield from statements_in(statement.body)


def stores_in(body: Iterable[Statement]) -> list[Store]:
    return [statement for statement in statements_in(body) if isinstance(statement, Store)]


def loops_in(body: Iterable[Statement]) -> list[For]:
    return [statement for statement in statements_in(body) if isinstance(statement, For)]


def accesses_in(body: Iterable[Statement]) -> list[Access]:
    return [access for store in stores_in(body) for access in store.accesses]


def expressions_in(body: Iterable[Statement]) -> list[Expr]:
    """The expressions that are evaluated, and the targets of the stores."""
    return [part for store in stores_in(body) for part in (store.target, *store.parts)]


def loads_in(body: Iterable[Statement]) -> list[Load]:
    """The loads that are evaluated, and the targets of the stores."""
    return [x for store in stores_in(body) for x in (store.target, *store.loads)]


def locals_in(body: Sequence[Statement]) -> list[Buffer]:
    return [buffer for loop in loops_in(body) for buffer in loop.locals]


def counters_in(body: Iterable[Statement]) -> set[Symbol]:
    return {loop.counter for loop in loops_in(body)}


def symbols_in(body: Sequence[Statement]) -> set[Symbol]:
    """The free symbols: all that the statements use, except their own counters."""
    found = sizes.symbols(*(size for loop in loops_in(body) for size in (loop.start, loop.extent)))
    found.update(*(part.symbols for store in stores_in(body) for part in (store.target, store.value)))
    return found - counters_in(body)


def paths(body: Sequence[Statement], around: Sequence[For] = ()) -> Iterator[tuple[Store, Sequence[For]]]:
    """Each store, with the loops around it."""
    for part in body:
        yield from [(part, around)] if isinstance(part, Store) else paths(part.body, [*around, part])


def perfect_nest(loop: For) -> list[For]:
    """The loops that enclose the whole nest. Only the last may have locals or lanes."""
    found = [loop]
    while len(loop.body) == 1 and isinstance(loop.body[0], For) and not loop.locals and loop.lanes == 1:
        found.append(loop := loop.body[0])
    return found


def is_ordered(loop: For) -> bool:
    return any(store.keeps_order(loop.counter) for store in stores_in(loop.body))


def flattened(steps: Sequence[StepT]) -> Iterator[StepT]:
    """The steps other than blocks, at any depth."""
    for step in steps:
        yield from flattened(step.body) if isinstance(step, Block) else [step]


def buffers_of(step: Lowered | Fused) -> tuple[list[Buffer], list[Buffer]]:
    """The buffers that a step reads, and those that it writes, in a fixed order."""
    match step:
        case Product():
            return [x.buffer for x in step.corners[: 2 + step.adds]], [step.result.buffer]
        case Invoke():
            return [x.view.buffer for x in step.operands], [y.view.buffer for y in step.results]
        case Define():
            return [part.access.buffer for part in subexpressions([step.value]) if isinstance(part, Load)], []
        case Check():
            return [], []
        case Foreign():
            return [buffer for buffer, _ in step.operands], [buffer for buffer, _ in step.results]
        case Fence():
            return list(step.buffers), []
        case Block():
            parts = [buffers_of(part) for part in step.body]
            return [b for reads, _ in parts for b in reads], [b for _, writes in parts for b in writes]
    stores = stores_in([step.store if isinstance(step, Stage) else step])
    loads = [x.access.buffer for store in stores for x in store.loads]
    return loads, [store.access.buffer for store in stores]


def buffers_touched(step: Lowered | Fused) -> list[Buffer]:
    reads, writes = buffers_of(step)
    return reads + writes


def foreign_results(steps: Sequence[object]) -> list[Buffer]:
    """The buffers that users' functions allocate."""
    return [buffer for step in flattened(steps) if isinstance(step, Foreign) for buffer, _ in step.results]


def nested(loops: Sequence[For], body: Sequence[Statement], own: Sequence[Buffer] = ()) -> list[Statement]:
    """`body` inside loops that count as these do. The innermost has the locals `own`."""
    for loop in reversed(loops):
        body, own = [replace(loop, body=body, locals=own)], ()
    return list(body)


def with_stores(body: Iterable[Statement], change: Callable[[Store], Store]) -> list[Statement]:
    return [change(s) if isinstance(s, Store) else replace(s, body=with_stores(s.body, change)) for s in body]


def with_loops(body: Iterable[Statement], change: Callable[[For], For]) -> list[Statement]:
    """Rebuilds each loop, after those inside it."""
    return [s if isinstance(s, Store) else change(replace(s, body=with_loops(s.body, change))) for s in body]


class Rewriter:
    """Copies statements with atoms replaced by `values`, and accesses to the `moved` buffers redirected.

    By default, such an access is only made flat.
    """

    def __init__(
        self,
        values: Mapping[Any, Size],
        moved: Container[Buffer] = (),
        redirect: Callable[[Access], Access] = lambda access: Access.flat(access.buffer, access.offset),
    ) -> None:
        self._values, self._moved, self._redirect = values, moved, redirect
        self._loads: dict[Load, Load] = {}
        self._symbols = sizes.symbols(*(atom.size for atom in values))
        self._done: dict[Expr, Expr] = {}

    def _size(self, size: Size) -> Size:
        return sizes.substitute(size, self._values) if self._values else size

    def load(self, x: Load) -> Load:
        if x not in self._loads:
            arguments, access = tuple(map(self.expression, x.arguments)), x.access
            if not x.symbols.isdisjoint(self._symbols):
                access = Access(access.buffer, tuple(map(self._size, access.index)), access.shape)
            if access.buffer in self._moved:
                access = self._redirect(access)
            unchanged = access is x.access and arguments == x.arguments
            self._loads[x] = copy = x if unchanged else Load(access, *arguments)
            copy.source = x.source
        return self._loads[x]

    def expression(self, x: Expr) -> Expr:
        if isinstance(x, Load):
            return self.load(x)
        if x not in self._done:
            copy = x
            if isinstance(x, Index) and (size := self._size(x.size)) is not x.size:
                copy = Index(size)
            elif (arguments := tuple(map(self.expression, x.arguments))) != x.arguments:
                copy = Expr(x.op, x.dtype, arguments, x.parameters)
            self._done[x], copy.source = copy, x.source
        return self._done[x]

    def _counters(self, counters: frozenset[Symbol]) -> frozenset[Symbol]:
        return frozenset(sizes.symbols(*(self._values.get(counter, counter.size) for counter in counters)))

    def store(self, store: Store) -> Store:
        target, value = self.load(store.target), self.expression(store.value)
        counters = self._counters(store.overlapping), self._counters(store.carrying)
        return Store(target, value, store.combiner, *counters, store.in_blocks)

    def body(self, body: Iterable[Statement]) -> list[Statement]:
        return [self.store(part) if isinstance(part, Store) else self._loop(part) for part in body]

    def _loop(self, loop: For) -> For:
        prefetches = [self.load(Load(access)).access for access in loop.prefetches]
        return replace(loop, body=self.body(loop.body), prefetches=prefetches)
