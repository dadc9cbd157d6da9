"""An element that a program discards contributes exactly zero to a derivative, whatever its slope."""

from functools import reduce

import numpy as np
import pytest
from support import assert_all_match, check_derivatives, run, sample

import graphc
import graphc.tensor as T

X = np.array([[-1.0, 0, 4], [9, -2, 0]])
POSITIVE = np.where(X > 0, X, np.inf)

ROOTS = {
    "first branch": lambda x: T.switch(x > 0, T.sqrt(x), 0),
    "second branch": lambda x: T.switch(x <= 0, 0, T.sqrt(x)),
    "a chain": lambda x: T.switch(x > 0, T.exp(T.log(x) / 2), 0),
    "nested": lambda x: T.switch(x >= 0, T.switch(T.eq(x, 0), 0, x / T.sqrt(x)), 0),
    "transposed": lambda x: T.switch(x.T > 0, T.sqrt(x).T, 0),
    "reshaped": lambda x: T.switch(x.flatten() > 0, T.sqrt(x).flatten(), 0),
    "sliced": lambda x: T.switch(x[::-1] > 0, T.sqrt(x)[::-1], 0),
    "broadcast": lambda x: T.switch(T.stack([x > 0, x > 100]), T.sqrt(x), 0),
    "shared by two": lambda x: (lambda root: T.switch(x > 5, root, 0) + T.switch(T.eq(x, 4), root, 0))(
        T.sqrt(x)
    ),
}


@pytest.mark.parametrize("name", ROOTS)
def test_first_and_second_gradient(mode, name):
    def build(x):
        first = graphc.grad(ROOTS[name](x).sum(), x)
        return [first, graphc.grad(first.sum(), x)]

    assert_all_match(run(build, X), [0.5 * POSITIVE**-0.5, -0.25 * POSITIVE**-1.5], ulps=16)


def test_a_parameter_is_not_poisoned(mode):
    got = run(lambda x, w: graphc.grad(T.switch(x > 0, w * T.sqrt(x), 0).sum(), w), X, np.float64(2))
    assert got == 5


def test_an_unmasked_use_keeps_its_nan(mode):
    def build(x):
        root = T.sqrt(x)
        return graphc.grad((T.switch(x > 0, root, 0) + root).sum(), x)

    assert_all_match([run(build, np.array([-1.0, 4]))], [np.array([np.nan, 0.5])])


# Each case gives the cost of (x, root), where `root` is sqrt(x), whose slope is infinite in the first column.
Z = np.array([[0.0, 1, 4], [0, 9, 16]])


def in_step(fn):
    return lambda x, root: graphc.map(fn, [x, root])[0]


def as_constant(fn):
    return lambda x, root: graphc.map(lambda i: fn(x[i], root[i]), T.arange(2))[0]


def as_op(fn):
    a, b = T.dmatrices("ab")
    return lambda x, root: graphc.OpFromGraph([a, b], [fn(a, b), a])(x, root)[0]


def chosen(x, root):
    return T.switch(x > 0, root, 0)


def filled(step, table):
    return graphc.foldl(step, T.arange(table.shape[0]), table)[0]


@graphc.custom_gradient
def own_root(x):
    y = T.sqrt(x)
    return y, lambda g: g / (2 * y)


DISCARDS = {
    "relu": lambda x, root: T.nnet.relu(root - 0.5),
    "maximum": lambda x, root: T.maximum(root, 0.5),
    "minimum": lambda x, root: -T.minimum(-0.5, -root),
    "clip": lambda x, root: T.clip(root, 0.5, 10),
    "slice": lambda x, root: root[:, 1:],
    "slices": lambda x, root: root[:, 1] + root[:, 2] + 0 * root[0, 1:].sum(),
    "slice of a slice": lambda x, root: root[::-1, ::-1][:, :-1][None].T,
    "mask": lambda x, root: root[x > 0],
    "indices": lambda x, root: root[[0, 0, 1, 1], [1, 2, 1, 2]],
    "columns": lambda x, root: root[:, [2, 1]],
    "overwrite": lambda x, root: T.set_subtensor(root[:, 0], 7),
    "overwrite by index": lambda x, root: T.set_subtensor(root[[0, 1], [0, 0]], 7),
    "join": lambda x, root: T.concatenate([x, root], 1)[:, 4:],
    "sum": lambda x, root: root.sum(0)[1:],
    "running sum": lambda x, root: T.cumsum(root[:, ::-1], 1)[:, 1],
    "max": lambda x, root: root[:, :2].max(1) + root[:, ::2].max(1),
    "max pooling": lambda x, root: T.nnet.pool_2d(root[:, [0, 1, 0, 2]], (1, 2), ignore_border=True),
    "many reshapes": lambda x, root: reduce(lambda y, _: y.flatten().reshape(x.shape), range(30), root)[
        :, 1:
    ],
    "many joins": lambda x, root: reduce(lambda y, _: T.concatenate([y[1:], y[:1]]), range(20), root)[:, 1:],
    "sort": lambda x, root: T.sort(root, 1)[:, 1:],
    "softmax": lambda x, root: T.nnet.softmax(root.T)[1:].sum() + root[:, 1:] / 4 * 4,
    "product": lambda x, root: (root.T @ np.ones((2, 1)))[1:],
    "stacked solves": lambda x, root: T.linalg.inv(T.linalg.inv(root.T[..., None, None] + 1))[1:],
    "into a step": in_step(chosen),
    "into a step, by index": in_step(lambda x, root: root[1:]),
    "into a constant": as_constant(chosen),
    "into a constant, by index": as_constant(lambda x, root: root[1:]),
    "into a state": lambda x, root: graphc.scan(lambda h: chosen(x, h), None, root, n_steps=2)[0][-1],
    "into two loops": in_step(in_step(chosen)),
    "into a constant of two loops": lambda x, root: graphc.map(
        lambda i: graphc.map(lambda j: chosen(x[i, j], root[i, j]), T.arange(3))[0], T.arange(2)
    )[0],
    "out of a step": lambda x, root: graphc.map(T.sqrt, x)[0][:, 1:],
    "out of some steps": lambda x, root: graphc.map(T.sqrt, x.T)[0][1:],
    "out of a state": lambda x, root: graphc.foldl(lambda _, h: h**0.5**0.5, x, x)[0][:, 1:],
    "out of late steps": lambda x, root: graphc.scan(lambda r, h: h + T.sqrt(r), x.T[::-1], T.zeros(2))[0][1],
    "between steps": lambda x, root: chosen(
        x, graphc.foldl(lambda _, h: T.switch(x > 0, h, 0) ** 0.5**0.5, x, x)[0]
    ),
    "out of a table": lambda x, root: filled(lambda k, h: T.set_subtensor(h[k], T.sqrt(x.T[k])), x.T)[1:],
    "within a table": lambda x, root: filled(
        lambda k, h: T.set_subtensor(h[k], chosen(x.T[k], h[k])), root.T
    ),
    "into a checkpoint": graphc.checkpoint(chosen),
    "out of a checkpoint": lambda x, root: graphc.checkpoint(T.sqrt)(x)[:, 1:],
    "into an op": as_op(chosen),
    "out of an op": lambda x, root: as_op(lambda a, b: T.sqrt(a))(x, root)[:, 1:],
    "out of an override": lambda x, root: own_root(x)[:, 1:],
    "out of a batch": lambda x, root: graphc.vectorize(own_root)(x)[:, 1:],
    "a branch in a step": in_step(in_step(lambda x, root: graphc.ifelse(x > 0, root, 0))),
}


@pytest.mark.parametrize("name", DISCARDS)
def test_a_discarded_element_has_no_gradient(mode, name):
    def build(x):
        cost = DISCARDS[name](x, T.sqrt(x)).sum()
        first = graphc.grad(cost, x)
        return [first, graphc.grad(first.sum(), x)]

    kept = np.where(Z > 0, Z, np.inf)
    np.testing.assert_allclose(run(build, Z), [0.5 * kept**-0.5, -0.25 * kept**-1.5], atol=1e-14)


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: T.sqrt(x) ** 2,
        lambda x: T.sqrt(x)[:1] ** 2,
        lambda x: T.sqrt(x)[[0]] ** 2,
        lambda x: T.switch(x < 1, T.sqrt(x), 0) ** 2,
        lambda x: graphc.map(lambda root: root**2, T.sqrt(x))[0],
    ],
)
def test_a_computed_zero_hides_no_infinite_slope(mode, fn):
    assert np.isnan(run(lambda x: graphc.grad(fn(x).sum(), x), np.array([0.0, 4]))[0])


@pytest.mark.parametrize(
    "flat",
    [T.nnet.relu, lambda x: T.maximum(x, 0), lambda x: T.set_subtensor(x[0], 0), lambda x: chosen(x, x)],
)
@pytest.mark.parametrize("root", [T.sqrt, lambda r: r**0.5, lambda r: T.sqrt((r * r)[None].sum(0)) ** 0.5])
def test_both_modes_give_zero_where_a_function_is_flat(mode, flat, root):
    def build(x):
        y = root(flat(x))
        return [graphc.grad(y.sum(), x), graphc.Rop(y, x, T.ones_like(x))]

    np.testing.assert_allclose(run(build, np.array([-1.0, 4])), [[0, 0.25]] * 2)


def test_a_jacobian_is_the_gradient_of_each_element(mode):
    got = run(lambda x: graphc.gradient.jacobian(T.sqrt(x), x), np.array([0.0, 4]))
    assert got.tolist() == [[np.inf, 0], [0, 0.25]]


MODELS = {
    "elementwise": lambda x, w: (x * w[0]).sum(1),
    "linear": lambda x, w: x @ w[0],
    "two layers": lambda x, w: T.nnet.relu(T.tanh(x @ w) @ w).sum(1),
    "cross-entropy": lambda x, w: T.nnet.categorical_crossentropy(
        T.nnet.softmax(x @ w), T.arange(x.shape[0]) * 0
    ),
    "convolution": lambda x, w: T.tanh(T.nnet.conv2d(x[:, None, None], w[None, None, :1])).sum((1, 2, 3)),
    "recurrent": lambda x, w: graphc.scan(lambda h: T.tanh(h @ w + x), None, x, n_steps=3)[0].sum((0, 2)),
    "checkpoint": graphc.checkpoint(lambda x, w: T.tanh(x @ w).sum(1)),
    "per example": lambda x, w: graphc.vectorize(lambda row: T.tanh(row @ w).sum())(x),
}
DROPS = {
    "switch": lambda y, valid: T.switch(valid, y, 0),
    "mask": lambda y, valid: y[valid],
    "slice": lambda y, valid: y[:-1],
}


@pytest.mark.parametrize("drop", DROPS.values(), ids=DROPS)
@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_rows_of_padding_do_not_reach_the_weights(mode, model, drop):
    x, w = sample((4, 3)), sample((3, 3), seed=1)
    padded = np.vstack([x, np.full(3, np.nan)])
    got = run(lambda x, w: graphc.grad(drop(model(x, w), ~T.isnan(x[:, 0])).sum(), w), padded, w)
    np.testing.assert_allclose(got, run(lambda x, w: graphc.grad(model(x, w).sum(), w), x, w), atol=1e-13)


def test_rows_that_a_test_for_nan_discards(mode):
    def build(x, w):
        return graphc.grad(T.switch(T.isnan(x @ w), 0, x @ w).sum(), w)

    assert run(build, np.array([[1, 2], [np.nan, 5], [3, 4]]), np.ones(2)).tolist() == [4, 6]


def test_a_lookup_in_a_normalised_table():
    def build(x):
        return [T.nnet.relu((x / T.sqrt((x * x).sum(1, keepdims=True)))[[0, 2, 0]])]

    check_derivatives(build, sample((3, 4)))


def test_a_python_op_of_integers_may_have_a_pole():
    i, w, a = T.lvector("i"), T.dvector("w"), T.dvector("a")
    inverse = graphc.as_op([T.lvector], [T.dvector])(lambda i: np.where(i, 0.5, np.inf))
    gradient = graphc.grad(T.switch(i > 0, a * (w * inverse(i)), 0).sum(), w)
    np.testing.assert_array_equal(graphc.function([i, w, a], gradient)([0, 2], [1.0, 1], [1.0, 1]), [0, 0.5])
