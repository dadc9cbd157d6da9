"""Theano's extension points: `Op`, `Apply` and `as_op`."""

import pickle

import numpy as np
import pytest
from custom.specimens import Scale, V, variant
from numpy.testing import assert_allclose, assert_array_equal
from runtime.messages import raises

import graphc
import graphc.tensor as T
from graphc import NullTypeGradError, Op, Rop, as_op, function, grad
from graphc.gradient import DisconnectedType

pytestmark = pytest.mark.usefixtures("mode")


class Peak(Op):
    """The largest of the first n elements, and its position."""

    itypes, otypes = (T.dvector, T.lscalar), (T.dscalar, T.lscalar)

    def perform(self, node, inputs, storage):
        x, n = inputs
        storage[0][0], storage[1][0] = x[:n].max(), x[:n].argmax()

    def connection_pattern(self, node):
        return [[True, True], [False, False]]

    def L_op(self, inputs, outputs, gradients):
        return [T.set_subtensor(T.zeros_like(inputs[0])[outputs[1]], sum(gradients)), DisconnectedType()()]


def test_an_op_has_derivatives_of_any_order_in_both_modes():
    x = T.vector()
    y = Scale(3)(x * x)
    first = grad(y.sum(), x)
    f = function([x], [y, first, grad(first.sum(), x), Rop(y, x, x)])
    assert_allclose(f(V), [3 * V * V, 6 * V, [6] * 4, 6 * V * V])


def test_l_op_reads_the_outputs_and_the_pattern_disconnects():
    x, n = T.vector(), T.lscalar()
    peak, position = Peak()(x, n)
    assert_array_equal(function([x, n], [position, grad(2 * peak, x)])(V, 3)[1], [2, 0, 0, 0])
    with pytest.raises(graphc.DisconnectedInputError):
        grad(peak, n)


def test_default_output_and_return_list():
    x = T.vector()
    assert variant(Peak, default_output=1)(x, 4).eval({x: V}) == 3
    assert len(Scale(2)(x, return_list=True)) == 1


def test_props_decide_which_uses_merge():
    a, b, c, x = Scale(2), Scale(2), Scale(3), T.vector()
    assert (a == b, hash(a) == hash(b), a == c, Peak() == Peak()) == (True, True, False, False)
    assert str(a) == "Scale{factor=2}"
    assert_allclose((a(x) + b(x) + c(x)).eval({x: V}), 7 * V)
    assert (a.runs + b.runs, c.runs) == (1, 1)


@pytest.mark.parametrize("rule", [lambda self, node, s: s, lambda self, fgraph, node, s: s])
def test_infer_shape_is_understood_with_or_without_a_graph(rule):
    x = T.matrix()
    y = variant(Scale, 2, infer_shape=rule)(x)
    assert_allclose((y + y.shape[1]).eval({x: np.ones((2, 3))}), np.full((2, 3), 5))


def test_perform_may_overwrite_its_input():
    def perform(self, node, inputs, storage):
        inputs[0] *= 2
        storage[0][0] = inputs[0]

    x, given = T.vector(), V.copy()
    assert_allclose((variant(Scale, 2, perform=perform)(x) + x).eval({x: given}), 3 * V)
    assert_array_equal(given, V)


def test_as_op_has_any_number_of_outputs_of_any_length_and_no_gradient():
    @as_op([T.dvector], [T.dvector, T.lscalar])
    def positives(x):
        return x[x > 0], int((x > 0).sum())

    x = T.vector()
    kept, count = positives(x)
    f = function([x], kept / count)
    assert_allclose(f(V), V[V > 0] / 3)
    assert_allclose(f(-V), [2])
    with pytest.raises(NullTypeGradError, match=r"positives.*custom_gradient"):
        grad(kept.sum(), x)
    with pytest.raises(NullTypeGradError, match="positives has no `R_op`"):
        Rop(kept, x, x)


def test_as_op_is_held_to_its_types_and_its_infer_shape():
    def tail(x):
        return x[1:]

    x = T.vector()
    shorter = as_op(T.dvector, T.dvector, lambda node, shapes: [(shapes[0][0] - 1,)])(tail)
    assert_allclose(shorter(x).eval({x: V}), V[1:])
    with pytest.raises(ValueError, match=r"'tail'.*\(3,\).*\(4,\)"):
        as_op(T.dvector, T.dvector, lambda node, shapes: shapes)(tail)(x).eval({x: V})
    with pytest.raises(TypeError, match=r"'tail'.*float64.*int32"):
        as_op(T.dvector, T.ivector)(tail)(x).eval({x: V})
    with raises(TypeError, "tail", "got 2"):
        shorter(x, x)
    with raises(TypeError, "tail", "rank"):
        shorter(T.matrix())


@pytest.mark.parametrize(
    ("methods", "error", "words"),
    [
        ({"grad": lambda self, xs, gs: gs * 2}, ValueError, "grad returned 2 results"),
        ({"grad": lambda self, xs, gs: [gs[0].sum()]}, TypeError, "grad.*rank"),
        ({"grad": lambda self, xs, gs: [gs[0][:2]]}, ValueError, r"grad.*should have shape \(4,\)"),
        ({"grad": lambda self, xs, ys, gs: gs}, TypeError, r"grad.*\(inputs, output_grads\)"),
        ({"L_op": lambda self, xs, gs: gs}, TypeError, r"L_op.*\(inputs, outputs, output_grads\)"),
        ({"perform": lambda self, node, xs, out: None}, TypeError, "perform left None for output 0"),
        ({"connection_pattern": lambda self, node: [True]}, ValueError, "connection_pattern needs a row"),
        ({"infer_shape": lambda self, node, shapes: [()]}, ValueError, "infer_shape must"),
        ({"make_node": lambda self, x: x}, TypeError, "make_node must"),
        ({"make_node": Op.make_node}, NotImplementedError, "itypes"),
    ],
)
def test_a_faulty_op_is_named(methods, error, words):
    x = T.vector()
    with pytest.raises(error, match=f"(?s)Faulty.*{words}"):
        cost = variant(Scale, 2, **methods)(x).sum()
        function([x], [cost, grad(cost, x)])(V)


def test_an_exception_in_perform_arrives_as_itself():
    x = T.vector()
    with pytest.raises(ZeroDivisionError) as caught:
        variant(Scale, 2, perform=lambda *arguments: 1 / 0)(x).eval({x: V})
    assert "Faulty{factor=2}.perform" in caught.value.__notes__[0]


def test_properties_may_hold_arrays_at_any_depth():
    class Weighted(graphc.Op):
        __props__ = ("weights",)

        def __init__(self, weights):
            self.weights = weights

    assert Weighted([np.ones(2)]) == Weighted([np.ones(2)]) != Weighted([np.zeros(2)])
    assert Weighted(1.0) != Weighted(np.ones(2)) != Weighted(1.0)


class Configured(graphc.Op):
    """An op with a setting under any name."""

    itypes = otypes = (T.dvector,)

    def __init__(self, setting):
        self.setting = setting
        setattr(self, setting, 3)

    def perform(self, node, inputs, storage):
        storage[0][0] = inputs[0] ** 2 * getattr(self, self.setting)

    def grad(self, inputs, gradients):
        return [2 * inputs[0] * getattr(self, self.setting) * gradients[0]]


@pytest.mark.parametrize(
    "setting", ["is_view", "side_effects", "is_lazy", "linear_in", "check_operands", "expand"]
)
def test_an_ops_attributes_may_have_the_names_of_traits(setting, tmp_path):
    x, op = T.dmatrix("x"), Configured(setting)
    y, _ = graphc.scan(op, sequences=[x])
    f = graphc.function([x], [y, graphc.grad(y.sum(), x)])
    graphc.save(f, tmp_path / "f")
    for g in f, pickle.loads(pickle.dumps(f)), graphc.load(tmp_path / "f", ops=[op]):
        np.testing.assert_array_equal(g([[1.0, 2.0]]), [[[3, 12]], [[6, 12]]])
    assert op(x[0]).owner.op == op
