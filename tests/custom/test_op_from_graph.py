"""`OpFromGraph`: its calls, each form of override, `connection_pattern` and shared variables."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from runtime.messages import raises

import graphc
import graphc.tensor as T
from graphc import DisconnectedInputError, NullTypeGradError, OpFromGraph, function, grad
from graphc.gradient import DisconnectedType, NullType, grad_not_implemented, grad_undefined

pytestmark = pytest.mark.usefixtures("mode")
both_keywords = pytest.mark.parametrize("keyword", ["grad_overrides", "lop_overrides"])


def product(**options):
    a, b = T.scalars("ab")
    return OpFromGraph([a, b], [a * b], name="product", **options)


def slopes(op, **options):
    """The gradients of `10 * op(x, y)` at (2, 3), or None where there is no influence."""
    x, y = T.scalars("xy")
    found = grad(10 * op(x, y), [x, y], disconnected_inputs="ignore", return_disconnected="None", **options)
    return [g and g.eval({x: 2, y: 3}) for g in found]


@pytest.mark.parametrize("inline", [False, True])
def test_an_op_is_its_graph(inline):
    op, (x, y) = product(inline=inline), T.scalars("xy")
    assert function([x, y], [op(x, y), op(op(x, x), y), op(4, y)])(2, 3) == [6, 12, 12]
    assert slopes(op) == [30, 20]
    assert grad(grad(op(x, op(x, x)), x), x).eval({x: 2}) == 12


def test_several_outputs_come_as_a_list():
    a, x = T.vectors("ax")
    op = OpFromGraph([a], [a, a.sum(), a, T.constant(7)])
    assert [r.tolist() for r in function([x], op(x))([1, 2])] == [[1, 2], 3, [1, 2], 7]
    assert grad((op(x)[0] + 2 * op(x)[2]).sum(), x).eval({x: [1, 2]}).tolist() == [3, 3]
    assert isinstance(product()(1.0, 2.0, return_list=True), list)


def test_an_op_applies_to_its_own_inputs_in_any_order():
    a, b = T.scalars("ab")
    op = OpFromGraph(
        [a, b], [a - 2 * b], grad_overrides=lambda ins, gs: [gs[0] * ins[0], gs[0] * 10 * ins[1]]
    )
    assert function([a, b], [op(b, a), *grad(op(b, a), [a, b])])(2, 3) == [-1, 20, 3]


def test_an_input_may_be_an_intermediate_or_unused():
    a, spare, x = T.scalars("a", "spare", "x")
    hidden = T.exp(a)
    op = OpFromGraph([hidden, spare], [hidden * 2])
    assert op(x, x).eval({x: 4}) == 8
    assert slopes(op) == [20, None]


def test_one_op_serves_several_shapes_in_a_graph():
    a, x = T.vectors("ax")
    centre = OpFromGraph([a], [a - a.mean()])
    assert_allclose(T.concatenate([centre(x), centre(x[1:])]).eval({x: [0, 2, 4]}), [-2, 0, 2, -1, 1])


def test_a_function_overrides_every_gradient():
    assert slopes(product(grad_overrides=lambda ins, gs: [gs[0] + ins[0], gs[0] - ins[1]])) == [12, 7]
    assert slopes(product(lop_overrides=lambda ins, outs, gs: (gs[0] * outs[0], ins[1]))) == [60, 3]


def test_an_op_overrides_every_gradient():
    a, b, out, g = T.scalars("a", "b", "out", "g")
    assert slopes(product(grad_overrides=OpFromGraph([a, b, g], [g + a, g - b]))) == [12, 7]
    assert slopes(product(lop_overrides=OpFromGraph([a, b, out, g], [g * out, b]))) == [60, 3]


def test_a_list_overrides_each_gradient():
    a, b, out, g = T.scalars("a", "b", "out", "g")
    assert slopes(product(grad_overrides=[lambda ins, gs: gs[0] + ins[0], "default"])) == [12, 20]
    assert slopes(product(lop_overrides=["default", lambda ins, outs, gs: gs[0] * outs[0]])) == [30, 60]
    assert slopes(product(grad_overrides=[OpFromGraph([a, b, g], [g - b]), DisconnectedType()()])) == [
        7,
        None,
    ]
    assert slopes(product(lop_overrides=[OpFromGraph([a, b, out, g], [g * out]), "default"])) == [60, 20]


@both_keywords
def test_markers_stand_for_every_gradient_or_for_one(keyword):
    x, y = T.scalars("xy")
    assert slopes(product(**{keyword: "default"})) == [30, 20]
    assert slopes(product(**{keyword: DisconnectedType()()})) == [None, None]
    with pytest.raises(NullTypeGradError, match=r"'product'.*too hard"):
        grad(product(**{keyword: NullType("too hard")()})(x, y), x)
    partly = product(**{keyword: ["default", NullType("too hard")()]})(x, y)
    assert grad(partly, x).eval({x: 2, y: 3}) == 3
    with pytest.raises(NullTypeGradError, match="too hard"):
        grad(partly, y)


@pytest.mark.parametrize(
    ("result", "want"), [(None, None), (DisconnectedType()(), None), (0, 0), (2.5, 2.5), (np.float32(4), 4)]
)
def test_an_override_may_return_markers_and_numbers(result, want):
    assert slopes(product(grad_overrides=lambda ins, gs: [gs[0], result])) == [10, want]


@pytest.mark.parametrize("missing", [grad_undefined, grad_not_implemented])
def test_a_missing_gradient_carries_its_comment(missing):
    op = product(grad_overrides=lambda ins, gs: [gs[0], missing(op, 1, ins[1], "see the paper")])
    with pytest.raises(NullTypeGradError, match=r"product.*input 1.*see the paper"):
        slopes(op)


def test_an_override_runs_once():
    calls = []
    op = product(grad_overrides=lambda ins, gs: calls.append(1) or [gs[0], gs[0]])
    assert (op(2.0, 3.0).eval(), calls) == (6, [1])
    assert (slopes(op), slopes(op), calls) == ([10, 10], [10, 10], [1])


def test_an_override_may_apply_its_own_op():
    a, x = T.scalars("ax")
    exp = OpFromGraph([a], [T.exp(a)], grad_overrides=lambda ins, gs: [2 * gs[0] * exp(ins[0])])
    assert grad(grad(grad(exp(x), x), x), x).eval({x: 0}) == 8


def test_an_override_gives_a_gradient_through_an_integer_input():
    a, x = T.lvector("a"), T.lvector("x")
    op = OpFromGraph([a], [a * 0.5], grad_overrides=lambda ins, gs: [7 * gs[0]])
    assert grad(op(x).sum(), x).eval({x: [1, 2]}).tolist() == [7, 7]


def test_an_override_connects_an_input_that_the_graph_ignores():
    a, b = T.scalars("ab")
    assert slopes(OpFromGraph([a, b], [a], grad_overrides=lambda ins, gs: [None, gs[0]])) == [None, 10]


def test_gradients_of_integer_and_unused_outputs_arrive_as_float_zeros():
    a, x = T.vectors("ax")

    def override(inputs, gradients):
        assert [g.dtype for g in gradients] == ["float64"] * 3
        return [gradients[0] + gradients[1] + gradients[2].shape[0]]

    value, mask, _ = OpFromGraph([a], [a, a > 0, T.tile(a, 2)], grad_overrides=override)(x)
    assert grad((value * 3 + mask * 100.0).sum(), x).eval({x: [1, -1]}).tolist() == [7, 7]


def test_a_result_is_cast_and_summed_over_axes_of_length_one():
    a, b = T.fmatrix("a"), T.dmatrix("b")
    add = OpFromGraph([a, b], [a + b], grad_overrides=lambda ins, gs: [gs[0], gs[0]])
    f = function([a, b], grad(add(a, b).sum(), [a, b]))
    for shape, count in [((2, 3), 1), ((1, 3), 2), ((2, 1), 3), ((1, 1), 6)]:
        for_a, for_b = f(np.ones(shape, "float32"), np.ones((2, 3)))
        assert_array_equal(for_a, np.full(shape, count, "float32"), strict=True)
        assert_array_equal(for_b, np.ones((2, 3)), strict=True)


def test_an_override_survives_clone_and_givens():
    x, y = T.scalars("xy")
    z = product(grad_overrides=lambda ins, gs: [gs[0] * ins[0], None])(x, x)
    assert grad(graphc.clone(z, {x: 3 * y}), y).eval({y: 2}) == 18
    assert function([y], grad(z, x), givens={x: 3 * y})(2) == 6


def test_connections_are_found_from_the_graph():
    a, b, x, y = T.vectors("abxy")
    first, second = OpFromGraph([a, b], [a * b.shape[0], b * 2])(x, y)
    for cost, wrt in [(first.sum(), y), (second.sum(), x)]:
        with pytest.raises(DisconnectedInputError):
            grad(cost, wrt)


@pytest.mark.parametrize("override", ["default", lambda ins, gs: [gs[0] * ins[1], gs[0] * ins[0]]])
def test_a_connection_pattern_disconnects(override):
    assert slopes(product(grad_overrides=override, connection_pattern=[[True], [False]])) == [30, None]


def test_a_connection_pattern_is_by_input_and_output():
    a, b, x, y = T.scalars("abxy")
    pattern = [[True, True], [False, True]]
    op = OpFromGraph([a, b], [a, a + b], grad_overrides=lambda ins, gs: gs, connection_pattern=pattern)
    assert slopes(lambda x, y: op(x, y)[0]) == [10, None]
    assert slopes(lambda x, y: op(x, y)[1]) == [0, 10]
    outer = OpFromGraph([x, y], op(x, y))
    assert slopes(lambda x, y: outer(x, y)[0]) == [10, None]


def test_a_captured_variable_is_read_at_each_call_and_can_be_replaced():
    w, (a, b, x) = graphc.shared(2.0), T.scalars("abx")
    inner = OpFromGraph([a], [a * w])
    y = OpFromGraph([b], [inner(b) + w])(x)
    f = function([x], [y, grad(y, w)])
    assert f(3) == [8, 4]
    w.set_value(10)
    assert f(3) == [40, 4]
    assert function([x], y, givens={w: x})(3) == 12


def test_a_captured_variable_fires_its_default_update_once():
    count, a = graphc.shared(0.0), T.scalar()
    count.default_update = count + 1
    op = OpFromGraph([a], [a + count])
    f = function([a], op(op(a)))
    assert [f(10), f(10), count.get_value()] == [10, 12, 2]


@pytest.mark.parametrize(
    ("override", "want"),
    [
        (lambda ins, gs: [7 * gs[0]], [7, 3]),
        (lambda ins, gs: [gs[0] * ins[1], 5 * gs[0]], [2, 5]),
        ([lambda ins, gs: 7 * gs[0]], [7, 3]),
        (["default", lambda ins, gs: 5 * gs[0]], [2, 5]),
    ],
)
def test_an_override_may_cover_captured_variables_or_leave_them_out(override, want):
    w, (a, x) = graphc.shared(2.0), T.scalars("ax")
    op = OpFromGraph([a], [a * w], grad_overrides=override)
    assert function([x], grad(op(x), [x, w]))(3) == want


def test_an_override_may_read_a_shared_variable_of_its_own():
    gain = graphc.shared(2.0)
    op = product(grad_overrides=lambda ins, gs: [gain * gs[0], None])
    assert slopes(op) == [20, None]
    gain.set_value(-1)
    assert slopes(op) == [-10, None]


def test_malformed_definitions():
    a, b = T.scalars("ab")
    with raises(TypeError, "lists"):
        OpFromGraph(a, a)
    for bad in (graphc.shared(1.0), T.constant(1.0), 1.0):
        with raises(TypeError, "symbolic"):
            OpFromGraph([bad], [a])
    with raises(ValueError, "twice"):
        OpFromGraph([a, a], [a])
    with raises(graphc.MissingInputError, "'b'", "'lonely'"):
        OpFromGraph([a], [a + b], name="lonely")
    with raises(TypeError, "'updates'"):
        OpFromGraph([a], [a], updates={})
    with raises(ValueError, "not both"):
        OpFromGraph([a], [a], grad_overrides=print, lop_overrides=print)
    with raises(ValueError, "1 inputs", "2 overrides"):
        OpFromGraph([a], [a], grad_overrides=["default"] * 2)
    for bad in ("zero", 3, a):
        with raises(TypeError, "override"):
            OpFromGraph([a], [a], grad_overrides=bad)
    for bad in ([[True]] * 2, [[True, True]], [True], True):
        with raises(ValueError, "connection_pattern"):
            OpFromGraph([a], [a], connection_pattern=bad)


def test_malformed_applications():
    a = T.fvector("a")
    op = OpFromGraph([a], [a], name="same")
    with raises(TypeError, "'same'", "got 2"):
        op(a, a)
    with raises(TypeError, "'same'", "'a'", "rank"):
        op(T.fmatrix())
    with raises(TypeError, "'same'", "'a'", "float64"):
        op(T.dvector())


@pytest.mark.parametrize(
    ("override", "error", "fragment"),
    [
        (lambda ins, gs: [gs[0]], ValueError, "1 results"),
        (lambda ins, gs: [gs[0], "zero"], TypeError, "str"),
        (lambda ins, gs: [gs[0], T.stack(gs)], TypeError, "'b'"),
        (["default", lambda ins, gs: [gs[0], gs[0]]], ValueError, "2 results"),
    ],
)
def test_malformed_results_name_the_op(override, error, fragment):
    with pytest.raises(error, match=f"'product'.*{fragment}"):
        slopes(product(grad_overrides=override))


def test_a_shape_error_names_the_line_inside_the_op_or_its_override():
    a, b = T.vectors("ab")
    op = OpFromGraph([a, b], [a.sum() + b.sum()], grad_overrides=lambda ins, gs: [ins[0] * ins[1], None])
    with pytest.raises(ValueError, match=r"(?s)\(2,\).*\(3,\).*ins\[0\] \* ins\[1\]"):
        grad(op(a, b), a).eval({a: [1, 2], b: [1, 2, 3]})
    body = a - b
    with pytest.raises(ValueError, match=r"(?s)\(2,\).*\(3,\).*body = a - b"):
        OpFromGraph([a, b], [body])(a, b).eval({a: [1, 2], b: [1, 2, 3]})


@pytest.mark.parametrize(
    ("options", "fragment"),
    [
        ({"grad_overrides": lambda ins, outs, gs: gs}, r"\(inputs, output_gradients\)"),
        ({"lop_overrides": ["default", lambda ins, gs: gs]}, r"\(inputs, outputs, output_gradients\)"),
        ({"grad_overrides": product()}, "an op of 2 inputs.*needs 3"),
    ],
)
def test_an_override_with_the_wrong_parameters_names_the_op(options, fragment):
    with pytest.raises(TypeError, match=f"(?s)override of 'product'.*{fragment}"):
        slopes(product(**options))


def test_overrides_can_be_set_later():
    op, x = product(), T.scalar()
    assert slopes(op) == [30, 20]
    op.set_grad_overrides(lambda ins, gs: [gs[0], None])
    earlier = grad(op(x, 2), x)
    op.set_lop_overrides([lambda ins, outs, gs: outs[0], "default"])
    assert (slopes(op), earlier.eval({x: 5})) == ([6, 20], 1)
    for factor in (2, 3):
        op.set_rop_overrides(lambda ins, ts, factor=factor: [factor * ts[0]])
        assert graphc.Rop(op(x, 7), x, 1.0).eval({x: 5}) == factor
    with raises(TypeError, "'product'", "override"):
        op.set_grad_overrides(3)


def test_forward_overrides_take_every_form():
    a, b, da, db, x = T.scalars("abcdx")

    def tangent(override):
        return graphc.Rop(product(rop_overrides=override)(x, 3), x, 10.0).eval({x: 2})

    assert tangent("default") == tangent(["default"]) == 30
    assert tangent(lambda ins, ts: [ins[0] * ts[0] + ts[1]]) == 20
    assert tangent([OpFromGraph([a, b, da, db], [a + b + da + db])]) == 15
    with pytest.raises(DisconnectedInputError):
        tangent(DisconnectedType()())
    with pytest.raises(NullTypeGradError, match="'product'"):
        tangent(NullType()())
    with pytest.raises(TypeError, match=r"(?s)'product'.*rank"):
        tangent(lambda ins, ts: [T.stack(ts)])
    with pytest.raises(TypeError, match=r"(?s)'product'.*\(inputs, input_tangents\)"):
        tangent(lambda ts: ts)
