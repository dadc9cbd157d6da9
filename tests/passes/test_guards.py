"""A value that several branches need is computed only if one of them is taken."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import graphc
import graphc.tensor as T
from graphc import ifelse

ZERO = np.float64(0)


def neighbours(x, i):
    n, here = x.shape[0], x[i]
    return ifelse(i < n, here**2, ZERO) + ifelse(i + 1 < n, here * x[i + 1], ZERO)


@pytest.mark.parametrize(("i", "value", "slope"), [(0, 10, [7, 2]), (1, 9, [0, 6]), (2, 0, [0, 0])])
def test_an_index_that_two_conditions_protect(mode, i, value, slope):
    x, position = T.vector(), T.lscalar()
    cost = neighbours(x, position)
    results = graphc.function([x, position], [cost, graphc.grad(cost, x)])([2, 3], i)
    assert (results[0], results[1].tolist()) == (value, slope)


def test_the_same_in_a_loop(mode):
    x = T.vector()
    cost = graphc.map(lambda i: neighbours(x, i), T.arange(4))[0].sum()
    value, slope = graphc.function([x], [cost, graphc.grad(cost, x)])([2, 3])
    assert (value, slope.tolist()) == (19, [7, 8])


def test_nested_conditions_share_a_root_with_no_nan(mode):
    x, flags = T.scalar(), T.scalars("abc")
    a, b, c = (flag > 0 for flag in flags)
    root = T.sqrt(x) * T.log(x)
    cost = ifelse(a, ifelse(b, root, x), 2 * x) + ifelse(c, 3 * x, 2 * root)
    f = graphc.function([x, *flags], [cost, graphc.grad(cost, x)])
    for p, q, r in itertools.product([0, 1], repeat=3):
        roots, plain = p * q + 2 * (1 - r), p * (1 - q) + 2 * (1 - p) + 3 * r
        assert_allclose(f(1 if roots else -1, p, q, r), [plain if roots else -plain, roots + plain])


def test_a_condition_may_depend_on_the_shared_value(mode):
    x, a = T.scalars("xa")
    shared = T.exp(x)
    first = ifelse(a > 0, shared, x)
    f = graphc.function([x, a], ifelse(first > 0.5, 2 * shared, first))
    assert_allclose([f(0, 1), f(0, 0), f(1, 0)], [2, 0, 2 * np.e])
