"""Rewrites of the ops that only move elements."""

from graphc.ir.constants import scalar_value
from graphc.ir.graph import Variable
from graphc.ir.op import Op
from graphc.ir.sizes import Shape
from graphc.ops import scalar
from graphc.ops.concatenate import Concatenate
from graphc.ops.control import IfElse, Require
from graphc.ops.indexing import Lookup
from graphc.ops.primitive import Primitive, operand_of, shape_of
from graphc.ops.scalar_function import ScalarFunction
from graphc.ops.shape import Broadcast, CheckLengths, DimShuffle, Reshape, SumTo, dimshuffle, pad_rank
from graphc.ops.slicing import Slice, UpdateSlice, spans
from graphc.passes.shapes.program import size_of, size_variables
from graphc.passes.simplify.table import rewrites, stretched_to, uniform_element


@rewrites(Broadcast, Reshape, CheckLengths, SumTo, Require)
def same_shape(op: Op, shape: Shape, x: Variable, *_: Variable) -> Variable | None:
    return x if shape_of(x) == shape else None


@rewrites(Slice)
def whole_slice(op: Slice, shape: Shape, x: Variable, *parts: Variable) -> Variable | None:
    selected = spans(op.layout, map(size_of, parts), shape_of(x))
    return x if selected == [(0, 1, length) for length in shape_of(x)] else None


@rewrites(UpdateSlice)
def whole_update(
    op: UpdateSlice, shape: Shape, x: Variable, y: Variable, *parts: Variable
) -> Variable | None:
    if spans(op.layout, map(size_of, parts), shape) != [(0, 1, length) for length in shape]:
        return None
    return x + stretched_to(y, shape) if op.adds else stretched_to(y, shape)


@rewrites(IfElse)
def known_branch(op: IfElse, shape: Shape, a: Variable, b: Variable, condition: Variable) -> Variable | None:
    taken = 1 if a is b else scalar_value(condition)
    return None if taken is None else a if taken else b


@rewrites(Concatenate)
def join_of_one(op: Concatenate, shape: Shape, *parts: Variable) -> Variable | None:
    return parts[0] if len(parts) == 1 else None


@rewrites(DimShuffle, Reshape, Lookup, CheckLengths)
def view_of_uniform(op: Op, shape: Shape, x: Variable, *_: Variable) -> Variable | None:
    element = uniform_element(x)
    return element and stretched_to(element, shape)


@rewrites(Broadcast, Reshape)
def repeated_view(op: Primitive, shape: Shape, x: Variable, *_: Variable) -> Variable | None:
    source = operand_of(x, op)
    return source and op.apply(source, *size_variables(shape))


@rewrites(Reshape)
def reshape_by_unit_axes(op: Reshape, shape: Shape, x: Variable, *_: Variable) -> Variable | None:
    """A shuffle never needs its operand in memory."""
    old = [axis for axis, length in enumerate(shape_of(x)) if length != 1]
    if [shape_of(x)[axis] for axis in old] != [length for length in shape if length != 1]:
        return None
    return dimshuffle(x, ["x" if length == 1 else old.pop(0) for length in shape])


@rewrites(Reshape)
def merge_before_scaling(op: Reshape, shape: Shape, x: Variable, *lengths: Variable) -> Variable | None:
    """reshape(x * c) -> reshape(x) * c. Merging axes needs a stored operand, as `x` is likelier to be."""
    node = x.owner
    if len(shape) >= x.ndim or node is None or node.op not in (scalar.mul, scalar.true_div):
        return None
    tensor, factor = node.inputs
    return None if factor.ndim else node.op.outputs_for(op.apply(tensor, *lengths), factor)[0]


@rewrites(scalar.mul, scalar.true_div)
def scale_before_splitting(
    op: ScalarFunction, shape: Shape, x: Variable, factor: Variable
) -> Variable | None:
    """reshape(x) * c -> reshape(x * c), which fuses with the work on `x`, since that has the same axes."""
    merged = operand_of(x, Reshape)
    if merged is None or factor.ndim or merged.ndim >= x.ndim or merged.owner is None:
        return None
    return Reshape().apply(op.apply(merged, factor), *size_variables(shape))


@rewrites(DimShuffle)
def shuffle_of_view(op: DimShuffle, shape: Shape, x: Variable) -> Variable | None:
    """Shuffles compose, and move inside a broadcast so that it can meet the ops that use it."""
    if x.owner is not None and isinstance(x.owner.op, DimShuffle):
        earlier = x.owner.op.order
        return dimshuffle(x.owner.inputs[0], ["x" if axis == "x" else earlier[axis] for axis in op.order])
    if source := operand_of(x, Broadcast):
        return stretched_to(op.apply(pad_rank(source, x.ndim)), shape)
    kept = ["x" if x.broadcastable[axis] else axis for axis in range(x.ndim)]
    return x if [axis if axis == "x" else kept[axis] for axis in op.order] == kept else None
