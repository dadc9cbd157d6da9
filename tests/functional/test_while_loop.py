import numpy as np
import pytest
from numpy.testing import assert_allclose

import graphc
import graphc.tensor as T
from graphc import grad, jit, jvp, vectorize, while_loop


def root(a):
    def step(s):
        return {"n": s["n"] + 1, "x": (s["x"] + a / s["x"]) / 2}

    return while_loop(lambda s: abs(s["x"] ** 2 - a) > 1e-13, step, {"x": a, "n": 0})["x"]


def test_derivatives(mode):
    assert_allclose(graphc.value_and_grad(root)(9.0), [3, 1 / 6])
    assert_allclose(jvp(root, (9.0,), (1.0,)), [3, 1 / 6])
    assert_allclose(grad(grad(root))(9.0), -1 / 108)


def test_each_example_takes_its_own_steps_or_none(mode):
    values, slopes = vectorize(graphc.value_and_grad(root))(np.array([1.0, 4.0, 100.0]))
    assert_allclose(values, [1, 2, 10])
    assert_allclose(slopes, [1, 1 / 4, 1 / 20])


def test_a_step_that_is_not_taken_cannot_fail(mode):
    total = jit(lambda x: while_loop(lambda s: s[0] < x.size, lambda s: [s[0] + 1, s[1] + x[s[0]]], (0, 0)))
    assert total(np.zeros(0)) == (0, 0) and total(np.arange(4.0)) == (4, 6)


def test_many_steps_on_a_large_state():
    f = jit(lambda x: while_loop(lambda x: x[0] < 20_000, lambda x: x + 1, x))
    assert f(np.zeros(50_000, "float32"))[-1] == 20_000


def test_nested_loops_and_equality():
    def steps(n):
        return while_loop(
            lambda s: s[0] != 1, lambda s: (T.where(s[0] % 2, 3 * s[0] + 1, s[0] // 2), s[1] + 1), (n, 0)
        )[1]

    assert jit(lambda most: while_loop(lambda n: steps(n) < most, lambda n: n + 1, 1))(100) == 27


def test_a_draw_is_new_at_each_step():
    rng = T.random.RandomStreams(0)
    tries = jit(lambda: while_loop(lambda s: s[0] < 0.9, lambda s: (rng.uniform(()), s[1] + 1), (0.0, 0))[1])
    assert_allclose(np.mean([tries() for _ in range(2000)]), 10, rtol=0.1)


def test_the_condition_sees_what_the_step_assigns():
    n = graphc.shared(0)
    assert while_loop(lambda s: n < 3, lambda s: s + graphc.assign(n, n + 1), 0).eval() == 6
    assert n.get_value() == 3


def test_mistakes():
    with pytest.raises(ValueError, match=r"state it|it is a dictionary with the keys \['y'\]"):
        while_loop(lambda s: s["x"] < 1, lambda s: {"y": s["x"]}, {"x": 0.0})
    with pytest.raises(TypeError, match=r'state\["x"\].*rank'):
        while_loop(lambda s: s["x"].sum() < 1, lambda s: {"x": s["x"][None]}, {"x": 0.0})
    with pytest.raises(TypeError, match="any"):
        while_loop(lambda x: x < 1, lambda x: x + 1, np.zeros(2))
    with pytest.raises(TypeError, match="returned True"):
        while_loop(lambda x: True, lambda x: x + 1, 0)
    with pytest.raises(ValueError, match="changes shape"):
        while_loop(lambda x: x.size < 9, lambda x: T.tile(x, 2), np.zeros(2)).eval()
