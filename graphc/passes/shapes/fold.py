"""Folds arithmetic on shapes into integers that are formulas in the lengths."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from graphc.ir import sizes
from graphc.ir.dtypes import Array
from graphc.ir.graph import Apply, Variable
from graphc.ir.op import Op
from graphc.ir.sizes import Size
from graphc.ir.types import MOST_AXES
from graphc.ops import scalar
from graphc.ops.concatenate import Concatenate
from graphc.ops.reduce import Reduce
from graphc.ops.slicing import UpdateSlice
from graphc.passes.shapes.constants import SMALL, ConstantFolder, known_count
from graphc.passes.shapes.program import known_size


def _cannot_wrap(*operands: Size) -> bool:
    """Sums and products wrap round as int64 does, but the order of two sizes is that of true integers."""
    return all(abs(bound) < 2**63 for size in operands for bound in sizes.bounds(size))


def _quotient(a: Size, b: Size) -> Size | None:
    if not sizes.at_most(1, b):
        return None
    return sizes.floor_divide(a, b) if _cannot_wrap(a, b) else sizes.exact_quotient(a, b)


_ARITHMETIC: dict[Op, Callable[..., Size | None]] = {
    scalar.add: lambda a, b: a + b,
    scalar.sub: lambda a, b: a - b,
    scalar.mul: lambda a, b: a * b,
    scalar.neg: lambda a: -a,
    scalar.maximum: lambda a, b: sizes.maximum(a, b) if _cannot_wrap(a, b) else None,
    scalar.minimum: lambda a, b: sizes.minimum(a, b) if _cannot_wrap(a, b) else None,
    scalar.int_div: _quotient,
}


def folded_sizes(node: Apply, known: Mapping[Variable, Array], constants: ConstantFolder) -> Array | None:
    """The node's value as an array of sizes, if it does arithmetic on shapes. `known` holds earlier ones."""
    op, output = node.op, node.outputs[0]
    if (size := known_size(output)) is not None:
        return np.array(size, object)
    if not any(x in known for x in node.inputs) or output.dtype != "int64" or known_count(output) > MOST_AXES:
        return None
    values: list[Array] = []
    for position, x in enumerate(node.inputs):
        is_operand = op.connects(node, position, 0)
        value = known[x] if x in known and is_operand else constants.value(x)
        if value is None or value.dtype.kind not in "iO":
            return None
        if is_operand and x not in known and (value.size > SMALL or (abs(value) > sizes.MOST_ELEMENTS).any()):
            return None
        values.append(value.astype(object) if is_operand else value)
    result: Any
    if op.picks_elements or isinstance(op, UpdateSlice | Concatenate):
        (result,) = op.evaluate_outputs(values)
    elif op in _ARITHMETIC:
        result = np.frompyfunc(_ARITHMETIC[op], len(values), 1)(*values)
    elif isinstance(op, Reduce) and op.combiner in ("add", "mul") and not output.ndim:
        result = (sizes.total if op.combiner == "add" else sizes.product)(values[0].flat)
    else:
        return None
    elements = np.asarray(result).astype(object)
    return None if any(size is None for size in elements.flat) else elements
