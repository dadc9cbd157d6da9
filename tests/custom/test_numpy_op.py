"""`CustomOp`: what its methods get, how often they run, and what happens when they are at fault."""

import gc
import traceback
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from custom.specimens import MovingMean, Square, V, variant
from numpy.testing import assert_allclose, assert_array_equal
from runtime.messages import raises

import graphc
import graphc.tensor as T
from graphc import CustomOp, NullTypeGradError, function, grad

pytestmark = pytest.mark.usefixtures("mode")


def test_a_backward_in_a_middle_layer_gets_a_real_gradient_without_declaring_anything():
    seen = []

    class Product(CustomOp):
        def forward(self, ctx, a, b):
            ctx.save_for_backward(a, b)
            return a * b

        def backward(self, ctx, g):
            seen.append(g)
            a, b = ctx.saved_tensors
            return g * b, g * a

    x, y = T.vector(), T.vector()
    gx, gy = function([x, y], grad((V * Product()(T.exp(x), y)).sum(), [x, y]))(V, 2 * V)
    assert_allclose([gx, gy], [2 * V * V * np.exp(V), V * np.exp(V)])
    assert_allclose(seen, [V])


def test_an_op_on_a_parameter_trains():
    rng = np.random.RandomState(0)
    start, data, target = rng.randn(2, 10), rng.randn(64, 10), rng.randn(64, 2)
    w, x, y = graphc.shared(start), T.matrix(), T.matrix()
    loss = abs(T.dot(x, Square()(w).T) - y).mean()
    step = function([x, y], loss, updates=[(w, w - 0.1 * grad(loss, w))])
    expected = start.copy()
    for _ in range(10):
        step(data, target)
        expected -= 0.1 * 2 * expected * (np.sign(data @ (expected**2).T - target).T @ data) / target.size
    assert_allclose(w.get_value(), expected)


def test_one_op_used_twice_keeps_a_context_for_each_use():
    square, x = Square(), T.vector()
    assert_allclose(grad(square(square(x)).sum(), x).eval({x: V}), 4 * V**3)
    assert square.runs == (2, 2)


def test_an_identity_layer_adds_a_label_dependent_term_and_logs_norms():
    norms = []

    class Nudge(CustomOp):
        def forward(self, ctx, h, labels):
            ctx.save_for_backward(labels)
            return h

        def backward(self, ctx, g):
            norms.append(np.linalg.norm(g))
            return g + 0.5 * ctx.saved_tensors[0], None

    x, labels = T.vector(), T.ivector()
    g = grad(3 * Nudge()(T.nnet.relu(x), labels).sum(), x)
    assert_allclose(g.eval({x: V, labels: np.int32([0, 1, 2, 4])}), [3, 0, 4, 5])
    assert_allclose(norms, [6])


def test_each_method_runs_once_a_call_whatever_the_shapes_and_never_at_compile_time():
    square, x = Square(), T.vector()
    cost = square(x).sum() + square(T.constant(V)).sum()
    f = function([x], [cost, grad(cost, x), grad(cost, x)])
    assert square.runs == (0, 0)
    for calls, n in enumerate([4, 3, 1, 0, 4], 1):
        assert_allclose(f(V[:n])[2], 2 * V[:n])
        assert square.runs == (2 * calls, calls)


def test_arrays_that_it_keeps_stay_valid():
    kept = []

    class Keeper(CustomOp):
        def forward(self, ctx, x):
            kept.extend([x, x + 1])
            return kept[-1]

    x = T.vector()
    f = function([x], [(Keeper()(2 * x) * 3).cumsum(), Keeper()(x)])
    for k in range(3):
        f(V + k)[1][:] = 0
    del f
    gc.collect()
    wanted = [factor * (V + k) + extra for k in range(3) for factor in (1, 2) for extra in (0, 1)]
    assert sorted(map(list, kept)) == sorted(map(list, wanted))


def test_it_cannot_corrupt_its_inputs_or_a_result_that_it_returned_earlier():
    scratch = np.zeros(4)

    class Vandal(CustomOp):
        def forward(self, ctx, x):
            scratch[:] = x
            x[:] = 0
            return scratch

        def backward(self, ctx, g):
            g *= 2
            return g

    x, w, given = T.vector(), graphc.shared(V), V.copy()
    hidden = 3 * x
    total = Vandal()(x) + Vandal()(w) + Vandal()(hidden) + hidden + x
    assert_allclose(function([x], [total, grad((total * x).sum(), x)])(given), [9 * V, 21 * V])
    assert_array_equal([given, w.get_value()], [V, V])


def test_a_context_is_freed_after_the_call():
    contexts = []

    class Watched(Square):
        def forward(self, ctx, x):
            contexts.append(weakref.ref(ctx))
            return super().forward(ctx, x)

    x = T.vector()
    f = function([x], grad(Watched()(x).sum(), x))
    f(V)
    assert [context() for context in contexts] == [None]


def test_lengths_come_from_what_forward_returns():
    class Positives(CustomOp):
        def output_types(self, x):
            return [T.TensorType(x.dtype, [False, False]), T.lvector]

        def forward(self, ctx, x):
            ctx.size, (ctx.where,) = len(x), np.nonzero(x > 0)
            return x[ctx.where, None], ctx.where

        def backward(self, ctx, g, g_where):
            assert g_where.shape == ctx.where.shape and not g_where.any()
            return np.bincount(ctx.where, g[:, 0], ctx.size)

    x = T.vector()
    column, where = Positives()(x)
    f = function([x], [column * x, where, grad((column * V).sum(), x)])
    for value in (V, -V, -abs(V), abs(V)):
        product, found, slope = f(value)
        assert_allclose(product, np.outer(value[value > 0], value))
        assert_array_equal(found, np.flatnonzero(value > 0))
        assert_allclose(slope, V.sum() * (value > 0))


def test_a_gradient_is_cast_summed_over_axes_of_length_one_or_none():
    class Add(CustomOp):
        def forward(self, ctx, a, b, c):
            return a + b + c

        def backward(self, ctx, g):
            return g.astype("float64"), g, None

    a, b, c = T.fmatrix(), T.fmatrix(), T.fscalar()
    f = function([a, b, c], grad(Add()(a, b, c).sum(), [a, b, c]))
    ga, gb, gc = f(np.ones((3, 2), "float32"), np.ones((1, 2), "float32"), 1)
    assert (ga.dtype, gb.tolist(), gc) == ("float32", [[3, 3]], 0)


def test_an_op_may_call_another_compiled_function_that_updates_other_state():
    a, count = T.vector(), graphc.shared(0)
    inner = function([a], grad(Square()(a).sum(), a), updates={count: count + 1})

    class Outer(Square):
        def forward(self, ctx, x):
            return super().forward(ctx, inner(x) / 2)

    slope = grad(Outer()(Square()(a)).sum(), a)
    assert_allclose(function([a], slope)(V), 4 * V**3)
    with pytest.raises(RuntimeError, match="inside a call that updates it"):
        function([a], slope, updates={count: count + 10})(V)
    assert count.get_value() == 1


def test_threads_keep_their_contexts_apart():
    x = T.vector()
    f = function([x], grad(Square()(Square()(x)).sum(), x))
    values = [np.full(5000, float(k)) for k in range(40)]
    with ThreadPoolExecutor(3) as pool:
        assert_allclose(list(pool.map(f, values)), 4 * np.array(values) ** 3)


def test_derivatives_that_do_not_exist_are_explained():
    x = T.vector()
    with pytest.raises(NullTypeGradError, match=r"MovingMean has no `backward`.*disconnected_grad"):
        grad(MovingMean()(x, graphc.shared(0.0)), x)
    first = grad(Square()(x).sum(), x)
    with pytest.raises(NullTypeGradError, match=r"Square.backward.*custom_gradient"):
        grad(first.sum(), x)
    with pytest.raises(NullTypeGradError, match=r"Square has no forward derivative.*rop_overrides"):
        graphc.Rop(Square()(x), x, x)


@pytest.mark.parametrize(
    ("method", "body", "error", "words"),
    [
        ("backward", lambda g: (g, g), ValueError, "2 results.*1 inputs.*Return one"),
        ("backward", lambda g: g[None], TypeError, r"\(1, 4\).*\(4,\).*sum over"),
        ("backward", lambda g: g[:2], ValueError, r"\(2,\).*\(4,\).*input's shape"),
        ("backward", lambda g: "g", TypeError, "str.*NumPy array"),
        ("forward", lambda x: x.astype("float32"), TypeError, "float32.*float64.*output_types"),
        ("forward", lambda x: x.sum(), TypeError, r"shape \(\).*output_types"),
        ("forward", lambda x: x[1:], ValueError, r"\(3,\).*\(4,\).*output_types"),
        ("forward", lambda x: (x, x), ValueError, "2 results.*Declare"),
        ("forward", lambda x: None, TypeError, "None.*NumPy array"),
    ],
)
def test_a_faulty_method_is_named_and_changes_no_state(method, body, error, words):
    faulty = variant(Square, **{method: lambda self, ctx, x: body(x)})
    w, steps = graphc.shared(V), graphc.shared(0)
    step = function([], [], updates=[(steps, steps + 1), (w, w - grad(faulty(w).sum(), w))])
    with pytest.raises(error, match=f"(?s)Faulty.{method} .*{words}") as caught:
        step()
    assert "faulty(w)" in str(caught.value)
    assert (steps.get_value(), w.get_value().tolist()) == (0, V.tolist())


@pytest.mark.parametrize("method", ["forward", "backward"])
@pytest.mark.parametrize("kind", [KeyError, KeyboardInterrupt])
def test_an_exception_arrives_as_itself_and_the_function_works_afterwards(method, kind):
    pending = [error := kind("oops")]

    def flaky(self, ctx, x):
        if pending:
            raise pending.pop()
        return getattr(Square, method)(self, ctx, x)

    w = graphc.shared(V)
    step = function([], [], updates={w: grad(variant(Square, **{method: flaky})(w).sum(), w)})
    with pytest.raises(kind) as caught:
        step()
    assert caught.value is error
    assert traceback.extract_tb(error.__traceback__)[-1].name == "flaky"
    assert_array_equal(w.get_value(), V)
    with ThreadPoolExecutor(1) as pool:  # another thread would wait for a lock that was left held
        pool.submit(step).result(30)
    assert_array_equal(w.get_value(), 2 * V)


def test_malformed_classes():
    x = T.vector()
    with raises(TypeError, "CustomOp", "forward"):
        CustomOp()(x)
    with raises(TypeError, "Square", "output_types"):
        Square()()
    with pytest.raises(TypeError, match=r"Faulty.output_types.*tensor types"):
        variant(Square, output_types=lambda self, x: ["float64"])(x)
    with pytest.raises(TypeError, match=r"Faulty.forward.*\(3,\).*float64\[1\]"):
        variant(Square, output_types=lambda self, x: x.clone(broadcastable=[True]))(x).eval({x: V[:3]})
