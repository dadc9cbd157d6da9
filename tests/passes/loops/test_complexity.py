"""Steps that touch a few elements of a large tensor take no time for the others, in the gradient either."""

import numpy as np
import pytest
from passes.loops.tables import ROWS, assert_linear
from support import assert_all_match, assert_modes_agree, check_derivatives, sample, some_slow

import graphc
import graphc.tensor as T
from graphc import ifelse
from graphc.gradient import grad_clip, grad_scale


def each(step):
    return lambda x: graphc.map(lambda i: step(x, i), T.arange(x.shape[0]))[0]


def filled(step):
    return lambda x: graphc.scan(lambda i, h: step(x, i, h), T.arange(x.shape[0]), T.cos(x))[0][-1]


def product_of(factor, count=3):
    return graphc.foldl(lambda j, total: total * factor(j), T.arange(count), 1.0)[0]


LOOPS = {
    "invariant": each(lambda x, i: T.exp(x)[i] / (x * x).sum()),
    "softmax": each(lambda x, i: T.log(T.nnet.softmax(x[None])[0, i]) * x[i - 1]),
    "running invariant": each(lambda x, i: T.cumsum(T.tanh(x)[::-1])[i] ** 2),
    "invariant under switch": each(lambda x, i: T.switch(x[i] > 0, (T.exp(x) / (x * x).sum())[i] ** 2, 0)),
    "invariant under a hook": each(lambda x, i: grad_scale(T.cumsum(T.tanh(x)), 1)[i] ** 2),
    "invariant before a branch": each(
        lambda x, i: (lambda y: y[0] * ifelse(x[i] > 0, y[i] ** 2, 0.5))(T.cumsum(T.tanh(x)))
    ),
    "invariant and inner loop": each(lambda x, i: T.cumsum(T.tanh(x))[i] * product_of(lambda j: x[i - j])),
    "invariant in an inner loop": each(lambda x, i: product_of(lambda j: T.exp(x)[i - j])),
    "branch": each(lambda x, i: ifelse(i > 3, x[i] ** 2, 0.5)),
    "guarded index": each(lambda x, i: ifelse(i + 2 < x.shape[0], x[i + 2] ** 2, x[i] * x[i - 1])),
    "nested branches": each(lambda x, i: ifelse(i > 3, ifelse(x[i] > 0, T.sin(x[i - 4]), 1.0), 0.5)),
    "choice of tensors": lambda x: (lambda y: each(lambda x, i: ifelse(x[i] > 0, x, y)[i] ** 2)(x))(T.sin(x)),
    "window in a branch": each(lambda x, i: ifelse(i > 3, (x[i - 3 : i] ** 2).sum(), 0.5)),
    "gather in a branch": each(lambda x, i: ifelse(i > 3, (x[i - T.arange(3)] ** 2).sum(), 0.5)),
    "inner loop": each(lambda x, i: product_of(lambda j: x[i - j])),
    "inner loops": each(
        lambda x, i: product_of(lambda j: x[i - j]) * product_of(lambda j: x[j], i % 3) * x[i]
    ),
    "inner loop in a branch": each(lambda x, i: ifelse(x[i] > 0, product_of(lambda j: x[i - j]), 0.5)),
    "three loops": each(lambda x, i: product_of(lambda j: product_of(lambda k: x[i - j - k], 2), 2)),
    "fill": filled(lambda x, i, h: T.set_subtensor(h[i], T.tanh(h[i - 1] + x[i]))),
    "fill by products": filled(lambda x, i, h: T.set_subtensor(h[i], T.sin(h[i - 1] * h[i // 2] * x[i]))),
    "fill in a branch": filled(lambda x, i, h: ifelse(x[i] > 0, T.set_subtensor(h[i], h[i - 1] * x[i]), h)),
    "swap": filled(lambda x, i, h: T.set_subtensor(T.set_subtensor(h[i], h[i // 2])[i // 2], h[i])),
}


def with_gradient(loop):
    def build(x):
        y = loop(x)
        return [y, graphc.grad((y * y).sum(), x)]

    return build


@pytest.mark.parametrize("name", LOOPS)
def test_no_step_passes_over_the_whole_tensor(name):
    assert_linear(with_gradient(LOOPS[name]), (ROWS,))


@pytest.mark.parametrize("name", [name for name in LOOPS if "loop" in name or "invariant" in name])
def test_nor_in_float32_whose_sums_are_widened(name):
    def build(x):
        return with_gradient(LOOPS[name])(x.astype("float32"))

    assert_linear(build, (ROWS,))
    assert_modes_agree(build, (sample(9),), ulps=200)


@pytest.mark.parametrize("name", LOOPS)
def test_values_and_gradients_are_those_of_the_loop_as_written(name):
    assert_modes_agree(with_gradient(LOOPS[name]), (sample(41),), (sample(37, seed=1),), ulps=1024)


@pytest.mark.parametrize("name", ["invariant", "guarded index", "inner loop", "fill by products"])
def test_second_derivatives(name):
    check_derivatives(lambda x: [LOOPS[name](x)], sample(35) / 2)


@pytest.mark.parametrize("operator", some_slow([graphc.Rop], [graphc.Lop]))
@pytest.mark.parametrize("name", LOOPS)
def test_nor_does_a_step_of_a_second_derivative(name, operator):
    def build(x, direction):
        return operator(with_gradient(LOOPS[name])(x)[1], x, direction)

    assert_linear(build, (ROWS,), (ROWS,))


def test_an_invariant_that_only_the_shapes_reveal_is_hoisted():
    def step(x, i, h):
        count = x[i - T.arange(3)].shape[0]
        return T.set_subtensor(h[i], h[i - 1] * (T.exp(x) / count).sum() / x.shape[0])

    assert_linear(filled(step), (ROWS,))
    assert_modes_agree(filled(step), (sample(300),), ulps=4096)


def test_a_hook_in_the_step_still_sees_each_step_alone():
    x = T.dvector()
    cost = graphc.map(lambda i: 5 * grad_clip(T.exp(x), -1, 1)[i % 2], T.arange(6))[0].sum()
    values = sample(100)
    expected = np.where(np.arange(100) < 2, 3 * np.exp(values), 0)
    np.testing.assert_allclose(graphc.grad(cost, x).eval({x: values}), expected)


def test_an_invariant_has_no_gradient_without_a_step():
    x, n = T.dvector(), T.lscalar()
    cost = graphc.map(lambda i: T.log(x)[i] / x[100], T.arange(n))[0].sum()
    assert not graphc.function([x, n], graphc.grad(cost, x))(np.zeros(100), 0).any()


@pytest.mark.parametrize("steps", [0, 1, 5])
@pytest.mark.parametrize("truncate", [-1, 0, 2])
def test_an_indexed_invariant_beside_other_gradients(steps, truncate):
    x, start, rows, n = T.dvector(), T.dscalar(), T.dvector(), T.lscalar()

    def gradients(table):
        def step(i, row, last):
            return T.sin(last * table()[i] + row)

        states, _ = graphc.scan(step, [T.arange(5), rows], start, n_steps=n, truncate_gradient=truncate)
        return graphc.grad(states.sum() + start, [x, start, rows])

    before = T.cumsum(T.tanh(x))
    outputs = [*gradients(lambda: T.cumsum(T.tanh(x))), *gradients(lambda: before)]
    results = graphc.function([x, start, rows, n], outputs, mode="reference")(
        sample(9), 0.3, sample(6), steps
    )
    assert_all_match(results[:3], results[3:], ulps=64, scale=1)


def test_a_branch_that_is_not_taken_leaves_a_table_exactly_as_it_was():
    x, values = T.dvector(), np.array([-0.0, np.nan, *range(50)])
    table, _ = graphc.foldl(
        lambda i, h: ifelse(i < x.shape[0], T.inc_subtensor(h[i], 1), h), np.array([7, 10**9]), x
    )
    expected = values.copy()
    expected[7] += 1
    assert table.eval({x: values}).tobytes() == expected.tobytes()


def test_the_gradient_of_the_last_row_needs_no_history():
    y = T.dvector()
    path, _ = graphc.scan(lambda y: (y + 1, graphc.until(y[0] >= 9)), None, y, n_steps=10**12)
    assert graphc.grad(path[-1].sum() + path[-1, 1], y).eval({y: np.zeros(3)}).tolist() == [1, 2, 1]


@pytest.mark.parametrize("limit", [10**15, None])
def test_histories_grow_until_the_loop_stops(limit):
    y, w, n = T.dvector(), T.dscalar(), T.lscalar()

    def step(y, count):
        return [ifelse(count < 100, T.tanh(y * w), y + w), count + 1], graphc.until(count >= 299)

    def results(n_steps):
        (path, _), _ = graphc.scan(step, None, [y, 0], n_steps=n_steps)
        (ring, _), _ = graphc.scan(step, None, [2 * y, 0], n_steps=n_steps)
        return [path, ring[-1000000:], ring[-70:], *graphc.grad((path**2).sum(), [y, w])]

    f = graphc.function([y, w, n], results(limit or n), on_unused_input="ignore")
    expected = graphc.function([y, w], results(300), mode="reference")
    for length in (50, 7):
        assert_all_match(f(sample(length), 1.1, 10**15), expected(sample(length), 1.1), ulps=4096, scale=1)


def test_a_short_loop_keeps_no_more_rows_than_it_has_steps():
    y, n = T.dvector(), T.lscalar()
    paths = [graphc.scan(lambda y: y + 1, None, y, n_steps=count)[0][-1000000:] for count in (3, n)]
    for path in graphc.function([y, n], paths)(np.zeros(100000), 3):
        assert path.shape == (3, 100000) and path[:, -1].tolist() == [1, 2, 3]
