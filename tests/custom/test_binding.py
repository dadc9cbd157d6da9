"""A rule written in Python sees the values that Python's variables had when its op was made."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

import graphc
import graphc.tensor as T
from graphc import OpFromGraph, custom_gradient, function, grad
from graphc.gradient import Lop, grad_hook

# ruff: noqa: B023


def derivatives(y, x, count):
    found = []
    for _ in range(count):
        found.append(y := grad(y, x))
    return found


def at(x, value, outputs):
    return function([x], outputs, mode="FAST_COMPILE", on_unused_input="ignore")(value)


@pytest.mark.parametrize(
    "scaled",
    [
        lambda y, read: custom_gradient(lambda a: (a * read(), lambda g: g * read()))(y),
        lambda y, read: grad_hook(y, lambda g: g * read()),
        lambda y, read: grad_hook(y, partial(lambda get, g: g * get(), read)),
    ],
)
def test_each_turn_of_a_python_loop_keeps_its_values(scaled):
    x, settings, array = T.dscalar(), SimpleNamespace(), np.zeros(())
    by_name = by_attribute = by_array = by_tensor = x
    for k in (2.0, 3.0):
        settings.k, array[...], tensor = k, k, x + k - 1
        by_name = scaled(by_name, lambda: k)
        by_attribute = scaled(by_attribute, lambda: settings.k)
        by_array = scaled(by_array, lambda: array)
        by_tensor = scaled(by_tensor, lambda: graphc.gradient.disconnected_grad(tensor))
    assert at(x, 1, [grad(y, x) for y in (by_name, by_attribute, by_array, by_tensor)]) == [6] * 4


def test_a_hook_that_reads_the_name_it_is_assigned_to():
    x = T.dscalar()
    h = 3 * x
    h = grad_hook(h, lambda g: g * h)
    h = h * h
    assert at(x, 1, grad(h, x)) == 6 * 3 * 3


def test_a_rule_that_applies_its_own_op_keeps_its_turn_at_every_order():
    x = y = T.dscalar()
    for k in (2.0, 3.0):

        @custom_gradient
        def scale(a):
            return a * k, lambda g: scale(g)

        y = scale(y)
    assert at(x, 0, derivatives(T.exp(y), x, 5)) == [6**n for n in range(1, 6)]


def test_rules_that_apply_each_other_and_read_a_replaced_variable():
    x, rate = T.dscalars("x", "rate")

    @custom_gradient
    def sine(a):
        return T.sin(a), lambda g: g * cosine(a)

    @custom_gradient
    def cosine(a):
        return T.cos(a), lambda g: -g * rate * sine(a)

    y = graphc.clone(sine(x), {rate: np.float64(2)})
    s, c = np.sin(1), np.cos(1)
    np.testing.assert_allclose(at(x, 1, derivatives(y, x, 6)), [c, -2 * s, -2 * c, 4 * s, 4 * c, -8 * s])


def test_a_rule_that_makes_a_different_op_at_every_order():
    x, rate = T.dscalars("x", "rate")

    @custom_gradient
    def power(a, n):
        return a**n, lambda g: g * rate * n * power(a, n - 1)

    y = graphc.clone(power(x, 5), {rate: np.float64(10)})
    assert at(x, 1, derivatives(y, x, 4)) == [50, 2000, 60_000, 1_200_000]


def test_a_rule_that_passes_tensors_to_its_own_factory():
    def scaled(y, k):
        return custom_gradient(lambda a: (a, lambda g: scaled(g * k, a * k)))(y)

    # The slope is 3 * 2x, and its own derivative is scaled by 3x.
    x = T.dscalar()
    assert at(x, 5, derivatives(scaled(x, T.constant(3.0) + 0 * x) ** 2, x, 2)) == [30, 6 * 15 * 3]


def test_a_nest_whose_rules_apply_the_inner_ops_is_not_traced_exponentially():
    calls = []

    def around(inner):
        @custom_gradient
        def outer(a):
            calls.append(a)
            return inner(a), lambda g: inner(g)

        return outer

    nest = T.neg
    for _ in range(30):
        nest = around(nest)
    x = T.dscalar()
    assert at(x, 1, grad(nest(x), x)) == -1
    assert len(calls) <= 30**2


def test_an_error_in_a_backward_function_waits_for_the_gradient():
    def refuse(g):
        raise NotImplementedError("only values")

    x, z = T.dscalars("x", "z")
    y = custom_gradient(lambda a: (2 * a, refuse))(x) * z
    assert function([x, z], [y, grad(y, z)], mode="FAST_COMPILE")(1, 3) == [6, 2]
    with pytest.raises(NotImplementedError, match="only values"):
        grad(y, x)


def test_a_name_that_is_bound_too_late_is_an_error_that_says_so():
    x = T.dscalar()
    y = grad_hook(x, lambda g: g * late)
    late = 2
    with pytest.raises(NameError, match="must exist by then"):
        grad(y, x)


def test_a_rule_that_asks_for_its_own_gradient():
    @custom_gradient
    def circular(a):
        return a, lambda g: Lop(circular(a), a, g)

    x = T.dscalar()
    y = circular(x)
    with pytest.raises(ValueError, match="'circular' asks for its own gradient"):
        grad(y, x)


def test_overrides_of_ops_that_are_applied_after_the_loop_that_made_them():
    x = y = T.dscalar()
    helper = OpFromGraph([x], [x])
    ops = [
        op
        for k in (2.0, 3.0)
        for op in (
            OpFromGraph(
                [x], [x], grad_overrides=lambda xs, gs: [gs[0] * k], rop_overrides=[lambda xs, ts: ts[0] * k]
            ),
            OpFromGraph([x], [x], lop_overrides=lambda xs, ys, gs: [helper(gs[0]) * k]),
        )
    ]
    for op in ops:
        y = op(y)
    assert at(x, 1, [grad(y, x), graphc.Rop(y, x, 1.0)]) == [36, 6]


def test_an_override_that_names_its_own_op_does_not_get_that_of_the_turn_before():
    x = y = T.dscalar()
    for k in (2.0, 3.0, 5.0):
        op = OpFromGraph([x], [k * x], grad_overrides=lambda xs, gs: [op(gs[0])])
        y = op(y)
    assert at(x, 0, derivatives(T.exp(y), x, 3)) == [30, 30**2, 30**3]


def test_overrides_that_name_each_other_keep_their_turn():
    x = y = T.dscalar()
    for k in (2.0, 3.0):
        first = OpFromGraph([x], [k * x], grad_overrides=lambda xs, gs: [second(gs[0])])
        second = OpFromGraph([x], [k * x], grad_overrides=lambda xs, gs: [first(gs[0])])
        y = second(y)
    assert at(x, 0, derivatives(T.exp(y), x, 4)) == [6, 6**2, 6**3, 6**4]


def test_an_override_that_makes_another_op_of_its_kind():
    x = T.dscalar()

    def power(n):
        return OpFromGraph([x], [x**n], grad_overrides=lambda xs, gs: [gs[0] * n * power(n - 1)(xs[0])])

    assert at(x, 1, derivatives(power(5)(x), x, 3)) == [5, 20, 60]


@pytest.mark.slow
def test_numba_kernels_keep_their_turn():
    numba = pytest.importorskip("numba")
    x = y = z = T.dscalar()
    for k in (2.0, 3.0):
        y = graphc.as_op([T.dscalar], [T.dscalar])(numba.njit(lambda a: a * k))(y)
        z = graphc.elementwise(lambda a: a * k)(z)
    assert function([x], [y, z])(1) == at(x, 1, [y, z]) == [6, 6]
