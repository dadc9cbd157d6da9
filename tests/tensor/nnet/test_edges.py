"""Losses at certainty, labels that name no class, and the smallest batches."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import check_derivatives, run

import graphc
import graphc.tensor as T
from graphc.tensor import nnet

INF = np.inf
cases = pytest.mark.parametrize


def with_slopes(loss, *arrays):
    """The loss, its gradient for the first operand, and its tangent along ones."""

    def build(x, *others):
        y = loss(x, *others)
        return [y, graphc.grad(y.sum(), x), graphc.Rop(y, x, T.ones_like(x))]

    return [part.tolist() for part in run(build, *arrays)]


@cases("dtype", ["float32", "float64"])
@cases("target", ["float32", "int64", "bool"])
def test_a_certain_and_right_prediction_costs_nothing(dtype, target, mode):
    p, logits, t = np.array([0, 1], dtype), np.array([-INF, INF], dtype), np.array([0, 1], target)
    assert with_slopes(nnet.binary_crossentropy, p, t) == [[0, 0], [1, -1], [1, -1]]
    assert with_slopes(nnet.categorical_crossentropy, p, t) == [0, [0, -1], -1]
    assert with_slopes(nnet.sigmoid_binary_crossentropy, logits, t) == [[0, 0]] * 3
    assert with_slopes(lambda x, t: nnet.binary_crossentropy(nnet.sigmoid(x), t), logits, t) == [[0, 0]] * 3


def test_a_certain_and_wrong_prediction_costs_infinity(mode):
    assert_array_equal(run(nnet.binary_crossentropy, [0.0, 1, np.nan], [1.0, 0, 0]), [INF, INF, np.nan])
    assert_array_equal(run(lambda p: nnet.binary_crossentropy(p, 1), [1.0, 0]), [0, INF])
    assert run(nnet.categorical_crossentropy, [0.0, 1], [0.5, 0.5]) == INF


def test_a_masked_class_adds_nothing(mode):
    def loss(z, t):
        return nnet.categorical_crossentropy(nnet.softmax(z), t)

    value, slope, _ = with_slopes(loss, [[0, -INF, 0]], [[1.0, 0, 0]])
    assert_allclose([*value, *slope[0]], [np.log(2), -0.5, 0, 0.5])


def test_a_target_of_zero_keeps_its_own_gradient():
    p, t = np.array([0.2, 0.8]), np.array([0.0, 1])
    check_derivatives(
        lambda p, t: [nnet.binary_crossentropy(p, t), nnet.categorical_crossentropy(p, t)], p, t
    )


def two_levels(z, labels):
    ones = np.ones((3, 2)), np.ones(2), np.ones((2, 3, 2)), np.ones((2, 2))
    return nnet.h_softmax(z, 1, 3, 2, 2, *ones, target=labels)


USES = {
    "probabilities": nnet.categorical_crossentropy,
    "softmax": lambda z, y: nnet.categorical_crossentropy(nnet.softmax(z), y),
    "gradient alone": lambda z, y: graphc.grad(nnet.categorical_crossentropy(nnet.softmax(z), y).sum(), z),
    "vectorized": graphc.vectorize(lambda z, y: nnet.categorical_crossentropy(nnet.softmax(z, -1), y)),
    "one-hot": lambda z, y: z * T.to_one_hot(y, 3),
    "two levels": two_levels,
}


@cases("use", USES)
def test_a_label_names_a_class(use, mode):
    z = np.array([[0.2, 0.3, 0.5]])
    assert np.isfinite(run(USES[use], z, [2])).all()
    with pytest.raises(IndexError, match=r"negative.*T\.maximum\(labels, 0\)"):
        run(USES[use], z, [-1])
    with pytest.raises(IndexError):
        run(USES[use], z, [3])


@cases(("batch", "mean"), [([[3.0, 5]], [1.2, 1.4]), (np.zeros((0, 2)), [1, 1])])
def test_a_batch_with_no_spread_to_measure_keeps_the_running_variance(batch, mean, mode):
    ones = np.ones(2)

    def build(x):
        return list(
            nnet.batch_normalization_train(x, ones, ones, running_mean=ones, running_var=2 * ones)[3:]
        )

    assert_allclose(run(build, batch), [mean, [2, 2]])
