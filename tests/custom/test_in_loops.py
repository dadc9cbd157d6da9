"""Every kind of custom gradient inside `scan` and under `ifelse`, and loops inside overrides."""

import weakref

import numpy as np
import pytest
from custom.specimens import Positives, Scale, Square, V, variant
from numpy.testing import assert_allclose

import graphc
import graphc.tensor as T
from graphc import assign, checkpoint, custom_gradient, function, grad, ifelse, scan, shared
from graphc.gradient import grad_hook, straight_through

pytestmark = pytest.mark.usefixtures("mode")


def repeated(step, x, count):
    return scan(step, outputs_info=[x], n_steps=count)[0][-1]


def value_and_slope(build, point):
    x = T.TensorType("float64", [False] * np.ndim(point))()
    cost = build(x).sum()
    return function([x], [cost, grad(cost, x)])(point)


def test_each_step_keeps_its_own_context_and_runs_each_method_once():
    square = Square()
    assert_allclose(value_and_slope(lambda x: repeated(square, x, 3), 1.1), [1.1**8, 8 * 1.1**7])
    assert square.runs == (3, 3)


def test_the_same_holds_when_only_the_gradient_is_wanted_of_a_map():
    square, x = Square(), T.vector()
    f = function([x], grad((graphc.map(lambda s: T.sin(square(s)), x, go_backwards=True)[0]).sum(), x))
    for value in (V, V[:2], V[:0]):
        assert_allclose(f(value), 2 * value * np.cos(value**2))
    assert square.runs == (6, 6)


def test_in_nested_loops():
    square = Square()
    found = value_and_slope(lambda x: repeated(lambda s: repeated(square, s, 2), x, 3), 1.01)
    assert_allclose(found, [1.01**64, 64 * 1.01**63])
    assert square.runs == (6, 6)


@pytest.mark.parametrize(("point", "runs", "slope"), [(3.0, (1, 1), 6), (-3.0, (0, 0), -1)])
def test_under_ifelse(point, runs, slope):
    square = Square()
    assert value_and_slope(lambda x: ifelse(x > 0, square(x), -x), point)[1] == slope
    assert square.runs == runs


def test_under_ifelse_in_a_loop():
    square = Square()
    _, slope = value_and_slope(lambda x: graphc.map(lambda s: ifelse(s > 0, square(s), -s), x)[0], V)
    assert_allclose(slope, np.where(V > 0, 2 * V, -1))
    assert square.runs == (3, 3)


def test_in_a_loop_under_ifelse_in_a_loop():
    square = Square()

    def step(s):
        return ifelse(s > 0, repeated(square, s, 2), -s)

    assert_allclose(value_and_slope(lambda x: graphc.map(step, x)[0], V)[1], np.where(V > 0, 4 * V**3, -1))
    assert square.runs == (6, 6)


def test_in_a_loop_that_stops_early():
    square = Square()
    found = value_and_slope(lambda x: repeated(lambda s: (square(s), graphc.until(s > 3)), x, 50), 2.0)
    assert_allclose(found, [16, 32])
    assert square.runs == (2, 2)


def test_an_op_on_a_value_that_no_step_changes_does_not_run_again_for_the_gradient():
    square = Square()
    assert_allclose(value_and_slope(lambda x: repeated(lambda s: s * square(x), x, 3), 2.0), [128, 448])
    assert square.forwards in (1, 3) and square.backwards == 3


@pytest.mark.parametrize("each", [lambda f, x: graphc.map(f, x)[0], lambda f, x: graphc.vectorize(f)(x)])
def test_an_op_may_return_another_length_for_each_row(each):
    rows, positives = np.array([V, -V, -abs(V)]), Positives()
    _, slope = value_and_slope(lambda x: each(lambda row: (positives(row) ** 2).sum(), x), rows)
    assert_allclose(slope, 2 * np.maximum(rows, 0))
    assert positives.forwards == 3


def test_an_op_may_get_another_length_at_each_step():
    square = Square()
    _, slope = value_and_slope(lambda x: graphc.map(lambda i: T.sin(square(x[:i])).sum(), T.arange(4))[0], V)
    assert_allclose(slope, [3, 2, 1, 0] * (2 * V * np.cos(V**2)))
    assert square.runs == (4, 4)


def test_an_inner_loop_may_take_other_steps_and_shapes_each_time():
    square = Square()

    def step(i, x):
        return graphc.map(lambda k: (k * square(x[:i]) ** 2).sum(), T.arange(1, 3))[0].sum()

    _, slope = value_and_slope(lambda x: graphc.map(step, T.arange(4), x)[0], V)
    assert_allclose(slope, [3, 2, 1, 0] * (12 * V**3))
    square = Square()
    _, slope = value_and_slope(lambda x: graphc.map(lambda i: repeated(square, x, i), T.arange(1, 4))[0], 1.1)
    assert_allclose(slope, 2 * 1.1 + 4 * 1.1**3 + 8 * 1.1**7)
    assert square.runs == (6, 6)


def test_two_inner_loops_and_two_gradients_run_an_op_once():
    square, x = Square(), T.scalar()
    y = repeated(lambda s: repeated(square, repeated(square, s, 2), 1), x, 2)
    found = function([x], [grad(y, x), grad(2 * y, x)])(1.01)
    assert_allclose(found, [64 * 1.01**63, 128 * 1.01**63])
    assert square.runs == (6, 12)


def test_a_step_that_differentiates_an_inner_loop_is_differentiated():
    class Sine(graphc.Op):
        itypes = otypes = (T.dscalar,)

        def perform(self, node, inputs, storage):
            storage[0][0] = np.sin(inputs[0])

        def grad(self, inputs, gradients):
            return [gradients[0] * T.cos(inputs[0])]

    def results(sin):
        def step(a):
            b = 2 * a
            (p, q), _ = scan(lambda u, v: [T.exp(sin(u) / 3), T.tanh(sin(2 * v))], None, [a, b], n_steps=3)
            return grad(q[-1], b) * p[-1]

        return value_and_slope(lambda x: graphc.map(step, x)[0], V)

    for found, wanted in zip(results(Sine()), results(T.sin), strict=True):
        assert_allclose(found, wanted)


def test_a_context_that_no_backward_reads_is_not_kept():
    alive, most = weakref.WeakSet(), []

    def forward(self, ctx, x):
        alive.add(ctx)
        most.append(len(alive))
        return Square.forward(self, ctx, x)

    op, x = variant(Square, forward=forward), T.scalar()
    function([x], repeated(op, x, 50), mode="native")(1)
    assert max(most) == 1
    y = checkpoint(repeated)(op, x, 5)
    assert function([x], [y, grad(y, x)], mode="native")(1)[1] == 32
    assert max(most) == 5


def test_an_exception_in_a_step_changes_no_state():
    def backward(self, ctx, g):
        if ctx.saved_tensors[0] < 0:
            raise KeyError("oops")
        return g

    faulty, count, x = variant(Square, backward=backward), shared(0.0), T.vector()
    f = function([x], grad(graphc.map(lambda s: faulty(s) + assign(count, count + 1), x)[0].sum(), x))
    with pytest.raises(KeyError, match="oops"):
        f(V)
    assert count.get_value() == 0
    f(abs(V))
    assert count.get_value() == 4


def test_an_op_in_theanos_style_in_a_step():
    scale, x = Scale(2), T.scalar()
    y = repeated(lambda s: T.sqr(scale(s)), x, 2)
    assert_allclose(function([x], [y, grad(y, x)])(1), [64, 256])
    assert scale.runs == 4
    assert graphc.Rop(y, x, 1.0).eval({x: 1}) == 256


def test_as_op_inside_a_closure_runs_once_a_step():
    seen = []

    @graphc.as_op([T.dscalar], [T.dscalar])
    def numpy_exp(x):
        seen.append(x)
        return np.exp(x)

    @custom_gradient
    def exp(x):
        y = numpy_exp(x)
        return y, lambda g: g * y

    assert_allclose(value_and_slope(lambda x: repeated(exp, x, 2), 0.0), [np.e, np.e])
    assert seen == [0, 1]


def test_symbolic_overrides_apply_at_every_step():
    a = T.scalar()
    halved = graphc.OpFromGraph(
        [a], [a], grad_overrides=lambda xs, gs: [gs[0] / 2], rop_overrides=lambda xs, ts: [3 * ts[0]]
    )
    for step, wanted in [
        (halved, [1.5, 1 / 8]),
        (lambda s: grad_hook(s, lambda g: g + 1), [1.5, 4]),
        (lambda s: straight_through(T.floor(s), 2 * s), [1, 8]),
        (custom_gradient(lambda s: (s + 1, lambda g: g * s)), [4.5, 1.5 * 2.5 * 3.5]),
    ]:
        assert_allclose(value_and_slope(lambda x, step=step: repeated(step, x, 3), 1.5), wanted)
    assert graphc.Rop(repeated(halved, a, 3), a, 1.0).eval({a: 1}) == 27


def test_a_hook_may_read_the_steps_row_and_a_variable_from_outside():
    x, labels, rate = T.vector(), T.vector(), T.scalar()
    path, _ = scan(lambda s, label: grad_hook(s, lambda g: g + rate * label), [x, labels])
    assert_allclose(grad(path.sum(), x).eval({x: V, labels: 2 * V, rate: 3}), 1 + 6 * V)


def test_a_checkpoint_in_a_step_and_a_loop_in_a_checkpoint_run_twice():
    for build in (
        lambda op, x: repeated(checkpoint(lambda s: op(s)), x, 3),
        lambda op, x: checkpoint(repeated)(op, x, 3),
    ):
        square = Square()
        assert_allclose(value_and_slope(lambda x: build(square, x), 1.1), [1.1**8, 8 * 1.1**7])  # noqa: B023
        assert square.runs == (6, 3)


@pytest.mark.parametrize("wrapper", [lambda f: f, checkpoint], ids=["plain", "checkpoint"])
def test_each_step_sees_what_the_last_assigned_and_a_gradient_assigns_nothing_more(wrapper):
    count = shared(0.0)
    step = wrapper(lambda s: s * assign(count, count + 1))
    assert_allclose(value_and_slope(lambda x: repeated(step, x, 4), 2.0), [48, 24])
    assert count.get_value() == 4


def test_assign_in_a_nested_loop_and_in_evaluation():
    count, x = shared(0.0), T.scalar()
    y = repeated(lambda s: repeated(lambda t: t + assign(count, count + 1), s, 2), x, 3)
    assert function([x], y, no_default_updates=True)(0) == 21
    assert count.get_value() == 0
    assert_allclose(function([x], [y, grad(y, x)])(0), [21, 1])
    assert count.get_value() == 6


@pytest.mark.parametrize("nested", [False, True])
def test_assign_in_a_backward_happens_at_every_step(nested):
    log = shared(0.0)

    @custom_gradient
    def logged(s):
        return 2 * s, lambda g: 2 * g + 0 * assign(log, 10 * log + g)

    def build(x):
        return repeated(lambda s: repeated(logged, s, 2), x, 2) if nested else repeated(logged, x, 4)

    assert_allclose(value_and_slope(build, 1.0), [16, 16])
    assert log.get_value() == 1248


def test_two_different_assignments_in_a_step_are_an_error():
    state = shared(0.0, "state")
    with pytest.raises(ValueError, match="Two different values are assigned to 'state'"):
        repeated(lambda s: assign(state, s) + assign(state, 2 * s), T.scalar(), 2)


def test_a_step_and_its_gradient_cannot_both_assign():
    state, x = shared(0.0, "state"), T.scalar()
    y = repeated(lambda s: grad_hook(s * assign(state, state + 1), lambda g: assign(state, g)), x, 2)
    with pytest.raises(ValueError, match="Two different values are assigned to 'state'"):
        grad(y, x)


def test_assign_under_ifelse_in_a_step_happens_only_if_taken():
    total, last, log = shared(0.0), shared(0.0), shared(0.0)

    def step(s):
        logged = grad_hook(s, lambda g: g + 0 * assign(log, log + 1))
        return ifelse(s > 0, logged * assign(last, s) + 0 * assign(total, total + s), assign(last, 10 * s))

    assert_allclose(value_and_slope(lambda x: graphc.map(step, x)[0], V[:2])[1], [2, 10])
    assert [s.get_value() for s in (total, last, log)] == [1, -20, 1]


def test_loops_in_a_forward_and_in_its_backward():
    @custom_gradient
    def root(a):
        y = repeated(lambda s: (s + a / s) / 2, T.ones_like(a), 12)
        return y, lambda g: g / 2 * repeated(lambda r: r * (2 - y * r), T.ones_like(y) / 10, 12)

    x = T.vector()
    first = grad(graphc.map(root, x)[0].sum(), x)
    a = abs(V)
    assert_allclose(function([x], [first, grad(first.sum(), x)])(a), [a**-0.5 / 2, -(a**-1.5) / 4])
    assert graphc.check_overrides(root(x).sum(), {x: a}).checked


def test_a_backward_reuses_the_history_of_a_loop_in_its_forward():
    square = Square()

    @custom_gradient
    def eighth_power(x):
        path, _ = scan(square, outputs_info=[x], n_steps=3)
        return path[-1], lambda g: 8 * g * x * path[0] * path[1]

    assert_allclose(value_and_slope(eighth_power, 1.1), [1.1**8, 8 * 1.1**7])
    assert square.runs == (3, 0)
