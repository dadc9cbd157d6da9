"""Numbers, arrays and nested lists of variables as operands."""

from collections.abc import Iterator, Sequence
from typing import Any

from graphc.ir.constants import as_variable, constant, is_python_number
from graphc.ir.graph import TensorLike, Variable
from graphc.ir.origin import misuse
from graphc.ops.concatenate import Concatenate
from graphc.ops.promotion import common_dtype, converted, stays_weak
from graphc.ops.shape import CheckLengths, insert_axes, lengths


def as_tensor(x: TensorLike, name: str | None = None) -> Variable:
    if isinstance(x, Variable):
        return as_variable(x)
    if holds_variables(x):
        return _stack_nested(x, iter(promoted([*_leaves(x)])))
    return constant(x, name)


def as_operand(x: TensorLike) -> TensorLike:
    """A variable, or a Python number, which will take its dtype from the other operands."""
    return x if is_python_number(x) else as_tensor(x)


def promoted(values: Sequence[TensorLike]) -> list[Variable]:
    """The values as variables of one dtype."""
    operands = [as_operand(x) for x in values]
    dtype = common_dtype(operands)
    weak = stays_weak(operands, dtype)
    return [converted(x, dtype, weak) for x in operands]


def describe(x: Variable) -> str:
    """A variable's label and type, for an error message."""
    return x.label if x.label.endswith(str(x.type)) else f"{x.label} ({x.type})"


def require_one_rank(parts: Sequence[Variable], verb: str, error: type[Exception]) -> None:
    for x in parts:
        if x.ndim != parts[0].ndim:
            message = f"Cannot {verb} {describe(parts[0])} and {describe(x)}: their numbers of axes differ."
            raise misuse(error, message)


def stacked(parts: Sequence[Variable], axis: int = 0) -> Variable:
    """Variables of one dtype, joined along a new axis."""
    require_one_rank(parts, "stack", TypeError)
    first, *others = parts
    if first.ndim:
        check = CheckLengths(tuple(range(first.ndim)), purpose=f"{first.label}, which it is stacked with")
        others = [check.apply(x, *lengths(first)) for x in others]
    return Concatenate(axis).apply(*(insert_axes(x, [axis]) for x in (first, *others)))


def holds_variables(value: object) -> bool:
    return any(isinstance(leaf, Variable) for leaf in _leaves(value))


def _leaves(value: object) -> Iterator[Any]:
    if isinstance(value, list | tuple) and value:
        for item in value:
            yield from _leaves(item)
    else:
        yield value


def _stack_nested(value: TensorLike, leaves: Iterator[Variable]) -> Variable:
    if isinstance(value, list | tuple) and value:
        return stacked([_stack_nested(item, leaves) for item in value])
    return next(leaves)
