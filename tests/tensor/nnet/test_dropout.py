import numpy as np
import pytest
from scipy import stats
from support import sample
from tensor.checks import fails_at_call, refused

import graphc
import graphc.tensor as T
from graphc.gradient import NullTypeGradError
from graphc.tensor.nnet import dropout


@pytest.fixture
def streams():
    return T.random.RandomStreams(3)


def test_rates_and_the_training_flag(streams):
    x, rate, training = T.fvector("x"), T.dscalar("rate"), T.scalar("training", "bool")
    y = dropout(x, rate, streams, training)
    f = graphc.function([x, rate, training], [y, graphc.grad(y.sum(), x), graphc.Rop(y, x, x)])
    values = sample((20_000,), "float32")
    got, slope, tangent = f(values, 0.75, True)
    assert got.dtype == "float32" and set(slope) == {0, 4}
    assert (got == values * slope).all() and (tangent == got).all()
    assert stats.binomtest(np.count_nonzero(slope), len(slope), 0.25).pvalue > 1e-4
    assert (f(values, 0.75, True)[1] != slope).any()
    assert (f(values, 0, True)[0] == values).all() and (f(values, 1, False)[0] == values).all()
    assert not np.any(f(values * np.inf, 1, True))


def test_nothing_is_drawn_if_nothing_is_dropped(streams):
    x = T.dvector("x")
    assert dropout(x, 0, streams) is x and dropout(x, 0.5, streams, training=False) is x
    assert not streams.state_updates


def test_each_example_and_step_has_its_own_mask(streams):
    x = T.dmatrix("x")
    examples = graphc.vectorize(lambda row: dropout(row, 0.5, streams))(x)
    steps, _ = graphc.scan(lambda row: dropout(row, 0.5, streams), x)
    masks = graphc.function([x], T.concatenate([examples, steps]))(np.ones((4, 64)))
    assert len(np.unique(masks, axis=0)) == 8


def test_bad_input(streams):
    x, rate = T.dvector("x"), T.dscalar("rate")
    refused(ValueError, "between 0 and 1, not 1.5", lambda: dropout(x, 1.5, streams))
    refused(TypeError, "is a scalar", lambda: dropout(x, x, streams))
    refused(TypeError, "RandomStreams, not bool", lambda: dropout(x, 0.5, True))
    refused(TypeError, "`training`", lambda: dropout(x, 0.5, streams, 0.5))
    fails_at_call(ValueError, dropout(x, rate, streams), {x: [1.0], rate: -0.1}, "does not hold for.*rate")
    with pytest.raises(NullTypeGradError, match="not differentiable in its rate"):
        graphc.grad(dropout(x, rate, streams).sum(), rate)
