"""Mathematical functions written in the builder's operations, so that they vectorise.

Each takes float32 or float64 values of one type and returns that type. A lane's result depends on
nothing but that lane's operands and the target. docs/maths.md gives the errors.
"""

from collections.abc import Callable

from graphc.codegen.llvm.values import Value
from graphc.codegen.maths import exponential, hyperbolic, logarithm, logistic

ROUTINES: dict[str, Callable[..., Value]] = {
    "exp": exponential.exp,
    "exp2": exponential.exp2,
    "expm1": exponential.expm1,
    "log": logarithm.log,
    "log2": logarithm.log2,
    "log1p": logarithm.log1p,
    "tanh": hyperbolic.tanh,
    "sigmoid": logistic.sigmoid,
    "softplus": logistic.softplus,
    "logaddexp": logistic.logaddexp,
}
