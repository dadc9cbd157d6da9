"""What the operand rules of ops are made of.

The functions of `graphc.tensor` see to these demands when a graph is built by hand. Shape rules check only
lengths, and generated code checks nothing, so a node from a file or from a pass has to be held to them.
"""

from collections.abc import Collection, Sequence
from typing import Any

from graphc.ir.dtypes import INTEGERS
from graphc.ir.fields import need
from graphc.ir.graph import Variable
from graphc.ir.op import Op
from graphc.ir.types import TensorType


def need_sizes(xs: Sequence[Variable], count: int | None = None) -> None:
    need(count in (None, len(xs)), f"{count} lengths or positions")
    need(all(x.dtype in INTEGERS and not x.ndim for x in xs), "integer scalars for lengths and positions")


def need_dtype(dtypes: Collection[str], *xs: Variable | TensorType) -> None:
    need(len({x.dtype for x in xs}) <= 1, "operands of one dtype")
    need(all(x.dtype in dtypes for x in xs), f"operands of {' or '.join(dtypes)}")


def need_alike(*xs: Variable) -> None:
    need(len({(x.dtype, x.ndim) for x in xs}) == 1, "operands of one dtype and rank")


def need_axes(x: Variable, *axes: int) -> None:
    need(len(set(axes)) == len(axes) and all(axis < x.ndim for axis in axes), "distinct axes of its operand")


def need_sorted_axes(x: Variable, axes: Sequence[int]) -> None:
    need_axes(x, *axes)
    need(list(axes) == sorted(axes), "its axes in order")


def same_types(found: Sequence[Any], wanted: Sequence[Any], what: str) -> None:
    """Of variables or types. A pattern is only a hint: lengths are found and checked at the call."""
    if [(x.dtype, x.ndim) for x in found] != [(x.dtype, x.ndim) for x in wanted]:
        types = [[getattr(x, "type", x) for x in side] for side in (wanted, found)]
        need(False, f"{what} of the types {types[0]}, not {types[1]}")


def check_node(op: Op, inputs: Sequence[Variable], outputs: Sequence[Any]) -> None:
    """Raises unless `op` takes these inputs, and gives outputs like these variables or types."""
    op.check_operands(*inputs)
    if op.has_type_rule:
        same_types(outputs, op.static_types(inputs), "outputs")
