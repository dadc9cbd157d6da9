"""Factors that are kept for later solutions, banded systems and Toeplitz matrices."""

import numpy as np
import pytest
import scipy.linalg as sl
from numpy.linalg import LinAlgError
from support import check_derivatives, function_of, run, sample
from tensor.checks import fails_at_call, refused
from tensor.linalg.matrices import assert_close, check, general, positive, with_rubbish

import graphc
import graphc.tensor as T
from graphc.tensor import linalg


def dense(band, above):
    order = band.shape[-1]
    i, j = np.indices((order, order))
    row = above + i - j
    return np.where((row >= 0) & (row < band.shape[-2]), band[..., row.clip(0, band.shape[-2] - 1), j], 0)


def band_with_rubbish(below, above, order, *stack, dtype="float64"):
    band = sample((*stack, below + above + 1, order), dtype)
    rows = np.add.outer(np.arange(-above, below + 1), np.arange(order))
    return np.where((rows >= 0) & (rows < order), band, np.nan)


def test_factors_and_their_solutions(mode):
    def build(a, p, b):
        lu, upper = linalg.lu_factor(a), linalg.cho_factor(p)
        solutions = [linalg.lu_solve(lu, b), linalg.lu_solve(lu, b[0, :, 0], 1), linalg.cho_solve(upper, b)]
        return [*lu, upper[0], *solutions, linalg.lu_solve((lu[0][0], lu[1][0]), b)]

    def expect(a, p, b):
        whole = np.triu(p) + np.triu(p, 1).mT
        lu = [np.array(part) for part in zip(*map(sl.lu_factor, a), strict=True)]
        solutions = [np.linalg.solve(a, b), np.linalg.solve(a.mT, b[0, :, 0]), np.linalg.solve(whole, b)]
        return [*lu, np.linalg.cholesky(whole, upper=True), *solutions, np.linalg.solve(a[0], b)]

    arguments = general(3, 5, 5), with_rubbish(positive(3, 5, 5), lower=False), sample((1, 5, 2))
    check(build, expect, arguments, mode=mode)


def test_factors_from_scipy():
    calls = [(*sl.lu_factor(general(n, n)), sample((n,))) for n in (4, 15, 0)]
    check(lambda lu, piv, b: [linalg.lu_solve((lu, piv), b)], lambda *x: [sl.lu_solve(x[:2], x[2])], *calls)


@pytest.mark.parametrize(("below", "above"), [(1, 1), (0, 2), (13, 3)])
def test_banded_systems(mode, below, above):
    def build(band, b):
        x = linalg.solve_banded((below, above), band, b)
        return [x, graphc.grad(x.sum(), b)]

    def expect(band, b):
        a = dense(band, above)
        return [np.linalg.solve(a, b), np.linalg.solve(a.mT, np.ones_like(b)).sum(0)]

    calls = [(band_with_rubbish(below, above, n, 2), sample((n, k))) for n, k in ((3, 2), (19, 11))]
    check(build, expect, *calls, mode=mode)


def test_tridiagonal_systems_that_need_pivoting(mode):
    def build(a, b):
        return [linalg.solve(a, b, assume_a="tridiagonal", transposed=flag) for flag in (False, True)]

    band = sample((3, 8), "float32")
    band[1] = [0, 1e-20] * 4
    a, b = dense(band, 1), sample((8,), "float32")
    got = run(build, np.where(dense(np.ones((3, 8)), 1), a, np.nan), b)
    for x, matrix in zip(got, (a, a.T), strict=True):
        assert_close(x, np.linalg.solve(matrix, b))


def test_toeplitz(mode):
    def build(c, r):
        return [linalg.toeplitz(c, r), linalg.toeplitz(c[0]), linalg.toeplitz(r, c[0, 0])]

    def expect(c, r):
        return [sl.toeplitz(c, r), sl.toeplitz(c[0]), sl.toeplitz(r, c[0, 0])]

    check(build, expect, (sample((2, 4), "int32"), sample((3,), "int32", 1)), mode=mode)


def everything(a, band, b):
    lu = linalg.lu_factor(a)
    solutions = [linalg.lu_solve(lu, b), linalg.lu_solve(lu, b, 1), linalg.solve_banded((1, 2), band, b)]
    return [lu[0], *solutions, linalg.cho_solve(linalg.cho_factor(a @ a.swapaxes(-1, -2)), b)]


@pytest.mark.parametrize("mode", ["reference"], indirect=True)
def test_derivatives(mode):
    def build(a, band, b):
        return [T.concatenate([y.ravel() for y in (*everything(a, band, b), linalg.toeplitz(b, a[0, 0]))])]

    check_derivatives(build, general(2, 4, 4), sample((4, 4), seed=2), sample((2, 4, 2), seed=1))


@pytest.mark.parametrize("mode", ["reference"], indirect=True)
def test_vectorize(mode):
    def with_slopes(*xs):
        ys = everything(*xs)
        return [*ys, *graphc.grad(sum((y**2).sum() for y in ys), list(xs))]

    a, band, b = general(3, 4, 4), sample((4, 4), seed=2), sample((3, 4))
    got = run(lambda a, band, b: graphc.vectorize(lambda a, b: with_slopes(a, band, b))(a, b), a, band, b)
    one = function_of(with_slopes, a[0], band, b[0])
    for i in range(3):
        for batch, expected in zip(got, one(a[i], band, b[i]), strict=True):
            assert_close(batch[i], expected)


def test_a_loop_factorises_its_band_once():
    band, start = T.dmatrix("band"), T.dvector("start")
    steps, _ = graphc.scan(lambda x: linalg.solve_banded((1, 1), band, x), outputs_info=start, n_steps=4)
    f = graphc.function([band, start], [steps[-1], graphc.grad(steps[-1].sum(), band)])
    lines = graphc.debugprint(f, shapes=[(3, 6), (6,)], file="str").splitlines()
    assert [line[0] for line in lines if "banded_lu" in line.split()] == [" "]  # and in no loop
    values, x = band_with_rubbish(1, 1, 6), sample((6,))
    powers = [np.linalg.matrix_power(np.linalg.inv(dense(values, 1)), k) for k in range(5)]
    slope = -sum(np.outer(powers[k].sum(0), powers[5 - k] @ x) for k in range(1, 5))
    last, got = f(values, x)
    assert_close(last, powers[4] @ x)
    assert_close(dense(got, 1), np.triu(np.tril(slope, 1), -1))
    assert got[0, 0] == got[2, -1] == 0


def test_singular_systems(mode):
    band, b = T.dtensor3("band"), T.dvector("b")
    values = {band: np.stack([np.ones((3, 2)), [[0, 0], [1, 1], [0, 0]]]), b: [1.0, 2.0]}
    fails_at_call(LinAlgError, linalg.solve_banded((1, 1), band, b), values, "'band' has no inverse")
    got = linalg.solve_banded((1, 1), band, b, on_error="nan").eval(values)
    assert np.isnan(got[0]).all() and got[1].tolist() == [1, 2]


@pytest.mark.parametrize("mode", ["reference"], indirect=True)
def test_bad_input(mode):
    a, b, piv = T.dmatrix("a"), T.dvector("b"), T.lvector("piv")
    refused(TypeError, "takes a pair", lambda: linalg.lu_solve(a, b))
    refused(TypeError, "pivots", lambda: linalg.lu_solve((a, b), b))
    refused(TypeError, "takes a pair", lambda: linalg.solve_banded(1, a, b))
    refused(ValueError, "counts from 0", lambda: linalg.solve_banded((1, -1), a, b))
    values = {a: np.ones((2, 2)), b: [1.0, 2.0], piv: [1, 2]}
    fails_at_call(ValueError, linalg.lu_solve((a, piv), b), values, "not the number of a row")
    fails_at_call(LinAlgError, linalg.lu_solve(linalg.lu_factor(a), b), values, "'a' has no inverse")
    fails_at_call(LinAlgError, linalg.lu_factor(a[:1])[0], values, "square")
    fails_at_call(ValueError, linalg.solve_banded((1, 1), a, b), values, "diagonals of `l_and_u`")
    fails_at_call(ValueError, linalg.solve_banded((1, 0), a, b[:1]), values, "the columns of 'a'")
