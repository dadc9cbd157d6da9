"""Walks the steps and statements of the kernel IR, and rebuilds them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from graphc.codegen.kernel import (
    Access,
    Block,
    Buffer,
    Define,
    Expr,
    Fence,
    Foreign,
    Invoke,
    Loop,
    Opaque,
    Product,
    Stage,
    Statement,
    Store,
    subexpressions,
)
from graphc.ir import sizes
from graphc.ir.sizes import Size, Symbol
from graphc.passes.program import Check


def statements_in(body: Iterable[Statement]) -> Iterator[Statement]:
    for statement in body:
        yield statement
        if isinstance(statement, Loop):
            yield from statements_in(statement.body)


def stores_in(body: Iterable[Statement]) -> list[Store]:
    return [statement for statement in statements_in(body) if isinstance(statement, Store)]


def loops_in(body: Iterable[Statement]) -> list[Loop]:
    return [statement for statement in statements_in(body) if isinstance(statement, Loop)]


def flattened(steps: Iterable[Any]) -> Iterator[Any]:
    for step in steps:
        yield from flattened(step.body) if isinstance(step, Block) else [step]


def buffers_of(step: Stage | Statement | Opaque) -> tuple[list[Buffer], list[Buffer]]:
    """The buffers that a step reads, and those that it writes, in a fixed order."""
    match step:
        case Product():
            return [step.left.buffer, step.right.buffer], [step.result]
        case Invoke():
            return [x.view.buffer for x in step.operands], [y.view.buffer for y in step.results]
        case Define():
            return [part.detail.buffer for part in subexpressions([step.value]) if part.op == "load"], []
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
    return [access.buffer for store in stores for access in store.loads], [
        store.access.buffer for store in stores
    ]


class Rewriter:
    """Copies statements with counters, or other atoms, substituted, and then accesses redirected."""

    def __init__(
        self, values: Mapping[Any, Size], redirect: Callable[[Access], Access] = lambda access: access
    ) -> None:
        self._values, self._redirect = values, redirect
        self._symbols = sizes.symbols(*(atom.size for atom in values))
        self._done: dict[Expr, Expr] = {}

    def _size(self, size: Size) -> Size:
        return sizes.substitute(size, self._values) if self._values else size

    def expression(self, x: Expr) -> Expr:
        if x not in self._done:
            arguments, detail = tuple(map(self.expression, x.arguments)), x.detail
            if x.op == "size":
                detail = self._size(detail)
            elif x.op == "load":
                if not x.symbols.isdisjoint(self._symbols):
                    detail = Access(detail.buffer, tuple(map(self._size, detail.index)), detail.shape)
                detail = self._redirect(detail)
            unchanged = detail is x.detail and arguments == x.arguments
            self._done[x] = copy = x if unchanged else Expr(x.op, x.dtype, arguments, detail)
            copy.source = x.source
        return self._done[x]

    def _counters(self, counters: frozenset[Symbol]) -> frozenset[Symbol]:
        return frozenset(sizes.symbols(*(self._values.get(counter, counter.size) for counter in counters)))

    def store(self, store: Store) -> Store:
        target, value = self.expression(store.target), self.expression(store.value)
        counters = self._counters(store.overlapping), self._counters(store.carrying)
        return Store(target, value, store.combiner, *counters, store.in_blocks)

    def body(self, body: Iterable[Statement]) -> list[Statement]:
        return [self.store(s) if isinstance(s, Store) else replace(s, body=self.body(s.body)) for s in body]
