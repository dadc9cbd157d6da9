"""Calls in the style of another library, which must work or raise, but never quietly mean something else."""

import numpy as np
import pytest
import scipy.special

import graphc
import graphc.tensor as T
from graphc.tensor import nnet

v, m, images = T.dvector("v"), T.dmatrix("m"), T.dtensor4("images")
streams = T.random.RandomStreams(0)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: T.reshape(v, 3, 1), "one tuple"),
        (lambda: T.reshape(v, -1, 1), "one tuple"),
        (lambda: T.reshape(m, m.size, 1), "one tuple"),
        (lambda: T.split(v, 3), "np.split"),
        (lambda: nnet.conv2d(images, images, "half"), "border_mode="),
        (lambda: nnet.conv2d(images, images, (2, 2)), "subsample="),
        (lambda: nnet.conv3d(images[None], images[None], 2), "subsample="),
        (lambda: nnet.pool_2d(images, (3, 3), (1, 1)), "stride="),
        (lambda: streams.normal(0.0, 1.0, (3,)), "first argument"),
        (lambda: streams.uniform(-1, 1), "first argument"),
        (lambda: streams.choice(v), "first argument"),
        (lambda: np.linalg.pinv(m), "T.linalg.pinv"),
    ],
)
def test_misplaced_arguments_are_refused(build, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build()


@pytest.mark.parametrize("mode", [None, "reference"])
def test_a_column_and_a_vector_do_not_broadcast_in_a_loss(mode):
    labels = T.lmatrix("labels")
    column, flat = np.full((3, 1), 0.5), np.full(3, 0.5)
    for inputs, loss, values in [
        ([m, v], nnet.binary_crossentropy(m, v), [column, flat]),
        ([m, v], nnet.sigmoid_binary_crossentropy(v, m), [column, flat]),
        ([m, labels], nnet.categorical_crossentropy(nnet.softmax(m), labels), [np.eye(3), [[0], [1], [2]]]),
    ]:
        with pytest.raises(ValueError, match="to match the"):
            graphc.function(inputs, loss.mean(), mode=mode)(*values)


def test_targets_still_broadcast_over_samples():
    p, target = np.linspace(0.1, 0.9, 6).reshape(2, 3), np.array([0.0, 1.0, 1.0])
    found = nnet.binary_crossentropy(m, v).eval({m: p, v: target})
    np.testing.assert_allclose(found, -np.log(np.where(target, p, 1 - p)))


def test_softmax_along_a_given_axis_keeps_a_vector():
    x = np.array([1.0, 2.0, 4.0])
    outputs = [nnet.softmax(v), nnet.softmax(v, -1), nnet.log_softmax(v, 0)]
    row, flat, logs = graphc.function([v], outputs)(x)
    np.testing.assert_allclose(row, scipy.special.softmax(x)[None], strict=True)
    np.testing.assert_allclose(flat, scipy.special.softmax(x), strict=True)
    np.testing.assert_allclose(logs, scipy.special.log_softmax(x), strict=True)


def test_one_number_serves_every_axis():
    x = np.random.default_rng(0).normal(size=(2, 2, 7, 8))

    def layers(one, two):
        filters = images[:, :, :2, :2]
        maps = nnet.conv2d(images, filters, subsample=two, filter_dilation=two)
        return [maps, nnet.pool_2d(images, two, True, stride=one, pad=one)]

    short, full = (
        graphc.function([images], layers(*steps), mode="reference")(x) for steps in [(1, 2), ((1, 1), (2, 2))]
    )
    for found, expected in zip(short, full, strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize(
    "expression",
    [
        lambda a: np.linalg.inv(a),
        lambda a: np.linalg.det(a),
        lambda a: np.linalg.slogdet(a).logabsdet,
        lambda a: np.linalg.solve(a, np.ones(3)),
        lambda a: np.linalg.cholesky(a),
        lambda a: np.linalg.cholesky(a, upper=True),
        lambda a: np.linalg.eigh(a, "U").eigenvalues,
        lambda a: np.linalg.eigvalsh(a, "U"),
        lambda a: np.linalg.svd(a, compute_uv=False),
        lambda a: np.linalg.qr(a, "r"),
        lambda a: np.linalg.norm(a, 1, axis=0, keepdims=True),
        lambda a: np.linalg.matrix_power(a, -2),
        lambda a: np.linalg.matrix_rank(a, tol=4.0),
        lambda a: np.linalg.multi_dot([a, np.eye(3), a]),
        lambda a: np.linalg.tensorinv(a, ind=1),
        lambda a: np.linalg.tensorsolve(a, a[0]),
        lambda a: np.kron(a, np.eye(2)),
    ],
)
def test_numpy_linalg_takes_variables(expression):
    a = np.array([[4.0, 1.0, 0.5], [0.2, 5.0, 1.0], [0.3, 2.0, 3.0]])
    found = graphc.function([m], expression(m), mode="reference")(a)
    np.testing.assert_allclose(found, expression(a), atol=1e-12, strict=True)


def test_the_reshape_method_takes_lengths_one_by_one_too():
    shape = T.lvector()
    results = [v.reshape(-1, 1), v.reshape(2, v.size // 2, 1), v.reshape(shape, 2), v.reshape(shape, ndim=2)]
    found = graphc.function([v, shape], results, mode="reference")(np.arange(6.0), [3, 2])
    assert [array.shape for array in found] == [(6, 1), (2, 3, 1), (3, 2), (3, 2)]
