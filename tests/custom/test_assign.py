"""`assign`: state that an expression carries with it."""

import pytest
from custom.specimens import MovingMean, V
from numpy.testing import assert_allclose
from runtime.messages import raises

import graphc
import graphc.tensor as T
from graphc import assign, checkpoint, custom_gradient, function, grad, shared
from graphc.gradient import disconnected_grad, grad_hook

pytestmark = pytest.mark.usefixtures("mode")


def test_state_moves_once_a_call_and_stays_put_in_evaluation():
    state, x = shared(0.0), T.vector()
    t = assign(state, disconnected_grad(MovingMean()(x, state)))
    cost = (x * (t + x)).sum()
    train = function([x], [cost, grad(cost, x)])
    evaluate = function([x], cost, no_default_updates=True)
    expected = 0.0
    for _ in range(3):
        expected = 0.9 * expected + 0.1 * V.mean()
        assert_allclose(train(V)[1], expected + 2 * V)
        evaluate(V)
        assert_allclose(state.get_value(), expected)
    assert_allclose(function([], state)(), expected)


def test_it_equals_its_value_with_its_gradient_while_the_variable_keeps_the_old_one():
    state, x = shared(1.0), T.scalar()
    y = assign(state, x * x)
    assert_allclose(function([x], [y, state, grad(y, x)])(3), [9, 1, 6])
    assert state.get_value() == 9


def test_no_default_updates_may_list_variables():
    a, b = shared(0), shared(0)
    function([], assign(a, a + 1) + assign(b, b + 1), no_default_updates=[a])()
    assert (a.get_value(), b.get_value()) == (0, 1)


def test_a_call_that_fails_stores_nothing():
    state, x, i = shared(0.0), T.vector(), T.lscalar()
    f = function([x, i], assign(state, x.sum()) + x[i])
    with pytest.raises(IndexError):
        f(V, 9)
    assert state.get_value() == 0


WRAPPERS = {"checkpoint": checkpoint, "closure": lambda f: custom_gradient(lambda x: (f(x), lambda g: g))}


@pytest.mark.parametrize("wrapper", WRAPPERS.values(), ids=WRAPPERS)
def test_inside_an_op_it_happens_once_even_if_only_the_gradient_is_asked_for(wrapper):
    count, x = shared(0.0), T.scalar()
    y = wrapper(lambda a: a * assign(count, count + 1))(x)
    function([x], [y, grad(y, x)])(1)
    function([x], grad(y, x))(1)
    assert count.get_value() == 2


def test_the_variable_may_be_an_argument():
    count, x = shared(0.0), T.scalar()
    closure = custom_gradient(lambda a, state: (a * assign(state, state + 1), lambda g: (g, None)))
    for op in (closure, checkpoint(lambda a, state: a * assign(state, state + 1))):
        function([x], grad(op(x, count), x))(1)
    assert count.get_value() == 2


@pytest.mark.parametrize("wrapper", [lambda f: f, checkpoint], ids=["plain", "checkpoint"])
def test_in_a_backward_it_happens_only_with_the_gradient(wrapper):
    seen, x = shared(0.0), T.scalar()
    cost = 3 * wrapper(lambda a: grad_hook(a * a, lambda g: assign(seen, seen + g)))(x)
    cost.eval({x: 1})
    assert seen.get_value() == 0
    assert grad(cost, x).eval({x: 1}) == 6
    assert seen.get_value() == 3


def test_in_the_override_of_an_op_from_graph():
    seen, a = shared(0.0), T.scalar()
    op = graphc.OpFromGraph([a], [a], grad_overrides=lambda xs, gs: [assign(seen, gs[0])])
    assert grad(5 * op(a), a).eval({a: 1}) == seen.get_value() == 5


def test_two_different_assignments_are_an_error_but_equal_ones_are_not():
    state = shared(0, "state")
    assert function([], assign(state, state + 1) + assign(state, state + 1))() == 2
    with raises(ValueError, "Two different values", "'state'"):
        function([], assign(state, state + 1) + assign(state, state + 2))
    with raises(ValueError, "Two different values", "`updates`"):
        function([], assign(state, state + 1), updates={state: state + 2})


def test_malformed_assignments():
    with raises(TypeError, "shared variable"):
        assign(T.scalar(), 1)
    with pytest.raises(TypeError, match="rank"):
        assign(shared(0.0), T.vector())


def test_only_the_branch_that_is_taken_assigns():
    low, both, x, table = graphc.shared(0.0), graphc.shared(0.0), T.scalar(), T.constant([0.0, 1.0, 2.0])
    positive = graphc.assign(both, x) * 2
    negative = graphc.assign(low, table[T.cast(-x, "int64")]) + graphc.assign(both, 10 * x)
    y = graphc.ifelse(x > 0, positive, negative)
    f = graphc.function([x], [y, graphc.grad(y, x)])
    assert f(50.0) == [100, 2]
    assert (low.get_value(), both.get_value()) == (0, 50)
    assert f(-2.0) == [-18, 10]
    assert (low.get_value(), both.get_value()) == (2, -20)
