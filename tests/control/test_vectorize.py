import numpy as np
import pytest
from support import check_derivatives, run, sample

import graphc
import graphc.tensor as T
from graphc import vectorize
from graphc.ir.traversal import Graph
from graphc.ops.matmul import Matmul
from graphc.passes.inline import inline_calls

close = np.testing.assert_allclose
X, W = sample((4, 3)), sample(3, seed=1)


def test_axes_outputs_and_captures(mode):
    w = graphc.shared(W)

    def fn(a, b, power, *, offset):
        return a * b**power + offset, w * 2, a.shape[0]

    def build(a, b):
        results = vectorize(fn, (-1, 0, None))(a, b, 2, offset=w)
        assert isinstance(results, tuple)
        return list(results)

    got = run(build, X.T, X)
    close(got[0], X**3 + W)
    close(got[1], np.tile(2 * W, (4, 1)))
    assert got[2].tolist() == [3] * 4


def test_nesting_with_a_captured_example(mode):
    def distances(xs, ys):
        return vectorize(lambda x: vectorize(lambda y: T.sqrt(((x - y) ** 2).sum()))(ys))(xs)

    ys = sample((5, 3), seed=2)
    close(run(distances, X, ys), np.linalg.norm(X[:, None] - ys, axis=2))


@pytest.mark.parametrize("lengths", [(4, 1), (1, 4), (4, 0), (2, 3)])
@pytest.mark.parametrize("fn", [lambda a, b: a + b, lambda a, b: a, lambda a, b: b])
def test_batch_lengths_never_broadcast(mode, fn, lengths):
    a, b = T.dvector("a"), T.dvector("b")
    f = graphc.function([a, b], vectorize(fn)(a, b))
    with pytest.raises(ValueError, match=r"(?s)'b'.*the batch of 'a'.*test_vectorize.py"):
        f(*map(np.ones, lengths))


def test_one_function_serves_every_batch_length(mode):
    x, w = T.dmatrix(), T.dmatrix()
    f = graphc.function([x, w], vectorize(lambda x: T.grad((x.reshape((1, -1)) @ w).sum(), w))(x))
    for length in (4, 0, 1, 3):
        close(f(X[:length], X.T), np.repeat(X[:length, :, None], 4, 2), strict=True)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: vectorize(x.name), TypeError, "takes a function"),
        (lambda x: vectorize(T.exp, 0.5), TypeError, "`in_axes` is an integer"),
        (lambda x: vectorize(T.exp, (0, 0))(x), ValueError, "2 entries"),
        (lambda x: vectorize(T.exp, -2)(x), ValueError, "axis -2 of argument 0, 'x'"),
        (lambda x: vectorize(T.exp, None)(x), ValueError, "needs an argument"),
        (lambda x: vectorize(lambda x: None)(x), TypeError, "must return a tensor"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=f"(?s){message}.*test_vectorize.py"):
        call(T.dvector("x"))


def test_results_of_different_shapes_are_an_error(mode):
    with pytest.raises(ValueError, match=r"`vectorize`.*changes shape"):
        run(vectorize(lambda x, n: x[:n]), X, np.arange(4))


def test_an_index_out_of_range_is_an_error(mode):
    with pytest.raises(IndexError, match="Index 3 is out of range"):
        run(vectorize(lambda x, i: x[i]), X, np.arange(4))


@pytest.mark.parametrize(
    "fn",
    [
        lambda x, w: x @ w,
        lambda x, w: w @ x,
        lambda x, w: w @ x[0],
        graphc.checkpoint(lambda x, w: T.tanh(x[0] @ w) @ w),
    ],
)
def test_a_shared_matrix_makes_plain_products_in_the_gradient_too(fn):
    x, w = T.dtensor3(), T.dmatrix()
    y = vectorize(fn, (0, None))(x, w)
    nodes = inline_calls(Graph([x, w], [y, T.grad(y.sum(), w)])).nodes
    assert {z.ndim for node in nodes if isinstance(node.op, Matmul) for z in node.inputs} == {2}


def test_depth_is_no_limit():
    def fn(x):
        for _ in range(3000):
            x = x + 1
        return x

    close(run(vectorize(fn), X, mode="reference"), X + 3000)


def test_stable_forms_survive(mode):
    def fn(x, y):
        return T.log(T.nnet.softmax(x)[0, y]), T.log(T.exp(x) + T.exp(x[1]))

    picked, summed = run(lambda x, y: list(vectorize(fn)(x, y)), np.array([[0.0, 1000]]), np.array([0]))
    close(picked, [-1000])
    close(summed, [[1000, 1000 + np.log(2)]])


# Branches


def test_a_shared_condition_stays_lazy(mode):
    def build(xs, c, i):
        return vectorize(lambda x: graphc.ifelse(c, x[i], x[0]))(xs)

    close(run(build, X, False, 99), X[:, 0])


def test_each_example_runs_only_its_own_branch(mode):
    def build(xs, indices, w):
        def fn(x, i):
            return graphc.ifelse((x > 0) & (i < 3), T.sqrt(x) * w[i], graphc.ifelse(i < 0, w[99], x))

        y = vectorize(fn)(xs, indices)
        return [y, *T.grad(y.sum(), [xs, w])]

    y, dx, dw = run(build, np.array([4.0, -1, 0, 9]), np.array([1, 0, 2, 50]), W)
    close(y, [2 * W[1], -1, 0, 9])
    close(dx, [W[1] / 4, 1, 1, 1])
    close(dw, [0, 2, 0])


# Overrides and Python ops


@graphc.custom_gradient
def scaled(x, w):
    return x * w, lambda g: (g / T.sqrt((g * g).sum()), T.maximum(g * x, 0))


def scaled_op(x, w):
    a, b = T.dvector(), T.dvector()
    overrides = [lambda i, g: g[0] / T.sqrt((g[0] ** 2).sum()), lambda i, g: T.maximum(g[0] * i[0], 0)]
    return graphc.OpFromGraph([a, b], [a * b], grad_overrides=overrides)(x, w)


class Scaled(graphc.CustomOp):
    runs = 0

    def forward(self, ctx, x, w):
        self.runs += 1
        ctx.save_for_backward(x)
        return x * w

    def backward(self, ctx, g):
        return g / np.linalg.norm(g), np.maximum(g * ctx.saved_tensors[0], 0)


class ScaledOp(graphc.Op):
    itypes, otypes = (T.dvector, T.dvector), (T.dvector,)

    def perform(self, node, inputs, storage):
        storage[0][0] = inputs[0] * inputs[1]

    def grad(self, inputs, grads):
        return [grads[0] / T.sqrt((grads[0] ** 2).sum()), T.maximum(grads[0] * inputs[0], 0)]


@pytest.mark.parametrize("op", [scaled, scaled_op, Scaled(), ScaledOp(), graphc.checkpoint(scaled)])
def test_an_override_sees_one_example_at_a_time(mode, op):
    def build(xs, w):
        def cost(x):
            return (op(x, w) ** 2).sum() / 2

        nested = vectorize(vectorize(cost))(xs.reshape((2, 2, 3)))
        inside = vectorize(lambda x: T.grad(cost(x), [x, w]))(xs)
        return [*inside, *T.grad(vectorize(cost)(xs).sum(), [xs, w]), *T.grad(nested.sum(), [xs, w])]

    g = X * W
    dx, dw = g / np.linalg.norm(g, axis=1, keepdims=True), np.maximum(g * X, 0)
    for got, expected in zip(run(build, X, W), [dx, dw, *[dx, dw.sum(0)] * 2], strict=True):
        close(got, expected)


@pytest.mark.parametrize("form", ["plain", "override", "loop"])
def test_a_python_op_runs_once_for_each_example(mode, form):
    op, a, b = Scaled(), T.dvector(), T.dvector()
    fn = {
        "plain": op,
        "override": graphc.OpFromGraph([a, b], [T.sin(op(a, b))]),
        "loop": lambda x, w: graphc.scan(lambda h: op(h, w), None, x, n_steps=1)[0],
    }[form]

    def build(xs, w):
        y = vectorize(fn, (0, None))(xs, w)
        return [y, T.grad((y * y).sum(), xs)]

    run(build, X, W)
    assert op.runs == len(X)


def test_a_forward_override_is_kept(mode):
    a = T.dvector()
    op = graphc.OpFromGraph([a], [a * a], rop_overrides=lambda inputs, t: [t[0] / t[0].sum()])
    close(run(lambda x: graphc.Rop(vectorize(op)(x), x, x), X), X / X.sum(1, keepdims=True))


def test_second_and_forward_derivatives(mode):
    def build(xs, w):
        def step(x, h):
            return graphc.checkpoint(lambda h: T.tanh(h * w + x))(h)

        return [vectorize(lambda x: graphc.scan(step, x, w)[0][-1] * graphc.ifelse(x[0] > 0, x[1], w[0]))(xs)]

    check_derivatives(build, X, W)


# Assignment


@pytest.mark.parametrize(
    "wrap",
    [
        lambda fn: fn,
        graphc.checkpoint,
        lambda fn: lambda x: graphc.map(fn, x[None])[0],
        lambda fn: lambda x: fn(x[x > 0]).sum(),
    ],
)
def test_assigning_a_batched_value_is_an_error(wrap):
    state = graphc.shared(W, "state")
    with pytest.raises(ValueError, match=r"(?s)assign its own value to 'state'.*test_vectorize.py"):
        vectorize(wrap(lambda x: graphc.assign(state, x)))(T.dmatrix())


def test_a_shared_value_is_assigned_once(mode):
    count = graphc.shared(1.0)
    fn = vectorize(lambda x: graphc.ifelse(x > 0, x * graphc.assign(count, count + 1), x))
    close(run(fn, np.array([1.0, -1, 3])), [2, -1, 6])
    assert count.get_value() == 2
