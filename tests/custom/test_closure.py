"""`custom_gradient`, `grad_hook` and `straight_through`."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from custom.specimens import Square, V
from numpy.testing import assert_allclose
from runtime.messages import raises

import graphc
import graphc.tensor as T
from graphc import Rop, custom_gradient, function, grad
from graphc.gradient import grad_hook, straight_through

pytestmark = pytest.mark.usefixtures("mode")


def test_backward_closes_over_forward_intermediates():
    @custom_gradient
    def masked_mean(x, mask):
        count = mask.sum().astype(x.dtype)
        return x * mask / count, lambda g: (2 * g * mask / count, None)

    x, m = T.vector(), T.bvector()
    g = grad((masked_mean(x, m) * V).sum(), x)
    assert_allclose(g.eval({x: V, m: np.int8([1, 0, 1, 1])}), 2 * V * [1, 0, 1, 1] / 3)


def test_an_intermediate_is_computed_once_and_stays_differentiable():
    square = Square()

    @custom_gradient
    def cube(x):
        squared = square(x)
        return squared * x, lambda g: 3 * squared * g

    x = T.vector()
    cost = cube(x).sum()
    first = grad(cost, x)
    assert_allclose(function([x], [cost, first])(V)[1], 3 * V**2)
    assert square.runs == (1, 0)
    assert_allclose(grad(first.sum(), x).eval({x: V}), 6 * V)


def test_a_second_derivative_through_a_captured_output_uses_the_override_again():
    @custom_gradient
    def exp(x):
        y = graphc.as_op([T.dvector], [T.dvector])(lambda a: np.exp(a))(x)
        return y, lambda g: g * y

    x = T.vector()
    assert_allclose(grad(grad(exp(x).sum(), x).sum(), x).eval({x: V}), np.exp(V))


def test_none_means_no_gradient():
    x, y = T.scalars("xy")
    cost = custom_gradient(lambda a, b: (a * b, lambda g: (g, None)))(x, y)
    assert grad(cost, x).eval({x: 2, y: 3}) == 1
    with pytest.raises(graphc.DisconnectedInputError):
        grad(cost, y)


@pytest.mark.parametrize("flat", [False, True])
def test_several_outputs_of_which_some_are_unused_or_integers(flat):
    @custom_gradient
    def three(x):
        outputs, backward = (x, 2 * x, x > 0), lambda a, b, c: a + 10 * b + 100 * c
        return (*outputs, backward) if flat else (outputs, backward)

    x = T.vector()
    _, double, positive = three(x)
    assert_allclose(grad((double * positive).sum(), x).eval({x: V}), 10 * (V > 0))


@pytest.mark.parametrize("lists_all", [False, True])
def test_other_arguments_keywords_and_arrays(lists_all):
    @custom_gradient
    def power(kind, x, y, exponent=2):
        assert kind == "power"
        return x**exponent * y, lambda g: (None, g, 5 * g, None) if lists_all else (g, 5 * g)

    x, y = T.vectors("xy")
    cost = power("power", y=y, x=x, exponent=3).sum() + power("power", V, y).sum()
    value, gx, gy = function([x, y], [cost, *grad(cost, [x, y])])(V, V)
    assert_allclose([value, *gx, *gy], [(V**4 + V**3).sum(), *[1] * 4, *[10] * 4])


def test_a_method_may_have_a_custom_gradient():
    class Layer:
        factor = 3

        @custom_gradient
        def __call__(self, x):
            return x, lambda g: self.factor * g

    x = T.scalar()
    assert grad(Layer()(x), x).eval({x: 1}) == 3


def test_captured_variables_get_their_ordinary_gradient_and_can_be_replaced():
    w, x, z = graphc.shared(2.0), T.scalar(), T.scalar()
    outer = 3 * z
    cost = custom_gradient(lambda a: (a * w * outer, lambda g: -g * outer))(x)
    assert_allclose(function([x, z], grad(cost, [x, w, z]))(5, 7), [-21, 105, 30])
    assert function([x], grad(cost, x), givens={z: x})(5) == -15


class Scaler:
    def __init__(self, factor):
        self.factor, self.unrelated = factor, T.scalar()

    def hook(self, g):
        return g * self.factor


@pytest.mark.parametrize(
    "hook_of",
    [
        lambda k: lambda g, parts=({"k": [k]},): g * parts[0]["k"][0],
        lambda k: lambda g, layer=SimpleNamespace(k=k): g * layer.k,  # noqa: B008
        lambda k: lambda g, helper=lambda: k: g * helper(),
        lambda k: partial(T.mul, k),
        lambda k: Scaler(k).hook,
    ],
)
def test_what_only_a_backward_reads_is_found_wherever_it_is_kept(hook_of):
    x, k, rows = T.scalar(), T.scalar(), T.vector()
    assert grad(graphc.clone(grad_hook(x, hook_of(k)), {k: 3 * x}), x).eval({x: 2}) == 6
    last, _ = graphc.reduce(lambda row, s: grad_hook(s, hook_of(2 * row)), rows, x)
    assert grad(last, x).eval({x: 1, rows: V}) == (2 * V).prod()


def test_tensors_in_a_list_do_not_bypass_the_backward():
    total, parts = custom_gradient(lambda parts: (sum(parts), lambda g: [[2 * g, 3 * g]])), T.dscalars("ab")
    assert graphc.function(parts, graphc.grad(total(parts), parts))(1, 1) == [2, 3]


def test_malformed_functions():
    def lonely(x):
        return x

    x = T.vector()
    with raises(TypeError, "'lonely'", "outputs, backward"):
        custom_gradient(lonely)(x)
    with raises(TypeError, "'lonely'", "too many"):
        custom_gradient(lonely)(x, x)
    with raises(TypeError, "hook"):
        grad_hook(x, 3)


@pytest.mark.parametrize(
    ("backward", "error", "words"),
    [
        (lambda g: (g, g), ValueError, "'faulty'.*2 results.*Return one for each"),
        (lambda g: g.sum(), TypeError, "'faulty'.*'x'.*rank"),
        (lambda g: g[:2], ValueError, r"'faulty'.*\(2,\).*should have shape \(4,\)"),
        (lambda g: "g", TypeError, "'faulty'.*str"),
        (lambda ctx, g: g, TypeError, "'faulty'.*parameters.*a gradient for each output"),
        (lambda g: {}["oops"], KeyError, "oops"),
    ],
)
def test_a_faulty_backward_is_named(backward, error, words):
    @custom_gradient
    def faulty(x):
        return x, backward

    x = T.vector()
    with pytest.raises(error, match=f"(?s){words}"):
        grad(faulty(x).sum(), x).eval({x: V})


def test_the_symbolic_helpers_change_only_the_gradient():
    x = T.vector()
    hooked, rounded = grad_hook(x, lambda g: g + 10), straight_through(T.floor(x), x)
    f = function([x], [hooked, grad((hooked**2).sum(), x), rounded, grad((rounded**2).sum(), x)])
    assert_allclose(f(V), [V, 2 * V + 10, np.floor(V), 2 * np.floor(V)])


def test_a_hook_sees_the_sum_of_what_arrives_and_may_read_other_variables():
    x, labels = T.vector(), T.ivector()
    hooked = grad_hook(x, lambda g: g * g + labels)
    g = grad((hooked + 2 * hooked + x).sum(), x)
    assert_allclose(g.eval({x: V, labels: [0, 1, 2, 3]}), [10, 11, 12, 13])


def test_straight_through_takes_a_boolean_value_and_a_surrogate_that_broadcasts():
    x, s = T.vector(), T.scalar()
    step = straight_through(x > 0, s * s)
    assert_allclose(function([x, s], [step, Rop(step, s, 1.0)])(V, 3), [V > 0, [6] * 4])
    assert grad(step.sum(), s).eval({x: V, s: 3}) == 24
    with raises(TypeError, "surrogate"):
        straight_through(s, x)


def test_an_attribute_is_not_taken_for_a_global_of_its_name():
    state, x = graphc.shared(0.0), T.dvector()
    scope = {"mean": graphc.assign(state, state + 1)}
    hook = eval("lambda g: g - g.mean()", scope)
    graphc.function([x], graphc.gradient.grad_hook(x, hook))([1, 2])
    assert state.get_value() == 0


def test_givens_reach_what_a_backward_reads_through_an_object():
    x, rate = T.dscalar(), T.dscalar()

    class Settings:
        __slots__ = ("own",)
        common = rate

        @property
        def twice(self):
            return 2 * self.own

        def __call__(self, g):
            return g * self.twice

    settings = Settings()
    settings.own = rate
    hooks = [settings, lambda g: settings(g), lambda g: g * settings.own, lambda g: g * Settings.common]
    costs = [graphc.clone(graphc.gradient.grad_hook(x, hook), {rate: np.float64(3)}) for hook in hooks]
    assert graphc.function([x], [graphc.grad(cost, x) for cost in costs])(1) == [6, 6, 3, 3]


def test_the_body_is_not_differentiated_for_an_input_that_is_overridden():
    class Opaque(graphc.Op):
        itypes = otypes = (T.dscalar,)

        def perform(self, node, inputs, storage):
            storage[0][0] = 2 * inputs[0]

        def grad(self, inputs, gradients):
            raise NotImplementedError

    w, x = graphc.shared(3.0), T.dscalar()
    y = graphc.custom_gradient(lambda v: (Opaque()(v) * w, lambda g: 2 * g * w))(x)
    assert graphc.function([x], graphc.grad(y, [x, w]))(5) == [6, 10]
