"""A step that touches a few rows of a table costs only those rows, in any derivative, and the same values."""

import numpy as np
import pytest
from passes.loops.random_tables import random_loop
from passes.loops.tables import DERIVATIVES, ROWS, TABLES, assert_linear, derived, gradient, tangent
from support import assert_modes_agree, check_derivatives, sample, some_slow

import graphc
import graphc.tensor as T


@pytest.mark.parametrize("derivative", some_slow(["gradient"], [d for d in DERIVATIVES if d != "gradient"]))
@pytest.mark.parametrize("name", TABLES)
def test_a_step_costs_only_its_rows(name, derivative):
    assert_linear(derived(name, derivative), (ROWS, 3))


@pytest.mark.parametrize("derivative", ["gradient of gradient", "tangent of gradient"])
@pytest.mark.parametrize("name", ["fill", "window", "switch", "descent on a batch", "inner fill"])
def test_so_does_a_step_of_a_second_derivative(name, derivative):
    assert_linear(derived(name, derivative), (ROWS, 3))


QUICK = [
    ("descent on a batch", "value"),
    ("normalised descent", "value"),
    ("trial under switch", "value"),
    ("inner fill from the outer table", "value"),
    ("inner fill in a branch", "gradient"),
    ("nested switches", "gradient"),
    ("uneven window", "tangent"),
    ("until", "gradient"),
    ("truncated", "gradient of gradient"),
]
ALL = [(name, d) for name in TABLES for d in ("gradient", "gradient of gradient", "tangent of gradient")]


@pytest.mark.parametrize("case", some_slow(QUICK, [case for case in ALL if case not in QUICK]), ids=" ".join)
def test_values_are_those_of_the_loop_as_written(small_tables, case):
    assert_modes_agree(derived(*case), (sample((25, 3)),), (sample((28, 3), seed=1),), ulps=1 << 20)


@pytest.mark.parametrize(
    "name", some_slow(["written window"], ["scatter that adds", "descent", "inner fill"])
)
def test_derivatives_match_finite_differences(small_tables, name):
    check_derivatives(lambda x: [TABLES[name](x)], sample((15, 3)) / 2)


def test_a_loop_that_takes_no_step_has_an_empty_log():
    x, n = T.dmatrix(), T.lscalar()
    table, _ = graphc.foldl(lambda i, h: T.set_subtensor(h[i], h[i - 2 : i].prod(0)), T.arange(2, n), x)
    first = graphc.grad((table**3).sum(), x)
    values = sample((500, 2))
    np.testing.assert_allclose(graphc.function([x, n], graphc.grad(first.sum(), x))(values, 0), 6 * values)


def test_descent_on_a_shared_table_matches_numpy():
    start, ids = sample((3000, 8)), np.random.default_rng(0).integers(-40, 40, (200, 5))
    w, batches = graphc.shared(start), T.lmatrix()
    _, updates = graphc.scan(lambda i: {w: w - 0.1 * graphc.grad(T.sin(w[i]).sum(), w)}, batches)
    graphc.function([batches], [], updates=updates)(ids)
    for i in ids:
        np.add.at(start, i, -0.1 * np.cos(start[i]))
    np.testing.assert_allclose(w.get_value(), start, rtol=1e-12)


@pytest.mark.parametrize("update", [lambda w, g: w - 0.01 * g(1), lambda w, g: w + g(-0.01)])
def test_descent_sums_the_small_terms_of_a_repeated_row(update):
    w, batches = graphc.shared(np.full(1_000_000, 3.5, "float32")), T.lmatrix()

    def step(i):
        return {w: update(w, lambda scale: graphc.grad(scale * ((w[i] - np.float32(3.6)) ** 2).mean(), w))}

    graphc.function([batches], [], updates=graphc.scan(step, batches)[1])(np.zeros((50, 20_000), "int64"))
    assert w.get_value()[0] == pytest.approx(3.6 - 0.1 * 0.98**50, abs=1e-4)
    assert (w.get_value()[1:] == 3.5).all()


def test_a_factor_that_is_a_table_still_meets_every_zero():
    x, factors = T.dvector(), np.ones(5000)
    factors[4000] = np.inf
    table, _ = graphc.foldl(lambda i, h: h + T.set_subtensor(T.zeros_like(h)[i], 1) * factors, T.arange(3), x)
    expected = np.zeros(5000)
    expected[:3], expected[4000] = 1, np.nan
    np.testing.assert_array_equal(table.eval({x: np.zeros(5000)}), expected)


@pytest.mark.parametrize("seed", some_slow(range(3), range(3, 60)))
def test_random_steps(seed):
    def build(x):
        y = random_loop(seed)(x)
        return [y, gradient(y, x), tangent(y, x)]

    assert_modes_agree(build, (sample((6000, 3)),), ulps=1 << 22)
