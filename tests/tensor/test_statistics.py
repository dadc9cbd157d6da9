"""Distinct values, counts, order statistics and covariance."""

import warnings

import numpy as np
import pytest
from support import check_derivatives, sample
from tensor.checks import agree, fails_at_call, normal, refused

import graphc
import graphc.tensor as T

NAN, INF = np.nan, np.inf


@pytest.fixture(autouse=True)
def _numpy_may_warn_of_empty_input():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        yield


def test_unique(mode):
    cases = [
        lambda xp, x: xp.unique(x),
        lambda xp, x: xp.unique(x, return_counts=True),
        lambda xp, x: xp.unique(x, True, True, True),
        lambda xp, x: xp.unique(x, True, True, True, axis=0),
        lambda xp, x: xp.unique(x[:, None], axis=-1),
    ]
    odd = np.array([[NAN, 0], [1, INF], [NAN, 0], [-0.0, 1], [1, INF], [0, 1]])
    agree(cases, odd)
    agree(cases[2:4], sample((40, 3), "bool"), also=[[np.zeros(shape, bool)] for shape in [(0, 2), (3, 0)]])


def test_bincount(mode):
    cases = [
        lambda xp, x, w: xp.bincount(x),
        lambda xp, x, w: xp.bincount(x > 2, minlength=x.shape[0]),
        lambda xp, x, w: xp.bincount(x, w, 9).astype("float64"),
        lambda xp, x, w: xp.bincount(x, x).astype("float64"),
        lambda xp, x, w: xp.count_nonzero(x[None], axis=1),
    ]
    agree(cases, sample(300, "uint8"), normal(300), also=[(np.zeros(0, "uint8"), np.zeros(0))])


def test_order_statistics(mode):
    methods = ["linear", "lower", "higher", "nearest", "midpoint"]
    cases = [
        lambda xp, x: xp.median(x),
        lambda xp, x: xp.median(x, (0, 2), keepdims=True),
        lambda xp, x: xp.median(x, 1),
        lambda xp, x: xp.quantile(x, 0.3),
        lambda xp, x: xp.percentile(x, [[10, 100]], (2, 0), keepdims=True),
        lambda xp, x: [xp.quantile(x, [0, 0.5, 0.625, 0.9, 1], -1, method=m) for m in methods],
    ]
    holes = normal(3, 3, 4)
    holes[0, 1, 2] = NAN
    agree(cases, normal(2, 4, 5), also=[[holes], [normal(1, 1, 1)]])
    agree(cases[::3], sample((2, 4, 5), "int8") * 3)
    agree(cases[::3], normal(2, 4, 5, dtype="float32"))
    agree(cases[:3:2], normal(2, 0, 3))


def test_cov(mode):
    cases = [
        lambda xp, x, w: xp.cov(x),
        lambda xp, x, w: xp.cov(w, bias=True),
        lambda xp, x, w: xp.cov(x.T, w, rowvar=False, ddof=2),
        lambda xp, x, w: xp.cov(x, fweights=w),
        lambda xp, x, w: xp.cov(x, fweights=w, aweights=x[0] ** 2),
    ]
    agree(cases, normal(3, 8), sample(8, "uint8"))


def test_derivatives():
    def build(x, q):
        bins = T.bincount([2, 0, 2, 1], x[0] ** 2)
        return [T.unique(x), T.unique(x, axis=1), bins, T.median(x, 1), T.quantile(x, q, 0), T.cov(x)]

    check_derivatives(build, normal(3, 4), np.array([0.2, 0.7]))


def test_batching():
    def each(xp, row, bins):
        return [xp.median(row), xp.quantile(row, 0.2), xp.unique(bins).sum(), xp.bincount(bins, row, 6)]

    def ours(x, bins):
        return graphc.vectorize(lambda *row: each(T, *row))(x, bins)

    def theirs(x, bins):
        return list(zip(*(each(np, *row) for row in zip(x, bins, strict=True)), strict=True))

    agree([(ours, theirs)], normal(3, 7), sample((3, 7), "uint8").astype("int64"))


def test_bad_input(mode):
    x, i = T.dvector("x"), T.lvector("i")
    refused(TypeError, "Expected integers", lambda: T.bincount(x))
    refused(ValueError, "between 0 and 1", lambda: T.quantile(x, 50))
    refused(ValueError, "method of `percentile`", lambda: T.percentile(x, 50, method="weibull"))
    fails_at_call(ValueError, T.bincount(i), {i: [1, -1]}, "negative values in 'i'")
    fails_at_call(ValueError, T.bincount(i, x), {i: [1, 1], x: [1]}, "which it weights")
    fails_at_call(MemoryError, T.bincount(i), {i: [2**63 - 1]})
    fails_at_call(ValueError, T.quantile(x, x[0]), {x: [NAN]}, "between 0 and 1")
    fails_at_call(ValueError, T.quantile(x, 0.5), {x: []}, "'x' is empty")
