"""Lengths that are known only at run time."""

import numpy as np
import pytest
from support import assert_matches, assert_modes_agree, function_of, sample

import graphc
import graphc.tensor as T
from graphc.passes import pipeline


@pytest.fixture
def compilations(monkeypatch):
    """A list that grows by one for each variant that is compiled."""
    made, program_for = [], pipeline.program_for
    monkeypatch.setattr(pipeline, "program_for", lambda *a, **k: made.append(a) or program_for(*a, **k))
    return made


def test_a_third_length_compiles_nothing(compilations):
    f = function_of(lambda x, w: T.tanh(x @ w).sum(0), sample((2, 2)), sample((2, 2)))
    w = sample((30, 20))
    for rows in (10, 11, 2, 500, 10, 64, 3001):
        x = sample((rows, 30))
        assert_matches(f(x, w), np.tanh(x @ w).sum(0), ulps=64, scale=rows)
    assert len(compilations) == 2


def test_a_moving_window_compiles_once(compilations):
    def build(x, i, size):
        cost = (x[i * size : (i + 1) * size] ** 2).sum()
        return [cost, graphc.grad(cost, x)]

    x = sample((50, 3))
    assert_modes_agree(build, *((x, np.int64(i), np.int64(n)) for i in range(-2, 5) for n in (0, 1, 16, 49)))
    assert len(compilations) == 1


def test_a_computed_length_of_one_broadcasts_and_its_gradient_sums():
    def build(x, y, n, m):
        product = x[:n] * y[:, :m]
        return [product, *graphc.grad(T.sin(product).sum(), [x, y])]

    x, y = sample((20, 20)), sample((20, 20), seed=1)
    assert_modes_agree(build, *((x, y, np.int64(n), np.int64(m)) for n in (1, 20) for m in (1, 20)))


def test_two_computed_lengths_broadcast_either_way():
    def build(x, n, m):
        total = x[:n] * T.exp(x[:m])
        return [total, graphc.grad((total**2).sum(), x), T.inc_subtensor(x[: total.shape[0]], x[:m])]

    pairs = [(1, 1), (1, 37), (37, 1), (37, 37), (0, 1), (1, 0), (0, 0)]
    f = assert_modes_agree(build, *((sample(40), np.int64(n), np.int64(m)) for n, m in pairs))
    with pytest.raises(ValueError, match=r"\(2,\).*\(3,\)"):
        f(sample(40), 2, 3)
    assert f(sample(40), 3, 3)[0].shape == (3,)


def test_masks_select_any_number_of_elements():
    def build(x, limit):
        rows, picked = x[x[:, 0] > limit], x[x > limit]
        cost = (picked**2).sum() + T.nnet.softmax(rows)[:, 0].sum()
        return [rows, picked, graphc.grad(cost, x), T.set_subtensor(x[x > limit], 0)]

    x = sample((37, 5))
    limits = [-3, 0, 3, np.sort(x.ravel())[-2], np.sort(x[:, 0])[-2]]
    assert_modes_agree(build, *((part, np.float64(limit)) for part in (x, x[:9]) for limit in limits))


def test_lengths_that_were_equal_may_part():
    calls = [(sample((n, m)), sample(m)) for n, m in [(4, 4), (6, 6), (6, 5), (1, 5), (9, 0), (3, 8)]]
    assert_modes_agree(lambda x, v: [x * v, x @ v, x.T.flatten()], *calls)


def test_an_empty_intermediate_takes_a_run_time_shape():
    def build(x, n, m):
        return T.exp(x).reshape((n, m)) + 1

    assert_modes_agree(build, (sample((0, 3)), np.int64(5), np.int64(0)))


@pytest.mark.parametrize("kept", [1, 37, 40_000])
def test_both_versions_of_a_loop_over_a_length_that_may_be_one(kept):
    x, y, n = T.vector(), T.vector(), T.lscalar()
    f = graphc.function([x, y, n], graphc.grad(T.tanh(x[:n] * y).sum(), [x, y]))
    a, b = np.linspace(-1, 1, 50_000), np.linspace(0, 2, 40_000 if kept == 1 else kept)
    slope = 1 - np.tanh(a[:kept] * b) ** 2
    dx, dy = f(a, b, kept)
    np.testing.assert_allclose(dx[:kept], (slope * b).reshape(kept, -1).sum(1), rtol=1e-12)
    np.testing.assert_allclose(dy, slope * a[:kept], rtol=1e-12)
    assert not dx[kept:].any()


def test_gathering_from_an_axis_of_length_one_behind_another_gather():
    y, i = T.vector(), T.lvector()
    f = graphc.function([y, i], y[T.arange(y.shape[0])[::-1]][:1][i])
    for length in (500, 7):
        assert f(np.arange(float(length)), [0, -1, 0]).tolist() == [length - 1] * 3


@pytest.mark.parametrize("dtype", ["bool", "int8", "float32", "float64"])
def test_every_short_constant_length_is_stored_whole_and_no_further(dtype):
    x = T.vector(dtype=dtype)
    values = (np.arange(80) % 3).astype(dtype)
    outputs = [T.set_subtensor(T.ones_like(x)[:n], x[1 : n + 1]) for n in range(2, 40)]
    for n, got in enumerate(graphc.function([x], outputs)(values), 2):
        assert got.tolist() == [*values[1 : n + 1], *[1] * (80 - n)]
