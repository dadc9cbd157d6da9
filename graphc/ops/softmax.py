"""Softmax and its logarithms. They are ops so that their derivatives, too, avoid overflow."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from graphc.ir.dtypes import FLOATS, Array
from graphc.ir.facts import Facts
from graphc.ir.fields import AXES, FLAG, unless
from graphc.ir.graph import Apply, Variable
from graphc.ir.op import Derivative
from graphc.ir.types import Shaped
from graphc.ops import scalar
from graphc.ops.batching import Operand
from graphc.ops.checks import need_dtype, need_sorted_axes
from graphc.ops.primitive import Primitive
from graphc.ops.reduce import Reduce
from graphc.ops.shape import drop_axes, insert_axes


@dataclass(frozen=True)
class Normalisation(Primitive):
    """A function of a float tensor's exponentials and their sum over `axes`, which are sorted."""

    axes: tuple[int, ...]

    def infer(self, facts: Facts, *inputs: Variable) -> Shaped:
        return Shaped(inputs[0].dtype, facts.shape(inputs[0]))

    def decomposed(self, x: Variable) -> Variable:
        """The same value from simpler ops. The three share their parts, so these merge."""
        raise NotImplementedError

    def _sum(self, x: Variable) -> Variable:
        return insert_axes(Reduce("add", self.axes).apply(x), self.axes)

    def _peak(self, x: Variable) -> Variable:
        top = insert_axes(Reduce("maximum", self.axes).apply(x), self.axes)
        return scalar.switch(scalar.isinf(top), 0, top)

    def _reference_parts(self, x: Array) -> tuple[Array, Array]:
        top = x.max(self.axes, keepdims=True, initial=-np.inf)
        top = np.where(np.isinf(top), 0, top)
        return top, np.exp(x - top).sum(self.axes, keepdims=True, dtype=np.float64).astype(x.dtype)

    def check_operands(self, x: Variable) -> None:
        need_dtype(FLOATS, x)
        need_sorted_axes(x, self.axes)

    def batch_rule(self, node: Apply, size: Variable, x: Operand) -> Variable:
        return replace(self, axes=tuple(axis + 1 for axis in self.axes)).apply(x.value)


@dataclass(frozen=True)
class Softmax(Normalisation):
    # Whether a row that is all -inf gives zeros, whose derivatives are zeros too, rather than 0 / 0.
    allows_empty: bool = False
    stored_as = "softmax", {"axes": AXES, "allows_empty": unless(False, FLAG)}

    def decomposed(self, x: Variable) -> Variable:
        raised = scalar.exp(x - self._peak(x))
        total = self._sum(raised)
        return raised * (1 / (scalar.maximum(total, 1) if self.allows_empty else total))

    def evaluate(self, *values: Array) -> Array:
        top, total = self._reference_parts(values[0])
        return np.asarray(np.exp(values[0] - top) / (np.maximum(total, 1) if self.allows_empty else total))

    def gradients(self, node: Apply, g: Variable) -> Sequence[Derivative]:
        (p,) = node.outputs
        return [p * (g - self._sum(g * p))]

    def tangent(self, node: Apply, tangents: Sequence[Variable | None]) -> Derivative:
        assert tangents[0] is not None
        return self.gradients(node, tangents[0])[0]  # the Jacobian is symmetric


class LogSoftmax(Normalisation):
    stored_as = "log_softmax", {"axes": AXES}

    def decomposed(self, x: Variable) -> Variable:
        shifted = x - self._peak(x)
        return shifted - scalar.log(self._sum(scalar.exp(shifted)))

    def evaluate(self, *values: Array) -> Array:
        top, total = self._reference_parts(values[0])
        return np.asarray(values[0] - top - np.log(total))

    def gradients(self, node: Apply, g: Variable) -> Sequence[Derivative]:
        return [g - self.byproduct(node) * self._sum(g)]

    def tangent(self, node: Apply, tangents: Sequence[Variable | None]) -> Derivative:
        return tangents[0] - self._sum(tangents[0] * self.byproduct(node))

    def byproduct(self, node: Apply) -> Variable:
        return Softmax(self.axes).apply(*node.inputs)


class LogSumExp(Normalisation):
    stored_as = "logsumexp", {"axes": AXES}

    def infer(self, facts: Facts, *inputs: Variable) -> Shaped:
        return Reduce("add", self.axes).infer(facts, *inputs)

    def decomposed(self, x: Variable) -> Variable:
        top = self._peak(x)
        return drop_axes(top + scalar.log(self._sum(scalar.exp(x - top))), self.axes)

    def byproduct(self, node: Apply) -> Variable:
        return Softmax(self.axes, allows_empty=True).apply(*node.inputs)

    def evaluate(self, *values: Array) -> Array:
        top, total = self._reference_parts(values[0])
        return np.asarray(top + np.log(total)).squeeze(self.axes)

    def gradients(self, node: Apply, g: Variable) -> Sequence[Derivative]:
        return [self.byproduct(node) * insert_axes(g, self.axes)]

    def tangent(self, node: Apply, tangents: Sequence[Variable | None]) -> Derivative:
        return Reduce("add", self.axes).apply(tangents[0] * self.byproduct(node))
