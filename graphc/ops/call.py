"""Ops that stand for other graphs. They matter to derivatives, and are gone before compilation."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from graphc.ir.facts import Facts
from graphc.ir.graph import Apply, Variable
from graphc.ir.op import ZERO, Derivative, Op, undefined
from graphc.ir.types import Shaped
from graphc.ops import scalar
from graphc.ops.elementwise import cast
from graphc.ops.primitive import Linear


class Call(Op):
    # Whether an `Assign` is somewhere in what it stands for.
    assigns = False

    @property
    def is_plain(self) -> bool:
        """Whether its derivatives are those of its expansion, so that a stable form may reach inside it."""
        return False

    def is_transparent(self, node: Apply) -> bool:
        """Whether the derivative passes may simply take its expansion in its place."""
        return self.is_plain and len(node.outputs) == 1

    def expand(self, node: Apply) -> Sequence[Variable]:
        """The outputs, computed by other ops."""
        raise NotImplementedError


class Identity(Linear, Call):
    """Its first input, as a new variable. The graph depends on any others, but only in name."""

    @property
    def is_plain(self) -> bool:
        return type(self) in (Identity, Assign)

    def infer(self, facts: Facts, *inputs: Variable) -> Shaped:
        return Shaped(inputs[0].dtype, facts.shape(inputs[0]))

    def expand(self, node: Apply) -> Sequence[Variable]:
        return node.inputs[:1]

    def gradients(self, node: Apply, g: Variable) -> Sequence[Derivative]:
        return [g]

    def tangent(self, node: Apply, tangents: Sequence[Variable | None]) -> Derivative:
        return tangents[0]


class ZeroGrad(Identity):
    def gradients(self, node: Apply, g: Variable) -> Sequence[Derivative]:
        return [ZERO]

    def tangent(self, node: Apply, tangents: Sequence[Variable | None]) -> Derivative:
        return ZERO


class DisconnectedGrad(Identity):
    def connects(self, node: Apply, input: int, output: int) -> bool:
        return False


class UndefinedGrad(Identity):
    def gradients(self, node: Apply, g: Variable) -> Sequence[Derivative]:
        return [undefined("it passes through `undefined_grad`", node.origin)]

    def tangent(self, node: Apply, tangents: Sequence[Variable | None]) -> Derivative:
        return self.gradients(node, node.inputs[0])[0]


@dataclass(frozen=True)
class GradClip(Identity):
    low: float
    high: float

    def gradients(self, node: Apply, g: Variable) -> Sequence[Derivative]:
        return [scalar.clip(g, self.low, self.high)]


class GradScale(Identity):
    """(x, factor)."""

    def gradients(self, node: Apply, g: Variable) -> Sequence[Derivative]:
        return [g * cast(node.inputs[1], g.dtype)]


class StraightThrough(Identity):
    """(value, surrogate), of one dtype and shape: the value, with the derivatives of the surrogate."""

    def connects(self, node: Apply, input: int, output: int) -> bool:
        return input == 1

    def gradients(self, node: Apply, g: Variable) -> Sequence[Derivative]:
        return [None, g]

    def tangent(self, node: Apply, tangents: Sequence[Variable | None]) -> Derivative:
        return tangents[1]


class Respelled(StraightThrough):
    """A surrogate that has the same value too, but costs more."""


class Assign(Identity):
    """(value, variable): the value, which a function stores in the variable if that is a shared one."""

    assigns = True
