"""With `on_error="nan"`, a matrix that fails gives NaN, and the rest of its stack is not affected."""

import pickle

import numpy as np
import pytest

import graphc
import graphc.tensor as T
from graphc.tensor import linalg

GOOD, SINGULAR, B = np.array([[2.0, 1], [1, 3]]), np.array([[1.0, 0], [0, 0]]), np.array([1.0, 2])
NOT_FINITE = np.full((2, 2), np.nan)
CASES = {
    "solve": (lambda a, **k: linalg.solve(a, B, **k), SINGULAR, np.linalg.solve(GOOD, B)),
    "solve pos": (lambda a, **k: linalg.solve(a, B, assume_a="pos", **k), SINGULAR, np.linalg.solve(GOOD, B)),
    "triangular": (lambda a, **k: linalg.solve_triangular(a, B, lower=True, **k), SINGULAR, [0.5, 0.5]),
    "cho_solve": (
        lambda a, **k: linalg.cho_solve((a, True), B, **k),
        SINGULAR,
        np.linalg.solve([[4, 2], [2, 10]], B),
    ),
    "inv": (linalg.inv, SINGULAR, np.linalg.inv(GOOD)),
    "slogdet": (
        lambda a, **k: graphc.grad(linalg.slogdet(a, **k)[1].sum(), a),
        SINGULAR,
        np.linalg.inv(GOOD),
    ),
    "eigh": (lambda a, **k: linalg.eigh(a, **k)[0], NOT_FINITE, np.linalg.eigvalsh(GOOD)),
    "eigvalsh": (lambda a, **k: linalg.eigvalsh(GOOD, a, **k), SINGULAR, [1, 1]),
    "svd": (lambda a, **k: linalg.svd(a, **k)[1], NOT_FINITE, np.linalg.svdvals(GOOD)),
    "pinv": (linalg.pinv, NOT_FINITE, np.linalg.inv(GOOD)),
    "lstsq": (lambda a, **k: linalg.lstsq(a, B, **k)[0], NOT_FINITE, np.linalg.solve(GOOD, B)),
}


@pytest.mark.parametrize("name", CASES)
def test_nan_in_place_of_an_error(name, mode):
    (build, bad, expected), a = CASES[name], T.dtensor3("a")
    failed, result = pickle.loads(pickle.dumps(graphc.function([a], build(a, on_error="nan"))))([bad, GOOD])
    assert np.isnan(failed).all()
    np.testing.assert_allclose(result, expected)
    with pytest.raises(np.linalg.LinAlgError):
        build(a).eval({a: [bad, GOOD]})
