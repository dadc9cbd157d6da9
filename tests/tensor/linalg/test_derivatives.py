"""Derivatives in both modes and of second order, and at the matrices where the usual formulas fail."""

import itertools

import numpy as np
import pytest
import scipy.linalg
from support import check_derivatives, run, sample
from tensor.linalg.matrices import assert_close, check, general, positive, use_lapack_beyond, with_rubbish

import graphc
import graphc.tensor as T
from graphc.ir.traversal import Graph
from graphc.passes.factorisations import share_factorisations
from graphc.passes.inline import inline_calls
from graphc.tensor import linalg


def projector(basis):
    return basis @ basis.swapaxes(-1, -2)


def solutions(a, b):
    triangular = itertools.product("NT", (False, True), (False, True))
    return [
        *(linalg.solve(a, b, transposed=flag) for flag in (False, True)),
        *(linalg.solve(a, b, lower, assume_a=kind) for lower in (False, True) for kind in ("sym", "pos")),
        *(linalg.solve_triangular(a, b, *kind) for kind in triangular),
        linalg.cho_solve((a, True), b),
    ]


def factors(a):
    u, s, vh = linalg.svd(a)
    q, r = linalg.qr(a, "complete")
    count = s.shape[-1]
    return [
        *(*linalg.svd(a, full_matrices=False), linalg.svd(a, compute_uv=False), linalg.pinv(a)),
        *(linalg.svd(a, False)[0], linalg.svd(a, False)[2], linalg.qr(a)[0]),
        *(
            u[..., :count],
            vh[..., :count, :],
            projector(u[..., count:]),
            projector(vh.swapaxes(-1, -2)[..., count:]),
        ),
        *(*linalg.qr(a), linalg.qr(a, "r"), r, q[..., :count], projector(q[..., count:])),
    ]


def of_squares(a):
    return [
        *(
            linalg.cholesky(a),
            linalg.cholesky(a, lower=False),
            linalg.inv(a),
            linalg.det(a / 8),
            *linalg.slogdet(a),
        ),
        *(*linalg.eigh(a), *linalg.eigh(a, "U"), linalg.eigvalsh(a), linalg.eigvalsh(a * a, a, lower=False)),
        *(linalg.matrix_power(a, -3), linalg.norm(a, "nuc", (-2, -1)), linalg.norm(a, 2, (-2, -1))),
    ]


def lopsided(*shape):
    """Either triangle is that of a positive definite matrix, but they differ."""
    return positive(*shape) + 0.1 * sample(shape, seed=5)


CASES = {
    "systems": (solutions, lopsided(3, 3), sample(3)),
    "broadcast systems": (lambda a, b: solutions(a, b)[::3], lopsided(2, 1, 3, 3), sample((4, 3, 2))),
    "one system, many sides": (lambda a, b: solutions(a, b)[::6], lopsided(3, 3), sample((2, 3, 2))),
    "square": (of_squares, lopsided(2, 3, 3)),
    "tall": (factors, sample((2, 5, 3))),
    "wide": (factors, sample((2, 4))),
    "least squares": (lambda a, b: linalg.lstsq(a, b)[:2], sample((5, 2)), sample(5, seed=1)),
    "exponential": (
        lambda a: [linalg.expm(a)],
        np.array([sample((3, 3)), 5 * (np.eye(3, k=1) - np.eye(3, k=-1))]),
    ),
    "products": (
        lambda a, b: [linalg.kron(a, b), linalg.multi_dot([a, b, a])],
        sample((2, 3)),
        sample((3, 2)),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_against_finite_differences(name, monkeypatch):
    monkeypatch.setattr(graphc.config, "mode", "reference")
    build, *points = CASES[name]
    check_derivatives(lambda *inputs: [T.concatenate([y.flatten() for y in build(*inputs)])], *points)


def test_natively_against_finite_differences():
    check_derivatives(lambda a, b: [linalg.cholesky(a) + linalg.solve(a, b)], lopsided(3, 3), sample((3, 3)))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_gradient_of_cholesky_at_every_size(dtype, monkeypatch):
    use_lapack_beyond(60, monkeypatch)

    def build(a, g):
        return [graphc.grad(None, a, known_grads={linalg.cholesky(a): g})]

    def expect(a, g):
        factor = np.linalg.cholesky(a)
        middle = np.tril(factor.T @ np.tril(g))
        whole = np.linalg.solve(factor.T, np.linalg.solve(factor.T, middle + np.tril(middle, -1).T).T)
        return [np.tril(whole) - np.diag(np.diag(whole)) / 2]

    orders = (4, 11, 32, 53, 70)
    check(
        build,
        expect,
        *((positive(n, n, dtype=dtype), with_rubbish(sample((n, n), dtype), True)) for n in orders),
    )


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_eigenvalues_and_their_gradient_natively(dtype):
    def build(a):
        w = linalg.eigvalsh(a, lower=False)
        return [w, graphc.grad((w**3).sum(), a)]

    def expect(a):
        return [np.linalg.eigvalsh(a), 3 * (np.triu(a @ a) + np.triu(a @ a, 1))]

    def stack(n):
        noise = sample((n, n), dtype)
        return np.array(
            [noise + noise.T, 0 * noise, np.ones((n, n)), np.eye(n)[::-1], np.eye(n) + 1e-9], dtype
        )

    check(build, expect, *((stack(n),) for n in (3, 2, 5, 6)))


def test_values_come_from_the_factorisation_that_their_gradient_needs():
    a = T.dmatrix("a")
    values = [linalg.eigvalsh(a), linalg.svd(a, compute_uv=False), linalg.qr(a, "r")]
    outputs = [*values, *(graphc.grad((y**2).sum(), a) for y in values)]
    shared = share_factorisations(inline_calls(Graph([a], outputs)))
    names = [str(node.op) for node in shared.nodes]
    assert [names.count(name) for name in ("eigh", "svd", "qr")] == [1, 1, 1]
    expected = graphc.function([a], outputs, mode="reference")
    check(lambda x: graphc.clone(list(shared.outputs), {a: x}), expected, (positive(3, 3),), mode="reference")


def leibniz(a, order):
    """The determinant as a polynomial."""
    signs = {p: round(np.linalg.det(np.eye(order)[list(p)])) for p in itertools.permutations(range(order))}
    return sum(sign * T.prod([a[:, i, j] for i, j in enumerate(p)], axis=0) for p, sign in signs.items())


def test_determinant_at_singular_matrices(mode):
    ranks = [
        np.zeros((3, 3)),
        np.outer([1.0, 2, 4], [3, 1, -1]),
        np.eye(3, k=1),
        np.arange(9.0).reshape(3, 3),
    ]
    stack = np.array([*ranks, np.diag([1, 2, 1e-14]), np.eye(3), general(3, 3)])

    def derivatives(det):
        def build(a, direction):
            gradient = graphc.grad(det(a).sum(), a)
            return [gradient, graphc.grad((gradient * direction).sum(), a)]

        return build

    arguments = stack, sample(stack.shape)
    expected = run(derivatives(lambda a: leibniz(a, 3)), *arguments, mode="reference")
    check(derivatives(linalg.det), lambda *_: expected, arguments, mode=mode)


def test_gradient_of_a_determinant_that_underflows():
    gradient = run(lambda a: graphc.grad(linalg.det(a), a), np.diag([1e-200, 2e-200]), mode="reference")
    assert_close(gradient, np.diag([2e-200, 1e-200]))


def test_repeated_values_have_gradients():
    def build(a):
        costs = [
            (linalg.eigvalsh(a) ** 2).sum(),
            (linalg.eigh(a)[0] ** 2).sum(),
            (linalg.svd(a)[1] ** 2).sum(),
            linalg.eigh(a)[1][0, 2] * linalg.eigh(a)[1][2, 2],
            linalg.pinv(a).sum(),
        ]
        return [graphc.grad(cost, a) for cost in costs]

    a = np.diag([1.0, 1, 3])
    inverse = np.linalg.inv(a)
    expected = [2 * a, 2 * a, 2 * a, np.eye(3, k=-2) / 2, -inverse @ np.ones((3, 3)) @ inverse]
    check(build, lambda _: expected, (a,), mode="reference")


def test_vectors_of_repeated_values_do_not_get_a_wrong_finite_gradient():
    def build(a):
        w, v = linalg.eigh(a)
        return graphc.grad(((v * T.exp(w)) @ v.T).sum(), a)

    assert not np.isfinite(run(build, np.eye(2), mode="reference")).all()


def test_pseudo_inverse_of_deficient_rank(monkeypatch):
    monkeypatch.setattr(graphc.config, "mode", "reference")
    check_derivatives(
        lambda a, b: [linalg.pinv(a @ b, 1e-10), linalg.pinv((a @ b).T, 1e-10)], general(5, 2), general(2, 4)
    )


def test_exponential_against_its_frechet_derivative():
    stack = np.array(
        [np.zeros((3, 3)), 4 * sample((3, 3)), 200 * np.eye(3), -3000 * np.eye(3), 90 * np.eye(3, k=1)]
    )
    g = sample(stack.shape)
    got = run(lambda a, g: graphc.grad((linalg.expm(a) * g).sum(), a), stack, g)
    for a, direction, result in zip(stack, g, got, strict=True):
        assert_close(result, scipy.linalg.expm_frechet(a.T, direction)[1])
