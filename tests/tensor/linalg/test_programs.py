"""Whole programs that need linear algebra, checked against answers found without graphc."""

import numpy as np
from numpy.testing import assert_allclose
from programs.checks import numeric_grad
from scipy import optimize, stats

import graphc
import graphc.tensor as T
from graphc.tensor import linalg


def test_gaussian_process():
    """Kernel hyperparameters fitted by L-BFGS on the marginal likelihood, then a prediction."""
    rs = np.random.RandomState(3)
    Xv, Qv = rs.uniform(-2, 2, (25, 2)), rs.uniform(-2, 2, (4, 2))
    yv = np.sin(2 * Xv[:, 0]) + 0.5 * Xv[:, 1] + 0.1 * rs.randn(25)
    theta, X, Q, y = T.dvector("theta"), T.dmatrix("X"), T.dmatrix("Q"), T.dvector("y")

    def kernel(lib, th, A, B):
        gaps = (A[:, None, :] - B[None, :, :]) / lib.exp(th[:2])
        return lib.exp(2 * th[2] - 0.5 * (gaps**2).sum(axis=-1))

    n = X.shape[0]
    L = linalg.cholesky(kernel(T, theta, X, X) + T.exp(2 * theta[3]) * T.eye(n))
    white = linalg.solve_triangular(L, y, lower=True)
    nll = 0.5 * white.dot(white) + T.log(T.diag(L)).sum() + 0.5 * n * np.log(2 * np.pi)
    objective = graphc.function([theta], [nll, T.grad(nll, theta)], givens={X: Xv, y: yv})
    cross = kernel(T, theta, X, Q)
    mean = cross.T.dot(linalg.solve(L.T, white))
    var = T.exp(2 * theta[2]) - T.sum(linalg.solve_triangular(L, cross, lower=True) ** 2, axis=0)
    predict = graphc.function([theta, X, y, Q], [mean, var])

    def gram(th):
        return kernel(np, th, Xv, Xv) + np.exp(2 * th[3]) * np.eye(25)

    def ref_nll(th):
        return -stats.multivariate_normal(np.zeros(25), gram(th)).logpdf(yv)

    guess = np.array([0.0, 0.5, 0.0, -1.0])
    value, grad = objective(guess)
    assert_allclose(value, ref_nll(guess), rtol=1e-10)
    assert_allclose(grad, numeric_grad(ref_nll, guess), rtol=1e-5)
    box = [(-4, 3)] * 4
    fit = optimize.minimize(lambda th: tuple(objective(th)), guess, jac=True, method="L-BFGS-B", bounds=box)
    want = optimize.minimize(ref_nll, guess, method="L-BFGS-B", bounds=box)
    assert_allclose(fit.x, want.x, atol=2e-3)
    k = kernel(np, fit.x, Xv, Qv)
    weights = np.linalg.solve(gram(fit.x), k)
    got_mean, got_var = predict(fit.x, Xv, yv, Qv)
    assert_allclose(got_mean, yv @ weights, rtol=1e-7)
    assert_allclose(got_var, np.exp(2 * fit.x[2]) - (k * weights).sum(0), rtol=1e-6)


def test_implicit_fixed_point():
    """z = tanh(W z + u), solved by a two-tap loop that stops itself, differentiated without unrolling."""
    rs = np.random.RandomState(4)
    Wv, uv, goal = 0.25 * rs.randn(4, 4), rs.randn(4), rs.randn(4)
    W, u = T.dmatrix("W"), T.dvector("u")

    def step(older, last, W, u):
        new = T.tanh(W.dot(last) + u) + 0.1 * (last - older)
        return new, graphc.until(abs(new - last).max() < 1e-12)

    history = {"initial": T.zeros((2, u.shape[0]), dtype="float64"), "taps": [-2, -1]}
    path, _ = graphc.scan(step, outputs_info=[history], non_sequences=[W, u], n_steps=500)

    def adjoint(inputs, outputs, output_grads):
        (W, _), (z,), (dz,) = inputs, outputs, output_grads
        slope = 1 - z**2
        du = slope * linalg.solve(T.eye(z.shape[0]) - W.T * slope, dz)
        return [T.outer(du, z), du]

    # The loop is hidden from differentiation, so only the override can give a right answer.
    layer = graphc.OpFromGraph([W, u], [graphc.gradient.zero_grad(path[-1])], lop_overrides=adjoint)
    A, v = T.dmatrix("A"), T.dvector("v")
    loss = T.sum((layer(A, 2 * layer(A, v)) - goal) ** 2)  # used twice, with tied weights
    value, dA, dv = graphc.function([A, v], [loss] + T.grad(loss, [A, v]))(Wv, uv)

    def root(W, u):
        return optimize.root(lambda z: np.tanh(W @ z + u) - z, np.tanh(u), tol=1e-13).x

    def ref_loss(W, u):
        return np.sum((root(W, 2 * root(W, u)) - goal) ** 2)

    assert_allclose(value, ref_loss(Wv, uv), rtol=1e-9)
    assert_allclose(dA, numeric_grad(lambda m: ref_loss(m, uv), Wv, 1e-5), atol=1e-6)
    assert_allclose(dv, numeric_grad(lambda m: ref_loss(Wv, m), uv, 1e-5), atol=1e-6)
    want = [np.zeros(4), np.zeros(4)]
    while len(want) == 2 or np.abs(want[-1] - want[-2]).max() >= 1e-12:
        want.append(np.tanh(Wv @ want[-1] + uv) + 0.1 * (want[-1] - want[-2]))
    got = graphc.function([W, u], path)(Wv, uv)
    assert got.shape == (len(want) - 2, 4) and len(got) < 100  # the stopping step is kept, the taps are not
    assert_allclose(got, want[2:], atol=1e-12)
