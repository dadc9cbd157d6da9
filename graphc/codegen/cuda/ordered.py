"""Parallel forms of the two stores that depend on order: running totals, and assignment by indices."""

import math
from collections.abc import Sequence
from dataclasses import replace

from graphc.codegen.cuda.nests import new_element
from graphc.codegen.cuda.teams import BUSY, Kernel, kernel_of
from graphc.codegen.kernel.ir import Buffer, Expr, For, Index, Load, Number, Statement, Store
from graphc.codegen.kernel.traversal import Rewriter, nested, perfect_nest
from graphc.ir import sizes
from graphc.ir.sizes import Size, Symbol, likely
from graphc.ops.reduce import identity

_CHUNK = 32
# Products are left out: a chunk's could overflow where the running one, after a zero, does not.
_REGROUPED = ("add", "maximum", "minimum")


def in_parallel(nest: For) -> Sequence[Kernel | Statement] | None:
    """A parallel form of an ordered nest; or None, if one thread had best run its ordered loop."""
    loops = [replace(loop, body=()) for loop in perfect_nest(nest)]
    store, *others = perfect_nest(nest)[-1].body
    if others or not isinstance(store, Store) or loops[-1].locals:
        return None
    if not store.carrying:
        return _last_wins(loops, store)
    (carried,) = (loop for loop in loops if loop.counter in store.carrying)
    rows = math.prod(likely(loop.extent) for loop in loops if loop is not carried)
    regroups = store.value.op in _REGROUPED and isinstance(store.value.arguments[0], Load)
    if not regroups or rows > BUSY // 8 or sizes.at_most(carried.extent, 2 * _CHUNK):
        return None
    return _in_chunks(loops, carried, store)


def _last_wins(loops: Sequence[For], store: Store) -> list[Statement]:
    """Iterations claim their places with their numbers. Only the one whose claim stands then writes."""
    number = Index(new_element("int64", loops).access.offset)
    claims = Buffer("int64", store.access.buffer.size)
    claim = Load(replace(store.access, buffer=claims), *store.target.arguments)
    stores = [
        Store(claim, Number(0, "int64")),
        Store(claim, number, "maximum", store.overlapping),
        Store(
            store.target,
            Expr("only_if", store.value.dtype, [store.value, Expr("eq", "bool", [claim, number])]),
        ),
    ]
    return [nested(loops, [part])[0] for part in stores]


def _in_chunks(loops: Sequence[For], carried: For, store: Store) -> list[Kernel | Statement]:
    """Totals each chunk, runs over those totals, and then runs over each chunk from where it starts."""
    combiner, dtype, (earlier, term) = store.value.op, store.value.dtype, store.value.arguments
    chunk, step = Symbol(0, hint=0), Symbol(0, _CHUNK)
    chunks = sizes.ceil_divide(carried.extent, _CHUNK)

    def across(count: Size) -> list[For]:
        return [For(chunk, count, ()) if loop is carried else loop for loop in loops]

    whole = across(sizes.maximum(chunks - 1, 0))
    start, total, running = (new_element(dtype, axes) for axes in (across(chunks), whole, []))
    in_chunk = Rewriter({carried.counter: chunk.size * _CHUNK + step.size})
    term, target = in_chunk.expression(term), in_chunk.load(store.target)
    adding: list[Statement] = [
        Store(total, Number(identity(combiner, dtype), dtype)),
        For(step, _CHUNK, [Store(total, term, combiner, frozenset([step]))]),
    ]
    first = Rewriter({carried.counter: 0}).expression(earlier)
    following = Rewriter({chunk: chunk.size + 1}).load(start)
    passing = Store(following, Expr(combiner, dtype, [start, total]), carrying=frozenset([chunk]))
    (passing_on,) = (loop for loop in whole if loop.counter is chunk)
    rows = [loop for loop in whole if loop is not passing_on]
    finishing = [Store(running, Expr(combiner, dtype, [running, term])), Store(target, running)]
    length = sizes.minimum(carried.extent - chunk.size * _CHUNK, _CHUNK)
    return [
        *nested(across(sizes.minimum(chunks, 1)), [Store(start, first)]),
        *nested(whole, adding),
        *(
            _in_chunks(whole, passing_on, passing)
            if sizes.hint(chunks) > 2 * _CHUNK
            else [kernel_of(rows, nested([passing_on], [passing]), (), team=1)]
        ),
        kernel_of(
            across(chunks),
            [Store(running, start), For(step, length, finishing)],
            [running.access.buffer],
            team=1,
        ),
    ]
