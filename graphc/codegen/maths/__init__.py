"""Mathematical functions written in the builder's operations, so that they vectorise.

Each takes float32 or float64 values of one type and returns that type. A lane's result depends on
nothing but that lane's operands and the target. docs/maths.md gives the errors.
"""

from collections.abc import Callable
from functools import partial

from graphc.codegen.llvm.values import Value
from graphc.codegen.maths import (
    arithmetic,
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
    quantiles,
    trigonometric,
)


def _by_name(*routines: Callable[..., Value]) -> dict[str, Callable[..., Value]]:
    return {routine.__name__: routine for routine in routines}


ROUTINES: dict[str, Callable[..., Value]] = {
    **_by_name(exponential.exp, exponential.exp2, exponential.expm1),
    **_by_name(logarithm.log, logarithm.log2, logarithm.log10, logarithm.log1p),
    **_by_name(trigonometric.sin, trigonometric.cos, trigonometric.tan),
    **_by_name(trigonometric.arcsin, trigonometric.arccos, trigonometric.arctan),
    **_by_name(trigonometric.arctan2),
    **_by_name(hyperbolic.sinh, hyperbolic.cosh, hyperbolic.tanh, hyperbolic.tanh_slope),
    **_by_name(hyperbolic.arcsinh, hyperbolic.arccosh, hyperbolic.arctanh),
    **_by_name(logistic.sigmoid, logistic.sigmoid_slope, logistic.softplus, logistic.logaddexp),
    **_by_name(error_function.erf, error_function.erfc, error_function.erfcx),
    **_by_name(error_function.erfinv, error_function.erfcinv, error_function.ndtr),
    **_by_name(error_function.log_ndtr, error_function.owens_t),
    **_by_name(gamma.gamma, gamma.gammaln, gamma.betaln),
    **_by_name(polygamma.polygamma, polygamma.polygamma_of, polygamma.psi_rise),
    **_by_name(elementary.hypot, elementary.logit),
    **_by_name(floats.copysign),
    **_by_name(incomplete.gammainc, incomplete.gammaincc, incomplete.betainc, incomplete.betaincc),
    **_by_name(incomplete.log_gammainc, incomplete.log_gammaincc, incomplete.log_poisson),
    **_by_name(incomplete.log_betainc, incomplete.log_betaincc, incomplete.log_binomial),
    **_by_name(bessel_orders.iv, bessel_orders.ive, bessel_orders.jv),
    **_by_name(quantiles.gammaincinv, quantiles.gammainccinv, quantiles.betaincinv),
    **arithmetic.ROUTINES,
    "kv": lambda v, x: arithmetic.derivative("kv_derivative", v, x, 0, 0),
    "kve": lambda v, x: arithmetic.derivative("kve_derivative", v, x, 0, 0),
    "pow": power.power,
    "i0": partial(bessel.modified, order=0, scaled=False),
    "i1": partial(bessel.modified, order=1, scaled=False),
    "i0e": partial(bessel.modified, order=0, scaled=True),
    "i1e": partial(bessel.modified, order=1, scaled=True),
    "j0": partial(bessel.first_kind, order=0),
    "j1": partial(bessel.first_kind, order=1),
}
