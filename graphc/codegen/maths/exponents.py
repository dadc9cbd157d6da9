"""Putting an exponent on a float, taking it off, and inverting a float.

AVX-512 has instructions for these. The first two give the same bits as the portable code, so a result does
not depend on which of the two the lane count picks.
"""

import math

from graphc.codegen.llvm.values import Value, multiply_add, select
from graphc.codegen.maths.floats import bits_of, format_of

_CURRENT_ROUNDING = 4
_FROM_THREE_QUARTERS_AND_NAN_IF_NEGATIVE = 0b1111


def scale(x: Value, exponent: Value, twice_biased: Value) -> Value:
    """x * 2^exponent, rounded once. The low bits of `twice_biased` are exponent + 2 * bias."""
    if _fills_avx512_registers(x):
        return _avx512("scalef", x, exponent)
    # Two factors reach the subnormals and the top binade, which one cannot.
    shift = format_of(x).fraction_bits
    first = (twice_biased >> 1) << shift
    second = (twice_biased << shift) - first
    return x * first.bitcast(x.dtype) * second.bitcast(x.dtype)


def decompose(x: Value) -> tuple[Value, Value]:
    """The mantissa in [0.75, 1.5) and the exponent, as floats.

    The exponent of zero, infinity, NaN or a negative number is its logarithm: -inf, inf or NaN.
    """
    if _fills_avx512_registers(x):
        mantissa = _avx512("getmant", x, control=_FROM_THREE_QUARTERS_AND_NAN_IF_NEGATIVE)
        return mantissa, _avx512("getexp", x) - _avx512("getexp", mantissa)
    layout = format_of(x)
    shift, subnormal = layout.fraction_bits, x < layout.smallest_normal
    half_binade = 1 << shift - 1
    bits = bits_of(select(subnormal, x * 2.0**shift, x)) + half_binade
    mantissa = (bits & (1 << shift) - 1) + ((layout.bias << shift) - half_binade)
    # The field is converted by making it the low bits of 2^shift, since AVX2 cannot convert int64.
    field = ((bits >> shift) | (layout.bias + shift) << shift).bitcast(x.dtype)
    origin = 2.0**shift + layout.bias
    exponent = select(x < math.inf, field - select(subnormal, x.like(origin + shift), origin), x)
    return mantissa.bitcast(x.dtype), select(x > 0, exponent, select(x.eq(0), x.like(-math.inf), math.nan))


def reciprocal(x: Value) -> Value:
    """1 / x to within an ulp, for a finite x >= 1. A second division would slow a loop of 512-bit vectors."""
    if not x.builder.target.has("avx512f"):
        return 1 / x
    # Every lane count takes the same estimate, so that all give the same bits.
    count = 512 // format_of(x).width
    if x.lanes >= count:
        result = _avx512("rcp14", x)
    elif x.lanes > 1:
        result = _avx512("rcp14", x.shuffle([i % x.lanes for i in range(count)])).shuffle([*range(x.lanes)])
    else:
        result = _avx512("rcp14", x.splat(count)).lane(0)
    for _ in range(format_of(x).width // 32):  # each of Newton's steps doubles its 14 bits
        result = multiply_add(multiply_add(-x, result, 1), result, result)
    return result


def _fills_avx512_registers(x: Value) -> bool:
    return x.builder.target.has("avx512f") and x.lanes * format_of(x).width in (512, 1024, 2048, 4096)


def _avx512(instruction: str, *operands: Value, control: int | None = None) -> Value:
    x = operands[0]
    builder, lanes = x.builder, x.lanes
    if lanes * format_of(x).width > 512:
        low, high = (
            _avx512(instruction, *(operand.shuffle(half) for operand in operands), control=control)
            for half in (range(lanes // 2), range(lanes // 2, lanes))
        )
        return low.shuffle(range(lanes), high)
    suffix = f"{instruction}.{'ps' if x.dtype == 'float32' else 'pd'}.512"
    controls = [] if control is None else [builder.constant(control, "int32")]
    arguments = [*operands, *controls, x.like(0), builder.constant(-1, f"int{lanes}")]
    if instruction == "rcp14":  # an estimate has no rounding mode
        return builder.call(f"llvm.x86.avx512.{suffix}", x.dtype, *arguments, lanes=lanes, pure=True)
    arguments.append(builder.constant(_CURRENT_ROUNDING, "int32"))
    return builder.call(f"llvm.x86.avx512.mask.{suffix}", x.dtype, *arguments, lanes=lanes, pure=True)
