"""Functions of 16-bit floats and their derivatives are as exact as their dtype allows."""

import numpy as np
import pytest
import scipy.special
from support import assert_all_match, assert_matches, run, sample

import graphc
import graphc.tensor as T
from graphc.tensor import linalg, nnet
from graphc.tensor.random import RandomStreams

ROWS = np.array([4, 0, 4, 4, 2])


def layer_norm(xp, x):
    centred = x - x.mean(-1, keepdims=True)
    return centred / xp.sqrt((centred**2).mean(-1, keepdims=True) + 1e-12)


def cross_entropy(x):
    return (scipy.special.logsumexp(x, 1) - x[np.arange(5), ROWS]).mean()


def added(x):
    total = x.copy()
    np.add.at(total, ROWS, x / 3)
    return total


# Each is given values of several hundred, whose squares and exponentials overflow float16.
LARGE = {
    "var": (lambda x: T.var(x / 4, 1), lambda x: np.var(x / 4, 1)),
    "std": (lambda x: T.std(x, 1), lambda x: np.std(x, 1)),
    "norm": (lambda x: linalg.norm(x, axis=1), lambda x: np.linalg.norm(x, axis=1)),
    "softmax": (lambda x: nnet.softmax(x / 50), lambda x: scipy.special.softmax(x / 50, 1)),
    "logsumexp": (lambda x: T.logsumexp(x, 1), lambda x: scipy.special.logsumexp(x, 1)),
    "layer norm": (lambda x: layer_norm(T, x), lambda x: layer_norm(np, x)),
    "cross-entropy": (
        lambda x: nnet.categorical_crossentropy(nnet.softmax(x / 20), ROWS).mean(),
        lambda x: cross_entropy(x / 20),
    ),
    "product": (lambda x: x @ x.T / 1e4, lambda x: x @ x.T / 1e4),
    "with a vector": (lambda x: x @ x[0] / 1e4, lambda x: x @ x[0] / 1e4),
    "running total": (lambda x: T.cumsum(x * x, 1) / 1e4, lambda x: np.cumsum(x * x, 1) / 1e4),
    "scatter": (lambda x: T.inc_subtensor(x[ROWS], x / 3), added),
    "sort": (lambda x: T.sort(x)[:, ::9], lambda x: np.sort(x)[:, ::9]),
    "median": (lambda x: T.median(x, 1), lambda x: np.median(x, 1)),
    "joining": (lambda x: T.concatenate([x[ROWS].T, x.T], 1), lambda x: np.concatenate([x[ROWS].T, x.T], 1)),
    "solve": (lambda x: linalg.solve(x @ x.T, x) * 1e4, lambda x: np.linalg.solve(x @ x.T, x) * 1e4),
    "cholesky": (lambda x: linalg.cholesky(x @ x.T), lambda x: np.linalg.cholesky(x @ x.T)),
    "eigenvalues": (lambda x: linalg.eigvalsh(x @ x.T) / 1e4, lambda x: np.linalg.eigvalsh(x @ x.T) / 1e4),
    "convolution": (
        lambda x: nnet.conv2d(x[None, None], x[None, None, :2, :3], filter_flip=False)[0, 0] / 100,
        lambda x: np.einsum("ijkl,kl", np.lib.stride_tricks.sliding_window_view(x, (2, 3)), x[:2, :3]) / 100,
    ),
}


def large(dtype):
    return (sample((5, 67)) * 300).astype(dtype)


def assert_rounded(got, exact, dtype):
    assert np.isfinite(got).all() and got.any()
    assert_matches(got, np.asarray(exact).astype(dtype), ulps=1, scale=abs(exact).max() / 100)


def test_values(mode, dtype):
    x = large(dtype)
    builders, oracles = zip(*LARGE.values(), strict=True)
    for got, oracle in zip(run(lambda x: [build(x) for build in builders], x), oracles, strict=True):
        assert_rounded(got, oracle(x.astype(float)), dtype)


@pytest.mark.parametrize("name", ["std", "softmax", "layer norm", "cross-entropy", "scatter", "cholesky"])
def test_derivatives(mode, dtype, name):
    """Those in float64 are checked against finite differences elsewhere."""

    def derivatives(x, direction):
        y = LARGE[name][0](x)
        weights = (T.arange(y.size) % 7 - 2).reshape(y.shape, y.ndim).astype(y.dtype)
        first = graphc.grad((T.tanh(y / 100) * weights).sum() * 1e3, x)
        return [first, graphc.Rop(y, x, direction), graphc.grad((first * first * x).sum(), x)]

    x, direction = large(dtype), sample((5, 67), dtype, 1)
    exact = run(derivatives, x.astype(float), direction.astype(float), mode="reference")
    for got, expected in zip(run(derivatives, x, direction), exact, strict=True):
        assert_matches(got, expected.astype(dtype), ulps=1, scale=abs(expected).max() / 100)


def test_a_cast_rounds_the_value_but_not_the_gradient(mode, dtype):
    x = sample(9, "float32")
    slope = run(lambda x: graphc.grad((x.astype(dtype) ** 2).sum() * 1e-12, x), x)
    assert_matches(slope, x.astype(dtype).astype("float32") * np.float32(2e-12), ulps=2)


def test_loops_branches_and_batches(mode, dtype):
    def build(xs, w):
        def step(x, older, newer):
            return graphc.ifelse(x[0] > 0, T.tanh(newer @ w / 9 + x), older / 3)

        states, _ = graphc.scan(step, xs, {"initial": xs[:2], "taps": [-2, -1]})
        cost = graphc.vectorize(lambda row: (row * row).mean())(states).sum()
        return [states, cost, *graphc.grad(cost, [xs, w])]

    xs, w = sample((40, 30), dtype), sample((30, 30), dtype, 1)
    exact = run(build, xs.astype(float), w.astype(float), mode="reference")
    for got, expected in zip(run(build, xs, w), exact, strict=True):
        assert_rounded(got, expected, dtype)


def test_a_loop_rounds_its_state_only_if_told_to(mode, dtype):
    def build(x):
        steps = [lambda total: total + 1, lambda total: (total + 1).astype(dtype)]
        return [graphc.scan(step, outputs_info=x, n_steps=4096)[0][-1] for step in steps]

    stalled = {"float16": 2048, "bfloat16": 256}[dtype]
    assert_all_match(run(build, np.zeros((), dtype)), np.array([4096, stalled], dtype))


def test_a_loop_fills_a_stored_table(mode, dtype):
    def build(table, rows):
        def step(i, row, table):
            return T.set_subtensor(table[i], row / 3 + table[i - 1])

        return graphc.foldl(step, [T.arange(len(ROWS)), rows], table)[0]

    table, rows = sample((900, 40), dtype), sample((5, 40), dtype, 1)
    expected = table.copy()
    for i, row in enumerate(rows):
        expected[i] = row.astype("float32") / 3 + expected[i - 1].astype("float32")
    assert_matches(run(build, table, rows), expected)


def test_draws(mode, dtype):
    streams, count = RandomStreams(0), 100_000
    draws = [streams.uniform((count,), dtype=dtype), streams.normal((count,), std=2, dtype=dtype)]
    uniform, normal, gamma = graphc.function([], [*draws, streams.gamma((count,), 3, dtype=dtype)])()
    assert uniform.dtype == normal.dtype == gamma.dtype == dtype and 0 <= uniform.min() < uniform.max() < 1
    moments = [(x.astype(float).mean(), x.astype(float).var()) for x in (uniform, normal, gamma)]
    np.testing.assert_allclose(moments, [(0.5, 1 / 12), (0, 4), (3, 3)], rtol=0.02, atol=0.02)


def test_overrides_and_python_ops(mode, dtype):
    kind, seen = T.TensorType(dtype, [False]), []

    @graphc.as_op([kind], [kind])
    def doubled(x):
        seen.append(x)
        return x + x

    @graphc.custom_gradient
    def tripled(x):
        return doubled(x) + x, lambda g: g * 0.1

    @graphc.elementwise
    def cube(x):
        return x * x * x

    x = sample(9, dtype)
    wide, third = x.astype("float32"), (x.astype("float32") / 3).astype(dtype)
    got = run(lambda x: [doubled(x / 3), graphc.grad(tripled(x).sum(), x), cube(x * 100) / 1e6], x)
    assert_matches(seen[0], third)
    assert_all_match(got, [third + third, np.full(9, 0.1, dtype), (wide**3).astype(dtype)], ulps=1)


def test_a_python_op_takes_a_loops_state(mode, dtype):
    kind = T.TensorType(dtype, [False])
    doubled, x = graphc.as_op([kind], [kind])(lambda values: values + values), kind()
    path, _ = graphc.scan(lambda state: doubled(state) * state, outputs_info=x, n_steps=2)
    assert path[-1].eval({x: [1, 0.5]}).tolist() == [8, 0.5]
