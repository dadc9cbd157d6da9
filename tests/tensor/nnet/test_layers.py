import numpy as np
import pytest
from scipy import special
from support import assert_all_match, check_derivatives, run, sample
from tensor.checks import refused

import graphc
import graphc.tensor as T
from graphc.tensor import nnet


@pytest.mark.parametrize(
    ("axes", "over", "shape"),
    [("spatial", (0, 2), (3,)), ("per-activation", (0,), (3, 5)), ((1, 0), (0, 1), (1, 1, 5))],
)
def test_batch_normalization(axes, over, shape):
    def build(x, gamma, beta, mean, var):
        return [
            *nnet.batch_normalization_train(x, gamma, beta, axes, 1e-3, 0.25, mean, var),
            nnet.batch_normalization_test(x, gamma, beta, mean, var, axes, 1e-3),
        ]

    x, parameters = sample((4, 3, 5), "float32"), [abs(sample(shape, "float32", seed)) for seed in range(4)]
    centre, spread = x.mean(over, keepdims=True), x.var(over, keepdims=True)
    gamma, beta, mean, var = (p.reshape(centre.shape) for p in parameters)
    unbiased = x.var(over, ddof=1, keepdims=True)
    moments = [centre, (spread + 1e-3) ** -0.5, 0.75 * mean + 0.25 * centre, 0.75 * var + 0.25 * unbiased]
    expected = [
        (x - centre) * moments[1] * gamma + beta,
        *(moment.reshape(shape) for moment in moments),
        (x - mean) / np.sqrt(var + 1e-3) * gamma + beta,
    ]
    assert_all_match(run(build, x, *parameters), expected, ulps=16, scale=1)


def test_batch_normalization_with_given_moments():
    x = sample((2, 3))
    got = run(lambda x: nnet.batch_normalization(x, 3, x[0], 0.5, x[1]), x, mode="reference")
    np.testing.assert_allclose(got, (x - 0.5) * 3 / x[1] + x[0])


def test_derivatives():
    def build(x, gamma):
        normalised = nnet.batch_normalization_train(x, gamma, gamma * gamma, "spatial")
        return [*normalised, nnet.bilinear_upsampling(x, 3), nnet.selu(x), nnet.ultra_fast_sigmoid(4 * x)]

    with graphc.config.change_flags(mode="reference"):
        check_derivatives(build, sample((2, 2, 3, 2)), sample((2,), seed=1))


def test_bilinear_upsampling(mode):
    def resized(x, axis, up, down):
        points = (np.arange(0, x.shape[axis] * up, down) - (up - 1) // 2) / up
        return np.apply_along_axis(lambda row: np.interp(points, range(len(row)), row), axis, x)

    def build(x):
        return [nnet.bilinear_upsampling(x, 3), nnet.bilinear_upsampling(x, frac_ratio=((14, 8), (2, 3)))]

    x = sample((2, 2, 3, 5))
    expected = [resized(resized(x, 2, 3, 1), 3, 3, 1), resized(resized(x, 2, 7, 4), 3, 2, 3)]
    assert_all_match(run(build, x), expected, ulps=16, scale=1)


def test_selu_and_the_approximate_sigmoid(mode):
    x = np.linspace(-9, 9, 181, dtype="float32")
    selu, rough = run(lambda x: [nnet.selu(x), nnet.ultra_fast_sigmoid(x)], x)
    np.testing.assert_allclose(
        selu, 1.050701 * np.where(x > 0, x, 1.6732632 * np.expm1(x)), rtol=1e-6, strict=True
    )
    np.testing.assert_allclose(rough, special.expit(x), atol=0.03, strict=True)
    np.testing.assert_allclose(rough[[90, 110, -1]], [0.5, 0.875, 0.99752738], rtol=1e-6)


def test_h_softmax(mode):
    def build(x, target, *weights):
        return [nnet.h_softmax(x, 5, 10, 3, 4, *weights, target=t) for t in (None, target)]

    x, w1, b1, w2, b2 = (
        sample(shape, seed=i) for i, shape in enumerate([(5, 2), (2, 3), (3,), (3, 2, 4), (3, 4)])
    )
    within = special.softmax(np.einsum("nf,cfo->nco", x, w2) + b2, -1)
    joint = (special.softmax(x @ w1 + b1, -1)[..., None] * within).reshape(5, 12)
    target = np.array([0, 9, 4, 3, 4])
    assert_all_match(run(build, x, target, w1, b1, w2, b2), [joint[:, :10], joint[range(5), target]], ulps=64)


def test_confusion_matrix(mode):
    got = run(nnet.confusion_matrix, np.array([7, 2, 2, 7, 7]), np.array([7, 2, 5, 2, 7]))
    assert_all_match(got, [[[1, 1, 0], [0, 0, 0], [1, 0, 2]], [2, 5, 7]])


def test_misuse():
    x, v = T.dtensor4("x"), T.dvector("v")
    refused(ValueError, "gamma needs 3 axes", lambda: nnet.batch_normalization_train(x, v, v))
    refused(ValueError, "to normalise over", lambda: nnet.batch_normalization_train(x, v, v, "channel"))
    refused(ValueError, "or neither", lambda: nnet.batch_normalization_train(x, x, x, running_mean=x))
    refused(ValueError, "either ratio or", lambda: nnet.bilinear_upsampling(x))
    refused(ValueError, "must be positive", lambda: nnet.bilinear_upsampling(x, 0))
    refused(ValueError, "two vectors", lambda: nnet.confusion_matrix(x, v))
