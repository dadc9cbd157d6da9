"""The table of rewrites, and what several of them use."""

from collections.abc import Callable
from functools import cache
from typing import Any

from graphc.ir.constants import scalar_constant
from graphc.ir.graph import Apply, Variable
from graphc.ir.op import Op
from graphc.ir.sizes import Shape
from graphc.ops.indexing import Region
from graphc.ops.primitive import operand_of, shape_of
from graphc.ops.scalar_function import ScalarFunction
from graphc.ops.shape import Broadcast
from graphc.ops.slicing import Span
from graphc.passes.shapes.program import SHAPED, size_of, size_variables

# (op, the output's shape, *inputs) -> a better expression or None. A loop's is as in `sums.py`.
Rule = Callable[..., Any]
_RULES: list[tuple[tuple[Any, ...], Rule]] = []


def rewrites(*subjects: type[Op] | ScalarFunction) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        _RULES.append((subjects, rule))
        return rule

    return register


@cache
def _rules_for(kinds: tuple[type, ...], function: ScalarFunction | None) -> list[Rule]:
    return [rule for subjects, rule in _RULES if function in subjects or not set(kinds).isdisjoint(subjects)]


def rules_for(op: Op) -> list[Rule]:
    return _rules_for(type(op).__mro__, op if isinstance(op, ScalarFunction) else None)


def simplified(node: Apply) -> Variable | None:
    for rule in rules_for(node.op):
        result: Variable | None = rule(node.op, shape_of(node.outputs[0]), *node.inputs)
        if result is not None:
            assert (result.dtype, result.ndim) == (node.outputs[0].dtype, node.outputs[0].ndim), rule
            return result
    return None


def stretched_to(x: Variable, shape: Shape) -> Variable:
    return Broadcast().apply(x, *size_variables(shape)) if shape else x


def zeros(dtype: str, shape: Shape) -> Variable:
    return stretched_to(scalar_constant(0, dtype), shape)


def spans_of(region: Region, table: Variable) -> list[Span] | None:
    return region.op.spans(map(size_of, region.key), shape_of(table))


def selected_shape(region: Region, table: Variable) -> Shape:
    return region.op.infer(SHAPED, table, *region.key).shape


def uniform_element(x: Variable) -> Variable | None:
    """The scalar that fills `x`, if one does."""
    source = operand_of(x, Broadcast) or x
    return None if source.ndim else source
