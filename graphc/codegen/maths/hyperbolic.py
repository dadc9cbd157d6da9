"""The hyperbolic functions and their inverses."""

from graphc.codegen.llvm.values import Value
from graphc.codegen.maths.exponential import rough_expm1
from graphc.codegen.maths.floats import at_most, copysign

_TANH_IS_ONE = 20


def tanh(x: Value) -> Value:
    a = at_most(abs(x), _TANH_IS_ONE)
    growth = rough_expm1(a + a)
    return copysign(growth / (growth + 2), x)
