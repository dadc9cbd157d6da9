"""The special functions of statistical models, under SciPy's names and Theano's."""

import math

from graphc.ir.graph import TensorLike, Variable
from graphc.ops import scalar, special
from graphc.ops.elementwise import ScalarFunction
from graphc.ops.undefined import without_derivative
from graphc.tensor.conversion import as_operand, promoted
from graphc.tensor.elementwise import Lifted, as_float, documented, lifted

__all__ = [
    "betainc", "betaln", "chi2sf", "copysign", "expit", "gammainc", "gammaincc", "gammal", "gammau", "hypot",
    "i0", "i0e", "i1", "i1e", "iv", "ive", "j0", "j1", "jv", "log_ndtr", "logit", "ndtr", "ndtri", "xlog1py",
    "xlogy",
]  # fmt: skip


def _with_parameters(op: ScalarFunction, doc: str, what: str, names: str) -> Lifted:
    """A function that is differentiable only in its last operand."""
    reason = f"`{op.name}` has a derivative in x, but none in {what}"

    def function(*inputs: TensorLike) -> Variable:
        operands = [as_operand(x) for x in inputs]
        parameters = [
            without_derivative(x, [x], reason) if isinstance(x, Variable) else x for x in operands[:-1]
        ]
        return op(*parameters, *operands[-1:])

    return documented(function, op.name, f"{doc} Its derivative in {what} is undefined.", names)


hypot = lifted(special.hypot, "`sqrt(x * x + y * y)`, without overflow.")
copysign = lifted(special.copysign, "The magnitude of `x`, with the sign of `y`.")
expit = lifted(scalar.sigmoid, "The logistic function, `1 / (1 + exp(-x))`.")
logit = lifted(special.logit, "`log(x / (1 - x))`, the inverse of `expit`.")
xlogy = lifted(special.xlogy, "`x * log(y)`, which is 0 where `x` is.")
xlog1py = lifted(special.xlog1py, "`x * log1p(y)`, which is 0 where `x` is.")
ndtr = lifted(special.ndtr, "The chance that a standard normal variable is below `x`.")
log_ndtr = lifted(special.log_ndtr, "`log(ndtr(x))`, accurate far into the tails.")
betaln = lifted(special.betaln, "The logarithm of the beta function of `a` and `b`.", "a b")
gammainc = _with_parameters(
    special.gammainc, "The regularised lower incomplete gamma function.", "its shape", "a x"
)
gammaincc = _with_parameters(
    special.gammaincc, "`1 - gammainc(a, x)`, accurate for large `x`.", "its shape", "a x"
)
betainc = _with_parameters(
    special.betainc, "The regularised incomplete beta function.", "its shapes", "a b x"
)

i0 = lifted(special.i0, "The modified Bessel function of the first kind, of order 0.")
i1 = lifted(special.i1, "The modified Bessel function of the first kind, of order 1.")
i0e = lifted(special.i0e, "`i0(x) * exp(-abs(x))`, without overflow.")
i1e = lifted(special.i1e, "`i1(x) * exp(-abs(x))`, without overflow.")
j0 = lifted(special.j0, "The Bessel function of the first kind, of order 0.")
j1 = lifted(special.j1, "The Bessel function of the first kind, of order 1.")
iv = _with_parameters(
    special.iv, "The modified Bessel function of the first kind, of order `v`.", "its order", "v x"
)
ive = _with_parameters(special.ive, "`iv(v, x) * exp(-abs(x))`, without overflow.", "its order", "v x")
jv = _with_parameters(special.jv, "The Bessel function of the first kind, of order `v`.", "its order", "v x")


def ndtri(p: TensorLike) -> Variable:
    """The inverse of `ndtr`: the quantiles of the standard normal distribution."""
    return 0 - scalar.erfcinv(2 * as_float(p)) * math.sqrt(2)


def chi2sf(x: TensorLike, k: TensorLike) -> Variable:
    """The chance that a chi-squared variable with `k` degrees of freedom exceeds `x`."""
    x, k = map(as_float, promoted([x, k]))
    return gammaincc(scalar.switch(k > 0, k / 2, math.nan), scalar.maximum(x, 0) / 2)


def gammau(k: TensorLike, x: TensorLike) -> Variable:
    """The upper incomplete gamma function, `gammaincc(k, x) * gamma(k)`."""
    k, x = map(as_float, promoted([k, x]))
    return gammaincc(k, x) * scalar.gamma(k)


def gammal(k: TensorLike, x: TensorLike) -> Variable:
    """The lower incomplete gamma function, `gammainc(k, x) * gamma(k)`."""
    k, x = map(as_float, promoted([k, x]))
    return gammainc(k, x) * scalar.gamma(k)
