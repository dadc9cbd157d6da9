import numpy as np
import pytest
import scipy.linalg as sl
from numpy.linalg import LinAlgError
from support import check_derivatives, function_of, run, sample
from tensor.checks import fails_at_call
from tensor.linalg.matrices import assert_close, check, general

import graphc
import graphc.tensor as T
from graphc.tensor.linalg import sqrtm


def root(*shape, dtype="float64"):
    """Its eigenvalues have positive real parts, and those of its square lie on both sides of the axis."""
    x = sample(shape, dtype)
    return x - x.mT + 0.1 * x + np.eye(shape[-1], dtype=dtype)


def test_values_and_gradients(mode):
    def build(a, g):
        return [sqrtm(a), graphc.grad((sqrtm(a) * g).sum(), a)]

    def expect(a, g):
        roots = np.array([sl.sqrtm(member) for member in a])
        return [roots, np.array([sl.solve_sylvester(x.T, x.T, g) for x in roots])]

    calls = [(root(2, n, n) @ root(2, n, n), sample((n, n))) for n in (2, 7, 22)]
    check(build, expect, *calls, mode=mode)


def test_singular_and_defective_matrices(mode):
    f = function_of(lambda a: sqrtm(a, on_error="nan"), np.eye(2, dtype="float32"))
    tall = sample((12, 3))
    u, s, _ = np.linalg.svd(tall, full_matrices=False)
    for x in [u * s @ u.T, np.ones((4, 4)) / 2, np.zeros((0, 0))]:
        np.testing.assert_allclose(f((x @ x).astype("float32")), x, atol=5e-3)
    for x in [
        np.diag([3, 0, 1e-10]),
        np.zeros((2, 2)),
        [[1, 1], [0, 0]],
        [[2, 1], [0, 2]],
        [[1, 2], [-2, 1]],
    ]:
        np.testing.assert_allclose(f(np.dot(x, x).astype("float32")), x, rtol=1e-6)
    turned = general(3, 3) @ np.diag([-1, -1, 2]) @ np.linalg.inv(general(3, 3))
    for a in [np.diag([1, -1e-3]), [[0, 1], [0, 0]], [[1, np.inf], [0, 1]], turned]:
        assert np.isnan(f(np.array(a, "float32"))).all()


@pytest.mark.parametrize("mode", ["reference"], indirect=True)
def test_derivatives_at_repeated_eigenvalues(mode):
    jordan = 2 * np.eye(3) + np.eye(3, k=1)
    check_derivatives(lambda a: [sqrtm(a)], np.stack([np.eye(3), jordan, root(3, 3) @ root(3, 3)]))


@pytest.mark.parametrize("mode", ["reference"], indirect=True)
def test_a_jacobian_and_a_batch(mode):
    x = root(2, 3, 3)
    slopes, roots = run(lambda a: [T.jacobian(sqrtm(a[0]).ravel(), a), graphc.vectorize(sqrtm)(a)], x @ x)
    assert_close(roots, x)
    assert_close(
        slopes[:, 0].reshape(9, 9), np.linalg.inv(np.kron(x[0], np.eye(3)) + np.kron(np.eye(3), x[0].T))
    )


@pytest.mark.parametrize("mode", ["reference"], indirect=True)
def test_bad_input(mode):
    a = T.dmatrix("a")
    for y in sqrtm(a), graphc.grad(sqrtm(a).sum(), a):
        fails_at_call(LinAlgError, y, {a: -np.eye(2)}, "'a' has no real principal square root")
    fails_at_call(LinAlgError, sqrtm(a), {a: np.ones((2, 3))}, "square")
    assert np.isnan(graphc.grad(sqrtm(a).sum(), a).eval({a: np.diag([1.0, 0])})).all()
