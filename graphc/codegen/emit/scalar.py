"""The machine code of each scalar function, for any number of lanes. None of it can trap or yield poison."""

import operator
from collections.abc import Callable
from functools import partial

from graphc.codegen.emit import formulas
from graphc.codegen.llvm.values import BITS, Value, intrinsic, select
from graphc.codegen.maths import ROUTINES
from graphc.ir.dtypes import HALVES, INTEGERS


def cast(x: Value, dtype: str) -> Value:
    """A float outside an integer's range gives what x86 gives NumPy, on every processor."""
    if not x.is_float or dtype not in INTEGERS:
        return x.cast(dtype)
    if x.dtype in HALVES:
        x = x.cast("float32")
    if dtype == "uint64":
        high = x >= 2.0**63
        low = cast(select(high, x - 2.0**63, x), "int64").cast(dtype)
        return select(high, low ^ (1 << 63), low)
    through = "int64" if dtype in ("int64", "uint32") else "int32"
    limit = 2.0 ** (BITS[through] - 1)
    return select(abs(x) < limit, x, -limit).cast(through).cast(dtype)


def _integer_divmod(a: Value, b: Value) -> tuple[Value, Value]:
    """Rounds towards minus infinity. Division by 0 gives 0, and the least integer over -1 wraps round."""
    awkward = (b.eq(0) | b.eq(-1)) if a.is_signed else b.eq(0)
    divisor = select(awkward, b.like(1), b)
    quotient = a / divisor
    rest = a - quotient * divisor
    if a.is_signed:
        overshot = rest.ne(0) & ((rest ^ b) < 0)
        quotient = select(b.eq(-1), -a, quotient - overshot.cast(a.dtype))
        rest = select(overshot, rest + b, rest)
    return select(b.eq(0), 0, quotient), rest


def _float_divmod(a: Value, b: Value) -> tuple[Value, Value]:
    """From the exact remainder, so that the pair is consistent where a / b rounds up to an integer."""
    rest = a % b
    overshot = rest.ne(0) & ((b < 0) ^ (rest < 0))
    quotient = intrinsic("roundeven", (a - rest) / b) - overshot.cast(a.dtype)
    quotient = select(
        b.eq(0), a / b, select(quotient.eq(0), intrinsic("copysign", quotient, a / b), quotient)
    )
    return quotient, select(rest.eq(0), intrinsic("copysign", rest, b), select(overshot, rest + b, rest))


def _divmod(a: Value, b: Value) -> tuple[Value, Value]:
    return _float_divmod(a, b) if a.is_float else _integer_divmod(a, b)


def _power(base: Value, exponent: Value) -> Value:
    if base.is_float:
        return ROUTINES["pow"](base, exponent)
    builder, negative = base.builder, exponent < 0
    result, square, bits = (
        builder.register(base.dtype, base.lanes, start)
        for start in (1, base, select(negative, exponent & 1, exponent))
    )
    with builder.forever() as leave:
        left, factor, product = bits.get(), square.get(), result.get()
        with builder.when(~left.ne(0).any()):
            leave()
        result.set(select((left & 1).ne(0), product * factor, product))
        square.set(factor * factor)
        bits.set(left >> 1)
    return select(negative & abs(base).ne(1), 0, result.get())


def _shift(move: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    """A shift by the width or more, or by a negative count, moves every bit out."""

    def shift(x: Value, count: Value) -> Value:
        last = BITS[x.dtype] - 1
        return select(
            (count < 0) | (count > last), move(move(x, x.like(last)), x.like(1)), move(x, count & last)
        )

    return shift


def _extreme(beats: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    def extreme(a: Value, b: Value) -> Value:
        # A NaN in `a` loses no comparison. Only `b` needs a test, which keeps a running maximum quick.
        best = select(beats(b, a), b, a)
        return select(b.ne(b), b, best) if b.is_float else best

    return extreme


def _clip(x: Value, low: Value, high: Value) -> Value:
    inside = select(x < low, low, select(x > high, high, x))
    return select(low.ne(low), low, select(high.ne(high), high, inside)) if x.is_float else inside


def _rounding(name: str) -> Callable[[Value], Value]:
    return lambda x: intrinsic(name, x) if x.is_float else x


def _wrap(index: Value, length: Value) -> Value:
    """Counts a negative index from the end. It was checked, but another thread may have changed it since."""
    position = select(index < 0, index + length, index)
    return select(position.cast("uint64") < length.cast("uint64"), position, 0)


def _sign(x: Value) -> Value:
    return select(x > 0, 1, select(x < 0, -1, select(x.eq(0), 0, x)))


# Operands arrive with one dtype and one number of lanes; a condition is bool.
CODE: dict[str, Callable[..., Value]] = ROUTINES | {
    "add": lambda a, b: a | b if a.dtype == "bool" else a + b,
    "mul": lambda a, b: a & b if a.dtype == "bool" else a * b,
    "sub": operator.sub,
    "true_div": operator.truediv,
    "int_div": lambda a, b: _divmod(a, b)[0],
    "mod": lambda a, b: _divmod(a, b)[1],
    "pow": _power,
    "neg": operator.neg,
    "abs": abs,
    "sgn": _sign,
    "sqrt": lambda x: intrinsic("sqrt", x),
    "floor": _rounding("floor"),
    "ceil": _rounding("ceil"),
    "trunc": _rounding("trunc"),
    "round_half_to_even": _rounding("roundeven"),
    "round_half_away_from_zero": _rounding("round"),
    "lt": operator.lt,
    "le": operator.le,
    "gt": operator.gt,
    "ge": operator.ge,
    "eq": Value.eq,
    "neq": Value.ne,
    "isnan": lambda x: x.ne(x),
    "isinf": lambda x: abs(x).eq(float("inf")) if x.is_float else x.ne(x),
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "invert": operator.invert,
    "left_shift": _shift(operator.lshift),
    "right_shift": _shift(operator.rshift),
    "switch": select,
    "masked": lambda mask, d: select(mask, d, 0),
    "maximum": _extreme(operator.gt),
    "minimum": _extreme(operator.lt),
    "clip": _clip,
    "relu": lambda x: select(x < 0, 0, x),
    "wrap": _wrap,
    "cast": cast,
}
CODE |= {name: partial(formulas.emit, CODE, name) for name in formulas.FORMULAS}
