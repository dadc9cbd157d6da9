"""Time and memory of a call at 1 and 10 times the size, for each loop pass: `growth.py [case ...]`.

No ratio should be much over 10. Each measurement has a process of its own, with one thread and limits on
memory and time. It needs Linux and glibc.
"""

import os
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np

import graphc
import graphc.tensor as T

sys.path.insert(0, str(Path(__file__).parent / "race"))

from probes import peak_bytes

MOST_BYTES, MOST_SECONDS = 4 << 30, 60
WIDTH = 16
# Name -> the smaller size, the shapes of the inputs for a size, and what builds the result.
CASES = {}


def case(size, shapes=lambda n: [(n, WIDTH)]):
    def register(build):
        CASES[build.__name__] = size, shapes, build
        return build

    return register


def gradient(y, x):
    return graphc.grad(T.sin(y).sum(), x)


def each(n, step):
    return graphc.map(step, T.arange(n))[0]


def filled(n, x, step):
    return graphc.foldl(step, T.arange(3, n), T.cos(x))[0]


def recurrent(xs, w, u):
    return graphc.scan(lambda x, h: T.tanh(x @ w + h @ u / 8), xs, T.zeros_like(xs[0]))[0]


def pendulum(angle, speed):
    return angle + 0.01 * speed, speed - 0.01 * T.sin(angle) + 0.0001 * (0.1 - speed)


@case(25, lambda n: [(n, 100, 8), (8, 10_000)])
def chunks(n, xs, w):
    return graphc.map(lambda x: T.argmax(x @ w, 1), xs)[0]


@case(10, lambda n: [(n, 100, 8), (8, 10_000)])
def chunks_gradient(n, xs, w):
    return gradient(graphc.map(lambda x: T.logsumexp(x @ w, 1), xs)[0], w)


@case(300, lambda n: [(100_000,)])
def rolled_early_read(n, u):
    states = [u]
    for _ in range(n):
        states.append(u := u + 0.1 * (T.roll(u, 1) - 2 * u + T.roll(u, -1)) + 0.01 * T.sin(u))
    return states[9] + u


@case(100, lambda n: [(500,)])
def rolled_one_array(n, y):
    array = np.random.default_rng(0).normal(size=(500, 500)) / 500
    for _ in range(n):
        y = T.dot(array, y)  # a new constant each time
        for _ in range(8):
            y = T.sin(y) * 0.9 + 0.1
    return y


@case(20_000)
def sparse_sgd(n, x):
    def step(i, w):
        batch = T.stack([i, i // 2, 7 * i % n])
        return w - 0.1 * graphc.grad(((w[batch] * x[i]).sum(1) ** 2).mean(), w) / WIDTH

    return filled(n, x, step)


@case(20_000)
def switch_gradient(n, x):
    def step(i, h):
        return T.switch(x[i, 0] > 0, T.set_subtensor(h[i], T.tanh(h[i - 1] * h[i // 2] + x[i])), h)

    return gradient(filled(n, x, step), x)


@case(20_000)
def window_gradient(n, x):
    def step(i, h):
        return T.set_subtensor(h[i], T.tanh((h[i - 3 : i] ** 2).mean(0) - x[i]))

    return gradient(filled(n, x, step), x)


@case(20_000)
def switch_second(n, x):
    return gradient(switch_gradient(n, x), x)


@case(20_000)
def window_second(n, x):
    return gradient(window_gradient(n, x), x)


@case(20_000)
def vectorized_checkpoint(n, x):
    row = graphc.checkpoint(lambda table, i: T.sin(table[i]))
    return gradient(graphc.vectorize(lambda i: row(x, i))(T.arange(n)), x)


@case(20_000)
def invariant(n, x):
    return each(n, lambda i: x[i] / T.exp(x).sum(0))


@case(20_000)
def invariant_gradient(n, x):
    return gradient(each(n, lambda i: T.cumsum(T.tanh(x), 0)[i] / (x * x).sum()), x)


@case(500, lambda n: [(n, 16, 64), (64, 64), (64, 64)])
def product(n, xs, w, u):
    return recurrent(xs, w, u)[-1]


@case(500, lambda n: [(n, 16, 64), (64, 64), (64, 64)])
def product_gradient(n, xs, w, u):
    return graphc.grad(T.square(recurrent(xs, w, u)).sum(), [w, u])


@case(200_000, lambda n: [(n,)])
def scalar_functions(n, x):
    return graphc.scan(lambda row, last: [last / 2 + T.exp(row), T.log(last)], x, [x[0] ** 2, None])[0][1]


@case(20_000)
def saved_values(n, x):
    return gradient(graphc.foldl(lambda row, h: T.tanh(row + h / T.exp(h).sum()), x, x[0])[0], x)


@case(200_000, lambda n: [(WIDTH,)])
def last_row(n, x):
    return graphc.scan(pendulum, None, [x, T.zeros_like(x)], n_steps=n)[0][0][-1]


@case(200_000, lambda n: [(WIDTH,)])
def fixed_rows(n, x):
    path = graphc.scan(pendulum, None, [x, T.zeros_like(x)], n_steps=n)[0][0]
    return path[9] + path[1000] + path[-1]


@case(20_000)
def in_place(n, x):
    return filled(n, x, lambda i, h: graphc.ifelse(x[i, 0] > 0, T.inc_subtensor(h[i], T.sin(h[i - 1])), h))


@case(20_000)
def index_gradient(n, x):
    def inner(i):
        return graphc.foldl(lambda j, total: total * x[i - j], T.arange(3), x[i])[0]

    return gradient(each(n, lambda i: graphc.ifelse(x[i, 0] > 0, inner(i), x[i])), x)


@case(20_000, lambda n: [(WIDTH,)])
def until(n, x):
    def step(y, count):
        return [T.cos(y), count + 1], graphc.until(count >= n)

    return graphc.scan(step, None, [x, 0], n_steps=10**12)[0][0]


def call_of(name, factor):
    size, shapes, build = CASES[name]
    arrays = [np.random.default_rng(0).normal(size=shape) for shape in shapes(size * factor)]
    inputs = [T.tensor("float64", [False] * array.ndim) for array in arrays]
    return partial(graphc.function(inputs, build(size * factor, *inputs)), *arrays)


def seconds(name, factor):
    call, times = call_of(name, factor), []
    for _ in range(4):
        began = time.thread_time()
        call()
        times.append(time.thread_time() - began)
    return min(times)


def memory(name, factor):
    """Of a first call, since later ones reuse its blocks. `seconds` has put the code in the cache."""
    x = T.dvector()
    graphc.function([x], x + 1)([1])  # the shared runtime is not the loop's cost
    return peak_bytes(call_of(name, factor))


def limit():
    resource.setrlimit(resource.RLIMIT_AS, (MOST_BYTES, MOST_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (MOST_SECONDS, MOST_SECONDS))


def isolated(measure, *arguments):
    with ProcessPoolExecutor(1, get_context("fork"), limit) as pool:
        return pool.submit(measure, *arguments).result()


def row(name):
    try:
        t, t10, m, m10 = (isolated(measure, name, k) for measure in (seconds, memory) for k in (1, 10))
    except (MemoryError, BrokenProcessPool) as error:
        return f"{type(error).__name__} | | |"
    return (
        f"{t * 1e3:.1f}, {t10 * 1e3:.1f} | {t10 / t:.1f} | {m / 2**20:.1f}, {m10 / 2**20:.1f} | {m10 / m:.1f}"
    )


if __name__ == "__main__":
    if unknown := [name for name in sys.argv[1:] if name not in CASES]:
        sys.exit(f"There is no case {unknown[0]!r}. The cases are {', '.join(CASES)}.")
    with tempfile.TemporaryDirectory() as cache:
        os.environ.update(GRAPHC_NUM_THREADS="1", GRAPHC_CACHE_DIR=cache)
        print(
            "| Case | Size | Time (ms) | Ratio | Memory (MiB) | Ratio |\n|---|--:|--:|--:|--:|--:|",
            flush=True,
        )
        for name in sys.argv[1:] or CASES:
            print(f"| `{name}` | {CASES[name][0]:,} | {row(name)} |", flush=True)
