"""The logistic family. All are written in e^-|x|, which cannot overflow and which they share."""

from graphc.codegen.llvm.values import Value, multiply_add, select
from graphc.codegen.maths.coefficients import LOG1P_TO_ONE
from graphc.codegen.maths.exponential import exp_of_negative
from graphc.codegen.maths.floats import approximate, at_least


def sigmoid(x: Value) -> Value:
    decay = exp_of_negative(-abs(x))
    return select(x < 0, decay, 1) / (decay + 1)


def sigmoid_slope(x: Value) -> Value:
    """It starts as `sigmoid` does, so that a loop with both computes that once."""
    chance, decay = sigmoid(x), exp_of_negative(-abs(x))
    return chance * select(x < 0, 1 - chance, chance * decay)


def softplus(x: Value) -> Value:
    return _add_softplus_tail(at_least(x, 0), x)


def logaddexp(a: Value, b: Value) -> Value:
    # Equal infinities differ by NaN.
    return _add_softplus_tail(at_least(a, b), select(a.eq(b), 0, a - b))


def _add_softplus_tail(base: Value, x: Value) -> Value:
    """base + log(1 + e^-|x|)."""
    decay = exp_of_negative(-abs(x))
    return multiply_add(multiply_add(approximate(LOG1P_TO_ONE, decay), decay, 1), decay, base)
