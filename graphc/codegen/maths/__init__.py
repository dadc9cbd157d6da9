"""Mathematical functions written in the builder's operations, so that they vectorise.

Each takes float32 or float64 values of one type and returns that type. A lane's result depends on
nothing but that lane's operands and the target. docs/maths.md gives the errors.
"""

from collections.abc import Callable
from functools import partial

from graphc.codegen.llvm.values import Value
from graphc.codegen.maths import (
    bessel,
    bessel_orders,
    elementary,
    error_function,
    exponential,
    floats,
    gamma,
    hyperbolic,
    incomplete,
    logarithm,
    logistic,
    polygamma,
    power,
    sampling,
    trigonometric,
)

ROUTINES: dict[str, Callable[..., Value]] = {
    "exp": exponential.exp,
    "exp2": exponential.exp2,
    "expm1": exponential.expm1,
    "log": logarithm.log,
    "log2": logarithm.log2,
    "log10": logarithm.log10,
    "log1p": logarithm.log1p,
    "pow": power.power,
    "sin": trigonometric.sin,
    "cos": trigonometric.cos,
    "tan": trigonometric.tan,
    "arcsin": trigonometric.arcsin,
    "arccos": trigonometric.arccos,
    "arctan": trigonometric.arctan,
    "arctan2": trigonometric.arctan2,
    "sinh": hyperbolic.sinh,
    "cosh": hyperbolic.cosh,
    "tanh": hyperbolic.tanh,
    "tanh_slope": hyperbolic.tanh_slope,
    "arcsinh": hyperbolic.arcsinh,
    "arccosh": hyperbolic.arccosh,
    "arctanh": hyperbolic.arctanh,
    "sigmoid": logistic.sigmoid,
    "sigmoid_slope": logistic.sigmoid_slope,
    "softplus": logistic.softplus,
    "logaddexp": logistic.logaddexp,
    "erf": error_function.erf,
    "erfc": error_function.erfc,
    "erfcx": error_function.erfcx,
    "erfinv": error_function.erfinv,
    "erfcinv": error_function.erfcinv,
    "gamma": gamma.gamma,
    "gammaln": gamma.gammaln,
    "polygamma": polygamma.polygamma,
    "hypot": elementary.hypot,
    "copysign": floats.copysign,
    "logit": elementary.logit,
    "ndtr": error_function.ndtr,
    "log_ndtr": error_function.log_ndtr,
    "betaln": gamma.betaln,
    "gammainc": incomplete.gammainc,
    "gammaincc": incomplete.gammaincc,
    "betainc": incomplete.betainc,
    "i0": partial(bessel.modified, order=0, scaled=False),
    "i1": partial(bessel.modified, order=1, scaled=False),
    "i0e": partial(bessel.modified, order=0, scaled=True),
    "i1e": partial(bessel.modified, order=1, scaled=True),
    "j0": partial(bessel.first_kind, order=0),
    "j1": partial(bessel.first_kind, order=1),
    "iv": bessel_orders.iv,
    "ive": bessel_orders.ive,
    "jv": bessel_orders.jv,
}
ROUTINES |= sampling.samplers(ROUTINES)
