"""Functions called from `numba.njit` code."""

import gc
import os
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numba
import numpy as np
import pytest
from numba.core.errors import TypingError
from numpy.testing import assert_allclose, assert_array_equal
from runtime.memory import resident_megabytes

import graphc
import graphc.tensor as T

x, y = T.vector("x"), T.vector("y")


@numba.njit(nogil=True)
def call(f, *arguments):
    return f(*arguments)


@numba.njit(nogil=True)
def repeat(f, point, count):
    total = 0.0
    for _ in range(count):
        total += f(point)[0]
    return total


def python_calls_in(action):
    seen = []
    sys.setprofile(lambda frame, event, _: event == "call" and seen.append(frame.f_code.co_name))
    try:
        action()
    finally:
        sys.setprofile(None)
    return len(seen)


def test_a_closure_gives_numbers_and_arrays_at_any_length():
    cost = T.sum(T.sin(x) ** 2)
    f = graphc.function([x], [cost, graphc.grad(cost, x), T.outer(x, x[1:]) > 1])
    closure = numba.njit(lambda point: f(point))
    for length in [5, 5, 0, 1, 7, 300, 1, 0]:
        point = np.linspace(0, 2, length)
        value, gradient, table = closure(point)
        assert type(value) is float
        assert_allclose(value, np.sum(np.sin(point) ** 2))
        assert_allclose(gradient, np.sin(2 * point), atol=1e-15)
        assert_array_equal(table, np.outer(point, point[1:]) > 1, strict=True)


@pytest.mark.parametrize("updates", [False, True])
def test_no_python_runs_between_calls(updates):
    w = graphc.shared(1.0)
    f, point = graphc.function([x], x * w, updates={w: w + 1} if updates else {}), np.ones(3)
    assert repeat(f, point, 4) == (10 if updates else 4)
    assert python_calls_in(lambda: repeat(f, point, 1)) == python_calls_in(lambda: repeat(f, point, 100))
    assert w.get_value() == (106 if updates else 1)


def test_shared_variables_are_read_at_their_present_values(mode):
    w = graphc.shared(np.arange(3.0))
    f, step = graphc.function([x], x + w.sum()), graphc.function([], updates={w: w * 2})
    for change, expected in [
        (lambda: None, 3),
        (step, 6),
        (lambda: w.set_value(np.ones(9)), 9),
        (lambda: w.get_value(borrow=True).fill(2), 18),
    ]:
        change()
        assert repeat(f, np.zeros(1), 3) == 3 * expected


def test_a_failed_check_raises_as_usual_and_stores_nothing():
    count = graphc.shared(0)
    picked = x[T.cast(x, "int64")]
    for updates in ({}, {count: count + 1}):
        f = graphc.function([x], picked, updates=updates)
        assert repeat(f, np.ones(2), 2) == 2
        with pytest.raises(IndexError, match=r"(?s)7.*picked = x"):
            repeat(f, np.full(2, 7.0), 2)
        assert repeat(f, np.ones(2), 2) == 2
    assert count.get_value() == 4


def test_random_draws_are_those_of_calls_from_python():
    f, twin = (graphc.function([x], x + T.random.RandomStreams(1).normal(x.shape)) for _ in range(2))
    assert repeat(f, np.zeros(2), 5) == sum(twin(np.zeros(2))[0] for _ in range(5))


def test_threads_lose_no_update_and_see_only_whole_values():
    w = graphc.shared(np.zeros(5000))
    step = graphc.function([x], x, updates={w: T.inc_subtensor(w[:2], x[0])})
    spread = graphc.function([x], x * (w[0] - w[1]))
    with ThreadPoolExecutor(4) as pool:
        totals = pool.map(lambda f: repeat(f, np.ones(1), 2000), [step, spread, step, spread])
    assert list(totals) == [2000, 0, 2000, 0]
    assert w.get_value()[:3].tolist() == [4000, 4000, 0]


def test_an_argument_is_not_kept_alive_and_results_outlive_it():
    f = graphc.function([x], x * 2)
    results, alive = [call(f, np.full(3, float(n))) for n in range(3)], weakref.ref(f)
    del f
    gc.collect()
    assert alive() is None
    assert [result.tolist() for result in results] == [[0] * 3, [2] * 3, [4] * 3]


@pytest.mark.parametrize(
    ("f", "arguments", "message"),
    [
        (graphc.function([x], x), [np.ones((2, 2))], "'x'.*expected 1 axes, but got 2"),
        (graphc.function([x, y], x + y), [np.ones(2)], "pass 2 arguments by position.*'y'"),
        (graphc.function([i := T.ivector("i")], i), [np.ones(2)], "int32 cannot hold every float64"),
        (graphc.function([graphc.In(x, strict=True)], x), [np.ones(2, "float32")], "exactly float64"),
        (graphc.function([x], x), ["text"], "expected an array or a number"),
        (graphc.function([x], {"x": x}), [np.ones(2)], "dictionary of outputs"),
        (
            graphc.function([graphc.In(x, value=[1.0], update=x + 1)], x),
            [np.ones(2)],
            "input with an `update`",
        ),
    ],
)
def test_a_bad_call_is_refused_when_numba_compiles(f, arguments, message):
    with pytest.raises(TypingError, match=message):
        call(f, *arguments)


@pytest.mark.slow
def test_arguments_are_converted_as_they_are_from_python():
    m, n, scale, flag = T.matrix("m"), T.bscalar("n"), T.fscalar("scale"), T.scalar("flag", "bool")
    f = graphc.function([m, n, scale, flag], [T.switch(flag, m * scale + n, 0), n, ~flag])
    clean = np.arange(12.0).reshape(3, 4)
    frozen = np.frombuffer(clean.tobytes()).reshape(3, 4)
    for given in [clean.T, clean[::-1, ::2], clean.astype("int16"), frozen, clean[:0, ::2]]:
        for _ in range(2):
            result, *numbers = call(f, given, -3, 0.5, True)
            assert_array_equal(result, given * 0.5 - 3, strict=True)
            assert numbers == [-3, False]
    assert call(f, clean, np.array(2, "int8"), 1, 0)[1:] == (2, True)
    assert call(f, clean, 0, 0.1, True)[0][0, 1] == np.float32(0.1)
    for n_value, scale_value, name in [(300, 0.5, "'n'"), (3, 1e300, "'scale'")]:
        with pytest.raises(TypeError, match=f"{name}.*cannot hold this"):
            call(f, clean, n_value, scale_value, True)


@pytest.mark.slow
def test_ops_in_python_and_in_numba():
    def halve(values):
        if values[0] < 0:
            raise ZeroDivisionError("negative")
        return values / 2

    for body in (halve, numba.njit(halve)):
        f = graphc.function([x], graphc.as_op([x.type], [x.type])(body)(x) + 1)
        assert repeat(f, np.ones(2), 4) == 6
        with pytest.raises(ZeroDivisionError, match="negative"):
            repeat(f, -np.ones(2), 4)
    few, many = (python_calls_in(lambda n=n: repeat(f, np.ones(2), n)) for n in (1, 50))
    assert few == many


@pytest.mark.slow
def test_a_function_is_an_ordinary_value_in_numba():
    double, triple = graphc.function([x], x * 2), graphc.function([x], x * 3)
    lengths = graphc.function([x, y], x + y)

    @numba.njit
    def chosen(first):
        return double if first else triple

    @numba.njit
    def total(functions, point):
        return sum([f(point)[0] for f in functions])

    @numba.njit
    def guarded(point):
        try:
            return lengths(point, np.ones(2))[0]
        except Exception:
            return -1.0

    @numba.njit(parallel=True)
    def in_parallel(count):
        result = 0.0
        for i in numba.prange(count):
            result += double(np.ones(i % 4)).sum()
        return result

    assert [chosen(True), chosen(False)] == [double, triple]
    assert total((double, triple), np.ones(1)) == 5
    assert [guarded(np.ones(n)) for n in (2, 3, 2)] == [2, -1, 2]
    assert in_parallel(400) == 1200


@pytest.mark.slow
@pytest.mark.skipif(numba.config.NUMBA_NUM_THREADS < 2, reason="needs two threads")
def test_an_error_that_numbas_threads_drop_is_printed(capfd):
    @numba.njit(parallel=True)
    def total(f):
        result = 0.0
        for i in numba.prange(8):
            result += f(np.ones(8 - i))
        return result

    total(graphc.function([x], x[1]))
    assert "IndexError: Index 1 is out of range" in capfd.readouterr().err


@pytest.mark.slow
def test_code_that_names_a_function_keeps_it():
    names = {"f": graphc.function([x], x + graphc.shared(np.ones(2)))}
    compiled = numba.njit(eval("lambda point: f(point)", names))
    compiled(np.ones(2))
    del names["f"]
    gc.collect()
    assert compiled(np.ones(1)).tolist() == [2, 2]


@pytest.mark.slow
def test_a_warm_call_does_not_wait_for_the_gil():
    f, point = graphc.function([x], x * graphc.shared(2.0)), np.ones(2)
    flags = np.zeros(2, "int64")

    @numba.njit(nogil=True)
    def work(f, flags, point):
        while not flags[0]:
            f(point)
        for _ in range(1000):
            f(point)
        flags[1] = 1

    @numba.njit
    def holding_the_gil(f, flags, point):
        flags[0] = 1
        for _ in range(30_000_000):  # noqa: SIM110
            if f(point)[0] and flags[1]:
                return True
        return False

    for compiled in (work, holding_the_gil):
        compiled(f, np.ones(2, "int64"), point)
    thread = threading.Thread(target=work, args=(f, flags, point))
    thread.start()
    threading.Event().wait(0.5)
    assert holding_the_gil(f, flags, point)
    thread.join()


@pytest.mark.slow
def test_memory_is_flat():
    f, count = graphc.function([x], x[T.cast(x, "int64")]), graphc.shared(0)
    counting = graphc.function([x], x + 1, updates={count: count + 1})
    good, bad = np.ones(2000)[::2], np.full(2000, 1e9)[::2]

    def after(rounds):
        for function in (f, counting):
            repeat(function, good, 100 * rounds)
        for _ in range(rounds):
            with suppress(IndexError):
                repeat(f, bad, 1)
        gc.collect()
        return resident_megabytes(), sys.getallocatedblocks()

    # The first rounds fill Python's cache of attribute names.
    before, later = after(2000), after(2000)
    assert later[0] - before[0] < 5 and later[1] - before[1] < 500


_CACHED = """
import sys
import numpy as np, graphc, graphc.tensor as T
x = T.vector()
f = graphc.function([x], x * float(sys.argv[1]))
f([1.0])
assert not hasattr(f, "_numba_type_") and "numba" not in sys.modules
import numba

@numba.njit(cache=True)
def call(f, point):
    return f(point)[0]

print(call(f, np.ones(1)), sum(call.stats.cache_hits.values()))
"""


@pytest.mark.slow
def test_numba_may_cache_code_that_takes_the_function_as_an_argument(tmp_path):
    (script := tmp_path / "script.py").write_text(_CACHED)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    outputs = [subprocess.check_output([sys.executable, script, n], env=environment, text=True) for n in "23"]
    assert outputs == ["2.0 0\n", "3.0 1\n"]
