"""Writes new steps for a program that is already specialised."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from graphc.ir import sizes
from graphc.ir.facts import Detail, Facts
from graphc.ir.graph import Apply, Constant, Variable
from graphc.ir.sizes import MOST_ELEMENTS, Shape, Size, Symbol
from graphc.ir.traversal import in_written_order
from graphc.ir.types import Shaped
from graphc.ops.control import IfElse
from graphc.ops.primitive import shape_of
from graphc.passes.shapes.program import Append, Bind, Phi, ProgramLoop, Step, When, size_of, size_variables


def holds(flag: Size, wanted: bool = True) -> Size:
    """A condition as one atom, so that products of conditions stay a single term."""
    return flag if wanted and sizes.as_atom(flag) else sizes.equal(flag, int(wanted))


def _both(a: Size, b: Size) -> Size:
    if isinstance(a, int) or isinstance(b, int):
        return a * b
    return sizes.product(atom.size for atom in {atom for atoms, _ in a.terms + b.terms for atom in atoms})


def _shaped(x: Variable) -> Variable:
    is_new = isinstance(x, Constant) and not isinstance(x.type, Shaped)
    return Constant(Shaped(x.dtype, x.data.shape), x.data) if is_new else x  # type: ignore[attr-defined]


class _Specialised:
    def __contains__(self, x: object) -> bool:
        return isinstance(x, Variable) and isinstance(x.type, Shaped)


class ProgramEditor(Facts):
    """What it is given is right by construction, so it adds no checks. Nor does it merge or simplify."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.condition: Size = 1

    @contextmanager
    def under(self, condition: Size) -> Iterator[None]:
        outer, self.condition = self.condition, _both(self.condition, condition)
        yield
        self.condition = outer

    def emit(self, step: Step) -> None:
        last = self.steps[-1] if self.steps else None
        if self.condition == 1:
            self.steps.append(step)
        elif isinstance(last, When) and last.condition == self.condition:
            last.body.append(step)
        else:
            self.steps.append(When(self.condition, [step]))

    def add(self, expression: Variable) -> Variable:
        """The program's variable for an expression in the program's variables."""
        new: dict[Variable, Variable] = {}
        for node in in_written_order([expression], _Specialised()):
            inputs = [new.get(x) or _shaped(x) for x in node.inputs]
            outputs = [Variable(kind) for kind in node.op.infer_outputs(self, inputs)]
            self.emit(Apply(node.op, inputs, outputs, node.origin))
            new.update(zip(node.outputs, outputs, strict=True))
        return new.get(expression, expression)

    def integer(self, size: Size) -> Variable:
        return self.add(*size_variables((size,)))

    def bind(self, value: Variable | Size, hint: int = 0) -> Size:
        """A symbol that keeps the value which a count has now."""
        symbol = Symbol(0, MOST_ELEMENTS, hint)
        self.emit(Bind(symbol, self.add(value) if isinstance(value, Variable) else self.integer(value)))
        return symbol.size

    def choose(self, condition: Size, a: Variable, b: Variable) -> Variable:
        return self.add(IfElse().apply(a, b, self.integer(condition)))

    def phi(self, changed: Variable, table: Variable) -> Variable:
        """`changed`, which was just made of `table`; or `table`, where the present condition fails."""
        if (condition := self.condition) == 1:
            return changed
        self.condition = 1
        result = self.add(Phi().apply(changed, table, self.integer(condition)))
        self.condition = condition
        return result

    def shape(self, x: Variable) -> Shape:
        return shape_of(x)

    def size(self, x: Variable) -> Size:
        return size_of(x)

    def extremes(self, indices: Variable) -> tuple[Size, Size]:
        return 0, 0

    def require(self, condition: Size, error: type[Exception], template: str, *details: Detail) -> None:
        return

    def require_room(self, shape: Shape, room: Size = MOST_ELEMENTS) -> None:
        return

    def lengths(self, operands: Sequence[Variable]) -> Shape:
        return tuple(map(size_of, operands))


def conditional_steps(body: Sequence[Step]) -> Iterator[tuple[Size, Step]]:
    for step in body:
        if isinstance(step, When):
            yield from ((step.condition, part) for part in step.body)
        else:
            yield 1, step


def substituted(step: Step, new: dict[Variable, Variable]) -> Step:
    """The step on other variables. `new` gains the results of the nodes that this makes again."""
    match step:
        case Apply() if not new.keys().isdisjoint(step.inputs):
            node = step.with_inputs([new.get(x, x) for x in step.inputs])
            new.update(zip(step.outputs, node.outputs, strict=True))
            return node
        case Bind():
            return replace(step, source=new.get(step.source, step.source))
        case Append():
            return replace(step, value=new.get(step.value, step.value))
        case When():
            return replace(step, body=[substituted(part, new) for part in step.body])
        case ProgramLoop():
            body = [substituted(part, new) for part in step.body]
            carries = [
                carry._replace(
                    initial=new.get(carry.initial, carry.initial), next=new.get(carry.next, carry.next)
                )
                for carry in step.carries
            ]
            return ProgramLoop(step.header, carries, body)
    return step
