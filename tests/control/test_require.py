"""`require` checks values wherever they are needed."""

import pickle

import numpy as np
import pytest

import graphc
import graphc.tensor as T

pytestmark = pytest.mark.usefixtures("mode")


def positive(x):
    return graphc.require(x, x > 0, "Not {positive}.", RuntimeError)


USES = {
    "value": lambda x: T.log(positive(x)).sum(),
    "gradient": lambda x: graphc.grad(positive(x).sum(), x),
    "tangent": lambda x: graphc.Rop(positive(x), x, T.ones_like(x)),
    "loop": lambda x: graphc.map(positive, x)[0],
    "batch": graphc.vectorize(positive),
}


@pytest.mark.parametrize("name", USES)
def test_a_false_condition_raises_and_stores_nothing(name):
    x, count = T.dvector("x"), graphc.shared(0)
    f = graphc.function([x], USES[name](x), updates={count: count + 1})
    np.testing.assert_array_equal(f([1, 1]), 0 if name == "value" else [1, 1])
    for each in f, pickle.loads(pickle.dumps(f)):
        with pytest.raises(RuntimeError, match=r"(?s)Not \{positive\}.*test_require.py"):
            each([1, -1])
    assert count.get_value() == 1


def test_a_branch_that_is_not_taken_is_not_checked():
    x = T.dscalar("x")
    assert graphc.ifelse(x > 0, positive(x), 5.0).eval({x: -1}) == 5


def test_the_default_error_names_the_variable_and_no_elements_pass():
    x = T.dvector("x")
    checked = graphc.require(x, T.isfinite(x))
    assert checked.eval({x: []}).size == 0
    with pytest.raises(AssertionError, match="'x' does not hold"):
        checked.eval({x: [np.nan]})
    with pytest.raises(TypeError, match="class of exceptions"):
        graphc.require(x, x > 0, error=ValueError())
