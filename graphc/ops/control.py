"""Ops that decide whether, and when, other ops run."""

from collections.abc import Sequence
from dataclasses import dataclass

from graphc.ir import sizes
from graphc.ir.dtypes import Array
from graphc.ir.facts import Facts
from graphc.ir.fields import ERROR, TEXT, need
from graphc.ir.graph import Apply, Variable
from graphc.ir.op import ZERO, Derivative, Reads
from graphc.ir.types import Shaped
from graphc.ops.batching import Operand, values_of
from graphc.ops.checks import need_alike, need_dtype
from graphc.ops.primitive import Forwarding, Primitive
from graphc.ops.shape import CheckLengths, lengths


def exactly_like(x: Variable, model: Variable) -> Variable:
    """`x`, which has the shape of `model`, in a way that the compiler can see."""
    return CheckLengths(tuple(range(x.ndim))).apply(x, *lengths(model)) if x.ndim else x


@dataclass(frozen=True)
class IfElse(Primitive):
    """(a, b, condition): a or b, of one dtype and rank, by a bool scalar.

    The branches are ordinary parts of the graph. `passes/guards.py` finds the nodes that only one of
    them needs, and those run only if it is taken.
    """

    first_size_input = 2
    stored_as = "ifelse", {}
    is_lazy = True
    is_costly = False

    def infer(self, facts: Facts, *inputs: Variable) -> Shaped:
        a, b, condition = inputs
        taken = facts.size(condition)
        pairs = zip(facts.shape(a), facts.shape(b), strict=True)
        return Shaped(a.dtype, tuple([sizes.choose(taken, left, right) for left, right in pairs]))

    def evaluate(self, *values: Array) -> Array:
        return values[0] if values[2] else values[1]

    def gradients(self, node: Apply, g: Variable) -> Sequence[Derivative]:
        """Each holds only if its branch is taken. The reverse pass makes it zero otherwise."""
        return [*(exactly_like(g, branch) for branch in node.inputs[:2]), ZERO]

    def connects(self, node: Apply, input: int, output: int) -> bool:
        return True

    def check_operands(self, a: Variable, b: Variable, condition: Variable) -> None:
        need_alike(a, b)
        need(condition.dtype == "bool" and not condition.ndim, "a bool scalar as its condition")

    def batch_rule(self, node: Apply, size: Variable, a: Operand, b: Operand, condition: Operand) -> Variable:
        return self.apply(a.stacked(size), b.stacked(size), condition.value)

    def linear_in(self, node: Apply) -> Sequence[Sequence[int]]:
        return [(0, 1)]

    def __str__(self) -> str:
        return "ifelse"


@dataclass(frozen=True)
class Barrier(Forwarding):
    """(x, *earlier): `x`, as a value that merges with nothing and is not used until the others exist."""

    stored_as = "barrier", {}
    needs_memory = is_barrier = is_marker = True

    def check_operands(self, x: Variable, *earlier: Variable) -> None:
        return

    def batch_rule(self, node: Apply, size: Variable, *operands: Operand) -> Variable:
        return self.apply(*values_of(operands))

    def reads_of(self, node: Apply, position: int, output: Reads) -> Reads:
        # What it hides is read again later, so nothing may take its buffer over.
        return Reads(2, needs_memory=True)


@dataclass(frozen=True)
class Require(Forwarding):
    """(x, condition): `x` itself, once every element of a bool tensor is found to be true."""

    error: type[Exception]
    message: str
    stored_as = "require", {"error": ERROR, "message": TEXT}
    keeps_label = True

    def infer(self, facts: Facts, *inputs: Variable) -> Shaped:
        x, condition = inputs
        least, _ = facts.extremes(condition)
        facts.require(sizes.less(0, least), self.error, "{}", self.message)
        return Shaped(x.dtype, facts.shape(x))

    def gradients(self, node: Apply, g: Variable) -> Sequence[Derivative]:
        return [self.apply(g, node.inputs[1])]

    def check_operands(self, x: Variable, condition: Variable) -> None:
        need_dtype(["bool"], condition)

    def batch_rule(self, node: Apply, size: Variable, x: Operand, condition: Operand) -> Variable:
        return self.apply(x.stacked(size), condition.value)
