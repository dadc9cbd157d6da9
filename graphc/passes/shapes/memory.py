"""Limits the memory that space-time trade-offs, such as saving residuals, add to a program.

The passes that make them run before lengths are known. So all are made at first, and if the specialised
program's peak memory is too high, it is built again with fewer.
"""

import math
from collections.abc import Callable, Collection, Hashable, Sequence
from contextlib import suppress
from functools import cache, partial

from graphc.ir import sizes
from graphc.ir.dtypes import DTYPES
from graphc.ir.graph import Apply, Variable
from graphc.ir.sizes import Size, Symbol
from graphc.ops.primitive import shape_of
from graphc.passes.shapes.program import Program, ProgramLoop, Step, all_steps, defined_by, loops_in, read_by

# The gradient of an LSTM takes about six times the memory with its trade-offs, and half the time.
_MOST_RATIO = 8
_FREE_BYTES = 32 << 20
# By how much a length that is given at run time may yet grow.
_GROWTH = 1 << 10
_EXPANSION = 64
# These bound the compile time.
_MOST_TRIALS, _MOST_SYMBOLS = 8, 16

Bytes = Callable[[Variable], int]
# (kind of trade-off, loop) -> whether a pass may make it.
TradeoffPolicy = Callable[[str, Apply], bool]


def allow_all(kind: str, loop: Apply) -> bool:
    return True


class _Tradeoffs:
    """A policy that allows some trade-offs, by default all, and notes each by its kind and source line."""

    def __init__(self, allowed: Collection[Hashable] | None = None) -> None:
        self._allowed = allowed
        self.offered: dict[Hashable, None] = {}

    def __call__(self, kind: str, loop: Apply) -> bool:
        self.offered[key := (kind, loop.origin._replace(in_gradient=False))] = None
        return self._allowed is None or key in self._allowed


def _fused(steps: Sequence[Step], results: Sequence[Variable], size: Bytes) -> set[Variable]:
    """The values that elementwise work expands from far smaller ones, and that need no memory."""
    kept = {x for step in steps if not isinstance(step, Apply) or step.op.needs_memory for x in read_by(step)}
    kept.update(results)
    found: set[Variable] = set()
    for node in (step for step in steps if isinstance(step, Apply) and step.op.is_elementwise):
        (y,) = node.outputs
        if y not in kept and all(x in found or _EXPANSION * size(x) < size(y) for x in node.inputs):
            found.add(y)
    return found


def _peak(body: Sequence[Step], results: Sequence[Variable], size: Bytes) -> int:
    """The most bytes that some steps hold at once, if each value but a view is stored until its last use."""
    steps = list(all_steps(body, into_loops=False))
    bases: dict[Variable, Variable] = {}
    last: dict[Variable, int] = {}
    for number, step in enumerate(steps):
        last.update((bases.get(x, x), number) for x in read_by(step))
        if isinstance(step, Apply) and step.op.is_view:
            bases[step.outputs[0]] = bases.get(step.inputs[0], step.inputs[0])
    last.update((bases.get(y, y), len(steps)) for y in results)
    fused = _fused(steps, results, size)
    held, most, freed = 0, 0, [0] * (len(steps) + 1)
    for number, step in enumerate(steps):
        for y in defined_by(step):
            if y not in bases and y not in fused and not (y.owner and y.owner.op.is_generated):
                held += size(y)
                freed[last.get(y, number)] += size(y)
        inside = (
            _peak(step.body, [s.next for s in step.carries], size) if isinstance(step, ProgramLoop) else 0
        )
        most = max(most, held + inside)
        held -= freed[number]
    return most


def _sizes_if(steady: Collection[Symbol] | None) -> Bytes:
    """The sizes of values once all symbols but the `steady` ones have grown. With None, none has."""

    def value(symbol: Symbol) -> int:
        grows = steady is not None and symbol not in steady
        return min(max(symbol.hint, 1) * _GROWTH, symbol.high) if grows else symbol.hint

    @cache
    def length(size: Size) -> int:
        return max(sizes.hint(sizes.substitute(size, {n: value(n) for n in sizes.symbols(size)})), 0)

    return lambda x: DTYPES[x.dtype].bits // 8 * math.prod(map(length, shape_of(x)))


def _scenarios(program: Program) -> list[Bytes]:
    """Sizes for this call, and for later ones with larger trip counts and none, one or all other lengths."""
    counts = sizes.symbols(*(s.header.count for s in loops_in(program.steps, nested=True)))
    others = sizes.symbols(*(n for x in program.inputs for n in shape_of(x))) - counts
    singly = sorted(others, key=lambda symbol: symbol.number)[:_MOST_SYMBOLS]
    steady = dict.fromkeys(map(frozenset, [others, (), *(others - {symbol} for symbol in singly)]))
    return list(map(_sizes_if, [None, *steady]))


def peak_bytes(program: Program, size: Bytes) -> int:
    return sum(map(size, program.inputs)) + _peak(program.steps, program.outputs, size)


def within_memory(build: Callable[[TradeoffPolicy], Program]) -> Program:
    """The program with as many trade-offs as fit."""
    everything, eager = _Tradeoffs(), None
    # If the fault is not in a trade-off, the program without them raises it again.
    with suppress(MemoryError):
        eager = build(everything)
    if eager is not None and not everything.offered:
        return eager

    def fits(program: Program, needed: Callable[[Bytes], int]) -> bool:
        return all(
            (peak := peak_bytes(program, size)) <= _FREE_BYTES or peak <= _MOST_RATIO * needed(size)
            for size in _scenarios(program)
        )

    if eager is not None and fits(eager, lambda size: sum(map(size, (*eager.inputs, *eager.outputs)))):
        return eager
    best = frugal = build(_Tradeoffs(()))
    needed = partial(peak_bytes, frugal)
    if eager is not None and fits(eager, needed):
        return eager
    allowed: list[Hashable] = []
    for tradeoff in list(everything.offered)[:_MOST_TRIALS] if len(everything.offered) > 1 else ():
        with suppress(MemoryError):
            if fits(program := build(_Tradeoffs([*allowed, tradeoff])), needed):
                best, allowed = program, [*allowed, tradeoff]
    return best
