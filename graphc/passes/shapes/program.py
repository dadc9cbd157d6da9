"""A graph specialised to its inputs' shapes: an ordered list of steps over `Shaped` variables."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from graphc.ir import sizes
from graphc.ir.constants import scalar_constant
from graphc.ir.facts import DeferredError, Facts, saturate
from graphc.ir.graph import Apply, Constant, Variable
from graphc.ir.sizes import Shape, Size, Symbol
from graphc.ir.types import Shaped
from graphc.ops.checks import need_alike, need_sizes
from graphc.ops.external import External
from graphc.ops.primitive import Primitive, shape_of
from graphc.ops.shape import Broadcast, integer


@dataclass(frozen=True)
class SizeValue(Primitive):
    """A size as an int64 scalar. In a program, every size input of an op is one of these or a constant."""

    size: Size
    is_generated = True

    def infer(self, facts: Facts, *inputs: Variable) -> Shaped:
        return Shaped("int64", ())

    def check_operands(self) -> None:
        return


@dataclass(frozen=True)
class Uninitialised(Primitive):
    """(*lengths): memory that costs no time. Only the elements that updates have replaced may be used."""

    dtype: str
    first_size_input = 0

    def infer(self, facts: Facts, *inputs: Variable) -> Shaped:
        return Shaped(self.dtype, facts.lengths(inputs))

    def check_operands(self, *shape: Variable) -> None:
        need_sizes(shape)


@dataclass(frozen=True)
class Phi(Primitive):
    """(changed, table, condition): `ifelse`, straight after the step that makes `changed` of `table`.

    That step runs exactly where the condition holds, so it may work in place, and then this costs nothing.
    """

    first_size_input = 2

    def infer(self, facts: Facts, *inputs: Variable) -> Shaped:
        return Shaped(inputs[1].dtype, facts.shape(inputs[1]))

    def check_operands(self, changed: Variable, table: Variable, condition: Variable) -> None:
        need_alike(changed, table)


def size_variables(shape: Shape) -> list[Variable]:
    return [integer(size) if isinstance(size, int) else SizeValue(size).apply() for size in shape]


def zeros(dtype: str, shape: Shape) -> Variable:
    zero = scalar_constant(0, dtype)
    return Broadcast().apply(zero, *size_variables(shape)) if shape else zero


def size_of(x: Variable) -> Size:
    if isinstance(x, Constant):
        return saturate(x.data.item())
    assert x.owner is not None and isinstance(x.owner.op, SizeValue)
    return x.owner.op.size


def sizes_in(node: Apply) -> Shape:
    """The sizes that a node needs apart from its inputs: its value, or else the lengths of its outputs."""
    return (
        (node.op.size,)
        if isinstance(node.op, SizeValue)
        else tuple(n for y in node.outputs for n in shape_of(y))
    )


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
    error: DeferredError
    # If set, it checks that there is room for this shape, and is dropped if no such tensor is left.
    room_for: Shape | None = None


@dataclass(frozen=True, eq=False)
class When:
    """Steps that run only if the condition holds. Symbols that they bind are otherwise meaningless."""

    condition: Size
    body: list[Step]


@dataclass(frozen=True, eq=False)
class Append:
    """Writes a row of a history, from inside the loop that makes it. A value of its own rank is several."""

    history: Variable
    row: Size
    value: Variable


class CarriedValue(NamedTuple):
    initial: Variable
    current: Variable
    next: Variable
    final: Variable


@dataclass(frozen=True)
class LoopHeader:
    """How a loop counts: `position` takes each value in range(first, count), until `stop` holds."""

    position: Symbol
    first: Size
    count: Size
    backwards: bool
    stop: Size
    # Symbols that are 0 when the loop starts, and that its body may bind again and again.
    zeroed: Sequence[Symbol]
    # The loop's node in the graph.
    source: Apply


@dataclass(frozen=True, eq=False)
class ProgramLoop:
    header: LoopHeader
    carries: Sequence[CarriedValue]
    body: Sequence[Step]


Step: TypeAlias = Apply | Bind | Check | When | Append | ProgramLoop


@dataclass(frozen=True)
class Program:
    inputs: Sequence[Variable]
    steps: Sequence[Step]
    outputs: Sequence[Variable]


def all_steps(steps: Sequence[Step], into_loops: bool = True) -> Iterator[Step]:
    for step in steps:
        nested = isinstance(step, When) or (isinstance(step, ProgramLoop) and into_loops)
        yield from (
            all_steps(step.body, into_loops) if isinstance(step, When | ProgramLoop) and nested else [step]
        )


def read_by(step: Step) -> list[Variable]:
    """The tensors that it reads, once for each use."""
    match step:
        case Apply():
            return list(tensor_inputs(step))
        case Bind(_, value) | Append(_, _, value):
            return [value]
        case When(_, body):
            return [x for part in body for x in read_by(part)]
        case ProgramLoop(_, carries, body):
            ends = [x for carry in carries for x in (carry.initial, carry.next)]
            return [*ends, *(x for part in body for x in read_by(part))]
    return []


def found_lengths(node: Apply) -> list[list[Symbol | None]]:
    """For each axis of each output, the symbol that running the node binds, if it does."""
    if not isinstance(node.op, External):
        return []
    pairs = zip(node.outputs, node.op.sized, strict=True)
    return [
        [None if sized else next(iter(sizes.symbols(n)), None) for n in shape_of(y)] for y, sized in pairs
    ]
