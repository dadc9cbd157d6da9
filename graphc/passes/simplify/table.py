"""The table of rewrites, and what several of them use."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

from graphc.ir.graph import Apply, Variable
from graphc.ir.op import Op
from graphc.ir.sizes import Shape
from graphc.ops.primitive import operand_of, shape_of
from graphc.ops.scalar_function import ScalarFunction
from graphc.ops.shape import Broadcast
from graphc.passes.shapes.program import size_variables

# (op, the output's shape, *inputs)
Rule = Callable[..., "Variable | None"]
_RULES: list[tuple[tuple[Any, ...], Rule]] = []


def rewrites(*subjects: type[Op] | ScalarFunction) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        _RULES.append((subjects, rule))
        return rule

    return register


@cache
def _rules_for(kinds: tuple[type, ...], function: ScalarFunction | None) -> list[Rule]:
    return [rule for subjects, rule in _RULES if function in subjects or not set(kinds).isdisjoint(subjects)]


def simplified(node: Apply) -> Variable | None:
    op = node.op
    for rule in _rules_for(type(op).__mro__, op if isinstance(op, ScalarFunction) else None):
        if (result := rule(op, shape_of(node.outputs[0]), *node.inputs)) is not None:
            assert (result.dtype, result.ndim) == (node.outputs[0].dtype, node.outputs[0].ndim), rule
            return result
    return None


def stretched_to(x: Variable, shape: Shape) -> Variable:
    return Broadcast().apply(x, *size_variables(shape)) if shape else x


def padded_shape(x: Variable, ndim: int) -> Shape:
    return (1,) * (ndim - x.ndim) + shape_of(x)


def uniform_element(x: Variable) -> Variable | None:
    """The scalar that fills `x`, if one does."""
    source = operand_of(x, Broadcast) or x
    return None if source.ndim else source
