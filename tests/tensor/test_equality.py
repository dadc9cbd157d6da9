"""`==` and `!=` are elementwise as tensors, and compare identities as Python conditions."""

import copy

import numpy as np
from numpy.testing import assert_array_equal
from support import run

import graphc
import graphc.tensor as T

IDS, SCORES = np.array([7, 0, 0]), np.array([7.0, np.nan, 0])


def test_as_tensors_they_are_numpys(mode):
    cases = [
        lambda i, s: i != 0,
        lambda i, s: 0 == i,  # noqa: SIM300
        lambda i, s: i == s,
        lambda i, s: s != s,
        lambda i, s: i == [7, 1, 0],
        lambda i, s: i != IDS,
        lambda i, s: (i == 0) == (s == 0.0),
        lambda i, s: ~(i == 0) | (s == np.float32(0)),
        lambda i, s: s[i != 0],
        lambda i, s: (i == 0).mean(),
        lambda i, s: np.where(i == 0, 1, s),
    ]
    results = run(lambda *xs: [case(*xs) for case in cases], IDS, SCORES)
    for got, case in zip(results, cases, strict=True):
        assert_array_equal(got, case(IDS, SCORES), strict=True)


def test_as_conditions_they_compare_identities():
    x, y = T.lvector("x"), T.dmatrix("x")
    assert x == x and x != y and not any([x == y, x != x, x == 0, x == [], x == [x, y], x == "x"])
    assert x in [0, None, y, IDS, x] and x not in [0, y] and [0, y, x].index(x) == 2
    assert {x: 1, y: 2}[x] == 1 and len({x, y, x}) == 2
    assert not copy.deepcopy(x == 0) and copy.deepcopy(x != 0)


def test_they_end_loops_and_choose_branches(mode):
    n = T.lscalar()
    counts, _ = graphc.scan(lambda i: (i + 1, graphc.until(i + 1 == n)), outputs_info=0, n_steps=10)
    assert graphc.function([n], graphc.ifelse(n != 0, counts.sum(), -1))(3) == 6


def test_one_that_is_first_used_in_a_step_belongs_outside_it():
    x = T.dvector()
    mask = x != 0.0
    kept, _ = graphc.scan(lambda: x * mask, n_steps=2)
    f = graphc.function([x], kept, givens={mask: np.array([True, False])})
    assert f([1, 2]).tolist() == [[1, 0]] * 2
