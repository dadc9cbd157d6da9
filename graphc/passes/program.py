"""A graph specialised to its inputs' shapes: an ordered list of steps over `Shaped` variables."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from graphc.ir import sizes
from graphc.ir.facts import Complaint, Facts, saturate
from graphc.ir.graph import Apply, Constant, Variable
from graphc.ir.sizes import Shape, Size, Symbol
from graphc.ir.types import Shaped
from graphc.ops.primitive import Primitive
from graphc.ops.shape import integer


@dataclass(frozen=True)
class SizeValue(Primitive):
    """A size as an int64 scalar. In a program, every size input of an op is one of these or a constant."""

    size: Size

    def infer(self, facts: Facts, *inputs: Variable) -> Shaped:
        return Shaped("int64", ())


def size_variables(shape: Shape) -> list[Variable]:
    return [integer(size) if isinstance(size, int) else SizeValue(size).apply() for size in shape]


def size_of(x: Variable) -> Size:
    if isinstance(x, Constant):
        return saturate(x.data.item())
    assert x.owner is not None and isinstance(x.owner.op, SizeValue)
    return x.owner.op.size


def shape_of(x: Variable) -> Shape:
    shape: Shape = x.type.shape
    return shape


def tensor_inputs(node: Apply) -> Sequence[Variable]:
    return node.inputs[: node.op.first_size_input]


@dataclass(frozen=True, eq=False)
class Bind:
    """Gives a symbol the value of an integer scalar, saturated at `sizes.LARGEST`."""

    symbol: Symbol
    source: Variable


@dataclass(frozen=True, eq=False)
class Check:
    """Ends the call unless the condition holds. Every later step may rely on it."""

    condition: Size
    complaint: Complaint


Step: TypeAlias = Apply | Bind | Check


@dataclass(frozen=True)
class Program:
    inputs: Sequence[Variable]
    steps: Sequence[Step]
    outputs: Sequence[Variable]


def drop_dead_steps(program: Program) -> Program:
    """Keeps the checks, and what they and the outputs need."""
    live: set[Variable | Symbol] = set(program.outputs)
    kept: list[Step] = []
    for step in reversed(program.steps):
        if isinstance(step, Check):
            live.update(sizes.symbols(step.condition, *step.complaint.sizes))
        elif isinstance(step, Bind):
            if step.symbol not in live:
                continue
            live.add(step.source)
        elif live.isdisjoint(step.outputs):
            continue
        else:
            live.update(step.inputs)
            live.update(sizes.symbols(*(length for output in step.outputs for length in shape_of(output))))
            if isinstance(step.op, SizeValue):
                live.update(sizes.symbols(step.op.size))
        kept.append(step)
    return Program(program.inputs, kept[::-1], program.outputs)
