"""Functions go into SciPy's solvers as they are."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, linalg, optimize

import graphc
import graphc.tensor as T
from graphc.gradient import hessian, hessian_vector_product, jacobian

x, p, t = T.vector("x"), T.vector("p"), T.scalar("t")
COST = T.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)
TIMES = np.linspace(0, 1, 20)


def test_minimize():
    both = graphc.function([x], [COST, graphc.grad(COST, x)])
    product = {"hessp": graphc.function([x, p], hessian_vector_product(COST, x, p))}
    options = dict.fromkeys(["BFGS", "L-BFGS-B", "CG", "TNC", "SLSQP"], {})  # noqa: RUF024
    options |= dict.fromkeys(["Newton-CG", "trust-ncg", "trust-krylov", "trust-constr"], product)
    options["trust-exact"] = {"hess": graphc.function([x], hessian(COST, x))}
    for method, extra in options.items():
        found = optimize.minimize(both, np.zeros(4), jac=True, method=method, **extra)
        assert_allclose(found.x, 1, atol=1e-3, err_msg=method)


def test_least_squares_with_data_by_position_and_by_name():
    residuals = x[0] * T.exp(x[1] * TIMES) - p
    f, jac = (graphc.function([x, p], y) for y in (residuals, jacobian(residuals, x)))
    data = 2 * np.exp(-TIMES)
    for method in ("trf", "dogbox", "lm"):
        for extra in ({"args": (data,)}, {"kwargs": {"p": data}}):
            assert_allclose(optimize.least_squares(f, [1, 0], jac, method=method, **extra).x, [2, -1], 1e-6)


def test_curve_fit_counts_the_parameters():
    a, b = T.scalars("a", "b")
    found, _ = optimize.curve_fit(graphc.function([x, a, b], a * T.exp(b * x)), TIMES, 2 * np.exp(-TIMES))
    assert_allclose(found, [2, -1], 1e-6)


@pytest.mark.parametrize("method", ["Radau", "BDF", "LSODA"])
def test_solve_ivp(method):
    matrix = np.array([[-100.0, 1], [0, -1]])
    slope = T.dot(matrix, x)
    f, jac = (graphc.function([t, x], y, on_unused_input="ignore") for y in (slope, jacobian(slope, x)))
    solution = integrate.solve_ivp(f, (0, 1), [1, 2], method, jac=jac, rtol=1e-9, atol=1e-12)
    assert_allclose(solution.y[:, -1], linalg.expm(matrix) @ [1, 2], 1e-6)
