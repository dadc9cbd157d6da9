"""A graph specialised to its inputs' shapes: an ordered list of steps over `Shaped` variables."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from graphc.ir import sizes
from graphc.ir.facts import DeferredError, Facts, UncheckedFacts, saturate
from graphc.ir.graph import Apply, Constant, Variable
from graphc.ir.sizes import Shape, Size, Symbol
from graphc.ir.types import Shaped
from graphc.ops.checks import need_alike, need_sizes
from graphc.ops.primitive import Primitive, shape_of
from graphc.ops.shape import integer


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
    """(*lengths): a tensor that is never filled. Only the elements that updates have set may be read."""

    dtype: str
    first_size_input = 0

    def infer(self, facts: Facts, *inputs: Variable) -> Shaped:
        return Shaped(self.dtype, facts.lengths(inputs))

    def check_operands(self, *shape: Variable) -> None:
        need_sizes(shape)


@dataclass(frozen=True)
class Phi(Primitive):
    """(changed, table, condition): SSA's join of a table with its conditional update, directly after that.

    The update runs only if the condition holds, so it may work in place, and then this costs nothing.
    """

    first_size_input = 2

    def infer(self, facts: Facts, *inputs: Variable) -> Shaped:
        return Shaped(inputs[1].dtype, facts.shape(inputs[1]))

    def check_operands(self, changed: Variable, table: Variable, condition: Variable) -> None:
        need_alike(changed, table)


def size_variable(size: Size) -> Variable:
    return integer(size) if isinstance(size, int) else SizeValue(size).apply()


def size_variables(shape: Shape) -> list[Variable]:
    return list(map(size_variable, shape))


def known_size(x: Variable) -> Size | None:
    """The value of an integer scalar, if it is a constant or a `SizeValue`."""
    if isinstance(x, Constant):
        return saturate(x.data.item())
    return x.owner.op.size if x.owner is not None and isinstance(x.owner.op, SizeValue) else None


def size_of(x: Variable) -> Size:
    size = known_size(x)
    assert size is not None
    return size


class ShapedFacts(UncheckedFacts):
    """The shapes and sizes of a program's own variables."""

    shape, size = staticmethod(shape_of), staticmethod(size_of)


SHAPED = ShapedFacts()


def symbols_in(node: Apply) -> set[Symbol]:
    """The symbols that a node needs apart from its inputs: those in its value or its outputs' shapes."""
    value = None if node.inputs else known_size(node.outputs[0])
    return sizes.symbols(*(n for y in node.outputs for n in shape_of(y)), 0 if value is None else value)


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
    """A loop-carried value: before the loop, at the start and end of an iteration, and after the loop."""

    initial: Variable
    current: Variable
    next: Variable
    final: Variable


# A window starts at a multiple of this, and so at the start of a vector, a cache line and a panel.
WINDOW_MULTIPLE = 64


class Window(NamedTuple):
    """The part of an axis, of length `whole`, on which an iteration works. The body binds the symbols."""

    start: Symbol
    length: Symbol
    whole: Size


class Tiling(NamedTuple):
    """Marks a loop over the blocks of a chain of ops. Its body has no checks, and calls no Python."""

    # Whether its iterations write different places, and so may run at once.
    is_parallel: bool
    windows: Sequence[Window] = ()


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
    # The loop's node in the graph, or the product that it tiles.
    source: Apply
    tiling: Tiling | None = None


@dataclass(frozen=True, eq=False)
class ProgramLoop:
    header: LoopHeader
    carries: Sequence[CarriedValue]
    body: Sequence[Step]

    @property
    def flat_body(self) -> list[Step]:
        """The steps of its body and of the branches in that, but not those of inner loops."""
        return list(all_steps(self.body, into_loops=False))

    @property
    def reads(self) -> list[Variable]:
        """The tensors that an iteration reads, whether or not it defines them."""
        return [*(x for step in self.body for x in read_by(step)), *(carry.next for carry in self.carries)]


Step: TypeAlias = Apply | Bind | Check | When | Append | ProgramLoop


@dataclass(frozen=True)
class Program:
    inputs: Sequence[Variable]
    steps: Sequence[Step]
    outputs: Sequence[Variable]


def all_steps(steps: Sequence[Step], into_loops: bool = True) -> Iterator[Step]:
    for step in steps:
        if isinstance(step, When) or (isinstance(step, ProgramLoop) and into_loops):
            yield from all_steps(step.body, into_loops)
        else:
            yield step


def loops_in(steps: Sequence[Step], nested: bool = False) -> Iterator[ProgramLoop]:
    for step in all_steps(steps, into_loops=False):
        if isinstance(step, ProgramLoop):
            yield step
            yield from loops_in(step.body, nested) if nested else ()


def append_under(steps: list[Step], condition: Size, step: Step) -> None:
    if condition == 1:
        steps.append(step)
    elif steps and isinstance(steps[-1], When) and steps[-1].condition == condition:
        steps[-1].body.append(step)
    else:
        steps.append(When(condition, [step]))


def defined_by(*steps: Step) -> Iterator[Variable]:
    """The tensors that these steps define: the outputs of nodes, and loops' final values and histories."""
    for step in all_steps(steps, into_loops=False):
        if isinstance(step, ProgramLoop):
            yield from (carry.final for carry in step.carries)
            yield from dict.fromkeys(
                part.history for part in all_steps(step.body) if isinstance(part, Append)
            )
        elif isinstance(step, Apply):
            yield from step.outputs


def read_by(step: Step) -> list[Variable]:
    """The tensors that it reads, once for each use."""
    match step:
        case Apply():
            return list(tensor_inputs(step))
        case Bind(_, value) | Append(_, _, value):
            return [value]
        case When(_, body):
            return [x for part in body for x in read_by(part)]
        case ProgramLoop():
            return [*(carry.initial for carry in step.carries), *step.reads]
    return []


def found_lengths(node: Apply) -> list[list[Symbol | None]]:
    """For each axis of each output, the symbol that running the node binds, if it does."""
    pairs = zip(node.outputs, node.op.dynamic_shapes, strict=False)
    return [
        [next(iter(sizes.symbols(n)), None) if found else None for n in shape_of(y)] for y, found in pairs
    ]
