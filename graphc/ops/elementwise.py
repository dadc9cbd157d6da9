"""The elementwise op, and how its operands' dtypes are reconciled. The table is in `scalar.py`."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from graphc.ir.constants import as_variable, is_python_number, scalar_constant
from graphc.ir.dtypes import FLOATS, Array, as_dtype, literal_dtype, upcast
from graphc.ir.facts import Detail, Facts
from graphc.ir.graph import Apply, Constant, TensorLike, Variable
from graphc.ir.op import ZERO, Derivative
from graphc.ir.origin import current_origin
from graphc.ir.refusals import warn_of_identity
from graphc.ir.types import Shaped, TensorType
from graphc.ops.primitive import Primitive, static_type
from graphc.ops.shape import broadcast_like

# (d, result, *operands) -> d times the slope for one operand. None stands for a slope of zero.
# A diagonal Jacobian is its own transpose, so the same rule serves reverse and forward mode.
Chain: TypeAlias = "Callable[..., Variable] | None"
# The common dtype of the operands -> the dtype to compute in, or None if the op refuses it.
Promotion: TypeAlias = Callable[[str], "str | None"]


def common_dtype(operands: Sequence[TensorLike]) -> str:
    """The dtype that variables and Python numbers combine to. A Python number never widens a float."""
    typed = [x.dtype for x in operands if isinstance(x, Variable)]
    common = upcast(*typed) if typed else "bool"
    if common in FLOATS or len(typed) == len(operands):
        return common
    numbers = [x for x in operands if not isinstance(x, Variable)]
    # No signed dtype holds a uint64, and float64 would lose its low bits.
    if common == "uint64" and all(isinstance(x, int) and 0 <= x < 2**64 for x in numbers):
        return common
    return upcast(common, *map(literal_dtype, numbers))


def as_operand(value: TensorLike) -> TensorLike:
    """A variable, or a Python number that has yet to be given a dtype."""
    return value if is_python_number(value) else as_variable(value)


def cast(x: TensorLike, dtype: DTypeLike) -> Variable:
    """`x` converted to another dtype, as NumPy's `astype` would."""
    name = as_dtype(dtype)
    if type(x) is bool and name in FLOATS:
        warn_of_identity()
    if is_python_number(x) and name in FLOATS and not abs(x) > 3e38:
        return scalar_constant(x, name)
    source = scalar_constant(x, "float64") if type(x) is float else as_variable(x)
    if source.dtype == name:
        return source
    op = Cast(name)
    if isinstance(source, Constant) and not source.ndim and not source.name:
        return Constant(Shaped(name, ()), op.evaluate(source.data))
    return op.apply(source)


class Elementwise(Primitive):
    """A scalar function, applied to operands that broadcast together.

    Its reverse rule is `chain`, which the reverse pass applies itself so that masks travel with it.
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

    def evaluate(self, *values: Array) -> Array:
        with np.errstate(all="ignore"):
            return values[0].astype(self.dtype)

    def chain(self, node: Apply, position: int, d: Variable) -> Variable | None:
        return cast(d, self.dtype)


@dataclass(frozen=True, eq=False, repr=False)
class ScalarFunction(Elementwise):
    """A row of the table of scalar functions. Calling it converts the operands and applies it."""

    name: str
    promote: Promotion
    reference: Callable[..., Any]
    chains: tuple[Chain, ...]
    gives_bool: bool = field(default=False, kw_only=True)
    # How many leading operands are conditions, which take no part in promotion.
    conditions: int = field(default=0, kw_only=True)
    parameters: tuple[Any, ...] = field(default=(), kw_only=True)

    def __call__(self, *inputs: TensorLike) -> Variable:
        if len(inputs) != len(self.chains):
            raise TypeError(
                f"{self.name} takes {len(self.chains)} operands, not {len(inputs)}.\n{current_origin()}"
            )
        operands = [as_operand(x) for x in inputs[self.conditions :]]
        common = common_dtype(operands)
        dtype = self.promote(common)
        if dtype is None:
            raise TypeError(
                f"{self.name} is not defined for {common} operands; convert them with `.astype(...)`, "
                "or use the operators & | ^ ~ on booleans, as in `(x > 0) & (y > 0)`. A power is `**`."
                f"\n{current_origin()}"
            )
        conditions = [cast(x, "bool") for x in inputs[: self.conditions]]
        converted = [x if isinstance(x, Variable) and x.dtype == dtype else cast(x, dtype) for x in operands]
        return self.apply(*conditions, *converted)

    def result_dtype(self, inputs: Sequence[Variable]) -> str:
        return "bool" if self.gives_bool else inputs[-1].dtype

    def evaluate(self, *values: Array) -> Array:
        return np.asarray(self.reference(*values), "bool" if self.gives_bool else values[-1].dtype)

    def chain(self, node: Apply, position: int, d: Variable) -> Variable | None:
        rule = self.chains[position]
        return None if rule is None else rule(d, node.outputs[0], *node.inputs)

    def __repr__(self) -> str:
        return f"<elementwise {self.name}>"
