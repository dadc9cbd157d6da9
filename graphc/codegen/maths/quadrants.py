"""Reducing an angle: x = n pi / 2 + r with |r| about pi / 4 at most."""

import math
from functools import partial

from graphc.codegen.llvm.values import Value, multiply_add, select
from graphc.codegen.maths.coefficients import HALF_PI_PARTS, PI_PARTS, TWO_OVER_PI_WORDS
from graphc.codegen.maths.floats import bits_of, format_of, round_product

# Below these, n times a part of pi / 2 is exact.
_HUGE = {"float32": 25_000.0, "float64": 1_600_000.0}


def reduce_angle(x: Value) -> tuple[Value, Value]:
    """For x >= 0: r, and an integer whose low two bits are those of n."""
    n, quadrant = round_product(x, 2 / math.pi)
    builder, r = x.builder, _subtract_quadrants(x, n)
    remainders, quadrants = (builder.register(v.dtype, v.lanes, v) for v in (r, quadrant))
    with builder.when((x > _HUGE[x.dtype]).any(), rarely=True):
        new_remainders, new_quadrants = _on_stack(r), _on_stack(quadrant)
        mend = partial(_mend_huge_angles, x.dtype, x.lanes, quadrant.dtype)
        builder.subroutine(
            (_mend_huge_angles, x.dtype, x.lanes), mend, _on_stack(x), new_remainders, new_quadrants
        )
        remainders.set(builder.load(new_remainders, x.dtype, x.lanes))
        quadrants.set(builder.load(new_quadrants, quadrant.dtype, x.lanes))
    return remainders.get(), quadrants.get()


def _mend_huge_angles(
    dtype: str, lanes: int, word: str, angles: Value, remainders: Value, quadrants: Value
) -> Value:
    """In memory, one lane at a time."""
    builder = angles.builder
    # A float32 has too small an exponent to reach the later words.
    words = TWO_OVER_PI_WORDS[: format_of(builder.constant(0, dtype)).bias // 64 + 5]
    table = _on_stack(builder.vector(words, "uint64"))
    with builder.loop(0, lanes, nonempty=True) as lane:
        angle = builder.get(angles, lane, dtype)
        with builder.when((angle > _HUGE[dtype]) & (angle < math.inf)):
            r, quadrant = _reduce_huge_angle(angle.cast("float64"), table)
            builder.put(remainders, lane, r.cast(dtype))
            builder.put(quadrants, lane, quadrant.cast(word))
    return remainders


def _subtract_quadrants(x: Value, n: Value) -> Value:
    *leading, middle, small, smallest = HALF_PI_PARTS[x.dtype]
    for part in leading:
        x = multiply_add(n, -part, x)
    # This is the first step that can round. What it loses goes into the next.
    r = multiply_add(n, -middle, x)
    lost = multiply_add(n, -middle, x - r)
    return multiply_add(n, -smallest, r + multiply_add(n, -small, lost))


def _on_stack(vector: Value) -> Value:
    address = vector.builder.stack(8 * vector.lanes)
    vector.builder.store(address, vector)
    return address


def _reduce_huge_angle(x: Value, table: Value) -> tuple[Value, Value]:
    """Payne and Hanek's reduction of one float64, in 192-bit fixed point with two integer bits."""
    builder, bits = x.builder, bits_of(x)
    mantissa = (bits & (1 << 52) - 1) | 1 << 52
    # x is mantissa * 2^exponent, so the first exponent - 2 fractional bits of 2 / pi add whole turns.
    skipped = (bits >> 52) + (64 - 2 - 1075)
    shift = skipped & 63
    words = [builder.get(table, (skipped >> 6) + i, "uint64") for i in range(4)]
    window = [(words[i] << shift) | (words[i + 1] >> 1 >> 63 - shift) for i in range(3)]
    carried = _multiply_high(mantissa, window[2])
    middle = mantissa * window[1] + carried
    top = mantissa * window[0] + _multiply_high(mantissa, window[1]) + (middle < carried).cast("uint64")

    quadrant = (top + (1 << 61)) >> 62
    fraction = (top - (quadrant << 62)).cast("int64")
    # Rounding to the nearest word keeps the two words from cancelling.
    rest = middle.cast("int64")
    fraction = select(rest < 0, fraction + 1, fraction)
    high = fraction.cast("float64")
    low = multiply_add(rest.cast("float64"), 2.0**-64, (fraction - high.cast("int64")).cast("float64"))
    unit, unit_low = (part * 2.0**-63 for part in PI_PARTS["float64"])
    return multiply_add(high, unit, multiply_add(low, unit, high * unit_low)), quadrant


def _multiply_high(a: Value, b: Value) -> Value:
    def wide(text: str) -> str:
        return a.builder.pure("uint128", 1, text).ref

    product = wide(f"mul i128 {wide(f'zext {a} to i128')}, {wide(f'zext {b} to i128')}")
    return a.builder.pure("uint64", 1, f"trunc i128 {wide(f'lshr i128 {product}, 64')} to i64")
