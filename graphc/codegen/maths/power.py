"""x^y = e^(y log x), with the special cases of C99."""

import math

from graphc.codegen.llvm.values import Value, multiply_add, select
from graphc.codegen.maths.exponential import exp, faithful_exp
from graphc.codegen.maths.floats import copysign, exact_product, is_finite, is_integer, is_odd
from graphc.codegen.maths.logarithm import extended_log, log


def power(x: Value, y: Value) -> Value:
    magnitude = _power_of_positive(abs(x), y)
    # These are the cases where y log |x| is zero times infinity or NaN.
    is_one = y.eq(0) | x.eq(1) | (x.eq(-1) & abs(y).eq(math.inf))
    is_complex = (x < 0) & is_finite(x) & ~is_integer(y)
    signed = select(is_odd(y), copysign(magnitude, x), magnitude)
    return select(is_one, 1, select(is_complex, math.nan, signed))


def _power_of_positive(x: Value, y: Value) -> Value:
    if x.dtype == "float32":
        return exp(y.cast("float64") * log(x.cast("float64"))).cast("float32")
    logarithm, logarithm_low = extended_log(x)
    product, product_low = exact_product(y, logarithm)
    # Splitting a huge y can overflow. Its product is then 0 or saturates, and needs no tail.
    return faithful_exp(product, select(product.eq(0), 0, multiply_add(y, logarithm_low, product_low)))
