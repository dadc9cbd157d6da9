"""`checkpoint`: the same derivatives, from intermediates that are computed again."""

import functools

import numpy as np
import pytest
from custom.specimens import Square, V
from numpy.testing import assert_allclose
from runtime.messages import raises

import graphc
import graphc.tensor as T
from graphc import checkpoint, function, grad

pytestmark = pytest.mark.usefixtures("mode")


def test_derivatives_are_those_of_the_plain_function():
    w, x = graphc.shared(np.outer(V, V[::-1]) / 9), T.vector()
    bias = T.cos(x)

    def block(h, depth):
        for _ in range(depth):
            h = T.tanh(h @ w + bias)
        return h, h.argmax()

    def results(block):
        hidden, _ = block(block(x, 2)[0], depth=1)
        cost = (hidden * V).sum()
        gx, gw = grad(cost, [x, w])
        return function([x], [cost, gx, gw, grad((gx * gx).sum(), w), graphc.Rop(hidden, x, x)])(V)

    for wrapped in (checkpoint(block), checkpoint(checkpoint(block))):
        for got, wanted in zip(results(wrapped), results(block), strict=True):
            assert_allclose(got, wanted, atol=1e-12)


def test_the_body_runs_again_only_for_a_gradient():
    square, x = Square(), T.vector()
    cost = checkpoint(lambda a: T.sin(square(a)))(x).sum()
    cost.eval({x: V})
    assert square.runs == (1, 0)
    assert_allclose(function([x], [cost, grad(cost, x)])(V)[1], 2 * V * np.cos(V * V))
    assert square.runs == (3, 1)


def test_overrides_and_disconnection_hold_inside():
    x, y = T.scalars("xy")
    cost = checkpoint(lambda a, b: graphc.gradient.grad_hook(a, T.neg))(x, y)
    assert grad(cost, x).eval({x: 1, y: 1}) == -1
    with pytest.raises(graphc.DisconnectedInputError):
        grad(cost, y)


def test_tensors_in_a_list_get_their_gradients():
    x, y = T.scalars("xy")
    (cost,) = checkpoint(lambda parts: [parts[0] * T.exp(parts[1])])([2 * x, y])
    assert_allclose(function([x, y], grad(cost, [x, y]))(3, 0), [2, 6])


def test_a_function_that_returns_no_tensor_is_named():
    with raises(TypeError, "'<lambda>' must return a tensor"):
        checkpoint(lambda a: None)(T.scalar())


def test_a_loop_inside_advances_a_shared_argument():
    count = graphc.shared(0.0)
    count.default_update = count + 1
    counted = checkpoint(lambda state: graphc.scan(lambda: state * 2, n_steps=3)[0])(count)
    assert function([], counted)().tolist() == [0, 2, 4]


def test_defaults_are_left_to_a_decorated_function():
    def scaled(v, *, factor=1):
        return factor * v

    @functools.wraps(scaled)
    def doubled(*args, **options):
        return scaled(*args, **{"factor": 2} | options)

    x = T.dscalar("x")
    assert function([x], [checkpoint(doubled)(x), checkpoint(np.square)(x)])(3) == [6, 9]
