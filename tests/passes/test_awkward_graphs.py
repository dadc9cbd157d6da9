"""Graphs that are ordinary to write, but that strain stable forms, masks or the algebra of lengths."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, gammaln

import graphc
import graphc.tensor as T

VIEWS = {
    "flatten": lambda p: p.flatten(),
    "column": lambda p: p[:, 0],
    "transpose": lambda p: p.T[0],
    "gather": lambda p: p[[0, 1, 2, 3], 0],
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_cross_entropy_stays_finite_through_a_view_of_the_sigmoid(view):
    x, targets = T.fmatrix(), np.float32([0, 1, 0, 1])
    loss = T.nnet.binary_crossentropy(view(T.nnet.sigmoid(x)), targets)
    logits = np.float32([200, 200, -200, -200])
    value, slope = graphc.function([x], [loss, graphc.grad(loss.sum(), x)])(logits[:, None])
    assert_allclose(value, [200, 0, 0, 200], atol=1e-30)
    assert_allclose(slope[:, 0], expit(logits) - targets, atol=1e-30)


def as_an_op(x):
    a = T.vector()
    return graphc.OpFromGraph([a], [T.sqrt(a)])(x)


ROOTS = {
    "copy": lambda x: T.sqrt(x).copy(),
    "specify_shape": lambda x: T.specify_shape(T.sqrt(x), [2]),
    "grad_scale": lambda x: graphc.gradient.grad_scale(T.sqrt(x), 1),
    "grad_clip": lambda x: graphc.gradient.grad_clip(T.sqrt(x), -5, 5),
    "gather": lambda x: T.sqrt(x)[[0, 1]],
    "op": as_an_op,
    "gradient": lambda x: graphc.grad((x * T.sqrt(x)).sum(), x) / 1.5,
}


@pytest.mark.parametrize("root", ROOTS.values(), ids=ROOTS)
def test_the_untaken_side_of_a_switch_is_zero_through_what_only_moves_it(root, mode):
    x = T.vector()
    assert_allclose(graphc.grad(T.switch(x > 0, root(x), 0).sum(), x).eval({x: [-1, 4]}), [0, 0.25])


def test_givens_replace_a_shape_wherever_its_entries_are_used(mode):
    m, other = T.matrix(), T.lvector()
    shape = m.shape
    f = graphc.function([other], [T.zeros(shape), shape[1]], givens={shape: other})
    zeros, columns = f([3, 2])
    assert (zeros.shape, columns) == ((3, 2), 2)


def test_lengths_whose_product_overflows_are_refused(mode):
    x, y = T.vectors("xy")
    n = x[x > 0].shape[0] + 1
    with pytest.raises(MemoryError):
        graphc.function([x, y], y.reshape((n, n, n, n, -1)))(np.ones(65535), np.ones(4))


def test_many_symbolic_slices_in_a_row():
    x, i = T.vector(), T.lscalar()
    z, want = x, np.arange(40.0)
    for _ in range(10):
        z, want = z[i:] * z[:-i] % 7, want[2:] * want[:-2] % 7
    assert_allclose(graphc.function([x, i], z)(np.arange(40.0), 2), want)


def test_a_long_chain_of_slices_of_a_run_time_length():
    x = z = T.vector()
    for _ in range(600):
        z = -z[1:]
    f = graphc.function([x], z)
    for length in (700, 701, 5):
        assert f(np.arange(length)).tolist() == list(range(600, length))


def test_a_python_integer_keeps_the_low_bits_of_a_uint64(mode):
    u = T.TensorType("uint64", ())()
    results = graphc.function([u], [u % 2, u + 1, u >> 3])(np.uint64(2**63 + 1))
    assert [int(r) for r in results] == [1, 2**63 + 2, 2**60]


def as_two_outputs(function):
    a = T.vector()
    return lambda x: graphc.OpFromGraph([a], [-a, function(a)])(x)[1]


@pytest.mark.parametrize("wrap", [graphc.checkpoint, as_two_outputs])
def test_a_stable_form_reaches_into_an_op_with_no_override(wrap):
    x = T.vector()
    cost = T.nnet.binary_crossentropy(wrap(T.nnet.sigmoid)(x), 0.0).sum()
    value, slope = graphc.function([x], [cost, graphc.grad(cost, x)])([40.0])
    assert_allclose([value, *slope], [40, 1])


def test_a_function_of_python_numbers_is_as_exact_as_what_it_joins():
    x, f = T.dscalar(), T.fscalar()
    results = graphc.function([x, f], [x - T.gammaln(1001), x * T.sqrt(2.0) / 3, f * T.sqrt(2.0)])(1, 1)
    assert_allclose(results[:2], [1 - gammaln(1001), np.sqrt(2) / 3], rtol=1e-15)
    assert results[2].dtype == np.float32


def test_a_row_that_is_all_masked_has_no_gradient(mode):
    m = T.matrix()
    slope = graphc.grad(T.logsumexp(T.logsumexp(m, axis=1)), m)
    assert slope.eval({m: [[0, -np.inf], [-np.inf, -np.inf]]}).tolist() == [[1, 0], [0, 0]]


def test_verify_grad_sees_a_small_gradient_with_the_wrong_sign(mode):
    def mean_square(sign):
        return graphc.custom_gradient(lambda a: ((a * a).mean(), lambda g: sign * g * a / 250))

    point = [np.linspace(-1, 1, 500, dtype="float32")]
    graphc.gradient.verify_grad(mean_square(1), point, n_tests=1)
    with pytest.raises(graphc.GradientError):
        graphc.gradient.verify_grad(mean_square(-1), point, n_tests=1)


def test_a_hook_that_returns_nothing_leaves_the_gradient_alone(mode):
    x = T.scalar()
    assert graphc.grad(graphc.gradient.grad_hook(x, lambda g: None) + x, x).eval({x: 1.0}) == 2
