"""Memory stays bounded over many calls, functions and lengths."""

import gc
import itertools
import pickle
import time
import weakref

import numpy as np
import pytest
from runtime.memory import resident_megabytes

import graphc
import graphc.tensor as T
from graphc.codegen.llvm import jit
from graphc.codegen.llvm.target import host
from graphc.runtime.native import allocator
from graphc.runtime.variants import patterns

x, y = T.vector("x"), T.vector("y")


def growth(action, first, then):
    """In megabytes, over the second of two runs."""
    sizes = []
    for numbers in (range(first), range(first, first + then)):
        for number in numbers:
            action(number)
        gc.collect()
        sizes.append(resident_megabytes())
    return sizes[1] - sizes[0]


def test_a_function_goes_without_a_collection():
    gc.disable()
    try:
        f = graphc.function([x], x + 1)
        f([1.0]), f(np.ones(2))
        alive, loaded = weakref.ref(f), len(jit._linked) - len(jit._dropped)
        del f
        assert alive() is None
        assert len(jit._linked) - len(jit._dropped) == loaded - 2
    finally:
        gc.enable()


def test_hundreds_of_lengths_need_a_few_variants():
    f, rng = graphc.function([x, y], x.sum() - y.sum()), np.random.default_rng(0)
    for m, n in [(n, n) for n in range(2, 100)] + rng.integers(2, 500, (500, 2)).tolist():
        assert f(np.ones(m), np.ones(n)) == m - n
    assert len(f._runner.variants.kept) == 3


def test_old_variants_make_way_and_come_back(monkeypatch):
    monkeypatch.setattr(patterns, "MOST_VARIANTS", 4)
    f = graphc.function([x, y], x.sum() - y.sum())
    for m, n in [*itertools.product([0, 1, 5], repeat=2)] * 2:
        assert f(np.ones(m), np.ones(n)) == f(np.ones(m), np.ones(n)) == m - n
    assert len(f._runner.variants.kept) == 4


@pytest.mark.slow
def test_a_million_calls():
    count, values = graphc.shared(0), np.ones(3)
    f = graphc.function([x], [x * 2, x.sum()], updates={count: count + 1})
    assert growth(lambda _: f(values), 1000, 1_000_000) < 2


@pytest.mark.slow
def test_hundreds_of_functions_compiled_and_dropped():
    assert growth(lambda n: graphc.function([x], T.exp(x * n).sum())(np.zeros(3)), 100, 500) < 3


@pytest.mark.slow
def test_hundreds_of_lengths_leave_memory_bounded():
    f, values = graphc.function([x], T.cumsum(x)[::-1] * 2), np.ones(1 << 20)
    lengths = np.random.default_rng(0).permutation(1 << 20)
    # A block kept for each length would come to thousands.
    assert growth(lambda n: f(values[: lengths[n]]), 100, 500) < 100


@pytest.mark.slow
def test_the_linker_forgets_dropped_code():
    code = jit.compile_object("define i64 @one() { ret i64 1 }", host())
    assert growth(lambda _: jit.Library(code, ["one"]), 100, 2000) < 3


@pytest.mark.slow
def test_dropped_models_with_large_values_do_not_pile_up():
    before, peak = resident_megabytes(), 0
    for _ in range(60):
        w = graphc.shared(np.ones(5 << 20))
        graphc.function([x], (w[:2] * x).sum() + T.constant(np.ones(5 << 20))[0])(np.ones(2))
        peak = max(peak, resident_megabytes() - before)
    assert peak < 500  # of 4,800 in all


@pytest.mark.slow
def test_dropped_copies_of_a_large_model_do_not_pile_up():
    pickled = pickle.dumps(graphc.function([x], graphc.shared(np.ones(5 << 20)) @ x))
    before, peak = resident_megabytes(), 0
    for _ in range(60):
        pickle.loads(pickled)
        peak = max(peak, resident_megabytes() - before)
    assert peak < 500  # of 2,400 in all


@pytest.mark.slow
def test_memory_that_calls_no_longer_use_goes_back():
    n = T.lscalar()
    f = graphc.function([n], T.ones((n,), "int8"))
    f(2)
    before = resident_megabytes()
    for megabytes in (40, 60, 90, 130):
        f(megabytes << 20)
    deadline = time.monotonic() + 10 * allocator.SECONDS_BETWEEN_SWEEPS
    while resident_megabytes() - before > 35:
        assert time.monotonic() < deadline
        assert f(1000).sum() == 1000
        time.sleep(0.1)
