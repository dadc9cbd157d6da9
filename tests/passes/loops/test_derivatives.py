"""Derivatives of loops, and loops that hold derivatives."""

import numpy as np
import pytest
from programs.checks import close, numeric_grad
from scipy import special
from support import check_derivatives, function_of, run, sample

import graphc
import graphc.tensor as T
from graphc.gradient import DisconnectedInputError, NullTypeGradError, undefined_grad, zero_grad

pytestmark = pytest.mark.usefixtures("mode")

SEVEN, FOUR = np.arange(1.0, 8), np.arange(1.0, 5)


def history(*arguments, **options):
    return graphc.scan(*arguments, **options)[0]


def with_taps(x, w):
    def step(before, after, old, last):
        return T.tanh(before * old + (after * last) @ w)

    return history(step, {"input": x, "taps": [-1, 1]}, {"initial": w, "taps": [-3, -1]}, go_backwards=True)


def with_a_counter(x, w):
    return history(lambda k, h: [(k + 2) % 3, T.sin(h * w[k] + x[k])], None, [0, x[0]], n_steps=4)[1][-1]


def stopping_early(x, w):
    def step(row, k, h):
        return [k + 1, T.tanh(w @ h + row)], graphc.until(k >= 2)

    return history(step, x, [0, w[0]])[1]


def nested(x, w):
    return history(lambda row, h: graphc.foldr(lambda u, z: T.sin(z * u + row), w, h)[0], x, w[0])


def filling_a_table(x, w):
    def step(i, table):
        return T.set_subtensor(table[i], T.tanh(table[i - 1] @ w) * table[i])

    return graphc.foldl(step, T.arange(1, x.shape[0]), x)[0]


def swapping(x, w):
    return history(lambda a, b: [b, T.sin(a @ w) + b], None, [x[0], x[1]], n_steps=3)[0]


def with_windows(x, w):
    return history(lambda i: T.sin(x[i : i + 3] @ w), T.arange(3))


def with_growing_slices(x, w):
    return history(lambda i: T.sin(x[:i] @ w).sum(axis=0), T.arange(4))


def descending(x, w):
    return history(lambda z: z - 0.1 * graphc.grad(T.cos(x @ w @ z).sum(), z), None, w[0], n_steps=3)[-1]


def with_a_branch(x, w):
    return history(lambda row, h: graphc.ifelse(row[0] > 0, T.tanh(h @ w), h * row), x, w[0])


def one_after_another(x, w):
    return history(lambda row, h: T.sin(h + row), history(lambda row: T.tanh(row @ w), x), w[0])[-2:]


LOOPS = [
    with_taps,
    with_a_counter,
    stopping_early,
    nested,
    filling_a_table,
    swapping,
    with_windows,
    with_growing_slices,
    descending,
    with_a_branch,
    one_after_another,
]


@pytest.mark.parametrize("build", LOOPS)
def test_two_derivatives_in_both_directions(build):
    check_derivatives(lambda x, w: [build(x, w)], sample((5, 3)) / 2, sample((3, 3), seed=1) / 2)


def test_third_order():
    def build(a):
        found = [history(lambda y: y * T.exp(T.log(a)), None, a, n_steps=4)[-1]]
        for _ in range(3):
            found.append(graphc.grad(found[-1], a))
        one = T.ones_like(a)
        return [*found, graphc.Rop(found[2], a, one), graphc.grad(graphc.Rop(found[1], a, one), a)]

    close(run(build, 2.0), [32, 80, 160, 240, 240, 240])


def test_derivatives_of_no_steps():
    def build(a, n):
        last = graphc.foldl(lambda _, y: y * a, T.arange(n), a**2)[0]
        slope = graphc.grad(last, a)
        return [last, slope, graphc.grad(slope, a), graphc.Rop(last, a, T.ones_like(a))]

    f = function_of(build, 0.0, 0)
    close([f(3.0, 0), f(3.0, 1)], [[9, 6, 2, 6], [27, 27, 18, 27]])


def test_the_gradient_of_a_loop_that_stops_early_is_not_shifted():
    def build(rates, start):
        levels = history(lambda rate, y: (y * rate, graphc.until(y * rate > 20)), rates, start)
        return [levels, *graphc.grad(levels[-1], [rates, start])]

    got = run(build, np.array([2.0, 3, 5, 7, 11]), 1.0)
    assert [y.tolist() for y in got] == [[2, 6, 30], [15, 10, 6, 0, 0], 30]


# These are the results of Theano 1.0.5.
@pytest.mark.parametrize(
    ("steps", "backwards", "expected"),
    [
        (1, False, [[0, 0, 0, 0, 0, 0, 1], 184, 0]),
        (3, False, [[0, 0, 0, 0, 7, 3, 1], 745, 0]),
        (3, True, [[1, 3, 7, 0, 0, 0, 0], 1887, 0]),
        (7, False, [[127, 63, 31, 15, 7, 3, 1], 1594, 254]),
        (9, False, [[127, 63, 31, 15, 7, 3, 1], 1594, 254]),
    ],
)
def test_truncation(steps, backwards, expected):
    def build(x, a, start):
        path = history(lambda row, y: y * a + row, x, start, truncate_gradient=steps, go_backwards=backwards)
        return graphc.grad(path.sum(), [x, a, start])

    assert [y.tolist() for y in run(build, SEVEN, 2.0, 1.0)] == expected


# So are these.
@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        (2, [[0, 0, 2, 1], 12, [0, 0, 4]]),
        (3, [[0, 3, 2, 1], 18, [0, 6, 4]]),
        (4, [[6, 3, 2, 1], 24, [12, 6, 10]]),
    ],
)
def test_truncation_reaches_the_initial_states_that_its_steps_read(steps, expected):
    def build(x, a, past):
        state = {"initial": past, "taps": [-3, -1]}
        path = history(lambda row, old, last: old * a + last + row, x, state, truncate_gradient=steps)
        return graphc.grad(path.sum(), [x, a, past])

    assert [y.tolist() for y in run(build, FOUR, 2.0, FOUR[:3])] == expected


def test_the_tangent_of_a_truncated_gradient():
    def build(x, direction):
        path = history(lambda row, y: T.sin(y * x[1] + row), x, x[0], truncate_gradient=2)
        slope = graphc.grad(path[-1], x)
        return [slope, graphc.Rop(slope, x, direction)]

    x, direction = sample(5), sample(5, seed=1)
    f = function_of(build, x, direction)
    difference = f(x + 1e-6 * direction, x)[0] - f(x - 1e-6 * direction, x)[0]
    close(f(x, direction)[1], difference / 2e-6, atol=1e-7)


def test_the_gradient_flows_through_updates():
    def build(x, a):
        s = graphc.shared(1.0)
        y, updates = graphc.scan(lambda row: (s * row, {s: s * a}), x)
        return [*graphc.grad(y.sum(), [x, a, s]), graphc.grad(updates[s], a)]

    assert [y.tolist() for y in run(build, FOUR, 2.0)] == [[1, 2, 4, 8], 62, 49, 32]


def test_a_step_differentiates_an_expression_from_outside():
    def build(x):
        y = x**2 * x[0]
        return history(lambda i: graphc.grad(y[i], x), T.arange(x.shape[0]))

    close(run(build, FOUR[:3]), [[3, 0, 0], [4, 4, 0], [9, 0, 6]])


def test_disconnected_and_undefined_gradients():
    x, a, b = T.dvector(), T.dscalar(), T.dscalar()
    first, second = history(lambda row, y, z: [y + row, undefined_grad(z) * b + y], x, [a, a])
    with pytest.raises(DisconnectedInputError):
        graphc.grad(first[-1], b)
    with pytest.raises(NullTypeGradError):
        graphc.grad(second[-1], x)
    close(graphc.grad(first[-1], x).eval({x: FOUR, a: 0, b: 1}), np.ones(4))


def test_a_float32_loop_keeps_its_dtype():
    def build(x, a):
        return graphc.grad(history(lambda row, y: 0.5 * y * a + row, x, a)[-1], [x, a])

    dx, da = run(build, FOUR.astype("float32"), np.float32(2))
    assert (dx.dtype, da.dtype, dx.tolist(), da) == ("float32", "float32", [1, 1, 1, 1], 10)


@pytest.mark.parametrize("inline", [False, True])
def test_an_override_applies_at_every_step(inline):
    a, x = T.dscalar(), T.dscalar()
    halve = graphc.OpFromGraph([a], [a + 0], inline=inline, grad_overrides=lambda _, gs: [gs[0] / 2])
    last = history(lambda y: 3 * halve(y), None, x, n_steps=4)[-1]
    close(graphc.function([x], [last, graphc.grad(last, x)])(1.0), [81, 81 / 16])


@pytest.mark.parametrize("inline", [False, True])
def test_an_override_whose_inputs_are_the_same_at_every_step(inline):
    def damped(inputs, gs):
        return [T.outer(gs[0], inputs[1]), gs[0] @ inputs[0] / 4]

    m, r, mix = T.dmatrix(), T.dvector(), sample((2, 2))
    project = graphc.OpFromGraph([m, r], [m @ r], grad_overrides=damped, inline=inline)

    def build(u, v):
        totals = history(lambda row, total: total + row * project(mix, v), u, T.zeros_like(v))
        return graphc.grad(totals[-1].sum(), [u, v])

    du, dv = run(build, FOUR, FOUR[:2])
    close(du, np.full(4, (mix @ FOUR[:2]).sum()))
    close(dv, 10 * mix.sum(axis=0) / 4)


def test_an_invariant_python_op_does_not_run_again_for_the_gradient():
    calls = []

    class Doubled(graphc.CustomOp):
        def output_types(self, x):
            return x

        def forward(self, ctx, x):
            calls.append(x)
            return 2 * x

        def backward(self, ctx, g):
            return 2 * g

    def build(x, n):
        last = history(lambda y: (y * Doubled()(x), graphc.until(y > 5)), None, x, n_steps=n)[-1]
        return [last, graphc.grad(last, x)]

    assert run(lambda x, n: build(x, n)[0], 2.0, 9) == 32
    without_gradient = len(calls)
    close(run(build, 2.0, 9), [32, 48])
    assert len(calls) == 2 * without_gradient


def test_a_loop_inside_an_op_and_inside_its_override():
    def power(a, n):
        return history(lambda y: y * a, None, T.ones_like(a), n_steps=n)[-1]

    a = T.dscalar()
    fourth = graphc.OpFromGraph(
        [a], [zero_grad(power(a, 4))], grad_overrides=lambda xs, gs: [4 * gs[0] * power(xs[0], 3)]
    )

    def build(x):
        slope = graphc.grad(fourth(x) + fourth(2 * x), x)
        return [fourth(x), slope, graphc.grad(slope, x)]

    close(run(build, 3.0), [81, 17 * 108, 17 * 108])


def test_an_lstm_on_padded_batches_agrees_with_sentences_taken_singly():
    rng, n = np.random.default_rng(2), 3
    start = [rng.normal(0, 0.5, shape) for shape in [(7, 4 * n), (n, 4 * n), (4 * n,), (n,)]]
    parameters = embedding, u, bias, readout = [graphc.shared(p) for p in start]
    tokens, mask, y = T.lmatrix(), T.dmatrix(), T.dvector()

    def step(x, live, h, c, u):
        a, keep = x + h @ u, live[:, None]
        i, f, o = (T.nnet.sigmoid(a[:, k * n : (k + 1) * n]) for k in range(3))
        new = f * c + i * T.tanh(a[:, 3 * n :])
        return T.switch(keep, o * T.tanh(new), h), keep * new + (1 - keep) * c

    blank = T.zeros((tokens.shape[1], n), dtype="float64")
    hs, _ = history(step, [embedding[tokens] + bias, mask], [blank, blank], u, strict=True)
    summary = hs[-1] + (hs * mask[:, :, None]).sum(axis=0) / mask.sum(axis=0)[:, None]
    loss = T.nnet.binary_crossentropy(T.nnet.sigmoid(summary @ readout), y).mean()
    f = graphc.function([tokens, mask, y], [loss, *graphc.grad(loss, parameters)])

    def sentence_loss(ps, words, label):
        h, c, seen = np.zeros(n), np.zeros(n), []
        for word in words:
            a = (ps[0][word] + h @ ps[1] + ps[2]).reshape(4, n)
            i, f, o = special.expit(a[:3])
            c = f * c + i * np.tanh(a[3])
            seen.append(h := o * np.tanh(c))
        return np.logaddexp(0, (1 - 2 * label) * (h + np.mean(seen, axis=0)) @ ps[3])

    def check(lengths):
        padded, labels = (
            rng.integers(7, size=(max(lengths), len(lengths))),
            rng.integers(2, size=len(lengths)),
        )

        def expected(ps):
            return np.mean([sentence_loss(ps, padded[:k, j], labels[j]) for j, k in enumerate(lengths)])

        value, *slopes = f(padded, 1.0 * (np.arange(max(lengths))[:, None] < lengths), 1.0 * labels)
        close(value, expected(start), rtol=1e-10)
        for i, slope in enumerate(slopes):
            wanted = numeric_grad(lambda p, i=i: expected([*start[:i], p, *start[i + 1 :]]), start[i])
            close(slope, wanted, atol=1e-7)

    for lengths in [(5, 2, 6, 1), (3,), (1, 1)]:
        check(lengths)
