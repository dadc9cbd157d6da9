"""Rewrites of values that a condition picks from two constants, such as `(1 - mask) * -1e9`."""

from __future__ import annotations

from graphc.ir.constants import scalar_constant
from graphc.ir.graph import Constant, Variable
from graphc.ir.sizes import Shape
from graphc.ops import scalar
from graphc.ops.elementwise import Cast, Elementwise
from graphc.ops.primitive import operand_of
from graphc.ops.scalar_function import ScalarFunction
from graphc.passes.simplify.table import rewrites


def _is_number(x: Variable) -> bool:
    return isinstance(x, Constant) and not x.ndim


def _as_select(x: Variable) -> tuple[Variable, ...] | None:
    """The condition and the two constants."""
    if (flag := operand_of(x, Cast)) is not None and flag.dtype == "bool":
        return flag, scalar_constant(1, x.dtype), scalar_constant(0, x.dtype)
    node = x.owner
    is_select = node is not None and node.op is scalar.switch and all(map(_is_number, node.inputs[1:]))
    return node.inputs if node is not None and is_select else None


@rewrites(ScalarFunction, Cast)
def fold_into_select(op: Elementwise, shape: Shape, *inputs: Variable) -> Variable | None:
    """f(switch(c, a, b)) -> switch(c, f(a), f(b)), so a mask of Python numbers costs float32 no float64."""
    varying = [x for x in inputs if not _is_number(x)]
    if len(varying) != 1 or varying[0].dtype == "bool" or (select := _as_select(varying[0])) is None:
        return None
    condition, *sides = select
    return scalar.switch(
        condition, *(op.apply(*(x if _is_number(x) else side for x in inputs)) for side in sides)
    )
