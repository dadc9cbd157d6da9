"""Each rule's values in the mode, and graphc's derivatives of its translation."""

import numpy as np
import pytest
import scipy.linalg
import scipy.signal
import scipy.sparse
from scipy import special

pytest.importorskip("pytensor", reason="PyTensor and PyMC need Python 3.12, and the extra `pymc`")

import pytensor.sparse
import pytensor.tensor as pt
from pytensor.tensor import linalg, signal
from pytensor_mode.helpers import assert_close, assert_derivatives, compiled, normal, symbols_for

import graphc
from graphc.pytensor import python_ops

V, W, M, R, S = normal(4), normal(4, seed=1), normal(3, 3) + 2 * np.eye(3), normal(3, 4), normal(2, 3, 3)
UNIT, POSITIVE, B = special.expit(V), np.exp(W / 2) + 1, normal(3)
SPARSE = scipy.sparse.csr_matrix(R * (R > 0))
ROWS = np.array([2, 0, 2])


def definite(a):
    return a @ a.mT + np.eye(3)


def written(x, key, y, add=False):
    x = x.copy()
    np.add.at(x, key, y) if add else x.__setitem__(key, y)
    return x


def both(function, *values):
    """A case that is spelled alike in PyTensor and in NumPy."""
    return lambda *xs: function(pt, *xs), lambda *xs: function(np, *xs), values


def named(names, ours, theirs, *values):
    """A case of several functions that have the same names in both libraries."""
    return *(
        lambda *xs, library=library: [getattr(library, name)(*xs) for name in names.split()]
        for library in (ours, theirs)
    ), values


CONVOLUTIONS = [(n, mode) for n in (2, None) for mode in ("full", "valid")]
CASES = {
    "arithmetic": both(lambda n, x, y: [x + y, x - y, x * y, x / y, y**x, x % y, x // y], V, POSITIVE),
    "on the line": named("exp exp2 expm1 sin cos tan sinh cosh tanh arctan arcsinh square", pt, np, V),
    "rounding": named("ceil floor trunc round sign abs", pt, np, 3 * V),
    "on the unit interval": named("arcsin arccos arctanh log log2 log10 log1p sqrt reciprocal", pt, np, UNIT),
    "of pairs": named("maximum minimum arctan2 logaddexp", pt, np, V, W),
    "selection": both(lambda n, x, y: [n.where((x > y) | (x < -1), x, y), n.clip(x, y - 0.3, y + 0.3)], V, W),
    "error functions": named("erf erfc erfcx erfinv erfcinv expit", pt, special, UNIT),
    "gamma functions": named("gamma gammaln psi", pt, special, POSITIVE),
    "incomplete gamma": named("gammainc gammaincc", pt, special, POSITIVE, UNIT),
    "incomplete beta": named("betainc", pt, special, POSITIVE, POSITIVE[::-1], UNIT),
    "Bessel functions": named("j0 j1 i0 i1", pt, special, POSITIVE),
    "of an order": (
        lambda x: [pt.jv(1.5, x), pt.ive(1.5, x), pt.tri_gamma(x)],
        lambda x: [special.jv(1.5, x), special.ive(1.5, x), special.polygamma(1, x)],
        [POSITIVE],
    ),
    "quantiles and tails": (
        *(
            lambda x, s=s: [
                s.gammaincinv(2.5, x), s.gammainccinv(2.5, x), s.betaincinv(2.5, 1.5, x), s.ndtri_exp(-x),
                s.kve(1.5, x), s.owens_t(x, 2 * x), s.polygamma(2, x + 1), s.polygamma(np.arange(4), x + 1),
            ]
            for s in (pt, special)
        ),
        [UNIT],
    ),
    "logarithms": (
        lambda x: [pt.softplus(x), pt.log1mexp(-x), pt.special.xlogy(x, x), pt.special.xlog1py(x, x)],
        lambda x: [np.log1p(np.exp(x)), np.log(-np.expm1(-x)), x * np.log(x), x * np.log1p(x)],
        [POSITIVE],
    ),
    "reductions": both(lambda n, x: [x.sum(0), x.prod(1), x.max(1), x.min(), x.mean(), x.var(0)], R),
    "running totals": both(lambda n, x: [n.cumsum(x, 0), n.cumprod(x, 1), n.diff(x), n.sort(x, 1) * R], R),
    "positions": both(lambda n, x: [x[x.argmax()], x[n.argsort(x)] * W, x[x > 0], x[n.nonzero(x < 0)]], V),
    "softmax": (
        lambda x: [pt.special.softmax(x, axis=1), pt.special.log_softmax(x, axis=0), pt.logsumexp(x, axis=1)],
        lambda x: [special.softmax(x, 1), special.log_softmax(x, 0), special.logsumexp(x, 1)],
        [R],
    ),
    "indexing": both(lambda n, x: [x[1], x[::-1, 1:3], x[ROWS], x[ROWS, ROWS], x[None, 1:, ROWS]], R),
    "updates": (
        lambda x, y: [x[1].set(y), x[1:].inc(y), x[ROWS].inc(y), x[ROWS[:2]].set(y)],
        lambda x, y: [
            written(x, 1, y), written(x, slice(1, None), y, True),
            written(x, ROWS, y, True), written(x, ROWS[:2], y),
        ],
        [R, V],
    ),
    "diagonals": both(lambda n, x: [n.diagonal(x, 1), n.diag(x[0]), n.tril(x), n.trace(x)], R),
    "shapes": both(lambda n, x: [x.reshape((2, -1)), x.T, n.broadcast_to(x, (2, 3, 4)), x / x.shape[1]], R),
    "joins": both(lambda n, x, y: [n.concatenate([x, y]), n.stack([x, y]), n.stack([x[0], y[1]])], V, W),
    "copies": both(lambda n, x: [n.tile(x, 2), n.repeat(x, [1, 0, 2, 3]), n.pad(x, 2, "edge")], V),
    "products": both(lambda n, a, x: [a @ x, a @ a.T, n.outer(x, x), n.einsum("ij,j,kj->ik", a, x, a)], R, V),
    "stacked products": both(lambda n, s, a: [s @ s, s @ a, n.tensordot(s, a, 1)], S, R),
    "inverses": named("inv det pinv", linalg, np.linalg, S),
    "slogdet": both(lambda n, a: list(n.linalg.slogdet(a)), M),
    "cholesky": both(lambda n, a: n.linalg.cholesky(definite(a)), S),
    "spectra": both(
        lambda n, a: [*(y**2 / 9 for y in n.linalg.eigh(definite(a))), n.linalg.norm(a, 2)], M
    ),
    "generalised spectra": (
        lambda a, b: linalg.eigvalsh(definite(a), definite(b)),
        lambda a, b: scipy.linalg.eigvalsh(definite(a), definite(b)),
        [M, S[0]],
    ),
    "qr": (lambda a: abs(linalg.qr(a, mode="economic")[1]), lambda a: abs(np.linalg.qr(a)[1]), [R.T]),
    "systems": named("solve solve_triangular", linalg, scipy.linalg, M, R),
    "definite systems": (
        lambda a, b: [
            linalg.solve(definite(a), b, assume_a="pos"),
            linalg.cho_solve((linalg.cholesky(definite(a)), True), b),
        ],
        lambda a, b: [np.linalg.solve(definite(a), b)] * 2,
        [M, B],
    ),
    "cho_solve": (*(lambda a, b, n=n: n.cho_solve((a, False), b) for n in (linalg, scipy.linalg)), [M, R]),
    "expm": named("expm", linalg, scipy.linalg, M / 3),
    "blocks": named("block_diag", linalg, scipy.linalg, M, R),
    "lu": (
        lambda a: [*linalg.lu(a), *linalg.lu(a, p_indices=True), linalg.lu_factor(a)[0]],
        lambda a: [*scipy.linalg.lu(a), *scipy.linalg.lu(a, p_indices=True), scipy.linalg.lu_factor(a)[0]],
        [M[[1, 2, 0]]],
    ),
    "lu with permuted rows": (
        lambda a: linalg.lu(a, permute_l=True), lambda a: scipy.linalg.lu(a, permute_l=True), [M[[1, 2, 0]]]
    ),
    "lu_solve": (lambda a, b: linalg.lu_solve(linalg.lu_factor(a), b), np.linalg.solve, [S, S[::-1]]),
    "convolve1d": (
        lambda x, k: [signal.convolve1d(x, k), signal.convolve1d(k, x, "valid")],
        lambda x, k: [np.array([np.convolve(row, k, mode) for row in x]) for mode in ("full", "valid")],
        [R, B],
    ),
    "convolve1d with a short kernel of known length": (
        lambda x, k: [signal.convolve1d(x[:, :n], pt.specify_shape(k, B.shape), m) for n, m in CONVOLUTIONS],
        lambda x, k: [np.array([np.convolve(row[:n], k, m) for row in x]) for n, m in CONVOLUTIONS],
        [R, B],
    ),
    "convolve2d": (
        lambda x, k: [signal.convolve2d(x, k, mode) for mode in ("full", "valid", "same")],
        lambda x, k: [scipy.signal.convolve2d(x, k, mode) for mode in ("full", "valid", "same")],
        [R, normal(2, 3)],
    ),
    "constant sparse matrices": (
        lambda x, y: [
            pytensor.sparse.dot(SPARSE, x),
            pytensor.sparse.dot(y.T, SPARSE),
            pytensor.sparse.structured_dot(pytensor.sparse.as_sparse_variable(SPARSE).T, y),
        ],
        lambda x, y: [SPARSE @ x, y.T @ SPARSE, SPARSE.T @ y],
        [V, R],
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", CASES)
def test_values_are_native_and_right(name):
    build, reference, values = CASES[name]
    symbols = symbols_for(values)
    f = compiled(symbols, build(*symbols))
    assert_close(f(*values), reference(*values))
    assert not python_ops(f)


@pytest.mark.parametrize("name", CASES)
def test_derivatives_of_the_translation(name):
    with graphc.config.change_flags(mode="reference"):
        assert_derivatives(*CASES[name])


def test_a_singular_matrix_gives_nan_where_pytensor_does():
    a = pt.dmatrix("a")
    f = compiled([a], [linalg.cholesky(a), linalg.solve(a, B), linalg.lu_factor(a)[0]])
    assert all(np.isnan(y).all() for y in f(np.zeros((3, 3))))


def test_a_convolution_checks_its_operands():
    x, k = pt.dmatrices("x", "k")
    f = compiled([x, k], signal.convolve2d(x, k, "valid"))
    with pytest.raises(ValueError, match="at least as large"):
        f(R, R.T)
    with pytest.raises(ValueError, match="not empty"):
        f(R, R[:0])


def test_an_infinite_tap_reaches_only_its_own_results():
    x, k, kernel = pt.dvector("x"), pt.tensor("k", shape=(3,)), np.array([np.inf, 1, 2])
    f = compiled([x, k], [signal.convolve1d(x, k)])
    np.testing.assert_array_equal(f(np.ones(4), kernel)[0], [np.inf] * 4 + [3, 2])
