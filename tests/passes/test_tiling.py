"""Chains of products run in blocks. Values and gradients are checked against NumPy."""

import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit, logsumexp, softmax
from support import compiled_program

import graphc
import graphc.tensor as T
from graphc.codegen.llvm.target import host
from graphc.ir.sizes import MOST_ELEMENTS, Symbol, hint
from graphc.ir.traversal import Graph
from graphc.ops.primitive import shape_of
from graphc.passes.shapes.program import defined_by, loops_in
from graphc.passes.tiling import plans
from graphc.runtime.native import runner


@pytest.fixture(autouse=True)
def small_cache(monkeypatch):
    monkeypatch.setattr(runner, "host", lambda: replace(host(), l2_bytes=64 << 10))


class NumPy:
    softmax, logsumexp, sigmoid = map(staticmethod, (softmax, logsumexp, expit))

    def __getattr__(self, name):
        return getattr(np, name)


class Graphc:
    softmax, sigmoid = map(staticmethod, (T.nnet.softmax, T.nnet.sigmoid))

    def __getattr__(self, name):
        return getattr(T, name)


def positions(xp, scores):
    return xp.arange(scores.shape[-2])[:, None], xp.arange(scores.shape[-1])


def attention(allowed):
    def attend(xp, q, k, v):
        scores = q @ k.swapaxes(-1, -2) / 4
        return xp.softmax(xp.where(allowed(*positions(xp, scores)), scores, -np.inf), axis=-1) @ v

    return attend


causal = attention(lambda i, j: j <= i)


def additive(xp, q, k, v):
    scores = q @ k.swapaxes(-1, -2)
    i, j = positions(xp, scores)
    flat = (scores + xp.where(j <= i, 0, -np.inf)).reshape((-1, k.shape[-2]))
    return xp.softmax(flat, axis=-1).reshape(scores.shape) @ v


def linear_attention(xp, q, k, v):
    return xp.tril(q @ k.swapaxes(-1, -2)) @ v / 99


def head(xp, x, w, b):
    logits, rows = x @ w + b, xp.arange(x.shape[0])
    return xp.logsumexp(logits, axis=1) - logits[rows, rows * 7 % w.shape[1]]


def batched_head(xp, x, w):
    """The last factor makes the gradient wait for a total."""
    logits = x @ w
    labels = (xp.arange(2)[:, None] + xp.arange(x.shape[1]))[..., None] % w.shape[1]
    losses = xp.take_along_axis(xp.log(xp.softmax(logits, axis=-1)), labels, -1)
    return losses / losses.mean()


def biased(xp, q, k, v):
    scores = q @ k.swapaxes(-1, -2)
    i, j = positions(xp, scores)
    scores = xp.where(j <= i, scores + np.array([0.5, 0.1, 0.01])[:, None, None] * (j - i), -np.inf)
    weights = xp.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ v


def column_totals(xp, q, k, v):
    """Each term of a total is zero outside the band, but the total is not."""
    scores = q @ k.T / 9
    return xp.tanh(scores) @ (xp.tril(scores).T @ v) / 99 + (scores * xp.tril(scores).sum(0)).mean(1)[:, None]


def late_mask(xp, x, w, u, y):
    hidden = xp.tanh(x @ w)
    return xp.where(y > 0, (hidden - hidden.mean(0)) @ u, 0).mean(1)


def contrastive(xp, a, b):
    scores, own = a @ b.T, xp.arange(a.shape[0])
    return xp.logsumexp(scores, axis=0) + xp.logsumexp(scores, axis=1) - 2 * scores[own, own]


def kernel_matrix(xp, x, z, w):
    return xp.exp(-((x[:, None] - z) ** 2).sum(-1)) @ w


def gated(xp, x, both, down):
    hidden, half = x @ both, down.shape[0]
    return (xp.sigmoid(hidden[..., :half]) * hidden[..., half:]) @ down


def by_columns(xp, k, q, v):
    return v @ xp.softmax(k @ q, axis=0)


def deep(xp, q, k, v):
    """The gradient reaches the attention only after a total, so it has a loop of its own."""
    seen = causal(xp, q, k, v)
    return seen - seen.mean(axis=-2, keepdims=True)


# Each has its operands' shapes in terms of a number of rows.
HEADS = lambda n: [(2, 3, n, 8)] * 3  # noqa: E731
CHAINS = {
    "causal": (causal, HEADS),
    "one head": (causal, lambda n: [(n, 8), (n + 70, 8), (n + 70, 5)]),
    "shared keys": (causal, lambda n: [(4, n, 8), (n, 8), (n, 8)]),
    "grouped keys": (causal, lambda n: [(2, 3, n, 8), (2, 1, n, 8), (2, 1, n, 8)]),
    "window": (attention(lambda i, j: (j <= i) & (i - j < 20)), HEADS),
    "documents": (attention(lambda i, j: (i // 70 - j // 70) ** 2 < 1), HEADS),
    "additive": (additive, HEADS),
    "linear": (linear_attention, HEADS),
    "deep": (deep, HEADS),
    "head": (head, lambda n: [(2 * n, 8), (8, n), (n,)]),
    "batched head": (batched_head, lambda n: [(2, n, 8), (8, n)]),
    "biased": (biased, HEADS),
    "column totals": (column_totals, lambda n: [(n, 6)] * 3),
    "contrastive": (contrastive, lambda n: [(n, 6), (n, 6)]),
    "kernel matrix": (kernel_matrix, lambda n: [(n, 3), (n + 1, 3), (n + 1, 4)]),
    "gated": (gated, lambda n: [(5, n, 6), (6, 2 * n), (n, 6)]),
    "by columns": (by_columns, lambda n: [(n, 6), (6, 2 * n), (6, n)]),
}


def graph_of(build, shapes):
    inputs = [T.TensorType("float64", [False] * len(shape))() for shape in shapes]
    y = build(Graphc(), *inputs)
    return Graph(inputs, [y, *graphc.grad(T.sin(y).sum(), inputs)])


def check(build, f, shapes):
    rng = np.random.default_rng(0)
    arrays = [rng.normal(0, 0.5, shape) for shape in shapes]
    y, *gradients = f(*arrays)
    np.testing.assert_allclose(y, build(NumPy(), *arrays), rtol=1e-10, atol=1e-12)
    for k, gradient in enumerate(gradients):
        direction, step = rng.normal(size=gradient.shape), 1e-6
        costs = [
            np.sin(build(NumPy(), *arrays[:k], arrays[k] + t * direction, *arrays[k + 1 :]))
            for t in (step, -step)
        ]
        np.testing.assert_allclose(
            (gradient * direction).sum(), (costs[0] - costs[1]).sum() / (2 * step), rtol=1e-6, atol=1e-6
        )


@pytest.mark.parametrize("name", CHAINS)
def test_values_and_gradients(name):
    """The first length is compiled in, and the others are not."""
    build, shapes = CHAINS[name]
    graph = graph_of(build, shapes(2))
    f = graphc.function(list(graph.inputs), list(graph.outputs))
    for rows in (205, 331, 3, 96):
        check(build, f, shapes(rows))


@pytest.mark.parametrize("name", ["causal", "head", "gated"])
def test_one_block_after_another(name, monkeypatch):
    for constant, value in {"_gain": lambda *_: -1, "LARGE_BYTES": 0, "_TALL_BLOCK": 50}.items():
        monkeypatch.setattr(plans, constant, value)
    build, shapes = CHAINS[name]
    graph = graph_of(build, shapes(2))
    check(build, graphc.function(list(graph.inputs), list(graph.outputs)), shapes(205))


def whole_sizes(graph, shapes):
    """The elements of each tensor outside the loops, apart from views and what is never stored."""
    program = compiled_program(graph, shapes)
    made = [
        y
        for y in defined_by(*program.steps)
        if not (y.owner and (y.owner.op.is_view or y.owner.op.is_elementwise))
    ]
    return [np.prod([hint(n) for n in shape_of(y)]) for y in made]


@pytest.mark.parametrize("name", CHAINS)
def test_the_wide_middle_is_never_whole(name):
    (build, shapes), rows = CHAINS[name], 20_000
    assert max(whole_sizes(graph_of(build, shapes(2)), shapes(rows))) < rows**2 / 20


def test_a_length_that_was_short_when_it_first_changed_is_still_tiled():
    n = Symbol(2, MOST_ELEMENTS, hint=20).size
    program = compiled_program(graph_of(causal, HEADS(2)), HEADS(n))
    assert any(loop.header.tiling for loop in loops_in(program.steps))


@pytest.mark.parametrize(
    ("name", "skips"),
    [
        ("causal", True),
        ("window", True),
        ("additive", True),
        ("linear", True),
        ("deep", True),
        ("biased", True),
        ("head", False),
    ],
)
def test_masked_columns_are_skipped(name, skips):
    build, shapes = CHAINS[name]
    loops = list(loops_in(compiled_program(graph_of(build, shapes(2)), shapes(900)).steps))
    assert loops
    assert all(bool(loop.header.tiling.windows) == skips for loop in loops)


def test_returned_weights_are_zero_outside_the_band():
    q, mask = T.dmatrix(), T.TensorType("bool", [False] * 2)()
    weights = T.nnet.softmax(T.where(mask, q @ q.T, -np.inf))
    x, allowed = np.random.default_rng(0).normal(size=(400, 4)), np.tri(400, dtype=bool)
    allowed[300:, :200] = False
    expected = softmax(np.where(allowed, x @ x.T, -np.inf), axis=1)
    got = graphc.function([q, mask], [weights, weights @ q])(x, allowed)
    np.testing.assert_allclose(got[0], expected, rtol=1e-12)
    np.testing.assert_allclose(got[1], expected @ x, atol=1e-12)


def test_rows_that_are_all_masked_are_still_nan():
    q = T.dmatrix()
    y = attention(lambda i, j: (j <= i) & (i < 100))(Graphc(), q, q, q).eval({q: np.ones((400, 4))})
    assert np.isnan(y[100:]).all()
    np.testing.assert_allclose(y[:100], 1)


def test_a_mask_that_comes_after_a_total():
    shapes = [(900, 8), (8, 120), (120, 200), (900, 200)]
    inputs, arrays = T.dmatrices(4), [np.random.default_rng(0).normal(size=shape) for shape in shapes]
    got = graphc.function(inputs, late_mask(Graphc(), *inputs))(*arrays)
    np.testing.assert_allclose(got, late_mask(NumPy(), *arrays), atol=1e-12)


def test_a_test_for_nan_sees_a_row_that_is_all_masked():
    q, x = T.dmatrix(), np.random.default_rng(0).normal(size=(400, 4))
    i, j = positions(T, q @ q.T)
    weights = T.nnet.softmax(T.where((j <= i) & (i > 0), q @ q.T, -np.inf))
    np.testing.assert_allclose((T.where(T.isnan(weights), 1 / 400, weights) @ q).eval({q: x})[0], x.mean(0))


def test_layers_in_a_loop_keep_no_weights_for_the_gradient():
    def layers(xp, q, k, v):
        return graphc.scan(lambda x: x + causal(xp, x, k, v), outputs_info=q, n_steps=3)[0][-1]

    assert max(whole_sizes(graph_of(layers, HEADS(2)), HEADS(20_000))) < 20_000**2 / 20


def test_a_finite_fill_is_not_skipped():
    q, x = T.dmatrix(), np.random.default_rng(0).normal(size=(400, 4))

    def build(xp, q):
        i, j = positions(xp, q @ q.T)
        return xp.softmax(xp.where(j <= i, q @ q.T, -3), axis=-1) @ q

    np.testing.assert_allclose(build(Graphc(), q).eval({q: x}), build(NumPy(), x), atol=1e-12)


def test_dropout_is_the_same_when_it_is_computed_again():
    q, v = T.dmatrix(), T.dmatrix()
    kept = T.random.RandomStreams(0).uniform((q.shape[0], q.shape[0]), dtype="float64") < 0.5
    y = (T.nnet.softmax(q @ q.T) * kept) @ v
    scaled = (y / abs(y).sum()).sum()
    x = np.random.default_rng(0).normal(size=(500, 4))
    slope = graphc.function([q, v], graphc.grad(scaled, v))(x, x)
    assert abs((slope * x).sum()) < 1e-12 < abs(slope).max()  # it does not depend on the scale of v


def test_a_chain_in_a_loop_and_a_branch():
    q, flag = T.dmatrix(), T.bscalar()
    path, _ = graphc.scan(lambda x: causal(Graphc(), x, x, q), outputs_info=[q], n_steps=3)
    f = graphc.function([q, flag], graphc.ifelse(flag, causal(Graphc(), path[-1], q, q), q))
    y = x = np.random.default_rng(0).normal(size=(300, 4))
    for _ in range(3):
        y = causal(NumPy(), y, y, x)
    np.testing.assert_allclose(f(x, 1), causal(NumPy(), y, x, x), atol=1e-12)
    np.testing.assert_array_equal(f(x, 0), x)


@pytest.mark.parametrize("axis", [0, 1])
def test_a_computed_length_may_be_zero(axis):
    q, n = T.dtensor3(), T.lscalar()
    part = q[:n] if axis == 0 else q[:, :n]
    y = linear_attention(Graphc(), part, part, part)
    f, x = graphc.function([q, n], [y, graphc.grad(y.sum(), q)]), np.ones((3, 300, 4))
    assert f(x, 300)[1].all()
    y, slope = f(x, 0)
    assert not y.size and not slope.any()


def test_a_bad_label_is_still_an_error():
    x, labels = T.dmatrix(), T.lvector()
    f = graphc.function([x, labels], T.nnet.log_softmax(x @ x.T)[T.arange(x.shape[0]), labels].sum())
    with pytest.raises(IndexError):
        f(np.ones((400, 4)), np.arange(1, 401))


def test_bits_do_not_depend_on_the_thread_count():
    script = """
import hashlib, numpy as np, graphc, graphc.tensor as T
q = T.fmatrix()
at = T.arange(q.shape[0])
cost = ((T.nnet.softmax(T.where(at <= at[:, None], q @ q.T, -np.inf)) @ q) ** 2).sum()
f = graphc.function([q], [cost, graphc.grad(cost, q)])
for y in f(np.random.default_rng(0).random((1500, 16), "float32")):
    print(hashlib.sha256(y).hexdigest())
"""
    runs = (os.environ | {"GRAPHC_NUM_THREADS": count} for count in ("1", "5"))
    assert len({subprocess.check_output([sys.executable, "-c", script], env=env) for env in runs}) == 1
