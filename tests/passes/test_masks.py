"""The untaken side of a `switch` contributes exactly zero to a gradient, whatever its slope."""

import numpy as np
import pytest
from support import assert_all_match, run

import graphc
import graphc.tensor as T

X = np.array([[-1.0, 0, 4], [9, -2, 0]])
POSITIVE = np.where(X > 0, X, np.inf)

ROOTS = {
    "first branch": lambda x: T.switch(x > 0, T.sqrt(x), 0),
    "second branch": lambda x: T.switch(x <= 0, 0, T.sqrt(x)),
    "a chain": lambda x: T.switch(x > 0, T.exp(T.log(x) / 2), 0),
    "nested": lambda x: T.switch(x >= 0, T.switch(T.eq(x, 0), 0, x / T.sqrt(x)), 0),
    "transposed": lambda x: T.switch(x.T > 0, T.sqrt(x).T, 0),
    "reshaped": lambda x: T.switch(x.flatten() > 0, T.sqrt(x).flatten(), 0),
    "sliced": lambda x: T.switch(x[::-1] > 0, T.sqrt(x)[::-1], 0),
    "broadcast": lambda x: T.switch(T.stack([x > 0, x > 100]), T.sqrt(x), 0),
    "shared by two": lambda x: (lambda root: T.switch(x > 5, root, 0) + T.switch(T.eq(x, 4), root, 0))(
        T.sqrt(x)
    ),
}


@pytest.mark.parametrize("name", ROOTS)
def test_first_and_second_gradient(mode, name):
    def build(x):
        first = graphc.grad(ROOTS[name](x).sum(), x)
        return [first, graphc.grad(first.sum(), x)]

    assert_all_match(run(build, X), [0.5 * POSITIVE**-0.5, -0.25 * POSITIVE**-1.5], ulps=16)


def test_a_parameter_is_not_poisoned(mode):
    got = run(lambda x, w: graphc.grad(T.switch(x > 0, w * T.sqrt(x), 0).sum(), w), X, np.float64(2))
    assert got == 5


def test_an_unmasked_use_keeps_its_nan(mode):
    def build(x):
        root = T.sqrt(x)
        return graphc.grad((T.switch(x > 0, root, 0) + root).sum(), x)

    assert_all_match([run(build, np.array([-1.0, 4]))], [np.array([np.nan, 0.5])])
