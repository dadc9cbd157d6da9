import ctypes
import gc
import mmap
import os
import threading

import numba
import numpy as np
import pytest
from numba.core.runtime import _nrt_python, rtsys
from numpy.testing import assert_allclose, assert_array_equal

import graphc
import graphc.tensor as T

V = np.array([1.0, -2.0, 0.5, 3.0])
M = np.arange(12.0).reshape(3, 4)


def jitted(itypes, otypes, signature=None, **options):
    return lambda function: graphc.as_op(itypes, otypes, **options)(numba.njit(signature)(function))


@jitted([T.dvector], [T.dvector])
def positives(x):
    return x[x > 0]


@jitted([T.dvector], [T.dvector], infer_shape=lambda node, shapes: shapes)
def roots(x):
    if len(x) and x.min() < 0:
        raise ValueError("negative", x.min())
    return np.sqrt(x)


def test_lengths_come_from_the_result(mode):
    x = T.dvector()
    f = graphc.function([x], 2 * positives(x + 1))
    for value in (V, -abs(V) - 1, V[:0], np.resize(V, 100_001)):
        assert_array_equal(f(value), 2 * (value + 1)[value > -1])


def test_python_does_not_run(monkeypatch):
    x = T.dvector()
    monkeypatch.setattr(type(positives), "perform", lambda *_: pytest.fail("ran in Python"))
    assert_array_equal(graphc.function([x], positives(x), mode="native")(V), [1, 0.5, 3])


def test_results_of_any_layout(mode):
    @jitted([T.dmatrix], [T.dmatrix, T.dmatrix, T.dmatrix, T.dvector, T.dscalar])
    def views(x):
        return x, x.T, x[::-1, 1::2], x[:, 0], np.asarray(x.size * 1.0)

    x = T.dmatrix()
    f = graphc.function([x], views(x.T))
    for value in (M, M[:, :0]):
        m = value.T
        for got, expected in zip(f(value), [m, m.T, m[::-1, 1::2], m[:, 0], m.size], strict=True):
            assert_array_equal(got, expected)


def test_scalars_are_numbers_and_narrow_results_widen(mode):
    flags = T.TensorType("bool", [False])

    @jitted([flags, T.iscalar, T.fvector], [flags, T.lscalar, T.dvector, T.TensorType("bool", [])])
    def mixed(mask, n, x):
        return ~mask, np.int32(len(range(n))), x[:n], mask[0]

    inputs = [flags(), T.iscalar(), T.fvector()]
    got = graphc.function(inputs, mixed(*inputs))(V > 0, 2, np.float32(V))
    for a, b in zip(got, [V <= 0, np.int64(2), V[:2], np.True_], strict=True):
        assert_array_equal(a, b, strict=True)


def test_signatures_defaults_and_star_arguments(mode):
    x = T.dvector()
    typed = jitted([T.dvector, T.iscalar], T.dscalar, "float64(float64[:], int64)")(lambda a, i: a[i])
    default = jitted(T.dvector, T.dscalar)(lambda a, i=3: a[i])
    starred = jitted([T.dvector] * 3, T.dscalar)(lambda a, *rest: a[0] + rest[1][0])
    assert graphc.function([x], [typed(x, 1), default(x), starred(x, x, 2 * x)])(V) == [-2, 3, 3]
    with pytest.raises(TypeError, match="None of the signatures"):
        jitted(T.dvector, T.dscalar, "float64(float64)")(lambda a: a)(x).eval({x: V})


def test_object_mode_runs_in_python(mode):
    x = T.dvector()
    op = graphc.as_op(T.dvector, T.dvector)(numba.jit(forceobj=True)(lambda a: np.array(sorted(a))))
    assert_array_equal(op(x).eval({x: V}), np.sort(V))


def test_an_input_that_is_only_read_is_passed_read_only():
    compiled, x = numba.njit(lambda a: np.dot(a, a) + a.flat[0] + np.sum(a)), T.dvector()
    assert graphc.function([x], graphc.as_op(T.dvector, T.dscalar)(compiled)(x), mode="native")(V) == 17.75
    assert [kind.mutable for (kind,) in compiled.signatures] == [False]


def assigns(x):
    x[0, 0] = 9
    return x


def adds(x):
    x += 9
    return x


def writes_flat(x):
    x.flat[0] = 9
    return x


def writes_a_view(x):
    np.ascontiguousarray(x)[0, 0] = 9
    return x


@numba.njit
def fill(x):
    np.fill_diagonal(x, 9)


def calls_a_writer(x):
    fill(x)
    return x


@pytest.mark.parametrize("function", [assigns, adds, writes_flat, writes_a_view, calls_a_writer])
def test_a_function_that_writes_to_its_input_gets_a_copy(mode, function):
    x, value = T.dmatrix(), M.copy()
    assert jitted(T.dmatrix, T.dmatrix)(function)(x).eval({x: value})[0, 0] == 9
    assert_array_equal(value, M)


@pytest.mark.parametrize(
    "otypes, error, words",
    [
        (T.dmatrix, TypeError, r"returns float64\[\?\] for output 0"),
        (T.fvector, TypeError, r"returns float64\[\?\] for output 0"),
        ([T.dvector] * 2, ValueError, "returned 1 results"),
        (T.TensorType("float64", [True]), TypeError, r"returned float64 of shape \(4,\)"),
    ],
)
def test_a_result_that_breaks_the_declared_type(mode, otypes, error, words):
    @jitted(T.dvector, otypes)
    def same(x):
        return x

    x = T.dvector()
    with pytest.raises(error, match=f"'same' {words}"):
        graphc.function([x], same(x))(V)


def test_an_axis_declared_to_have_length_one_broadcasts(mode):
    x = T.dmatrix()
    first = jitted(T.dmatrix, T.drow)(lambda a: a[:1])
    assert_array_equal((x - first(x)).eval({x: M}), M - M[:1])


def test_typing_errors_name_the_line(mode):
    x = T.dvector()
    with pytest.raises(numba.TypingError, match="missing") as caught:
        jitted(T.dvector, T.dvector)(lambda a: a.missing)(x).eval({x: V})
    assert "lambda a: a.missing" in caught.value.__notes__[0]
    with pytest.raises(TypeError, match="returns none"):
        jitted(T.dvector, T.dvector)(lambda a: None)(x).eval({x: V})


def test_an_exception_arrives_as_itself_and_changes_no_state(mode):
    total, calls, x = graphc.shared(np.zeros(4)), graphc.shared(0), T.dvector()
    step = graphc.function([x], [], updates=[(calls, calls + 1), (total, total + roots(x))])
    with pytest.raises(ValueError) as caught:
        step(V)
    assert caught.value.args == ("negative", -2.0)
    assert calls.get_value() == 0 and not total.get_value().any()
    step(V * V)
    assert_allclose(total.get_value(), abs(V))


def test_inside_scan_and_under_ifelse(mode):
    x = T.dvector()
    path, _ = graphc.scan(lambda s: roots(s) - 1, outputs_info=[x], n_steps=2)
    f = graphc.function([x], graphc.ifelse(x.min() >= 0, path[-1], x))
    assert_allclose(f([25, 4]), [1, 0])
    assert_allclose(f(V), V)
    with pytest.raises(ValueError, match="negative"):
        f([0, 0])


def test_custom_gradient_supplies_a_gradient(mode):
    @graphc.custom_gradient
    def smooth_roots(x):
        y = roots(x)
        return y, lambda g: g / (2 * y)

    x = T.dvector()
    assert_allclose(graphc.grad(smooth_roots(x * x).sum(), x).eval({x: V}), np.sign(V))


def test_numba_compiles_once_for_an_op():
    compiled, x = numba.njit(lambda a: a[1:]), T.dvector()
    op = graphc.as_op(T.dvector, T.dvector)(compiled)
    graphc.function([x], op(x), mode="native")(V)
    with numba.core.event.install_recorder("numba:compile") as recorder:
        assert_array_equal(graphc.function([x], op(op(x)), mode="native")(V[1:]), V[3:])
    assert recorder.buffer == []


def test_the_gil_is_released():
    holds_gil = ctypes.CFUNCTYPE(ctypes.c_int)(("PyGILState_Check", ctypes.pythonapi))
    x = T.dvector()
    whole = jitted(T.dvector, T.iscalar)(lambda a: holds_gil())
    each = graphc.elementwise(lambda a: holds_gil())
    assert graphc.function([x], whole(x), mode="native")(V) == 0
    assert not graphc.function([x], each(x), mode="native")(np.zeros(100_000)).any()


def test_threads_share_a_function():
    x, results = T.dvector(), {}
    f = graphc.function([x], roots(positives(x)).sum(), mode="native")

    def work(n):
        results[n] = {float(f(np.full(1000 * n, 4.0))) for _ in range(100)}

    threads = [threading.Thread(target=work, args=(n,)) for n in (1, 2, 3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == {1: {2000}, 2: {4000}, 3: {6000}}


def test_numbas_memory_is_all_freed():
    @jitted(T.dvector, [T.dvector, T.dvector])
    def both(x):
        x[0] = 0
        return x, positives_of(x)

    positives_of, x = numba.njit(lambda a: a[a > 0]), T.dvector()
    f = graphc.function([x], both(x), mode="native")
    f(V)
    _nrt_python.memsys_enable_stats()
    try:
        before = rtsys.get_allocation_stats()
        for _ in range(100):
            f(V)
        after = rtsys.get_allocation_stats()
    finally:
        _nrt_python.memsys_disable_stats()
    assert after.alloc - before.alloc == after.free - before.free >= 200


@pytest.mark.skipif(not os.path.exists("/proc/self/statm"), reason="needs /proc")
def test_memory_is_flat_over_calls_that_succeed_and_calls_that_fail():
    def resident_bytes():
        with open("/proc/self/statm") as file:
            return int(file.read().split()[1]) * mmap.PAGESIZE

    @jitted([T.dvector, T.lscalar], [T.dvector, T.TensorType("float64", [True])])
    def head(x, n):
        x[0] = 1
        return x + 1, x[:n]

    x, n, value = T.dvector(), T.lscalar(), np.ones(1 << 17)
    f = graphc.function([x, n], head(x, n)[0], mode="native")

    def calls(count):
        for _ in range(count):
            f(value, 1)
            with pytest.raises(TypeError, match="output 1"):
                f(value, 2)
            gc.collect(1)  # a traceback holds the arrays, in a cycle
        return resident_bytes()

    before = calls(3)
    assert calls(100) - before < 20 * value.nbytes


def test_a_result_that_changes_length_in_a_differentiated_loop_needs_a_checkpoint():
    positives = graphc.as_op([T.dvector], [T.dvector])(numba.njit(lambda row: row[row > 0]))
    rows, w = T.dmatrix(), T.dscalar()

    def slope(wrapper):
        step = wrapper(lambda row: (positives(row) * w).sum())
        return graphc.grad(graphc.map(step, rows)[0].sum(), w).eval({rows: [[1, -2], [3, 4]], w: 1})

    with pytest.raises(ValueError, match="unless the op is in a `checkpoint`"):
        slope(lambda step: step)
    assert slope(graphc.checkpoint) == 8
