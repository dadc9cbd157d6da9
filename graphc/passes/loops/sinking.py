"""Sinks each update of a carry to its first use, past the reads of the old value, so it can be in place."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from graphc.ir.graph import Apply, Variable
from graphc.passes.shapes.program import Program, ProgramLoop, Step, When, read_by


def _sunk(body: Sequence[Step], currents: Iterable[Variable]) -> list[Step]:
    tables, steps = set(currents), list[Step]()
    waiting: dict[Variable, Apply] = {}
    for step in map(_with_bodies_sunk, body):
        if waiting and not waiting.keys().isdisjoint(read_by(step)):
            steps += waiting.values()
            waiting = {}
        if isinstance(step, Apply) and step.op.update_mode and step.inputs[0] in tables:
            tables.add(step.outputs[0])
            waiting[step.outputs[0]] = step
        else:
            steps.append(step)
    return [*steps, *waiting.values()]


def _with_bodies_sunk(step: Step) -> Step:
    if isinstance(step, ProgramLoop):
        return replace(step, body=_sunk(step.body, (carry.current for carry in step.carries)))
    return replace(step, body=_sunk(step.body, ())) if isinstance(step, When) else step


def sink_updates(program: Program) -> Program:
    return replace(program, steps=_sunk(program.steps, ()))
