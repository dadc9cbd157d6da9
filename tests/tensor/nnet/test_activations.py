import numpy as np
import pytest
from scipy import special
from tensor.checks import agree, assert_same, fails_at_call, gradients_agree, normal, refused

import graphc
import graphc.tensor as T
from graphc.tensor import nnet


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_activations(mode, dtype):
    agree(
        [
            (lambda x: nnet.sigmoid(x), special.expit),
            (lambda x: nnet.softplus(x), lambda x: np.logaddexp(0, x)),
            (lambda x: nnet.relu(x), lambda x: np.maximum(x, 0)),
            (lambda x: nnet.relu(x, 0.1), lambda x: np.where(x > 0, x, 0.1 * x)),
            (lambda x: nnet.relu(x, x[1]), lambda x: np.where(x > 0, x, x[1] * x)),
            (lambda x: nnet.elu(x, 0.3), lambda x: np.where(x > 0, x, 0.3 * np.expm1(x))),
            (lambda x: nnet.hard_sigmoid(x), lambda x: np.clip(x / 5 + 0.5, 0, 1)),
            (lambda x: nnet.softsign(x), lambda x: x / (1 + abs(x))),
        ],
        np.array([-800, -3, -0.5, 0, 1, 4, 800], dtype),
    )


def test_softmax(mode):
    agree(
        [
            (lambda x: nnet.softmax(x), lambda x: special.softmax(x, -1)),
            (lambda x: nnet.softmax(x, axis=(0, 2)), lambda x: special.softmax(x, (0, 2))),
            (lambda x: nnet.softmax(x[0, 0], axis=0), lambda x: special.softmax(x[0, 0])),
            (lambda x: nnet.log_softmax(x, 1), lambda x: special.log_softmax(x, 1)),
            (lambda x: nnet.logsoftmax(x[0, 0]), lambda x: special.log_softmax(x[0, :1])),
        ],
        normal(2, 3, 4),
        also=[[1000 * normal(2, 3, 4)]],
    )


def test_losses(mode):
    def binary(p, t):
        return -special.xlogy(t, p) - special.xlog1py(1 - t, -p)

    def picked(p, k):
        return -np.log(np.take_along_axis(p, k[..., None], -1)[..., 0])

    p, t = special.softmax(normal(2, 2, 3, 4), -1)
    agree(
        [
            (lambda p, t, k: nnet.categorical_crossentropy(p, t), lambda p, t, k: -(t * np.log(p)).sum(-1)),
            (lambda p, t, k: nnet.categorical_crossentropy(p, k), lambda p, t, k: picked(p, k)),
            (lambda p, t, k: nnet.categorical_crossentropy(p[0], k[0]), lambda p, t, k: picked(p, k)[0]),
            (lambda p, t, k: nnet.categorical_crossentropy(p[0, 0], 2), lambda p, t, k: -np.log(p[0, 0, 2])),
            (lambda p, t, k: nnet.binary_crossentropy(p, t), lambda p, t, k: binary(p, t)),
            (
                lambda p, t, k: nnet.binary_crossentropy(p, t > 0.2),
                lambda p, t, k: binary(p, 1.0 * (t > 0.2)),
            ),
            (
                lambda p, t, k: nnet.sigmoid_binary_crossentropy(p, t),
                lambda p, t, k: binary(special.expit(p), t),
            ),
        ],
        p,
        t,
        np.int32([[0, 3, 1], [2, 2, 0]]),
    )


def test_saturated_losses_stay_finite(mode):
    x, logits = T.matrix("x"), np.array([[800.0, -800.0]])
    p = nnet.softmax(x)
    costs = [
        nnet.categorical_crossentropy(p, [1]),
        nnet.categorical_crossentropy(p, [[0.0, 1.0]]),
        nnet.categorical_crossentropy(nnet.softmax(x[0]), [1]),
        -T.log(p[T.arange(1), [1]]),
        nnet.binary_crossentropy(nnet.sigmoid(x), [0, 1]),
        nnet.sigmoid_binary_crossentropy(x, [0, 1]),
    ]
    totals = [cost.sum() for cost in costs]
    values, *slopes = graphc.function([x], [T.stack(totals), *(T.grad(t, x) for t in totals)])(logits)
    assert_same(np.array(slopes), np.tile([1.0, -1.0], (len(costs), 1, 1)))
    # The reference mode computes values as they are written.
    if mode == "native":
        assert_same(values, np.full(len(costs), 1600.0))


def test_slopes_at_the_edges(mode):
    x = T.vector("x")
    slopes = [T.grad(y.sum(), x) for y in (nnet.relu(x), nnet.relu(x, 0.2), nnet.elu(x))]
    assert_same(T.stack(slopes).eval({x: [-800, 0, 800]}), [[0, 0.5, 1], [0.2, 0.6, 1], [0, 1, 1]])


def test_gradients(mode):
    gradients_agree(
        [
            lambda x: nnet.relu(x, x[0]),
            lambda x: nnet.elu(x) + nnet.softsign(x) + nnet.hard_sigmoid(3 * x),
            lambda x: nnet.softmax(x, 0),
            lambda x: nnet.log_softmax(x[0]),
            lambda x: nnet.categorical_crossentropy(nnet.softmax(x), [2, 0]),
            lambda x: nnet.categorical_crossentropy(x * x, nnet.softmax(x)),
            lambda x: nnet.binary_crossentropy(nnet.sigmoid(x), x[::-1]),
            lambda x: nnet.sigmoid_binary_crossentropy(x, x[::-1]),
        ],
        normal(2, 3),
    )


def test_bad_labels(mode):
    p, labels = T.matrix("p"), T.ivector("labels")
    loss = nnet.categorical_crossentropy(p, labels)
    fails_at_call(ValueError, loss, {p: np.ones((2, 3)), labels: [0]}, "'labels'")
    fails_at_call(IndexError, loss, {p: np.ones((2, 3)), labels: [0, 3]}, "'p'")
    refused(TypeError, "'p'.* 'v'", lambda: nnet.categorical_crossentropy(p, T.vector("v")))
    refused(ValueError, "'p'", lambda: nnet.softmax(p, 2))
    refused(ValueError, "'s'", lambda: nnet.softmax(T.scalar("s")))
