"""The arguments of `function`, and the ways to call its result."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from runtime.messages import raises

import graphc
import graphc.tensor as T
from graphc import In, Out, function, shared

pytestmark = pytest.mark.usefixtures("mode")


def test_results_come_in_the_form_of_the_outputs():
    x = T.scalar()
    bare = function([x], x + 1)(1.0)
    assert (type(bare), bare.shape, bare) == (np.ndarray, (), 2)
    assert function([x], [x + 1])(1.0) == [2]
    assert function((x,), (x + 1, x * 5))(1.0) == [2, 5]
    assert function([x], Out(x + 1))(1.0) == 2
    assert function([], [])() == []
    assert function([])() == []


def test_dictionary_outputs_keep_their_keys_and_order():
    x = T.scalar("x")
    f = function([x], {"z": x + 1, 3: Out(x * 5), "a": x})
    for _ in range(2):
        assert list(f(2.0).items()) == [("z", 3), (3, 10), ("a", 2)]
    assert f(x=0)["z"] == 1
    assert function([], {})() == {}


def test_an_output_may_be_a_constant():
    number, array = function([], [2.5, np.arange(3)])()
    assert (number, array.tolist()) == (2.5, [0, 1, 2])


def test_keywords_mix_with_positions():
    x, y, z = T.scalars("xyz")
    f = function([x, y, z], 100 * x + 10 * y + z)
    assert [f(1, 2, 3), f(1, z=3, y=2), f(z=3, x=1, y=2), f(1.0, 2.0, 3.0)] == [123] * 4


def test_an_input_may_be_called_self():
    x = T.scalar("self")
    assert function([x], -x)(self=2) == -2


def test_in_renames_an_input():
    x, y = T.scalars("xy")
    f = function([In(x, name="left"), In(y, autoname=False)], x - y)
    assert f(5, 2) == 3
    with raises(TypeError, "'x'", "'left'"):
        f(x=5)
    with raises(TypeError, "'y'"):
        f(5, y=2)


def test_a_name_that_two_inputs_share_is_no_keyword():
    a, b = T.scalar("x"), T.scalar("x")
    f = function([a, b], a - b)
    assert f(5, 2) == 3
    with raises(TypeError, "2 inputs called 'x'"):
        f(5, x=2)


def test_defaults_fill_in_and_can_be_changed():
    x, y, z = T.scalars("xyz")
    f = function([x, In(y, value=2), In(z, value=3)], 100 * x + 10 * y + z)
    assert [f(1), f(1, 5), f(1, z=5), f(1.0, 7.0, 8.0), f(1.0)] == [123, 153, 125, 178, 123]
    f["y"] = 9
    assert f(1) == 193
    assert f["y"] == f[1] == f[y] == 9
    with pytest.raises(KeyError, match="no default"):
        f["x"]


def test_a_default_is_copied_unless_it_is_a_shared_variable():
    x, y = T.vectors("xy")
    array, live = np.ones(2), shared(np.ones(2))
    f = function([In(x, value=array), In(y, value=live)], x + y)
    array[:] = 100
    live.set_value([10, 20])
    assert f().tolist() == [11, 21]


def test_an_in_can_serve_two_functions():
    x = T.scalar("x")
    parameter = In(x, value=1.0)
    f, g = function([parameter], x), function([parameter], x)
    f["x"] = 5
    assert (f(), g(), parameter.value) == (5, 1, 1)


def test_an_input_with_an_update_is_state():
    x, total = T.scalars("x", "total")
    f = function([x, In(total, value=10.0, update=total + x)], total)
    assert [f(1.0), f(2.0), f["total"]] == [10, 11, 13]
    assert [f(1.0, 100.0), f["total"]] == [100, 101]
    with raises(ValueError, "'total'", "value"):
        function([In(total, update=total + 1)], total)


def test_strict_inputs_refuse_conversion_even_once_compiled():
    x, s = T.dvector("x"), T.dscalar("s")
    f = function([In(x, strict=True), In(s, strict=True)], x * s)
    assert f(np.ones(2), np.array(3.0)).tolist() == [3, 3]
    for bad in ([1.0, 1.0], np.ones(2, "float32")):
        with raises(TypeError, "'x'"):
            f(bad, np.array(3.0))
    with raises(TypeError, "'s'"):
        f(np.ones(2), 3.0)


def test_downcasts_need_permission():
    x, i = T.fvector("x"), T.ivector("i")
    wide = np.array([0.1]), np.array([7])
    floats, integers = function([x, i], [x, i], allow_input_downcast=True)(*wide)
    assert (floats.dtype, floats[0], integers.dtype, integers[0]) == ("float32", np.float32(0.1), "int32", 7)
    with raises(TypeError, "'i'"):
        function([In(x, allow_downcast=True), i], [x, i])(*wide)
    with raises(TypeError, "'x'"):
        function([In(x, allow_downcast=False), i], [x, i], allow_input_downcast=True)(*wide)


def test_a_new_default_is_converted_as_an_argument_is():
    x = T.fvector("x")
    f = graphc.function([graphc.In(x, value=np.zeros(1))], x, allow_input_downcast=True)
    f["x"] = np.array([0.1])
    assert f() == np.float32(0.1)


def test_python_floats_are_rounded_unless_that_is_forbidden():
    x = T.fscalar("x")
    assert function([x], x)(0.1) == np.float32(0.1)
    assert function([x], x, allow_input_downcast=False)(0.5) == 0.5
    with raises(TypeError, "'x'"):
        function([x], x, allow_input_downcast=False)(0.1)


def test_unused_inputs():
    x, spare = T.scalars("x", "spare")
    with raises(graphc.UnusedInputError, "'spare'", "on_unused_input"):
        function([x, spare], x)
    with pytest.warns(UserWarning, match="'spare'") as caught:
        function([x, spare], x, on_unused_input="warn")
    assert caught[0].filename == __file__
    f = function([x, spare], x, on_unused_input="ignore")
    assert f(1.0, 2.0) == 1
    with raises(TypeError, "'spare'"):
        f(1.0, [2.0])


def test_a_missing_input_is_named_with_the_line_that_made_it():
    x = T.scalar("x")
    forgotten = T.scalar("forgotten")
    with pytest.raises(graphc.MissingInputError, match=r"(?s)'forgotten'.*forgotten = T\.scalar"):
        function([x], x + forgotten)


def test_an_intermediate_variable_can_be_an_input():
    x = T.vector("x")
    hidden = T.exp(x)
    assert function([hidden], hidden * 2)([1, 2]).tolist() == [2, 4]
    assert function([x, hidden], T.log(hidden) + x)([5], [1]).tolist() == [5]


def test_malformed_input_lists():
    x = T.scalar("x")
    with raises(TypeError, "list"):
        function(x, x)
    with raises(TypeError, "Input 1", "symbolic"):
        function([x, 2.0], x)
    with raises(TypeError, "Input 1", "symbolic"):
        function([x, T.constant(2.0)], x)
    with raises(TypeError, "'w'", "givens"):
        function([x, shared(1.0, "w")], x)
    with raises(ValueError, "'x'", "twice"):
        function([x, x], x)


@pytest.mark.parametrize("option", ["mode", "on_unused_input"])
def test_an_unknown_choice_lists_the_known_ones(option):
    with pytest.raises(ValueError, match=f"{option} must be one of .*'quick'"):
        function([], [], **{option: "quick"})


@pytest.mark.parametrize("form", [dict, list, iter])
def test_outputs_and_updates_all_read_the_old_values(form):
    a, b = shared(np.array([1.0, 2.0])), shared(np.array([7.0]))
    swap = function([], a.sum(), updates=form([(a, b), (b, a)]))
    assert (swap(), a.get_value().tolist(), b.get_value().tolist()) == (3, [7], [1, 2])
    assert [swap(), swap()] == [7, 3]


def test_an_update_may_change_the_shape():
    log, x = shared(np.zeros(0)), T.vector()
    append = function([x], updates={log: T.concatenate([log, x])})
    for n in range(5):
        assert append([n] * n) == []
    assert log.get_value().tolist() == [1, 2, 2, 3, 3, 3, 4, 4, 4, 4]


def test_an_update_is_widened_to_its_variable():
    a, b, x = shared(0.5), shared(np.float32(1)), T.fscalar()
    function([x], updates={a: x, b: 0.1})(2)
    assert (a.get_value().dtype, a.get_value()) == ("float64", 2)
    assert (b.get_value().dtype, b.get_value()) == ("float32", np.float32(0.1))


def test_malformed_updates():
    w, x = shared(np.ones(2, "float32"), "w"), T.dvector("x")
    with raises(TypeError, "'w'", "float64", "float32", "astype"):
        function([x], updates={w: w + x})
    with raises(TypeError, "'w'", "rank"):
        function([], updates={w: w.sum()})
    with raises(ValueError, "'w'", "two"):
        function([], updates=[(w, w + 1), (w, w + 2)])
    with raises(TypeError, "'x'", "shared"):
        function([x], updates={x: x + 1})
    with raises(TypeError, "pairs"):
        function([], updates=(w, w + 1))


def test_givens_apply_to_outputs_and_updates():
    data, total = shared(np.arange(7.0)), shared(0.0)
    x, i = T.vector(), T.lscalar()
    f = function([i], x, updates={total: total + x.sum()}, givens={x: data[3 * i : 3 * i + 3]})
    assert [f(n).tolist() for n in range(4)] == [[0, 1, 2], [3, 4, 5], [6], []]
    assert total.get_value() == 21


def test_givens_replace_shared_and_intermediate_variables():
    w, x = shared(2.0), T.scalar()
    hidden = T.exp(w)
    assert function([x], w * 3, givens={w: x})(5) == 15
    assert function([], hidden + w, givens=[(hidden, 10.0)])() == 12
    function([x], updates={w: w + 1}, givens={w: x})(40)
    assert w.get_value() == 41


def test_givens_replace_a_variable_in_its_gradient_too():
    x, y = T.vectors("xy")
    assert function([y], graphc.grad((x**2).sum(), x), givens={x: 3 * y})([1, 2]).tolist() == [6, 12]


def test_malformed_givens():
    x, y = T.fvector("x"), T.fvector("y")
    with raises(ValueError, "'x'", "givens"):
        function([x, y], x, givens={x: y})
    with raises(TypeError, "'x'", "rank"):
        function([y], x, givens={x: y.sum()})
    with raises(TypeError, "'x'", "float64"):
        function([], x, givens={x: np.ones(2)})
    with raises(ValueError, "'x'", "twice"):
        function([y], x, givens=[(x, y), (x, -y)])


def test_a_function_lists_its_shared_variables():
    read, written = shared(1.0), shared(2.0)
    assert set(function([], read, updates={written: 0}).get_shared()) == {read, written}


def test_one_function_serves_every_shape():
    a, b = T.matrices("ab")
    f = function([a, b], (a * b).sum(axis=0))
    shapes = [(3, 3), (4, 4), (2, 5), (1, 5), (0, 5), (5, 1), (17, 33), (3, 3)]
    for shape in shapes:
        x = np.arange(np.prod(shape), dtype=float).reshape(shape)
        assert_array_equal(f(x, x + 1), (x * (x + 1)).sum(axis=0), strict=True)
    assert f(np.ones((4, 1)), np.ones((1, 3))).tolist() == [4, 4, 4]


def test_a_graph_deeper_than_the_recursion_limit():
    y = x = T.scalar()
    for _ in range(600):
        y = y * 1.001 + x
    slope = (1.001**601 - 1) / 0.001
    assert_allclose(function([x], [y, graphc.grad(y, x)])(2.0), [2 * slope, slope])
