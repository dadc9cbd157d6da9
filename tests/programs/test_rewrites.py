"""Programs that a careless optimiser breaks. A docstring names the fault that its test guards against."""

import numpy as np
import pytest
from programs.checks import close

import graphc
import graphc.tensor as T

pytestmark = pytest.mark.usefixtures("mode")


def test_gather_after_scatter_add_with_repeated_indices():
    """Reading back what was just added by index is simplified as if no index repeated."""
    idx, v = T.lvector("idx"), T.dvector("v")
    group_total = T.inc_subtensor(T.zeros((4,), dtype="float64")[idx], v)[idx]
    f = graphc.function([idx, v], [group_total, graphc.grad((group_total * v).sum(), v)])
    value, dv = f(np.array([2, 0, 2, -2, 3], dtype="int64"), np.array([1.0, 2.0, 4.0, 8.0, 16.0]))
    close(value, [13.0, 2.0, 13.0, 13.0, 16.0])
    close(dv, [26.0, 4.0, 26.0, 26.0, 32.0])


def test_factor_pulled_out_of_a_product_along_one_axis():
    """A scalar factor or sign is moved out of a product with the wrong power."""
    mv = np.array([[1.0, 2.0, -0.5], [3.0, 0.25, 4.0]])
    s, m = T.dscalar("s"), T.dmatrix("m")
    for axis in (None, 0, 1):
        close(graphc.function([s, m], (s * m).prod(axis=axis))(1.5, mv), (1.5 * mv).prod(axis=axis))
        close(graphc.function([m], (-m).prod(axis=axis))(mv), (-mv).prod(axis=axis))


def test_update_that_shifts_a_shared_array_reads_old_values():
    """An update done in place overwrites elements that it has yet to read."""
    want = np.arange(900.0).reshape(300, 3)
    history = graphc.shared(want.copy())
    age = graphc.function([], [], updates=[(history, T.set_subtensor(history[1:], history[:-1] / 2))])
    for _ in range(3):
        age()
        want = np.concatenate([want[:1], want[:-1] / 2])
        close(history.get_value(), want)


def test_dot_over_an_empty_dimension_is_zero():
    """A matrix product with nothing to add up returns whatever was in the output buffer."""
    m, v = T.dmatrix("m"), T.dvector("v")
    f = graphc.function([m, v], [T.dot(m, v), T.dot(m, m.T)])
    for width in (2, 0, 3, 0):
        by_vector, by_matrix = f(np.full((40, width), 3.0), np.full(width, 5.0))
        close(by_vector, np.full(40, 15.0 * width))
        close(by_matrix, np.full((40, 40), 9.0 * width))


def test_nan_and_inf_checks_survive_compilation():
    """Fast-math assumptions remove the checks that mask missing and infinite values."""
    xv = np.tile([1.0, np.nan, -2.0, np.inf, 0.5, -np.inf, 3.0], 11)
    x = T.dvector("x")
    y = 2 * x + 1
    bad = T.or_(T.isnan(y), T.isinf(y))
    mask, total = graphc.function([x], [T.isnan(y), T.switch(bad, 0, y).sum()])(xv)
    assert np.array_equal(mask, np.isnan(xv))
    close(total, (2 * xv[np.isfinite(xv)] + 1).sum())
