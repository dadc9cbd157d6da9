"""Forward mode through overrides."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import graphc
import graphc.tensor as T
from graphc import Rop, custom_gradient, grad
from graphc.gradient import Lop, disconnected_grad, grad_clip, grad_hook, jacobian
from graphc.tensor import linalg, nnet

x, v = T.dvectors("x", "v")
X, V = np.array([0.5, -1.2, 2.0]), np.array([1.0, 10.0, 100.0])
MATRIX = np.array([[3.0, 1, 0], [2, 4, 1], [0, -1, 5]])


def values(*outputs):
    return graphc.function([x, v], list(outputs), mode="FAST_COMPILE", on_unused_input="ignore")(X, V)


def with_backward(backward):
    return custom_gradient(lambda a: (T.round(a), lambda g: backward(a, g)))(x)


@custom_gradient
def reverse(a):
    return a, lambda g: -reverse(g)


def decayed(a, g):
    return graphc.scan(lambda item, k, total: k * total + reverse(item), [g, a], T.zeros_like(a[0]))[0]


def through(function):
    return lambda a, g: Lop(function(a), a, g)


def spd(a):
    return T.outer(a, a) + T.diag(a * a + 1)


LINEAR = {
    "scaled": lambda a, g: 2 * g,
    "weighted": lambda a, g: g / T.cos(a) - g.mean() * a,
    "masked": lambda a, g: T.switch(a > 0, g, 0) + T.zeros_like(g) * a,
    "shaped": lambda a, g: g * T.ones_like(g) / g.shape[0],
    "moved": lambda a, g: T.set_subtensor(T.concatenate([g[1:], T.zeros(1)])[[2]], g[0]).cumsum(),
    "product": lambda a, g: MATRIX @ g + T.einsum("i,j,j->i", a, g, a),
    "solved": lambda a, g: linalg.solve(MATRIX, g),
    "branch": lambda a, g: graphc.ifelse(a[0] > 0, g[::-1], 0 * a),
    "own op": lambda a, g: reverse(g),
    "values and not rules": lambda a, g: disconnected_grad(g) + grad_clip(g, 0, 1) + grad_hook(g, T.sign),
    "loop": decayed,
    "vectorized": lambda a, g: graphc.vectorize(lambda p, q: reverse(p) * q)(g, a),
    "checkpoint": lambda a, g: graphc.checkpoint(lambda p, q: p * T.exp(q))(g, a),
    "of a softmax": through(lambda a: nnet.softmax(a[None])[0] + nnet.relu(a) * a.max() + a.prod() * a.std()),
    "of edges": through(lambda a: T.sqrt(T.maximum(a, 1)) * linalg.norm(a) + T.sort(a).cumprod()),
    "of a loop": through(lambda a: graphc.scan(lambda p, h: T.tanh(h * p + 1), a, a[0])[0]),
    "of factors": through(lambda a: linalg.cholesky(spd(a)).sum(0)),
    "of a qr": through(lambda a: linalg.qr(spd(a))[1][0] * linalg.det(spd(a))),
}


@pytest.mark.parametrize("name", LINEAR)
def test_the_tangent_is_the_transpose_of_the_backward_function(name):
    y = with_backward(LINEAR[name])
    tangent, *rows = values(Rop(y, x, v), *(Lop(y, x, row) for row in np.eye(3)))
    assert_allclose(tangent, np.array(rows) @ V, rtol=1e-10)


NOT_LINEAR = {
    "clipped": lambda a, g: T.clip(g, -1, 1),
    "sign": lambda a, g: T.sign(g),
    "square": lambda a, g: g * g,
    "reciprocal": lambda a, g: a / g,
    "affine": lambda a, g: g + 1,
    "ignored": lambda a, g: T.ones_like(g),
    "guided": lambda a, g: T.switch(g > 0, g, 0),
    "rounded": lambda a, g: g.astype("int32") * a,
    "sorted": lambda a, g: g[T.argsort(g)],
    "hidden": lambda a, g: g * disconnected_grad(g),
    "padded": lambda a, g: T.concatenate([g[1:], a[:1]]),
    "python": lambda a, g: graphc.as_op([T.dvector], [T.dvector])(np.abs)(g),
    "started": lambda a, g: graphc.scan(lambda item, total: total + item, g, a[0])[0],
    "grows": lambda a, g: graphc.scan(lambda item, total: total * item + item, g, np.float64(0))[0],
    "stopped": lambda a, g: graphc.scan(lambda h: (h / 2, graphc.until(h[0] < 1)), None, g, n_steps=9)[0][-1],
}


@pytest.mark.parametrize("name", NOT_LINEAR)
def test_a_backward_function_that_is_not_linear_is_refused(name):
    with pytest.raises(
        graphc.NullTypeGradError, match=r"(?s)must be linear.*rop_overrides.*test_forward_mode"
    ):
        Rop(with_backward(NOT_LINEAR[name]), x, v)


def test_only_the_gradients_of_the_inputs_that_vary_must_be_linear():
    op = custom_gradient(lambda a, b: (a * b, lambda g: (2 * g, T.sign(g))))
    assert_allclose(values(Rop(op(x, v), x, v))[0], 2 * V)


def test_several_outputs_broadcasting_and_captured_variables():
    w = graphc.shared(3.0)

    @custom_gradient
    def three(a, s):
        return (a * s * w, a.sum(), a > 0), lambda p, q, r: (p + 2 * q + r, 5 * p.sum())

    s = x[0]
    first, second, flags = values(*Rop(three(v, s), [v, s, w], [v, 7.0, 1.0]))
    assert_allclose(first, V + 35 + V * X[0])
    assert second == 2 * V.sum() and not flags.any()


def test_none_disconnects_in_both_modes():
    with pytest.raises(graphc.DisconnectedInputError):
        Rop(with_backward(lambda a, g: None), x, v)


def test_second_derivatives_agree_in_all_orders_of_modes(mode):
    @custom_gradient
    def exp(a):
        y = T.exp(a)
        return y, lambda g: 2 * g * y

    y = exp(x)
    second = [Rop(grad(y.sum(), x), x, v), grad(Rop(y, x, v).sum(), x), Rop(Rop(y, x, v), x, np.ones(3))]
    assert_allclose(graphc.function([x, v], second)(X, V), [4 * np.exp(X) * V] * 3)


def test_inside_loops_batches_and_copies():
    double = custom_gradient(lambda a: (T.round(a), lambda g: 2 * g))
    looped = graphc.scan(double, None, x, n_steps=3)[0][-1]
    ys = [looped, graphc.vectorize(double)(x), graphc.checkpoint(double)(x)]
    assert_allclose(values(*Rop(ys, x, v)), [8 * V, 2 * V, 2 * V])
    assert_allclose(values(jacobian(looped, x))[0], 8 * np.eye(3))
    a, y, hooked = pickle.loads(pickle.dumps((x, double(x), grad_hook(x, T.neg))))
    assert_allclose(graphc.function([a], Rop([y, hooked], a, a), mode="FAST_COMPILE")(X), [2 * X, X])


def test_a_hook_acts_only_in_reverse_mode():
    assert_allclose(values(Rop(grad_hook(x * x, T.sign), x, v))[0], 2 * X * V)


@pytest.mark.parametrize("result", [None, [None]])
def test_a_forward_rule_that_returns_none_is_an_error(result):
    class Opaque(graphc.Op):
        itypes = otypes = (T.dvector,)

        def R_op(self, inputs, tangents):
            return result

    for op in (Opaque(), graphc.OpFromGraph([x], [x], rop_overrides=lambda xs, ts: result)):
        with pytest.raises(graphc.NullTypeGradError, match="returned None"):
            Rop(op(x) + x, x, v)
