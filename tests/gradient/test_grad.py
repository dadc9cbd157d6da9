"""The arguments of `grad` and `Lop`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from runtime.messages import raises

import graphc
import graphc.tensor as T
from graphc import DisconnectedInputError, Lop, NullTypeGradError, function, grad
from graphc.gradient import DisconnectedType, NullType, undefined_grad

pytestmark = pytest.mark.usefixtures("mode")


def test_results_come_in_the_form_of_wrt():
    x, y = T.scalars("xy")
    assert isinstance(grad(x * y, x), graphc.Variable)
    assert [type(grad(x * y, wrt)) for wrt in ([x], (x, y), [])] == [list, tuple, list]
    assert function([x, y], grad(x * y, [y, x, y]))(2, 3) == [2, 3, 2]


def test_gradients_are_named_after_cost_and_variable():
    x = T.scalar("x")
    cost = x * x
    cost.name = "cost"
    assert (grad(cost, x).name, grad(cost, x, add_names=False).name) == ("(dcost/dx)", None)


def test_wrt_may_be_shared_intermediate_or_the_cost():
    x, w = T.scalar(), graphc.shared(3.0)
    hidden = x * w
    cost = hidden**2
    assert function([x], grad(cost, [x, w, hidden, cost]))(2) == [36, 24, 12, 1]


def test_a_constant_inside_a_body_is_refused_rather_than_left_out():
    x, c = T.vector("x"), T.constant([1.0, 2.0], "c")
    assert_allclose(grad((x * c).sum(), c).eval({x: [3, 4]}), [3, 4])
    looped = graphc.scan(lambda last: last * c, outputs_info=[x], n_steps=2)[0]
    for y in (looped, graphc.OpFromGraph([x], [looped])(x), graphc.checkpoint(lambda a: a * c)(x)):
        with pytest.raises(TypeError, match="'c', because it is fixed inside a loop"):
            grad((y + c).sum(), c)
        with pytest.raises(TypeError, match="'c', because it is fixed inside a loop"):
            graphc.Rop(y + c, c, x)


def test_equal_expressions_are_different_variables():
    x = T.scalar()
    a, b = 2 * x, 2 * x
    assert function([x], grad(a + 5 * b, [a, b, x]))(1) == [1, 5, 12]


def test_any_order():
    x = T.scalar()
    derivatives = [T.sin(2 * x)]
    for _ in range(5):
        derivatives.append(grad(derivatives[-1], x))
    assert_allclose(function([x], derivatives)(0.3), [2**n * np.sin(0.6 + n * np.pi / 2) for n in range(6)])


def test_a_gradient_has_the_type_of_its_variable():
    row, wide = T.frow(), T.dmatrix()
    slope = grad((row * wide).sum(), row)
    assert slope.type == row.type
    got = slope.eval({row: [[1, 1]], wide: [[1, 2], [3, 4]]})
    np.testing.assert_array_equal(got, np.float32([[4, 6]]), strict=True)


def test_integers_have_gradients_but_pass_none_on():
    i, x = T.lscalar(), T.scalar()
    slopes = [grad(i * 1.5, i), grad(i * i, i), grad(x.astype("int32") * 2.5, x), grad((x > 0) * x, x)]
    assert [slope.dtype for slope in slopes] == ["float64"] * 4
    assert function([i, x], slopes)(3, 2.5) == [1.5, 0, 0, 1]


def test_a_constant_gradient_still_uses_the_inputs_of_its_cost():
    x, y = T.scalars("xy")
    assert function([x, y], grad(3 * x + y, x))(1, 1) == 3


def test_consider_constant_stops_the_flow_behind_a_variable():
    x = T.scalar()
    square = x * x
    assert function([x], grad(square * x, [x, square], consider_constant=[square]))(3) == [9, 3]


def test_known_grads_continue_a_gradient():
    x, upstream = T.vectors("x", "upstream")
    hidden = x**2
    alone = grad(None, x, known_grads={hidden: upstream})
    with_cost = grad(x.sum(), x, known_grads={hidden: upstream})
    assert_allclose(function([x, upstream], [alone, with_cost])([1, 2], [10, 100]), [[20, 400], [21, 401]])


def test_a_known_gradient_replaces_what_the_cost_would_give():
    x = T.scalar()
    hidden = 2 * x
    cost = hidden**2
    replaced, scaled = (
        grad(cost, [x, hidden], known_grads={hidden: 5.0}),
        grad(cost, x, known_grads={cost: 10}),
    )
    assert function([x], [*replaced, scaled])(3) == [10, 5, 240]


def test_a_known_gradient_may_be_disconnected_or_undefined():
    x = T.scalar()
    a, b = 2 * x, 3 * x
    assert grad(None, x, known_grads={a: DisconnectedType()(), b: 1.0}).eval({x: 1}) == 3
    with pytest.raises(NullTypeGradError, match="no idea"):
        grad(None, x, known_grads={a: NullType("no idea")(), b: 1.0})


def test_a_known_gradient_of_the_wrong_shape():
    x, g = T.vectors("xg")
    with raises(TypeError, "known gradient", "'x'"):
        grad(None, x, known_grads={x: T.matrix()})
    with pytest.raises(ValueError, match=r"\(3,\).*\(2,\)"):
        grad(None, x, known_grads={2 * x: g}).eval({x: [1, 2], g: [1, 2, 3]})


def test_unrelated_shape_only_and_index_uses_are_disconnected():
    x, other, i = T.vector("x"), T.vector("other"), T.lscalar("i")
    for cost, wrt in [(x.sum(), other), (x.sum() * other.shape[0], other), (x[i], i)]:
        with raises(DisconnectedInputError, repr(wrt.name), "disconnected_inputs"):
            grad(cost, [x, wrt])


def test_what_a_disconnected_gradient_becomes():
    x, other = T.scalar("x"), T.fvector("other")
    with pytest.warns(UserWarning, match="'other'") as caught:
        zeros = grad(x, other, disconnected_inputs="warn")
    assert caught[0].filename == __file__
    np.testing.assert_array_equal(zeros.eval({x: 1, other: [1, 2]}), np.float32([0, 0]), strict=True)
    assert grad(x, other, disconnected_inputs="ignore", return_disconnected="None") is None
    marker = grad(x, other, disconnected_inputs="ignore", return_disconnected="Disconnected")
    assert isinstance(marker.type, DisconnectedType)


@pytest.mark.parametrize("value", [5.0, [5.0]], ids=["scalar", "vector"])
def test_the_zero_gradient_of_a_disconnected_input_uses_that_input(value):
    x, other = T.scalar("x"), T.tensor("float64", [False] * np.ndim(value), "other")
    assert function([x, other], grad(x * x, [x, other], disconnected_inputs="ignore"))(1, value) == [2, 0]


def test_an_undefined_gradient_is_raised_or_returned():
    x, y = T.scalars("xy")
    cost = undefined_grad(x) * y + x
    with pytest.raises(NullTypeGradError, match="'x'"):
        grad(cost, [x, y])
    for_x, for_y = grad(cost, [x, y], null_gradients="return")
    assert isinstance(for_x.type, NullType)
    assert for_y.eval({x: 2, y: 3}) == 2
    with pytest.raises(TypeError):
        function([x, y], for_x)
    with pytest.raises(NullTypeGradError):
        grad(for_x, y)


def test_malformed_arguments():
    x = T.vector("x")
    with raises(TypeError, "scalar", ".sum()"):
        grad(x, x)
    with raises(TypeError, "cost", "float"):
        grad(1.0, x)
    with raises(TypeError, "wrt", "ndarray"):
        grad(x.sum(), np.ones(2))
    with raises(TypeError, "consider_constant"):
        grad(x.sum(), x, consider_constant=["x"])
    with raises(ValueError, "known_grads"):
        grad(None, x)
    for option in ("disconnected_inputs", "return_disconnected", "null_gradients"):
        with pytest.raises(ValueError, match=option):
            grad(x.sum(), x, **{option: "maybe"})


def test_lop_is_a_vector_times_the_jacobian():
    w, x, v = T.matrix(), T.vector(), T.vector()
    wv, xv, vv = np.arange(6.0).reshape(2, 3) / 10, np.array([1.0, -2.0, 0.5]), np.array([3.0, -1.0])
    for_w, for_x = function([w, x, v], Lop(T.tanh(w @ x), [w, x], v))(wv, xv, vv)
    inner = vv / np.cosh(wv @ xv) ** 2
    assert_allclose(for_w, np.outer(inner, xv))
    assert_allclose(for_x, inner @ wv)


def test_lop_adds_up_outputs_that_repeat_or_feed_each_other():
    x = T.scalar()
    square = x * x
    assert Lop([square, square, 3 * square], x, [1.0, 10.0, 100.0]).eval({x: 1}) == 622


def test_lop_is_differentiable_in_its_evaluation_point():
    x, v = T.vectors("xv")
    assert grad(Lop(x**3, x, v).sum(), v).eval({x: [1, 2], v: [5, 5]}).tolist() == [3, 12]


def test_lop_options_and_errors():
    x, other = T.scalars("x", "other")
    square = x * x
    assert Lop(square * x, x, 2.0, consider_constant=[square]).eval({x: 3}) == 18
    assert Lop(square, other, 2.0, disconnected_inputs="ignore").eval({x: 3, other: 1}) == 0
    with raises(DisconnectedInputError, "'other'"):
        Lop(square, other, 2.0)
    with raises(ValueError, "evaluation points"):
        Lop([square, x], x, [1.0])
    with raises(TypeError, "evaluation point"):
        Lop(square, x, T.vector())


def test_a_gradient_needs_no_input_that_only_its_shape_depends_on(mode):
    w, v, x, bias = T.matrix("w"), T.vector(), T.vector(), T.row()
    slopes = graphc.Lop(T.dot(x, w), w, v), graphc.Lop(w * 3 + bias, bias, T.outer(x, v))
    got = graphc.function([v, x], slopes)([2, 3], [0, 1])
    assert [part.tolist() for part in got] == [[[0, 0], [2, 3]], [[2, 3]]]
    with pytest.raises(graphc.MissingInputError, match="'w'"):
        graphc.function([v], graphc.grad(w.sum() * v.sum(), w))


def test_rop_of_a_constant_gradient_is_zero():
    x, y, v = graphc.tensor.dvectors("xyv")
    products = graphc.Rop(graphc.grad((x * x).sum() + y.sum(), [x, y]), [x, y], [v, v])
    found = graphc.function([x, y, v], products, mode="reference")([1, 2], [3, 4], [5, 6])
    np.testing.assert_array_equal(found, [[10, 12], [0, 0]])


@pytest.mark.parametrize(
    "derivative",
    [grad, lambda y, x, held: Lop(y, x, 1, held), T.jacobian, lambda *given: T.hessian(*given)[0]],
)
def test_one_variable_is_held_constant_as_a_list_of_it_is(derivative):
    x = T.dvector("x")
    row = T.nnet.softmax(x)
    cost = (row * x**2).sum()
    alone, listed, free = function([x], [derivative(cost, x, held) for held in (row, [row], None)])([1, 2])
    assert alone.tolist() == listed.tolist() != free.tolist()


@pytest.mark.parametrize("derivative", [T.jacobian, T.hessian])
def test_a_warning_is_on_the_users_line_however_deep_it_arises(derivative):
    x, y = T.dvectors("xy")
    with pytest.warns(UserWarning, match="does not depend on 'y'") as caught:
        derivative(x.sum(), y, disconnected_inputs="warn")
    assert [warning.filename for warning in caught] == [__file__]
