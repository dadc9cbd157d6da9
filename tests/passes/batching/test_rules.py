"""Each case is vectorized over every subset of its arguments, and compared with a Python loop."""

import itertools

import numpy as np
import pytest
from support import function_of, sample, variable_for

import graphc
import graphc.tensor as T
from graphc.ir.traversal import Graph
from graphc.ops.loop import Loop
from graphc.passes.inline import inline_calls


def index(*shape):
    """The shape of an argument with integers from -2 to 1."""
    return [*shape]


def recurrent(h, xs, w):
    return graphc.scan(lambda x, h: T.tanh(h @ w + x), xs, h)[0]


def relayed(a, b, c):
    """What is batched reaches one more carry at each step."""
    return T.stack(graphc.scan(lambda a, b, c: (b, c * a, T.sin(c)), None, [a, b, c], n_steps=3)[0])


def halved(x):
    history, _ = graphc.scan(lambda x: (x / 2, graphc.until(abs(x).sum() < 0.7)), None, x, n_steps=9)
    return history[-1] * history.shape[0]


def with_taps(start, xs):
    state = {"initial": start, "taps": [-2, -1]}
    return graphc.scan(lambda x, a, b: T.sin(a) * x + b, xs, state, go_backwards=True)[0]


CASES = {
    "elementwise": (lambda a, b, c: T.switch(a > 0, a * b, T.sin(c)), (), (3,), (2, 1)),
    "reductions": (lambda x: x.sum(0) + x.max(0) + x.prod() + x.mean() + x.argmax(), (2, 3)),
    "running": (lambda x, y: (x.cumsum(1) * y).cumprod(0), (3, 2), (2,)),
    "softmax": (lambda x: T.nnet.softmax(x) + T.log(T.exp(x).sum(0)) + T.log(T.nnet.softmax(x)), (2, 3)),
    "shapes": (lambda x: T.tile(x.T.reshape((2, -1)), 2)[None].flatten() * x.shape[1], (2, 3)),
    "join": (lambda x, y: T.concatenate([x, y], 1) + T.alloc(y[0, 0], 2, 4), (2, 3), (2, 1)),
    "vector-vector": (T.dot, (3,), (3,)),
    "matrix-vector": (T.dot, (2, 3), (3,)),
    "vector-matrix": (T.dot, (3,), (3, 2)),
    "matrix-matrix": (T.dot, (2, 3), (3, 5)),
    "stack-matrix": (T.matmul, (2, 2, 3), (3, 5)),
    "matrix-stack": (T.matmul, (5, 3), (2, 3, 2)),
    "vector-stack": (T.matmul, (3,), (2, 3, 2)),
    "stack-stack": (T.matmul, (3, 1, 2, 3), (2, 3, 2)),
    "index": (lambda x, i, j: x[i, ::-1, j] + x[1, :, i], (2, 3, 4), index(), index()),
    "set": (lambda x, y, i: T.set_subtensor(x[1:, i], y), (3, 4, 2), (2,), index()),
    "increment": (lambda x, y, i: T.inc_subtensor(x[i, 1], y), (3, 4, 2), (), index()),
    "gather": (lambda x, i, j: x[:, i, j], (2, 3, 4, 2), index(3), index(2, 1)),
    "scatter": (lambda x, y, i: T.set_subtensor(x[:, i], y), (2, 3, 2), (5, 1), index(5)),
    "scatter-add": (lambda x, y, i: T.inc_subtensor(x[i], y), (3, 2), (2,), index(5)),
    "window": (lambda x, i: x[i + 2 : i + 5], (7,), index()),
    "ragged": (lambda x, n: T.sin(x[: n + 2].sum() + T.arange(n + 3).sum()) * x, (4,), index()),
    "mask": (lambda x: (x[x > 0] ** 2).sum(), (4,)),
    "branch": (lambda c, x, y: graphc.ifelse(c > 0, T.exp(x), y[:2] * y[0]).sum() * x, (), (3,), (3,)),
    "loop": (recurrent, (2,), (3, 2), (2, 2)),
    "relay": (relayed, (), (), ()),
    "taps": (with_taps, (2,), (3,)),
    "until": (halved, (2,)),
    "steps": (lambda x, n: graphc.scan(lambda h: T.sin(h) + x, None, x, n_steps=n + 3)[0][-1], (2,), index()),
    "checkpoint": (graphc.checkpoint(lambda x, w, b: T.tanh(x @ w + b) @ w.T), (3,), (3, 2), (2,)),
    "checkpointed-loop": (graphc.checkpoint(recurrent), (2,), (3, 2), (2, 2)),
    "clip": (lambda x, w: graphc.gradient.grad_clip(w, -0.3, 0.3) * x, (3,), (3,)),
    "hook": (lambda x, w: graphc.gradient.grad_hook(w, T.tanh) * x, (3,), (3,)),
    "scale": (graphc.gradient.grad_scale, (3,), ()),
    "straight": (graphc.gradient.straight_through, (3,), (3,)),
    "stopped": (lambda x, y: x * graphc.gradient.zero_grad(y) + graphc.gradient.disconnected_grad(x), (), ()),
}


def example(shape, leading, seed):
    if isinstance(shape, list):
        return np.random.default_rng(seed).integers(-2, 2, (*leading, *shape))
    return sample((*leading, *shape), seed=seed)


def gradients(y, inputs):
    floats = [x for x in inputs if x.dtype == "float64"]
    return graphc.grad(T.sin(y).sum(), floats, disconnected_inputs="ignore")


@pytest.mark.parametrize("case", CASES)
def test_equals_a_python_loop_with_gradients_inside_and_outside(case, mode):
    fn, *shapes = CASES[case]

    def with_gradients(*inputs):
        y = fn(*inputs)
        return [y, *gradients(y, inputs)]

    single = function_of(with_gradients, *(example(shape, (), 0) for shape in shapes), mode="reference")
    choices = list(itertools.product([0, None], repeat=len(shapes)))[:-1]
    # The subsets differ in the graph, and hardly in what the back end sees.
    for in_axes in choices if mode == "reference" else dict.fromkeys([choices[0], choices[-1]]):
        arrays = [example(shape, [4] * (in_axes[i] == 0), i) for i, shape in enumerate(shapes)]
        inputs = [variable_for(array) for array in arrays]
        inside = graphc.vectorize(with_gradients, in_axes)(*inputs)
        outside = gradients(graphc.vectorize(fn, in_axes)(*inputs), inputs)
        got = graphc.function(inputs, inside + outside, on_unused_input="ignore")(*arrays)

        pairs = list(zip(arrays, in_axes, strict=True))
        rows = [single(*(a if axis is None else a[k] for a, axis in pairs)) for k in range(4)]
        expected = [np.stack(column) for column in zip(*rows, strict=True)]
        shared = [axis is None for a, axis in pairs if a.dtype == float]
        expected += [g.sum(0) if flag else g for g, flag in zip(expected[1:], shared, strict=True)]
        for position, (a, b) in enumerate(zip(got, expected, strict=True)):
            np.testing.assert_allclose(a, b, 1e-10, 1e-12, err_msg=f"{in_axes} {position}", strict=True)


@pytest.mark.parametrize("case", sorted(CASES.keys() - {"window"}))
def test_an_empty_batch_gives_the_shape_of_an_example(case):
    fn, *shapes = CASES[case]
    one, none = ([example(shape, leading, 0) for shape in shapes] for leading in ((), (0,)))
    shape = function_of(fn, *one, mode="reference")(*one).shape
    assert function_of(graphc.vectorize(fn), *none, mode="reference")(*none).shape == (0, *shape)


@pytest.mark.parametrize("case", ["index", "set", "gather", "scatter", "checkpoint"])
def test_indices_and_calls_need_no_loop(case):
    fn, *shapes = CASES[case]
    inputs = [variable_for(example(shape, (4,), 0)) for shape in shapes]
    graph = inline_calls(Graph(inputs, [graphc.vectorize(fn)(*inputs)]))
    assert not any(isinstance(node.op, Loop) for node in graph.nodes)


def test_a_call_may_return_another_length_for_each_example():
    x, rows = T.dmatrix(), np.array([[1.0, -2, 3], [-1, 2, -3]])
    y = graphc.vectorize(lambda row: (graphc.checkpoint(lambda r: r[r > 0])(row) ** 2).sum())(x)
    value, slope = graphc.function([x], [y, graphc.grad(y.sum(), x)])(rows)
    assert value.tolist() == [10, 4] and slope.tolist() == (2 * np.maximum(rows, 0)).tolist()


def test_a_loop_that_stops_and_branches_alike_for_all_examples_stays_one_loop():
    def fn(v):
        def step(t, h):
            return [graphc.ifelse(t > 1, h, -h), 2 * h], graphc.until(t > 2)

        return graphc.scan(step, T.arange(9), [None, v])[0][0]

    x = T.dmatrix()
    (loop,) = [node.op for node in Graph([x], [graphc.vectorize(fn)(x)]).nodes if isinstance(node.op, Loop)]
    assert not any(isinstance(node.op, Loop) for node in loop.body.nodes)


@pytest.mark.parametrize(
    "around",
    [
        lambda f, w: graphc.checkpoint(f)(w),
        lambda f, w: graphc.vectorize(f)(w),
        lambda f, w: graphc.vectorize(lambda s: graphc.gradient.grad_hook(s, lambda g: T.clip(g, -1, 1)))(w),
        lambda f, w: graphc.map(f, w)[0],
    ],
)
def test_each_example_clips_its_own_gradient_of_a_shared_value_at_any_depth(around):
    x, w = T.dvector(), T.dvector()
    y = graphc.vectorize(lambda s: s * around(lambda v: graphc.gradient.grad_clip(v, -1, 1), w))(x)
    slope = graphc.function([x, w], graphc.grad(y.sum(), w), mode="reference")([5, 0.5, 7], [1, 2])
    assert slope.tolist() == [2.5, 2.5]
