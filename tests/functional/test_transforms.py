import collections
import dataclasses
import logging
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import graphc
import graphc.tensor as T
from graphc import grad, hessian, jacobian, jit, jvp, value_and_grad, vectorize, vjp
from graphc.gradient import grad_clip, grad_scale

rng = np.random.default_rng(0)
X, Y, A = rng.normal(size=(20, 3)), rng.normal(size=20), rng.normal(size=(5, 3))


def loss(params, x, y):
    return ((x @ params["layer"]["w"] + params["b"] - y) ** 2).mean()


def start():
    return {"layer": {"w": np.zeros(3)}, "b": 0.0}


@pytest.mark.parametrize("wrap", [jit, lambda f: f])
def test_value_and_gradient(mode, wrap):
    value, slopes = wrap(value_and_grad(loss))(start(), X, y=Y)
    assert_allclose(value, (Y**2).mean())
    assert_allclose(slopes["layer"]["w"], -2 * X.T @ Y / 20)
    assert_allclose(slopes["b"], -2 * Y.mean())


def test_argnums_and_aux():
    def f(a, b, power=2):
        return a**power * b, {"next": a + 1}

    assert grad(f, (1, 0), True)(3.0, 5.0) == ((9, 30), {"next": 4})
    assert value_and_grad(f, argnums=-1, has_aux=True)(3.0, 5.0, power=3) == ((135, {"next": 4}), 27)


def test_named_tuples_and_dataclasses():
    pair = collections.namedtuple("Pair", "a b")
    model = dataclasses.make_dataclass("Model", ["pair", "scale", "absent"], slots=True)
    slopes = grad(lambda m: m.scale * m.pair.a)(model(pair(2.0, 3.0), 5.0, None))
    assert slopes == model(pair(5, 0), 2, None)


def test_derivatives_are_partial():
    w = T.dscalar()
    _, pull = vjp(lambda y, w: w * y, 3 * w, w)
    _, pushed = jvp(lambda y, w: w * y, (3 * w, w), (None, 1.0))
    captured, same = grad(lambda a: a * w)(w), grad(lambda a, b: a * b * b, (0, 1))(w, w)
    assert graphc.function([w], [*pull(1.0), pushed, captured, *same])(2) == [2, 6, 6, 2, 4, 8]
    assert grad(captured, w).eval({w: 2}) == 1


def test_an_inner_derivative_does_not_see_an_outer_one():
    assert grad(lambda x: x * grad(lambda y: x + y)(1.0))(1.0) == 1
    assert grad(lambda x: x * jvp(lambda y: x * y, (x,), (1.0,))[1])(3.0) == 6


def test_without_jit_captured_values_are_read_at_each_call(caplog):
    slope = grad(lambda w: (w * data).sum() ** 2)
    for turn in range(3):
        data, w = rng.normal(size=(2, 100))
        with caplog.at_level(logging.INFO, "graphc"):
            assert_allclose(slope(w), 2 * (w @ data) * data)
        assert sum(record.message.startswith("Compiled") for record in caplog.records) <= 1, turn


def test_a_captured_input_keeps_the_result_symbolic():
    x = T.dscalar()
    assert grad(lambda a: a * a * x)(2.0).eval({x: 5}) == 20


def test_every_order_of_composition():
    def f(x):
        return np.sin(x).sum() * x[0]

    slopes = np.cos(X) * X[:, :1] + np.sin(X).sum(1, keepdims=True) * [1, 0, 0]
    for each in (vectorize(grad(f)), jit(vectorize(grad(jit(f)))), vectorize(jit(jacobian(f)))):
        assert_allclose(each(X), slopes)
    assert_allclose(grad(lambda x: vectorize(f)(x).sum())(X), slopes)
    second, v = vectorize(hessian(f))(X), X[1]
    assert_allclose(second[0] @ v, (grad(f)(X[0] + 1e-6 * v) - grad(f)(X[0] - 1e-6 * v)) / 2e-6, rtol=1e-7)
    assert_allclose(jvp(grad(f), (X[0],), (v,))[1], second[0] @ v)
    assert_allclose(grad(lambda x: jvp(f, (x,), (v,))[1])(X[0]), second[0] @ v)
    assert_allclose(vectorize(vjp(grad(f), X[0])[1])(np.eye(3))[0], second[0])


def test_a_pullback_sees_what_the_value_saw():
    streams, weight = T.random.RandomStreams(0), graphc.shared(2.0)
    y, pull, extra = vjp(lambda x: (weight * x * streams.normal(x.shape), x.size), np.ones(3), has_aux=True)
    weight.set_value(7.0)
    assert_array_equal(pull(np.ones(3))[0], y)
    assert_array_equal(pull(np.full(3, 2.0))[0], 2 * y)
    assert_allclose(jit(pull)(np.ones(3))[0], y)
    assert extra == 3


def test_nested_cotangents_and_tangents():
    def f(p):
        return {"sum": p["a"] + p["b"], "product": [p["a"] * p["b"]]}

    point = {"a": 2.0, "b": 3.0}
    assert vjp(f, point)[1]({"product": (1.0,), "sum": None}) == ({"a": 3, "b": 2},)
    assert jvp(f, [point], [{"b": 1.0, "a": 0.0}])[1] == {"sum": 1, "product": [2]}
    with pytest.raises(ValueError, match=r"primals\[0\] it has a dictionary with the keys \['a'\]"):
        jvp(f, [point], [{"a": 1.0}])


def test_jacobians_of_any_shape_from_one_trace(mode):
    f = jit(jacobian(lambda x, a: np.tanh(a @ x)))
    for a in (A, A.T, rng.normal(size=(70, 66)), A[:0], A[:, :1]):
        x = rng.normal(size=a.shape[1])
        assert_allclose(f(x, a), a / np.cosh(a @ x)[:, None] ** 2, atol=1e-12)


@pytest.mark.parametrize(("steps", "inputs", "calls"), [(300, 2, {"forward"}), (2, 300, {"reverse"})])
def test_the_lengths_choose_the_mode(steps, inputs, calls):
    def path(p):
        return graphc.scan(
            lambda y: T.linalg.solve(T.eye(1) * 2, y[None])[0] + p.sum(), outputs_info=0.0, n_steps=steps
        )[0]

    p = T.dvector()
    f = graphc.function([p], jacobian(path)(p))
    assert_allclose(f(np.ones(inputs)), np.outer(2 - 0.5 ** np.arange(steps), np.ones(inputs)))
    assert ("backwards" in graphc.debugprint(f, file="str")) == ("reverse" in calls)


def test_a_discarded_infinite_slope_stays_out_of_either_mode():
    for copies in (1, 3):
        found = jacobian(lambda x, n=copies: T.tile(T.sqrt(x), n))(np.array([0.0, 1.0]))
        assert_array_equal(found, [[np.inf, 0], [0, 0.5]] * copies)


@pytest.mark.parametrize("change", [lambda x: grad_clip(x, -0.5, 0.5), lambda x: grad_scale(x, 0.5)])
def test_a_jacobian_follows_reverse_overrides(change):
    assert_array_equal(jacobian(lambda x: T.ones(4) * change(x))(1.0), [0.5] * 4)


def test_blocks_of_a_jacobian_and_a_hessian():
    point = {"m": np.ones((2, 3), "float32"), "s": 2.0}
    blocks = jacobian(lambda p: (T.tile(p["m"], (5, 1)) * p["s"], p["s"] ** 2))(point)
    assert_array_equal(blocks[0]["m"], 2 * np.tile(np.eye(6), (5, 1)).reshape(10, 3, 2, 3))
    assert blocks[0]["m"].dtype == "float32" and blocks[0]["s"].shape == (10, 3)
    assert blocks[1]["s"] == 4 and not blocks[1]["m"].any()
    second, extra = hessian(lambda p: (p["m"].sum() * p["s"] ** 3, p["s"]), has_aux=True)(point)
    assert second["s"]["s"] == 72 and extra == 2 and second["m"]["m"].shape == (2, 3, 2, 3)
    assert_array_equal(second["m"]["s"], np.full((2, 3), 12))


def test_integers():
    slopes = grad(lambda p: p["x"][p["i"] + 1] * p["n"])({"x": np.arange(3.0), "i": 1, "n": 5})
    assert slopes["x"].tolist() == [0, 0, 5] and (slopes["i"], slopes["n"]) == (0, 2)
    for transform in (grad, jacobian, lambda f: jit(grad(graphc.checkpoint(f)))):
        with pytest.raises(TypeError, match=r"(?s)x is int64.*3\.0"):
            transform(lambda x: x**2)(3)


def test_masks_inside_a_trace():
    x = np.array([0.5, 1.0])
    assert_allclose(jit(grad(lambda x: (y := np.exp(x))[0] * y[1]))(x), [np.exp(1.5)] * 2)
    assert_allclose(jit(hessian(lambda x: np.sinc(x[0]) + x[1]))(np.zeros(2)), [[-(np.pi**2) / 3, 0], [0, 0]])


def test_a_variable_that_a_function_has_cached():
    cache = {}
    slope = grad(lambda w: cache.setdefault("square", w * w) + w)
    assert slope(3.0) == 7
    with pytest.raises(ValueError, match=r"w, an argument.*leaked"):
        slope(5.0)
    cache.clear()
    with pytest.raises(ValueError, match="leaked"):
        jit(lambda w: slope(w) + slope(2 * w))(3.0)


def test_what_passes_make_of_a_derivative_is_no_leak():
    each = vectorize(grad(loss), in_axes=(None, 0, 0))
    assert_allclose(jit(each)(start(), X, Y)["b"], -2 * Y)
    assert_allclose(grad(lambda x: each(start(), x, Y)["layer"]["w"].sum())(X), -2 * np.outer(Y, [1, 1, 1]))
    assert jit(lambda x: grad(grad(lambda y: y**3)(x), x))(2.0) == 12


def test_draws_without_jit_repeat_after_seeding_and_leave_nothing_behind():
    streams = T.random.RandomStreams(0)
    slope = grad(lambda x: x * streams.normal(()))
    first = [slope(1.0), slope(1.0)]
    streams.seed()
    assert [slope(1.0), slope(1.0)] == first and first[0] != first[1] and not streams.updates()


def test_pickling():
    for each in (jit(vectorize(grad(np.sin))), vectorize(jacobian(np.sin)), vectorize(hessian(np.cos))):
        assert_allclose(abs(pickle.loads(pickle.dumps(each))(Y)), abs(np.cos(Y)))


def test_mistakes():
    with pytest.raises(TypeError, match="has_aux=True"):
        grad(lambda x: (x, x))(1.0)
    with pytest.raises(TypeError, match="must return a pair"):
        grad(lambda x: x, has_aux=True)(1.0)
    with pytest.raises(TypeError, match=r"needs a scalar.*float64\[\?\]"):
        grad(lambda x: x)(Y)
    with pytest.raises(ValueError, match="by keyword"):
        grad(lambda x: x)(x=1.0)
    with pytest.raises(TypeError, match=r'p\["f"\] is a ufunc'):
        grad(lambda p: p["f"](p["x"]))({"x": 1.0, "f": np.sin})
    with pytest.raises(TypeError, match=r"grad\(f\(x\), x\)"):
        grad(T.sin, T.dscalar())
