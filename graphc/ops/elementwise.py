"""What all elementwise ops share, and casts."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from graphc.ir.constants import as_variable, is_python_number, scalar_constant
from graphc.ir.dtypes import FLOATS, Array, as_dtype
from graphc.ir.facts import Detail, Facts
from graphc.ir.graph import Apply, Constant, TensorLike, Variable
from graphc.ir.op import ZERO, Derivative
from graphc.ir.types import NullType, Shaped, TensorType
from graphc.ops.primitive import Primitive, static_type
from graphc.ops.shape import broadcast_like


def cast(x: TensorLike, dtype: DTypeLike) -> Variable:
    """`x` converted to another dtype, as NumPy's `astype` would."""
    name = as_dtype(dtype)
    if is_python_number(x) and name in FLOATS and not abs(x) > 3e38:
        return scalar_constant(x, name)
    source = scalar_constant(x, "float64") if type(x) is float else as_variable(x)
    if source.dtype == name:
        return source
    op = Cast(name)
    if isinstance(source, Constant) and not source.ndim and not source.name:
        data = source.data if source.unrounded is None else np.array(source.unrounded)
        return Constant(Shaped(name, ()), op.evaluate(data))
    return op.apply(source)


class Elementwise(Primitive):
    """A scalar function, applied to operands that broadcast together.

    Its reverse rule is `chain`, which the reverse pass applies itself to just the operands that vary.
    """

    name: str
    # Compile-time arguments of the scalar function.
    parameters: tuple[Any, ...] = ()

    def result_dtype(self, inputs: Sequence[Variable]) -> str:
        raise NotImplementedError

    def chain(self, node: Apply, position: int, d: Variable) -> Variable | None:
        """`d` times the slope for one input, in the shape that they broadcast to."""
        raise NotImplementedError

    def static_type(self, inputs: Sequence[Variable]) -> TensorType:
        patterns = {x.type.broadcastable for x in inputs} - {()}
        if len(patterns) > 1:
            columns = itertools.zip_longest(*(pattern[::-1] for pattern in patterns), fillvalue=True)
            patterns = {tuple(map(all, columns))[::-1]}
        return static_type(self.result_dtype(inputs), patterns.pop() if patterns else ())

    def infer(self, facts: Facts, *inputs: Variable) -> Shaped:
        shapes = [facts.shape(x) for x in inputs]
        distinct = set(shapes) - {()}
        if len(distinct) > 1:
            described: list[Sequence[Detail]] = [
                (x.label, shape) for x, shape in zip(inputs, shapes, strict=True) if shape
            ]
            message = (
                "Shapes do not match in {}: " + ", and ".join(["{} has shape {}"] * len(described)) + "."
            )
            distinct = {facts.broadcast(shapes, message, self.name, *itertools.chain(*described))}
        return Shaped(self.result_dtype(inputs), distinct.pop() if distinct else ())

    def tangent(self, node: Apply, tangents: Sequence[Variable | None]) -> Derivative:
        chained = (self.chain(node, position, t) for position, t in enumerate(tangents) if t is not None)
        terms = [term for term in chained if term is not None]
        if not terms:
            return ZERO
        if undefined := [term for term in terms if isinstance(term.type, NullType)]:
            return undefined[0]
        total = functools.reduce(lambda a, b: a + b, terms)
        return total if len(node.inputs) == 1 else broadcast_like(total, node.outputs[0])

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Cast(Elementwise):
    dtype: str
    name = "cast"
    keeps_label = True

    def result_dtype(self, inputs: Sequence[Variable]) -> str:
        return self.dtype

    def keeps_weakness(self, node: Apply) -> bool:
        return False

    def evaluate(self, *values: Array) -> Array:
        with np.errstate(all="ignore"):
            return values[0].astype(self.dtype)

    def chain(self, node: Apply, position: int, d: Variable) -> Variable | None:
        return cast(d, self.dtype)
