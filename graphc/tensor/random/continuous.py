"""Draws of floats that are composed from gammas and normals.

Gammas are drawn as their logarithms: for a small shape, most of the numbers themselves would round to 0.
"""

from collections.abc import Sequence

from graphc.ir.dtypes import DTYPES, float_info
from graphc.ir.graph import Variable
from graphc.ops import scalar
from graphc.ops.call import ZeroGrad
from graphc.ops.elementwise import cast
from graphc.ops.linalg.algebra import as_column, as_row, diagonal, product, transposed
from graphc.ops.linalg.orthogonal import Eigh
from graphc.ops.linalg.solve import cholesky
from graphc.ops.reduce import Reduce
from graphc.ops.shape import drop_axes
from graphc.ops.softmax import Softmax
from graphc.tensor.conversion import retyped
from graphc.tensor.random.source import DrawSource

# No draw has this many elements, so counters that are further on by this give an independent one.
_APART = 2**63
# How far from symmetric a covariance may be, as a correlation. A computed inverse is not exactly so.
_ASYMMETRY = 1e-3


def _log_gammas(source: DrawSource, counters: Variable, shape: Variable) -> Variable:
    return source.sample_at("log_gamma", "float64", counters, retyped(shape, "float64"))


def _largest(x: Variable) -> Variable:
    return as_column(Reduce("maximum", (x.ndim - 1,)).apply(x))


def beta(source: DrawSource, shape: Sequence[Variable], a: Variable, b: Variable) -> Variable:
    counters = source.counters(shape)
    odds = _log_gammas(source, counters, a) - _log_gammas(source, counters + _APART, b)
    return scalar.sigmoid(retyped(odds, a.dtype))


def dirichlet(source: DrawSource, shape: Sequence[Variable], alpha: Variable) -> Variable:
    logarithms = _log_gammas(source, source.counters(shape), alpha)
    if alpha.dtype != "float64":  # only their differences may be rounded
        logarithms = cast(logarithms - ZeroGrad().apply(_largest(logarithms)), alpha.dtype)
    return Softmax((len(shape) - 1,)).apply(logarithms)


def standard_t(source: DrawSource, shape: Sequence[Variable], df: Variable) -> Variable:
    # Long before this limit, it is the normal distribution to the last bit.
    counters, half = source.counters(shape), 0.5 * scalar.minimum(retyped(df, "float64"), 1e100)
    spread = scalar.exp(0.5 * (scalar.log(half) - _log_gammas(source, counters, half)))
    return retyped(source.sample_at("normal", "float64", counters + _APART) * spread, df.dtype)


def _root(source: DrawSource, given: Variable, method: str) -> Variable:
    """A matrix whose product with its transpose is the covariance."""
    deviations, mirror = scalar.sqrt(abs(diagonal(given))), transposed(given)
    slack = _ASYMMETRY * as_column(deviations) * as_row(deviations)
    source.require(~(abs(given - mirror) > slack), "`cov` to be symmetric", given)
    cov = 0.5 * (given + mirror)
    if method == "cholesky":
        factor = cholesky(cov, None)
        demand = '`cov` to be positive definite (or semidefinite, with method="eigh")'
        source.require(diagonal(factor) > 0, demand, given)
        return factor
    values, vectors = Eigh(True, "thin").apply(cov)
    noise = float(float_info(DTYPES[cov.dtype].computes_in).eps) ** 0.5 * _largest(values)
    source.require(values >= -noise, "`cov` to be positive semidefinite", given)
    return vectors * as_row(scalar.sqrt(scalar.maximum(values, 0)))


def correlated(source: DrawSource, shape: Sequence[Variable], cov: Variable, method: str) -> Variable:
    """Gaussian vectors along the last axis of `shape`, with a mean of zero."""
    root = _root(source, cov, method)
    white = source.sample("normal", cov.dtype, shape)
    if root.ndim == 2:
        return product(white, transposed(root))
    return drop_axes(product(root, as_column(white)), [white.ndim])
