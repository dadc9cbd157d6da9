"""The programs that test_concurrency.py runs: `python scenarios.py NAME MODE`."""

import hashlib
import os
import signal
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
from numpy.testing import assert_allclose

import graphc
import graphc.tensor as T

# Long enough that a call releases the GIL and uses the pool.
LONG = 300_000


def in_threads(work, count=4):
    start = threading.Barrier(count)

    def run(number):
        start.wait()
        work(number)

    with ThreadPoolExecutor(count) as pool:
        list(pool.map(run, range(count)))


def in_child(work):
    child = os.fork()
    if not child:
        signal.alarm(30)
        try:
            work()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0


def threads_share_a_function():
    x = T.vector()
    f = graphc.function([x], (T.tanh(x) - x.mean()).sum())

    def work(number):
        for length in [number + 1, LONG + number, 50 * number + 2] * 8:
            assert_allclose(f(np.full(length, number + 1.0)), length * (np.tanh(number + 1) - number - 1))

    in_threads(work)


def threads_lose_no_update():
    count, totals = graphc.shared(0), graphc.shared(np.zeros(LONG))
    updates = [(count, count + 1), (totals, totals + 1)]
    # Opposite orders would deadlock if locks were taken as listed.
    steps = [graphc.function([], [count, totals.mean()], updates=u) for u in (updates, updates[::-1])]
    seen = []
    in_threads(lambda number: seen.extend(list(map(float, steps[number % 2]())) for _ in range(40)))
    assert sorted(seen) == [[n, n] for n in range(160)]


def a_failure_releases_its_locks():
    w, i = graphc.shared(np.zeros(3)), T.lscalar()
    f = graphc.function([i], updates={w: T.inc_subtensor(w[i], 1)})

    def work(number):
        for _ in range(50):
            with suppress(IndexError):
                f(number)

    in_threads(work, 5)
    assert w.get_value().tolist() == [50, 50, 50]


def a_child_inherits_functions():
    x, count = T.vector(), graphc.shared(0)
    f = graphc.function([x], T.exp(x).sum(), updates={count: count + 1})
    assert f(np.zeros(LONG)) == LONG

    def work():
        assert [f(np.zeros(n)) for n in (LONG, LONG + 1)] == [LONG, LONG + 1]
        assert graphc.function([], count * 2)() == 6

    in_child(work)
    assert (f(np.zeros(LONG)), count.get_value()) == (LONG, 2)


def a_fork_during_calls_leaves_no_lock_held():
    count, totals = graphc.shared(0), graphc.shared(np.zeros(LONG))
    step = graphc.function([], count - totals.mean(), updates={count: count + 1, totals: totals + 1})
    finished = threading.Event()

    def check():
        assert step() == 0

    def work(number):
        while number and not finished.is_set():
            check()
            if number == 2:
                assert graphc.function([], count * 0 + 1)() == 1
        try:
            for _ in range(0 if number else 10):
                in_child(check)
        finally:
            finished.set()

    in_threads(work, 3)


def an_interrupt_never_splits_the_updates():
    first, second = graphc.shared(np.zeros(LONG)), graphc.shared(0.0)
    step = graphc.function([], updates={first: first + 1, second: second + 1})
    step()
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    for attempt in range(1, 201):
        with suppress(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, attempt * 1e-5)
            while True:
                step()
        assert (first.get_value() == second.get_value()).all()
    other = threading.Thread(target=step, daemon=True)
    other.start()
    other.join(10)
    assert not other.is_alive(), "an interrupted call kept a lock"


def print_digest():
    x, i = T.fmatrix(), T.lvector()
    cost = (T.nnet.softmax(x)[i] * T.tanh(x)).sum()
    f = graphc.function([x, i], [cost, graphc.grad(cost, x), x.sum(axis=0), x.var(axis=1), x.argmax()])
    rng = np.random.default_rng(0)
    results = f(rng.standard_normal((1001, 515), "float32"), rng.integers(50, size=1001))
    print(hashlib.sha256(b"".join(result.tobytes() for result in results)).hexdigest())


if __name__ == "__main__":
    name, graphc.config.mode = sys.argv[1:]
    globals()[name]()
    print("passed")
