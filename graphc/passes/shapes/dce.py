"""Dead code elimination for programs. A value of which only the shape is used is dead."""

from collections.abc import Sequence
from dataclasses import replace

from graphc.ir import sizes
from graphc.ir.graph import Apply, Variable
from graphc.ir.sizes import Shape, Symbol
from graphc.ops.primitive import shape_of
from graphc.passes.shapes.program import (
    Append,
    Bind,
    Check,
    Program,
    ProgramLoop,
    Step,
    When,
    found_lengths,
    symbols_in,
)

Live = set[Variable | Symbol | Shape]


def eliminate_dead_code(program: Program) -> Program:
    """Keeps the checks, and what they and the outputs need."""
    live: Live = set()
    _use(live, *program.outputs)
    return replace(program, steps=_needed(program.steps, live))


def _use(live: Live, *variables: Variable) -> None:
    for x in variables:
        if x not in live:
            live.update([x, shape_of(x)], sizes.symbols(*shape_of(x)))


def _needed(steps: Sequence[Step], live: Live) -> list[Step]:
    kept = [step for step in (_if_needed(step, live) for step in reversed(steps)) if step is not None]
    return kept[::-1]


def _if_needed(step: Step, live: Live) -> Step | None:
    match step:
        case Check(condition, error, room_for) if room_for is None or room_for in live:
            live.update(sizes.symbols(condition, *error.sizes))
        case Bind(symbol, source) if symbol in live:
            _use(live, source)
        case Append(history, row, value) if history in live:
            _use(live, value)
            live.update(sizes.symbols(row))
        case Apply() if not live.isdisjoint(
            [*step.outputs, *(n for shape in found_lengths(step) for n in shape)]
        ):
            _use(live, *step.inputs)
            live.update(symbols_in(step))
        case When(condition, body) if kept := _needed(body, live):
            live.update(sizes.symbols(condition))
            return When(condition, kept)
        case ProgramLoop():
            return _loop_if_needed(step, live)
        case _:
            return None
    return step


def _loop_if_needed(loop: ProgramLoop, live: Live) -> ProgramLoop | None:
    """Liveness flows back round the loop through its carries, so this iterates to a fixed point."""
    while True:
        known = len(live)
        carries = [carry for carry in loop.carries if carry.current in live or carry.final in live]
        _use(live, *(x for carry in carries for x in (carry.initial, carry.current, carry.next)))
        body = _needed(loop.body, live)
        if not body and not carries:
            return None
        live.update(sizes.symbols(loop.header.first, loop.header.count, loop.header.stop))
        if len(live) == known:
            return ProgramLoop(loop.header, carries, body)
