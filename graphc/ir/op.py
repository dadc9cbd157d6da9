"""What every op provides."""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum
from typing import Literal, TypeAlias

from graphc.ir.dtypes import Array
from graphc.ir.facts import Facts
from graphc.ir.graph import Apply, Variable
from graphc.ir.origin import Origin, current_origin
from graphc.ir.stored import Stored
from graphc.ir.types import NullType, Shaped


class Zero(Enum):
    ZERO = "zero"


ZERO: Literal[Zero.ZERO] = Zero.ZERO

# A derivative is a tensor, a NullType variable (undefined), ZERO, or None (disconnected).
Derivative: TypeAlias = Variable | Zero | None


def undefined(reason: str, origin: Origin | None = None) -> Variable:
    """The derivative of a variable that has influence, but no derivative."""
    return NullType(f"{reason}.\n{origin or current_origin()}")()


class Op(Stored):
    """An operation. Equal ops compute equal outputs from equal inputs."""

    # Inputs from this position on are integer scalars that spell lengths or positions.
    first_size_input: int | None = None
    # A built-in derivative is linear, so the passes skip it when all that arrives is zero.
    has_linear_derivatives = True
    # Whether each element of its result is an element of its first input, so that it commutes with
    # elementwise functions, and its gradient rule can move a mask.
    picks_elements = False
    # Whether error messages speak of its result as its first input: it has the same shape and meaning.
    keeps_label = False
    # Whether compiled code reads its operands as whole arrays, rather than element by element.
    needs_memory = False
    # Whether other processes wait for it, so that it must run on all of them alike.
    is_collective = False

    def infer_outputs(self, facts: Facts, inputs: Sequence[Variable]) -> Sequence[Shaped]:
        """The dtype and shape of each output, and the demands on the inputs' shapes."""
        raise NotImplementedError(f"{self} has no shape rule.")

    def evaluate_outputs(self, values: Sequence[Array]) -> Sequence[Array]:
        """The reference values, for inputs that meet the demands. They may be views."""
        raise NotImplementedError(f"{self} has no reference value.")

    def pull_back(self, node: Apply, gradients: Sequence[Derivative]) -> Sequence[Derivative]:
        """The gradient for each input, given that for each output."""
        raise NotImplementedError(f"{self} has no gradient.")

    def push_forward(self, node: Apply, tangents: Sequence[Derivative]) -> Sequence[Derivative]:
        """The tangent of each output, given that of each input."""
        raise NotImplementedError(f"{self} has no forward derivative.")

    def connects(self, node: Apply, input: int, output: int) -> bool:
        """Whether the values of an input can influence those of an output."""
        return self.first_size_input is None or input < self.first_size_input

    def is_always_captured(self, node: Apply) -> bool:
        """Whether a body takes the node's result as an operand, even if the node was made inside it."""
        return False

    def __str__(self) -> str:
        return type(self).__name__
