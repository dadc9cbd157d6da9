"""Reference counts and memory stay flat, over calls that succeed and calls that fail."""

import gc
import sys
import weakref
from contextlib import suppress

import numpy as np
import pytest
from runtime.memory import resident_megabytes

import graphc
import graphc.tensor as T

pytestmark = pytest.mark.usefixtures("mode")


def make():
    x, y, i, scale = T.vector("x"), T.vector("y"), T.lvector("i"), T.scalar("scale")
    w = graphc.shared(np.zeros(1))
    running = T.cumsum(x * scale + y)
    # This index is known only after the work above is done, so a failure has memory to give back.
    picked = running[i + (running[-1] < 0)]
    return graphc.function([x, y, i, scale], [running, picked], updates={w: running}), w


def exercise(f, x, y, good, bad, short, scale):
    f(x, y, good, scale)
    f(x[::-1], y, [0, 1], scale=scale)
    for error, arguments in [
        (IndexError, (x, y, bad, scale)),
        (ValueError, (x, short, good, scale)),
        (TypeError, (x, y, x, scale)),
        (TypeError, (x, y)),
    ]:
        with suppress(error):
            f(*arguments)
            pytest.fail(f"no {error.__name__}")


def arguments_of(length):
    return (
        np.ones(length),
        np.ones(length),
        np.array([0, 1]),
        np.array([0, length]),
        np.ones(2),
        float(length),
    )


def test_reference_counts_and_python_objects_stay_flat():
    f, w = make()
    arguments = arguments_of(5)
    watched = [*arguments, f, w, np.dtype("float64"), np.dtype("int64"), np.ndarray]

    def counts_after(rounds):
        for _ in range(rounds):
            exercise(f, *arguments)
        gc.collect()
        return [sys.getrefcount(item) for item in watched], sys.getallocatedblocks()

    references, blocks = counts_after(50)
    later_references, later_blocks = counts_after(500)
    assert later_references == references
    assert later_blocks - blocks < 250


def test_resident_memory_stays_flat():
    f, _ = make()
    arguments = arguments_of(1 << 17)

    def megabytes_after(rounds):
        for _ in range(rounds):
            exercise(f, *arguments)
        gc.collect()
        return resident_megabytes()

    before = megabytes_after(10)
    # Each array takes a megabyte, so to lose one in each round is to lose a hundred.
    assert megabytes_after(100) - before < 25


def test_nothing_keeps_arguments_results_or_old_values_alive():
    f, w = make()
    x, y, good, *_ = arguments_of(5)
    f(x, y, good, 1.0)
    watched = [weakref.ref(a) for a in (x, w.get_value(borrow=True), *f(x, y, good, 1.0))]
    del x
    assert [reference() for reference in watched] == [None] * 4


def test_a_dropped_function_is_freed_with_its_shared_values():
    f, w = make()
    exercise(f, *arguments_of(5))
    watched = [weakref.ref(f), weakref.ref(w.get_value(borrow=True))]
    del f, w
    gc.collect()
    assert [reference() for reference in watched] == [None, None]
