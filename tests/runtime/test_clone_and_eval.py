"""`clone` and `.eval`."""

import pytest
from runtime.messages import raises

import graphc
import graphc.tensor as T
from graphc import clone, function, shared

pytestmark = pytest.mark.usefixtures("mode")


def test_a_clone_is_a_new_expression_on_the_same_inputs():
    x = T.scalar()
    hidden = x * 3
    y = hidden + 1
    twin = clone(y)
    assert twin is not y
    assert function([x], [twin, graphc.grad(twin, x), graphc.grad(twin + y, hidden)])(2) == [7, 3, 1]


def test_replacements_are_made_at_once_and_leave_the_original_alone():
    x, y = T.scalars("xy")
    difference = x - y
    swapped, shifted = clone(difference, {x: y, y: x}), clone(difference, replace=[(x, x + 10)])
    assert function([x, y], [swapped, shifted, difference])(5, 2) == [-3, 13, 3]


def test_a_list_is_cloned_together():
    x, w = T.scalar(), shared(2.0)
    hidden = x * w
    new_hidden, top = clone([hidden, hidden**2], {w: 5.0})
    assert function([x], [top, graphc.grad(top, new_hidden)])(1) == [25, 10]


def test_intermediates_and_the_output_can_be_replaced():
    x, y = T.scalars("xy")
    hidden = T.exp(x)
    assert clone(hidden + 1, {hidden: y}).eval({y: 4}) == 5
    assert clone(hidden, {hidden: y}).eval({y: 4}) == 4


def test_without_share_inputs_the_inputs_are_new():
    x = T.scalar("x")
    new_x, y = clone([x, 2 * x], share_inputs=False)
    assert (new_x is x, new_x.name, y.eval({new_x: 4})) == (False, "x", 8)


def test_a_cloned_shared_variable_has_the_same_storage():
    w = shared(1.0)
    twin = clone(w, share_inputs=False)
    twin.default_update = twin + 1
    assert function([], twin + w)() == 2
    assert function([], w)() == w.get_value() == twin.get_value() == 2


def test_a_replacement_of_the_wrong_type_is_refused():
    x = T.fvector("x")
    with raises(TypeError, "'x'", "rank"):
        clone(x + 1, {x: T.fmatrix()})
    with raises(TypeError, "'x'", "float64"):
        clone(x + 1, {x: T.dvector()})
    with raises(TypeError, "pairs"):
        clone(x + 1, {"x": x})


def test_eval_takes_variables_or_names_in_any_order():
    x, y = T.scalars("xy")
    z = x - y
    assert [z.eval({x: 5, y: 2}), z.eval({y: 2, x: 5}), z.eval({"y": 2, x: 5}), z.eval({x: 4, y: 1})] == [
        3
    ] * 4


def test_eval_reads_the_current_value_of_a_shared_variable():
    w = shared(1.0)
    y = w * 2
    assert y.eval() == 2
    w.set_value(4)
    assert y.eval() == 8


def test_eval_explains_bad_values():
    x = T.vector("x")
    y = x * 2
    with pytest.raises(graphc.MissingInputError, match="'x'"):
        y.eval()
    with raises(ValueError, "'z'"):
        y.eval({"z": [1]})
    with raises(TypeError, "'x'"):
        y.eval({x: 1})
    assert y.eval({x: [1]}).tolist() == [2]
