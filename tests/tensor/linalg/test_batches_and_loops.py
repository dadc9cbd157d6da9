"""Linear algebra under `vectorize`, in Jacobians, and inside `scan`."""

import numpy as np
from scipy import stats
from support import run, sample
from tensor.linalg.matrices import assert_close, check, general, positive

import graphc
import graphc.tensor as T
from graphc.tensor import linalg


def everything(a, b):
    values = [
        linalg.cholesky(a),
        linalg.solve(a, b),
        linalg.det(a),
        *linalg.eigh(a),
        *linalg.svd(a),
        *linalg.qr(a),
    ]
    values += [linalg.lstsq(a, b)[0], linalg.expm(a / 4), linalg.slogdet(a)[1], linalg.solve_triangular(a, b)]
    return [*values, *graphc.grad(sum((y**3).sum() for y in values), [a, b])]


def test_vectorize_equals_a_loop():
    a, b = positive(2, 3, 3), sample((2, 3))

    def batched(a, b):
        return [
            *graphc.vectorize(everything)(a, b),
            *graphc.vectorize(lambda b: everything(a[0], b))(b),
            *graphc.vectorize(lambda a: everything(a, b[0]))(a),
        ]

    x, y = T.dmatrix(), T.dvector()
    one = graphc.function([x, y], everything(x, y), mode="reference")
    batches = [zip(a, b, strict=True), [(a[0], row) for row in b], [(matrix, b[0]) for matrix in a]]
    expected = [
        np.array(rows) for batch in batches for rows in zip(*(one(*pair) for pair in batch), strict=True)
    ]
    check(batched, lambda *_: expected, (a, b), mode="reference")


def test_jacobian_and_hessian():
    def build(a, b):
        return [
            graphc.gradient.jacobian(linalg.solve(a, b), b),
            graphc.gradient.hessian(log_det(a + T.diag(b)), b),
        ]

    def log_det(a):
        return 2 * T.log(T.diag(linalg.cholesky(a))).sum()

    def expect(a, b):
        return [np.linalg.inv(a), -(np.linalg.inv(a + np.diag(b)) ** 2)]

    check(build, expect, (positive(5, 5), sample(5) ** 2))


def test_kalman_filter():
    """Its likelihood is that of one joint Gaussian."""
    steps, move, look = 6, general(3, 3) / 10, sample((2, 3))
    data = sample((steps, 2), seed=1)

    def build(noise, data):
        def step(seen, mean, spread):
            surprise, gain = seen - T.dot(look, mean), spread @ look.T
            factor = linalg.cholesky(T.dot(look, gain) + noise * T.eye(2))
            white = linalg.solve_triangular(factor, surprise, lower=True)
            mean = mean + gain @ linalg.cho_solve((factor, True), surprise)
            spread = spread - gain @ linalg.solve(factor @ factor.T, gain.T)
            cost = white @ white / 2 + T.log(T.diag(factor)).sum() + np.log(2 * np.pi)
            return T.dot(move, mean), T.dot(move, spread) @ move.T + T.eye(3), cost

        cost = graphc.scan(step, data, [T.zeros(3, "float64"), T.eye(3, dtype="float64"), None])[0][2].sum()
        return [cost, graphc.grad(cost, noise)]

    spreading = np.linalg.inv(np.eye(3 * steps) - np.kron(np.eye(steps, k=-1), move))
    root = np.kron(np.eye(steps), look) @ spreading
    joint = root @ root.T + 0.3 * np.eye(2 * steps)
    cost, slope = run(build, np.float64(0.3), data)
    weights = np.linalg.solve(joint, data.ravel())
    assert_close(cost, -stats.multivariate_normal(cov=joint).logpdf(data.ravel()))
    assert_close(slope, (np.trace(np.linalg.inv(joint)) - weights @ weights) / 2)
