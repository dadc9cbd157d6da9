"""Matrices for the tests of linear algebra, and a way to check many functions with one compilation."""

import numpy as np
from support import function_of, sample

from graphc.codegen.cpu.lapack import triangular


def use_lapack_beyond(order, monkeypatch):
    """So that small matrices, which are quick to check, reach the code for large ones."""
    monkeypatch.setattr(triangular, "MEDIUM", order)
    monkeypatch.setattr(triangular, "_BLAS_WIDTH", 23)


def general(*shape, dtype="float64", seed=0):
    """Well conditioned, and in need of pivoting."""
    noise = sample(shape, dtype, seed)
    return noise + np.eye(*shape[-2:], dtype=dtype)[::-1] * (2 + 3 * max(shape[-2:]) ** 0.5)


def positive(*shape, dtype="float64", seed=0):
    x = general(*shape, dtype=dtype, seed=seed)
    return x @ x.mT / max(shape[-1], 1)


def with_rubbish(a, lower):
    """One triangle of `a`, and NaN in the other."""
    kept = np.tri(a.shape[-1], dtype=bool)
    return np.where(kept if lower else kept.T, a, np.nan)


def assert_close(got, expected, label=""):
    expected = np.asarray(expected)
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape), label
    tolerance = 1e-4 if got.dtype == "float32" else 1e-11
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    np.testing.assert_allclose(got, expected, rtol=tolerance, atol=tolerance * scale, err_msg=str(label))


def check(build, expect, *calls, mode="native"):
    """One function serves all the calls, so that the later ones have their lengths at run time."""
    f = function_of(build, *calls[0], mode=mode)
    for arguments in calls:
        for position, pair in enumerate(zip(f(*arguments), expect(*arguments), strict=True)):
            assert_close(*pair, f"output {position} for {[np.shape(x) for x in arguments]}")
