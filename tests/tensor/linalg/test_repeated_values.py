"""Where eigenvalues or singular values repeat, a derivative is right or it is not finite."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import function_of, run, sample, some_slow

import graphc
import graphc.tensor as T
from graphc.tensor import linalg

ROTATIONS = [np.eye(3), *(np.linalg.qr(sample((3, 3), seed=seed))[0] for seed in range(8))]
SPECTRA = [(1, 1, 1), (1, 1, 3), (0, 0, 2), (0, 0, 0)]
SHEAR, WEIGHTS = 1 - np.eye(3), sample((3, 3), seed=20)


def values(a):
    return linalg.eigvalsh(a)


def singular(a):
    return linalg.svd(a, compute_uv=False)


def tall(a):
    return T.concatenate([a, 0 * a[:1]])


def function_of_eigenvalues(a, function):
    w, v = linalg.eigh(a)
    return (v * function(w)) @ v.T


def rebuilt(a, full=False):
    u, s, vt = linalg.svd(a, full_matrices=full)
    return (u[:, :3] * s) @ vt[:3]


# Each cost of a symmetric matrix, and the same as a polynomial.
COSTS = {
    "stretch": (lambda a: ((values(a) - 1) ** 2).sum(), lambda a: ((a - T.identity_like(a)) ** 2).sum()),
    "cubes": (lambda a: (values(a) ** 3).sum(), lambda a: T.trace(a @ a @ a)),
    "product": (lambda a: values(a).prod(), lambda a: determinant(a)),
    "singular": (lambda a: ((singular(a) ** 2 - 1) ** 2).sum(), lambda a: ((a @ a - np.eye(3)) ** 2).sum()),
    "tall": (lambda a: (singular(tall(a)) ** 2).sum(), lambda a: (a**2).sum()),
    "wide": (lambda a: (singular(tall(a).T) ** 2).sum(), lambda a: (a**2).sum()),
    "det": (linalg.det, lambda a: determinant(a)),
    "strain": (
        lambda a: (function_of_eigenvalues(a, lambda w: w - 1) * SHEAR).sum(),
        lambda a: (a * SHEAR).sum(),
    ),
    "square": (
        lambda a: (function_of_eigenvalues(a, T.sqr) * WEIGHTS).sum(),
        lambda a: (a @ a * WEIGHTS).sum(),
    ),
    "rebuilt": (lambda a: (rebuilt(a) * SHEAR).sum(), lambda a: (a * SHEAR).sum()),
    "rebuilt tall": (lambda a: rebuilt(tall(a), full=True).sum(), lambda a: a.sum()),
}


def determinant(a):
    return (T.trace(a) ** 3 - 3 * T.trace(a) * T.trace(a @ a) + 2 * T.trace(a @ a @ a)) / 6


def along(cost, routes):
    """Derivatives along a line. Each route is the modes to take in turn: r for reverse, and f for forward."""

    def build(t, a, direction):
        found = {"": cost(a + t * direction)}
        for route in routes:
            y = found[route[:-1]]
            found[route] = (
                graphc.grad(y, t, disconnected_inputs="ignore")
                if route[-1] == "r"
                else graphc.Rop(y, t, T.ones_like(t), disconnected_outputs="ignore")
            )
        return [found[route] for route in routes]

    return build


@pytest.mark.parametrize("dtype", ["float64", pytest.param("float32", marks=pytest.mark.slow)])
@pytest.mark.parametrize("mode", ["reference", pytest.param("native", marks=pytest.mark.slow)], indirect=True)
@pytest.mark.parametrize("name", some_slow([*COSTS][::2], [*COSTS][1::2]))
def test_right_or_not_finite(mode, name, dtype):
    routes = ["r", "f", "rr", "rf", "fr", "ff", *["rrr", "rff"] * (name in ("det", "cubes"))]
    zero, example = np.zeros((), dtype), np.eye(3, dtype=dtype)
    ours, exact = (function_of(along(cost, routes), zero, example, example) for cost in COSTS[name])
    tolerance = 1e-10 if dtype == "float64" else 1e-3
    for q in ROTATIONS[:4]:
        for spectrum in SPECTRA:
            for direction in (SHEAR, WEIGHTS + WEIGHTS.T):
                a = (q * spectrum) @ q.T
                point = zero, ((a + a.T) / 2).astype(dtype), direction.astype(dtype)
                got, expected = np.array(ours(*point)), np.array(exact(*point))
                finite = np.isfinite(got)
                assert finite[:2].all() or name in ("strain", "square", "rebuilt", "rebuilt tall")
                assert_allclose(
                    got[finite], expected[finite], tolerance, tolerance, err_msg=f"{spectrum} {q}"
                )


def top_projector(a):
    v = linalg.eigh(a)[1][:, -1]
    return v @ WEIGHTS @ v


def best_of_rank_one(a, full):
    u, s, vt = linalg.svd(tall(a), full_matrices=full)
    return ((u[:3, :1] * s[:1]) @ vt[:1] * WEIGHTS).sum()


SIMPLE = {
    "largest eigenvalue": (lambda a: values(a)[-1], ["r", "f", "rr", "rf", "fr", "ff"]),
    "largest singular value": (lambda a: singular(a)[0], ["r", "f", "rr", "rf"]),
    "spectral norm": (lambda a: linalg.norm(a, 2), ["r", "f"]),
    "leading vector": (top_projector, ["r", "f"]),
    "truncation": (lambda a: best_of_rank_one(a, False), ["r", "f"]),
    "truncation of full bases": (lambda a: best_of_rank_one(a, True), ["f"]),
    "pinv": (lambda a: (linalg.pinv(a + np.eye(3)) * WEIGHTS).sum(), ["r", "f", "rr", "ff"]),
}


@pytest.mark.parametrize("spectrum", [(0, 0, 2), (1, 1, 3)])
@pytest.mark.parametrize("name", SIMPLE)
def test_values_that_a_cost_does_not_use_may_repeat(name, spectrum):
    (cost, routes), direction, step = SIMPLE[name], WEIGHTS + WEIGHTS.T, 1e-4
    f = function_of(along(cost, routes), 0.0, direction, direction, mode="reference")
    for q in ROTATIONS[:2]:
        a = (q * spectrum) @ q.T
        below, at, above = (run(cost, a + t * direction, mode="reference") for t in (-step, 0, step))
        differences = {1: (above - below) / (2 * step), 2: (above - 2 * at + below) / step**2}
        assert_allclose(f(0, a, direction), [differences[len(route)] for route in routes], 1e-4, 1e-5)
