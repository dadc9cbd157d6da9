"""Marks a dependence that has no derivative."""

from collections.abc import Sequence
from dataclasses import dataclass

from graphc.ir.fields import TEXT
from graphc.ir.graph import Apply, Constant, Variable
from graphc.ir.op import ZERO, Derivative, undefined
from graphc.ops.call import Identity


@dataclass(frozen=True)
class NoDerivative(Identity):
    """(value, *causes): the value, but with an undefined derivative in each of the causes."""

    reason: str
    # An integer value passes zeros back, but a draw's expectation does move with its parameters.
    has_linear_derivatives = False
    stored_as = "no_derivative", {"reason": TEXT}
    is_marker = False

    def connects(self, node: Apply, input: int, output: int) -> bool:
        return True

    def pull_back(self, node: Apply, gradients: Sequence[Derivative]) -> Sequence[Derivative]:
        return [gradients[0], *(undefined(self.reason, node.origin) for _ in node.inputs[1:])]

    def tangent(self, node: Apply, tangents: Sequence[Variable | None]) -> Derivative:
        """A tangent that is known to be zero does not count."""
        still = all(t is None for t in tangents[1:])
        return (
            undefined(self.reason, node.origin) if not still else ZERO if tangents[0] is None else tangents[0]
        )


def without_derivative(value: Variable, causes: Sequence[Variable], reason: str) -> Variable:
    varying = [x for x in causes if not isinstance(x, Constant)]
    return NoDerivative(reason).apply(value, *varying) if varying else value
