"""Rewrites of elementwise ops."""

import math

from graphc.ir.constants import scalar_constant, scalar_value
from graphc.ir.dtypes import FLOATS, upcast
from graphc.ir.graph import Constant, Variable
from graphc.ir.sizes import Shape
from graphc.ops import scalar
from graphc.ops.elementwise import Cast, Elementwise, cast
from graphc.ops.primitive import operand_of
from graphc.ops.scalar_function import ScalarFunction
from graphc.ops.shape import Broadcast
from graphc.passes.simplify.table import rewrites, stretched_to


@rewrites(Elementwise)
def broadcast_last(op: Elementwise, shape: Shape, *inputs: Variable) -> Variable | None:
    """Computes on the elements that differ, which also exposes constants to the rules below."""
    sources = [operand_of(x, Broadcast) or x for x in inputs]
    return None if tuple(sources) == inputs else stretched_to(op.apply(*sources), shape)


_NEUTRAL = {scalar.add: 0, scalar.sub: 0, scalar.mul: 1, scalar.true_div: 1, scalar.or_: 0, scalar.xor: 0}
_COMMUTATIVE = (scalar.add, scalar.mul, scalar.and_, scalar.or_, scalar.xor, scalar.eq, scalar.neq)


@rewrites(*_COMMUTATIVE)
def constant_second(op: ScalarFunction, shape: Shape, x: Variable, y: Variable) -> Variable | None:
    return op.apply(y, x) if scalar_value(x) is not None else None


@rewrites(*_NEUTRAL)
def neutral_operand(op: ScalarFunction, shape: Shape, x: Variable, y: Variable) -> Variable | None:
    return x if scalar_value(y) == _NEUTRAL[op] else None


@rewrites(scalar.and_, scalar.or_)
def known_truth(op: ScalarFunction, shape: Shape, x: Variable, y: Variable) -> Variable | None:
    if x.dtype != "bool" or scalar_value(y) is None:
        return None
    return x if scalar_value(y) == (op is scalar.and_) else stretched_to(y, shape)


@rewrites(scalar.switch)
def known_choice(
    op: ScalarFunction, shape: Shape, condition: Variable, x: Variable, y: Variable
) -> Variable | None:
    if (known := scalar_value(condition)) is not None:
        return stretched_to(x if known else y, shape)
    if x is y:
        return stretched_to(x, shape)
    if x.dtype == "bool" and (scalar_value(x), scalar_value(y)) == (True, False):
        return stretched_to(condition, shape)
    opposite = operand_of(condition, scalar.invert)
    return opposite and op.apply(opposite, y, x)


@rewrites(scalar.masked)
def known_mask(op: ScalarFunction, shape: Shape, mask: Variable, x: Variable) -> Variable | None:
    return x if scalar_value(mask) or operand_of(x, op) is mask else None


@rewrites(scalar.neg, scalar.invert)
def involution(op: ScalarFunction, shape: Shape, x: Variable) -> Variable | None:
    return operand_of(x, op)


@rewrites(scalar.add, scalar.sub)
def negated_term(op: ScalarFunction, shape: Shape, x: Variable, y: Variable) -> Variable | None:
    if positive := operand_of(y, scalar.neg):
        return x - positive if op is scalar.add else x + positive
    positive = operand_of(x, scalar.neg) if op is scalar.add else None
    return positive and y - positive


def _power_of_two(x: Variable) -> float | None:
    number = scalar_value(x) if x.dtype in FLOATS and not x.ndim else None
    return number if number is not None and abs(math.frexp(number)[0]) == 0.5 else None


@rewrites(scalar.mul)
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


@rewrites(scalar.true_div)
def exact_reciprocal(op: ScalarFunction, shape: Shape, x: Variable, y: Variable) -> Variable | None:
    divisor = scalar_value(y)
    if divisor is None or abs(math.frexp(divisor)[0]) != 0.5 or not 1e-30 < abs(divisor) < 1e30:
        return None
    return x * (1 / divisor)


@rewrites(scalar.pow_)
def power_by_multiplying(op: ScalarFunction, shape: Shape, x: Variable, y: Variable) -> Variable | None:
    exponent = scalar_value(y)
    if exponent is None or not abs(exponent) <= 16:
        return None
    if exponent == 0:
        return stretched_to(scalar_constant(1, x.dtype), shape)
    if exponent in (0.5, 1):
        return x if exponent == 1 else scalar.sqrt(x)
    if exponent < 0:
        if exponent == -0.5:
            # Unlike the root, the power is +0 at minus infinity and +inf at -0.
            return 1 / scalar.sqrt(scalar.switch(scalar.isinf(x) | scalar.eq(x, 0), abs(x), x))
        return (1 / x) ** -exponent if x.dtype in FLOATS and exponent == int(exponent) else None
    if exponent != int(exponent):
        return None
    half = op.apply(x, scalar_constant(exponent // 2, x.dtype))
    return half * half * x if exponent % 2 else half * half


@rewrites(scalar.log)
def log_of_sign(op: ScalarFunction, shape: Shape, x: Variable) -> Variable | None:
    """It is what remains of a sign that spoils a logarithm where a scale is not positive."""
    if (t := operand_of(x, scalar.sgn)) is None:
        return None
    zero, lowest, undefined = (scalar_constant(value, x.dtype) for value in (0, -math.inf, math.nan))
    return scalar.switch(t > 0, zero, scalar.switch(scalar.eq(t, 0), lowest, undefined))


@rewrites(Cast)
def cast_of_exact_cast(op: Cast, shape: Shape, x: Variable) -> Variable | None:
    if x.dtype == op.dtype:
        return x
    source = operand_of(x, Cast)
    if source is None or upcast(source.dtype, x.dtype) != x.dtype:
        return None
    return None if source.dtype in ("int64", "uint64") else cast(source, op.dtype)


@rewrites(scalar.add)
def term_added_twice(op: ScalarFunction, shape: Shape, x: Variable, term: Variable) -> Variable | None:
    """(a + t) + t -> a + (t + t) in the gradient of a square, so that t is read once and needs no buffer."""
    node = x.owner
    is_repeated = node is not None and node.op is op and node.inputs[1] is term and node.inputs[0] is not term
    return node.inputs[0] + (term + term) if node and is_repeated and node.origin.in_gradient else None


def _is_number(x: Variable) -> bool:
    return isinstance(x, Constant) and not x.ndim


def _as_select(x: Variable) -> tuple[Variable, ...] | None:
    """The condition and the constants, if `x` is a choice between two, such as `(1 - mask) * -1e9`."""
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
