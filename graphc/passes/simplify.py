"""Algebraic simplification, once shapes are known.

A rule takes a node of the program and returns a better way to compute its output, or None. It builds
that with the ordinary ops, and the specialiser simplifies what it returns in turn.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

from graphc.ir import sizes
from graphc.ir.constants import scalar_constant, scalar_value
from graphc.ir.dtypes import FLOATS, upcast
from graphc.ir.graph import Apply, Variable
from graphc.ir.op import Op
from graphc.ir.sizes import Shape
from graphc.ops import scalar
from graphc.ops.contraction import Contraction
from graphc.ops.control import IfElse, Require
from graphc.ops.elementwise import Cast, Elementwise, ScalarFunction, cast
from graphc.ops.gather import Gather
from graphc.ops.matmul import Matmul, as_matrices
from graphc.ops.primitive import Primitive, operand_of
from graphc.ops.reduce import Reduce
from graphc.ops.shape import (
    Broadcast,
    CheckLengths,
    DimShuffle,
    Reshape,
    SumTo,
    dimshuffle,
    drop_axes,
    insert_axes,
    pad_rank,
)
from graphc.ops.slicing import Concatenate, Slice, Update, UpdateSlice, spans
from graphc.ops.softmax import Normalisation
from graphc.passes.program import shape_of, size_of, size_variables

# (op, the output's shape, *inputs)
Rule = Callable[..., "Variable | None"]
_RULES: list[tuple[tuple[Any, ...], Rule]] = []

# A product with fewer multiplications than this costs less than a call to the tiled kernel.
_TINY_PRODUCT = 512
# A gradient's sum of this many float32 terms is good to a few roundings without float64.
_FEW_TERMS = 128


def _rewrites(*subjects: type[Op] | ScalarFunction) -> Callable[[Rule], Rule]:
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


def _broadcast(x: Variable, shape: Shape) -> Variable:
    return Broadcast().apply(x, *size_variables(shape)) if shape else x


def _padded_shape(x: Variable, ndim: int) -> Shape:
    return (1,) * (ndim - x.ndim) + shape_of(x)


def _uniform(x: Variable) -> Variable | None:
    """The scalar that fills `x`, if one does."""
    source = operand_of(x, Broadcast) or x
    return None if source.ndim else source


# Views


@_rewrites(Broadcast, Reshape, CheckLengths, SumTo, Require)
def same_shape(op: Op, shape: Shape, x: Variable, *_: Variable) -> Variable | None:
    return x if shape_of(x) == shape else None


@_rewrites(Slice)
def whole_slice(op: Slice, shape: Shape, x: Variable, *parts: Variable) -> Variable | None:
    selected = spans(op.layout, map(size_of, parts), shape_of(x))
    return x if selected == [(0, 1, length) for length in shape_of(x)] else None


@_rewrites(UpdateSlice)
def whole_update(
    op: UpdateSlice, shape: Shape, x: Variable, y: Variable, *parts: Variable
) -> Variable | None:
    if spans(op.layout, map(size_of, parts), shape) != [(0, 1, length) for length in shape]:
        return None
    return x + _broadcast(y, shape) if op.adds else _broadcast(y, shape)


@_rewrites(IfElse)
def known_branch(op: IfElse, shape: Shape, a: Variable, b: Variable, condition: Variable) -> Variable | None:
    taken = 1 if a is b else scalar_value(condition)
    return None if taken is None else a if taken else b


@_rewrites(Concatenate)
def join_of_one(op: Concatenate, shape: Shape, *parts: Variable) -> Variable | None:
    return parts[0] if len(parts) == 1 else None


@_rewrites(DimShuffle, Reshape, Slice, Gather, CheckLengths)
def view_of_uniform(op: Op, shape: Shape, x: Variable, *_: Variable) -> Variable | None:
    element = _uniform(x)
    return element and _broadcast(element, shape)


@_rewrites(Broadcast, Reshape)
def repeated_view(op: Primitive, shape: Shape, x: Variable, *_: Variable) -> Variable | None:
    source = operand_of(x, op)
    return source and op.apply(source, *size_variables(shape))


@_rewrites(Reshape)
def reshape_by_unit_axes(op: Reshape, shape: Shape, x: Variable, *_: Variable) -> Variable | None:
    """A shuffle never needs its operand in memory."""
    old = [axis for axis, length in enumerate(shape_of(x)) if length != 1]
    if [shape_of(x)[axis] for axis in old] != [length for length in shape if length != 1]:
        return None
    return dimshuffle(x, ["x" if length == 1 else old.pop(0) for length in shape])


@_rewrites(DimShuffle)
def shuffle_of_view(op: DimShuffle, shape: Shape, x: Variable) -> Variable | None:
    """Shuffles compose, and move inside a broadcast so that it can meet the ops that use it."""
    if x.owner is not None and isinstance(x.owner.op, DimShuffle):
        earlier = x.owner.op.order
        return dimshuffle(x.owner.inputs[0], ["x" if axis == "x" else earlier[axis] for axis in op.order])
    if source := operand_of(x, Broadcast):
        return _broadcast(op.apply(pad_rank(source, x.ndim)), shape)
    kept = ["x" if x.broadcastable[axis] else axis for axis in range(x.ndim)]
    return x if [axis if axis == "x" else kept[axis] for axis in op.order] == kept else None


# Reductions


@_rewrites(Normalisation)
def expand_normalisation(op: Normalisation, shape: Shape, x: Variable) -> Variable:
    return op.expand(x)


@_rewrites(Contraction)
def expand_contraction(op: Contraction, shape: Shape, *factors: Variable) -> Variable:
    return op.expand(factors, [shape_of(x) for x in factors])


@_rewrites(SumTo)
def sum_over_known_axes(op: SumTo, shape: Shape, x: Variable, *_: Variable) -> Variable | None:
    """What remains a SumTo has a length that may or may not turn out to be 1."""
    extra = x.ndim - len(shape)
    axes = tuple(a for a in range(x.ndim) if a < extra or (shape[a - extra] == 1 and not x.broadcastable[a]))
    if axes:
        # Along the last axis, the lanes of a vector each take a share of the terms.
        few = sizes.at_most(
            sizes.product(shape_of(x)[a] for a in axes), _FEW_TERMS * (8 if x.ndim - 1 in axes else 1)
        )
        total = Reduce("add", axes, widens=not few, in_blocks=not few and x.dtype == "float32").apply(x)
        summed = insert_axes(total, [axis - extra for axis in axes if axis >= extra])
        return op.apply(summed, *size_variables(shape))
    if all(new == old or sizes.equal(new, 1) == 0 for new, old in zip(shape, shape_of(x), strict=True)):
        return CheckLengths(tuple(range(x.ndim))).apply(x, *size_variables(shape))
    return None


@_rewrites(Reduce)
def reduce_less(op: Reduce, shape: Shape, x: Variable) -> Variable | None:
    if all(x.broadcastable[axis] for axis in op.axes):
        return drop_axes(x, op.axes)
    if op.widens and op.combiner == "add" and sizes.product(shape_of(x)[axis] for axis in op.axes) == 2:
        return replace(op, widens=False).apply(x)  # one rounding either way
    # The check has been made, and without the flag the node can merge with its twin.
    return replace(op, needs_elements=False).apply(x) if op.needs_elements else None


@_rewrites(Reduce)
def sum_of_copies(op: Reduce, shape: Shape, x: Variable) -> Variable | None:
    source = operand_of(x, Broadcast)
    if source is None or op.combiner != "add" or x.dtype == "bool":
        return None
    old = _padded_shape(source, x.ndim)
    copies = sizes.product(shape_of(x)[axis] for axis in op.axes if old[axis] == 1)
    # An empty sum is zero even where the element is NaN.
    if not sizes.at_most(1, copies) or any(old[axis] not in (1, shape_of(x)[axis]) for axis in op.axes):
        return None
    return _broadcast(op.apply(pad_rank(source, x.ndim)) * cast(size_variables((copies,))[0], x.dtype), shape)


@_rewrites(Matmul)
def product_as_sum(op: Matmul, shape: Shape, x: Variable, y: Variable) -> Variable | None:
    """A thin or tiny product is bound by memory, and gains from fusion. The tiled kernel has no integers."""
    lengths = (*shape_of(x)[-2:], shape_of(y)[-1])
    tiny = sizes.at_most(sizes.product(lengths), _TINY_PRODUCT)
    if x.dtype in FLOATS and min(x.ndim, y.ndim) > 1 and 1 not in lengths and not tiny:
        return None
    a, b, added = as_matrices(x, y)
    # The inner lengths are equal, not merely compatible.
    b = CheckLengths((b.ndim - 2,)).apply(b, *size_variables(shape_of(x)[-1:]))
    terms = insert_axes(a, [a.ndim]) * insert_axes(b, [b.ndim - 2])
    return drop_axes(Reduce("add", (terms.ndim - 2,), widens=False).apply(terms), added)


# Arithmetic


@_rewrites(Elementwise)
def broadcast_last(op: Elementwise, shape: Shape, *inputs: Variable) -> Variable | None:
    """Computes on the elements that differ, which also exposes constants to the rules below."""
    sources = [operand_of(x, Broadcast) or x for x in inputs]
    return None if tuple(sources) == inputs else _broadcast(op.apply(*sources), shape)


_NEUTRAL = {scalar.add: 0, scalar.sub: 0, scalar.mul: 1, scalar.true_div: 1, scalar.or_: 0, scalar.xor: 0}
_COMMUTATIVE = (scalar.add, scalar.mul, scalar.and_, scalar.or_, scalar.xor, scalar.eq, scalar.neq)


@_rewrites(*_COMMUTATIVE)
def constant_second(op: ScalarFunction, shape: Shape, x: Variable, y: Variable) -> Variable | None:
    return op.apply(y, x) if scalar_value(x) is not None else None


@_rewrites(*_NEUTRAL)
def neutral_operand(op: ScalarFunction, shape: Shape, x: Variable, y: Variable) -> Variable | None:
    return x if scalar_value(y) == _NEUTRAL[op] else None


@_rewrites(scalar.and_)
def known_conjunct(op: ScalarFunction, shape: Shape, x: Variable, y: Variable) -> Variable | None:
    if x.dtype != "bool" or scalar_value(y) is None:
        return None
    return x if scalar_value(y) else _broadcast(y, shape)


@_rewrites(scalar.switch)
def known_choice(
    op: ScalarFunction, shape: Shape, condition: Variable, x: Variable, y: Variable
) -> Variable | None:
    if (known := scalar_value(condition)) is not None:
        return _broadcast(x if known else y, shape)
    opposite = operand_of(condition, scalar.invert)
    return opposite and op.apply(opposite, y, x)


@_rewrites(scalar.neg, scalar.invert)
def involution(op: ScalarFunction, shape: Shape, x: Variable) -> Variable | None:
    return operand_of(x, op)


@_rewrites(scalar.add, scalar.sub)
def negated_term(op: ScalarFunction, shape: Shape, x: Variable, y: Variable) -> Variable | None:
    if positive := operand_of(y, scalar.neg):
        return x - positive if op is scalar.add else x + positive
    positive = operand_of(x, scalar.neg) if op is scalar.add else None
    return positive and y - positive


@_rewrites(Reduce)
def sum_of_negated(op: Reduce, shape: Shape, x: Variable) -> Variable | None:
    positive = operand_of(x, scalar.neg) if op.combiner == "add" else None
    return positive and scalar.sub(0, op.apply(positive))  # a plain negation would turn 0 into -0


def _power_of_two(x: Variable) -> float | None:
    number = scalar_value(x) if x.dtype in FLOATS and not x.ndim else None
    return number if number is not None and abs(math.frexp(number)[0]) == 0.5 else None


@_rewrites(scalar.mul)
def exact_factors(op: ScalarFunction, shape: Shape, x: Variable, y: Variable) -> Variable | None:
    """Signs and doublings lose nothing, so they join a constant factor."""
    if y.ndim or x.dtype not in FLOATS or (factor := scalar_value(y)) is None or x.owner is None:
        return None
    if x.owner.op is scalar.neg:
        return x.owner.inputs[0] * -factor
    earlier = _power_of_two(x.owner.inputs[1]) if x.owner.op is scalar.mul else None
    if earlier is None or not 1 <= abs(earlier) <= 16 or not abs(factor) < 1e30:
        return None
    return x.owner.inputs[0] * (earlier * factor)


@_rewrites(scalar.true_div)
def exact_reciprocal(op: ScalarFunction, shape: Shape, x: Variable, y: Variable) -> Variable | None:
    divisor = scalar_value(y)
    if divisor is None or abs(math.frexp(divisor)[0]) != 0.5 or not 1e-30 < abs(divisor) < 1e30:
        return None
    return x * (1 / divisor)


@_rewrites(scalar.pow_)
def power_by_multiplying(op: ScalarFunction, shape: Shape, x: Variable, y: Variable) -> Variable | None:
    exponent = scalar_value(y)
    if exponent is None or not abs(exponent) <= 16:
        return None
    if exponent in (0, 0.5, 1):
        return (
            x
            if exponent == 1
            else scalar.sqrt(x)
            if exponent
            else _broadcast(scalar_constant(1, x.dtype), shape)
        )
    if exponent < 0:
        if exponent == -0.5:
            # Unlike the root, the power is +0 at minus infinity and +inf at -0.
            return 1 / scalar.sqrt(scalar.switch(scalar.isinf(x) | scalar.eq(x, 0), abs(x), x))
        return (1 / x) ** -exponent if x.dtype in FLOATS and exponent == int(exponent) else None
    if exponent != int(exponent):
        return None
    half = op.apply(x, scalar_constant(exponent // 2, x.dtype))
    return half * half * x if exponent % 2 else half * half


@_rewrites(Cast)
def cast_of_exact_cast(op: Cast, shape: Shape, x: Variable) -> Variable | None:
    source = operand_of(x, Cast)
    if source is None or upcast(source.dtype, x.dtype) != x.dtype:
        return None
    return None if source.dtype[1:].endswith("nt64") else cast(source, op.dtype)


def _additions_to_zeros(x: Variable) -> list[Apply]:
    """The updates that make `x`, first to last, if it is nothing but additions to parts of zeros."""
    updates = []
    while x.owner is not None and isinstance(x.owner.op, Update) and x.owner.op.adds:
        updates.append(x.owner)
        x = x.owner.inputs[0]
    element = _uniform(x)
    return updates[::-1] if element is not None and scalar_value(element) == 0 else []


@_rewrites(scalar.add)
def add_into_update(op: ScalarFunction, shape: Shape, *terms: Variable) -> Variable | None:
    """x + zeros.at[key].add(y) -> x.at[key].add(y): the gradient of indexing needs no array of zeros."""
    ways = [
        (updates, dense)
        for sparse, dense in (terms[::-1], terms)
        if shape_of(sparse) == shape and (updates := _additions_to_zeros(sparse))
    ]
    if not ways:
        return None
    updates, dense = min(ways, key=lambda way: len(way[0]))
    total = _broadcast(dense, shape)
    for node in updates:
        assert isinstance(node.op, Update)
        total = node.op.apply(total, *node.inputs[1:])
    return total
