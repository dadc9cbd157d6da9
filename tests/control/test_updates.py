"""Shared variables in loops. Literal results are those of Theano 1.0.5, where it has one."""

import numpy as np
import pytest
from programs.checks import close

import graphc
import graphc.tensor as T

pytestmark = pytest.mark.usefixtures("mode")

FOUR = np.arange(1.0, 5)


def counter():
    count = graphc.shared(0.0, "count")
    count.default_update = count + 1
    return count


def test_updates_of_shared_variables():
    total, calls, x = graphc.shared(1.0), graphc.shared(0), T.dvector()
    seen, updates = graphc.scan(lambda row: (total, {total: total + row, calls: calls + 1}), x)
    close(graphc.function([x], seen)(FOUR), [1, 2, 4, 7])
    assert total.get_value() == 1
    f = graphc.function([x], seen, updates=updates)
    close([f(FOUR), f(FOUR)], [[1, 2, 4, 7], [11, 12, 14, 17]])
    f(FOUR[:0])
    assert (total.get_value(), calls.get_value()) == (21, 8)


def test_a_step_with_only_updates():
    a = graphc.shared(np.ones(2))
    outputs, updates = graphc.scan(lambda: ([(a, 2 * a)], graphc.until(a[0] > 3)), n_steps=10)
    assert outputs is None
    graphc.function([], [], updates=updates)()
    close(a.get_value(), [8, 8])


def test_updates_pass_through_nested_loops():
    count = graphc.shared(0)

    def outer(n):
        return graphc.scan(lambda: {count: count + 1}, n_steps=n)[1]

    graphc.function([], [], updates=graphc.scan(outer, T.arange(5))[1])()
    assert count.get_value() == 10


@pytest.mark.parametrize("passed", [False, True])
def test_a_default_update_happens_at_every_step(passed):
    s, x = graphc.shared(1.0), T.dvector()
    s.default_update = 2 * s
    y, updates = graphc.scan(lambda row, own=s: own + row, x, non_sequences=[s] * passed)
    close(graphc.function([x], y, updates=updates)(FOUR), [2, 4, 7, 12])
    assert s.get_value() == 16
    graphc.function([x], y)(FOUR)
    assert s.get_value() == 32


def test_an_expression_from_before_the_loop_follows_updates_unless_it_is_passed():
    s = graphc.shared(1.0)
    captured, passed = 10 * s, 100 * s
    y, _ = graphc.scan(lambda fixed: (captured + fixed + s, {s: s + 1}), non_sequences=passed, n_steps=3)
    close(y.eval(), [111, 122, 133])


def test_a_gradient_step_from_before_the_loop():
    w, target = graphc.shared(0.0), T.dscalar()
    rule = {w: w - 0.25 * graphc.grad((w - target) ** 2, w)}
    _, updates = graphc.scan(lambda: rule, n_steps=3)
    f = graphc.function([target], graphc.grad(updates[w], target), updates=updates)
    close([f(8), w.get_value()], [7 / 8, 7])


def test_a_default_update_behind_a_captured_expression():
    count, x, scale = counter(), T.dvector(), T.dscalar()
    draw = count * scale
    y, updates = graphc.scan(lambda row: row * draw, x)
    f = graphc.function([x, scale], [y, draw, graphc.grad(y.sum(), scale)], updates=updates)
    for start in (0, 4):
        counts = start + np.arange(4)
        for result, expected in zip(f(FOUR, 2), [2 * FOUR * counts, 2 * start, FOUR @ counts], strict=True):
            close(result, expected)


def test_the_arguments_of_a_loop_do_not_advance():
    count, x = counter(), T.dvector()
    y, updates = graphc.scan(lambda row, last, fixed: row + last + fixed, x + count, count, 2 * count)
    assert not updates
    f = graphc.function([x], y)
    close([f(FOUR), f(FOUR)], [[1, 3, 6, 10], [5, 10, 16, 23]])


def test_a_default_update_that_reads_another_and_a_row():
    count, total, x = counter(), graphc.shared(0.0), T.dvector()

    def step(row):
        total.default_update = total + row * count
        return total, graphc.until(row > 2)

    y, updates = graphc.scan(step, x)
    close(graphc.function([x], y, updates=updates)(FOUR), [0, 0, 2])
    assert (count.get_value(), total.get_value()) == (3, 8)


def test_a_default_update_in_nested_loops():
    count = counter()
    draw = 2 * count
    y, updates = graphc.scan(lambda: graphc.scan(lambda: draw, n_steps=3), n_steps=2)
    close(graphc.function([], y, updates=updates)(), [[0, 2, 4], [6, 8, 10]])
    assert count.get_value() == 6


def test_an_assignment_replaces_a_default_update_and_clashes_with_another():
    count = counter()
    y, updates = graphc.scan(lambda: graphc.assign(count, count + 10), n_steps=3)
    close(graphc.function([], y, updates=updates)(), [10, 20, 30])
    assert count.get_value() == 30
    with pytest.raises(ValueError, match="Two different values are assigned to 'count'"):
        graphc.scan(lambda: (graphc.assign(count, count + 10), {count: count - 1}), n_steps=3)


def test_updates_are_joined_with_plus():
    a, b, c, d = (graphc.shared(1.0, name) for name in "abcd")
    first, second = (graphc.scan(lambda s=s: {s: 2 * s}, n_steps=3)[1] for s in (b, c))
    joined = [(a, a + 1)] + first + second + {d: d + 2} + first
    assert list(joined) == [a, b, c, d] and list(first) == [b]
    graphc.function([], [], updates=joined)()
    assert [s.get_value() for s in (a, b, c, d)] == [2, 8, 8, 3]
    with pytest.raises(ValueError, match="update for 'b'"):
        first + {b: b + 1}


@pytest.mark.parametrize("store", [lambda w, new: {w: new}, graphc.assign], ids=["updates", "assign"])
@pytest.mark.parametrize("reader", [lambda w: w.clone(), lambda w: w * 1], ids=["clone", "expression"])
def test_a_step_sees_what_the_steps_before_it_stored(store, reader):
    w = graphc.shared(0.0)
    seen = reader(w)
    outputs, updates = graphc.scan(lambda: store(w, seen + 1), n_steps=3, return_list=True)
    graphc.function([], outputs or [], updates=updates)()
    assert w.get_value() == 3
