"""Writes new steps for a program that is already specialised."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from graphc.ir import sizes
from graphc.ir.graph import Apply, Constant, Variable
from graphc.ir.sizes import MOST_ELEMENTS, Size, Symbol
from graphc.ir.traversal import Where, in_written_order, mapped
from graphc.ir.types import Shaped
from graphc.ops import scalar
from graphc.ops.control import IfElse
from graphc.passes.shapes.program import (
    SHAPED,
    Append,
    Bind,
    Phi,
    ProgramLoop,
    Step,
    When,
    append_under,
    known_size,
    size_of,
    size_variable,
)

_IN_PROGRAM = Where(lambda x: isinstance(x.type, Shaped))


def _both(a: Size, b: Size) -> Size:
    if isinstance(a, int) or isinstance(b, int):
        return a * b
    return sizes.product(atom.size for atom in {atom for atoms, _ in a.terms + b.terms for atom in atoms})


def _shaped(x: Variable) -> Variable:
    is_new = isinstance(x, Constant) and not isinstance(x.type, Shaped)
    return Constant(Shaped(x.dtype, x.data.shape), x.data) if is_new else x  # type: ignore[attr-defined]


class ProgramEditor:
    """Emits steps that are right by construction. Unlike `ProgramBuilder`, it does not check or simplify."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.condition: Size = 1

    @contextmanager
    def under(self, condition: Size) -> Iterator[None]:
        outer, self.condition = self.condition, _both(self.condition, condition)
        yield
        self.condition = outer

    @contextmanager
    def unconditionally(self) -> Iterator[Size]:
        """Yields the condition that it suspends."""
        outer, self.condition = self.condition, 1
        yield outer
        self.condition = outer

    def visit(self, body: Sequence[Step]) -> Iterator[Step]:
        """Yields each step. What is emitted meanwhile runs under that step's condition."""
        for step in body:
            if isinstance(step, When):
                with self.under(step.condition):
                    yield from step.body
            else:
                yield step

    def emit(self, step: Step) -> None:
        append_under(self.steps, self.condition, step)

    def add(self, expression: Variable) -> Variable:
        """The program's variable for an expression in the program's variables."""
        return mapped(in_written_order([expression], _IN_PROGRAM), [expression], {}, self._add_node)[0]

    def _add_node(self, node: Apply, inputs: list[Variable]) -> Sequence[Variable]:
        inputs = list(map(_shaped, inputs))
        # A product of lengths may be used as a length, and so must be a size.
        is_product = node.op is scalar.mul and node.outputs[0].dtype == "int64" and not node.outputs[0].ndim
        if is_product and None not in map(known_size, inputs):
            return [self.integer(sizes.product(map(size_of, inputs)))]
        outputs = [Variable(kind) for kind in node.op.infer_outputs(SHAPED, inputs)]
        self.emit(Apply(node.op, inputs, outputs, node.origin))
        return outputs

    def integer(self, size: Size) -> Variable:
        return self.add(size_variable(size))

    def bind(self, value: Variable | Size, hint: int = 0) -> Size:
        """A new symbol, bound to the present value of a count."""
        symbol = Symbol(0, MOST_ELEMENTS, hint)
        self.emit(Bind(symbol, self.add(value) if isinstance(value, Variable) else self.integer(value)))
        return symbol.size

    def choose(
        self, condition: Size, a: Variable, b: Variable, part: Callable[[Variable], Variable]
    ) -> Variable:
        """`part(a)` if the condition holds, or else `part(b)`. Only the one that is chosen is computed."""
        sides = []
        for x, wanted in ((a, True), (b, False)):
            with self.under(sizes.holds(condition, wanted)):
                sides.append(self.add(part(x)))
        return self.add(IfElse().apply(*sides, self.integer(condition)))

    def phi(self, changed: Variable, table: Variable) -> Variable:
        """`changed`, which was just made of `table`; or `table`, where the present condition fails."""
        with self.unconditionally() as condition:
            if condition == 1:
                return changed
            return self.add(Phi().apply(changed, table, self.integer(condition)))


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
                c._replace(initial=new.get(c.initial, c.initial), next=new.get(c.next, c.next))
                for c in step.carries
            ]
            return ProgramLoop(step.header, carries, body)
    return step
